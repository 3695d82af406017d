//! Sends a weight through the ring, with its time. Where that has no room, it is added to its key in a map.

use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::btf_maps::HashMap;
use aya_ebpf::macros::btf_map;
use profiler_common::records::{Count, CountKey, Interval, id, purpose, tag};
use profiler_common::sampling::Kept;

use crate::maps::{self, SIZED_AT_LOAD};
use crate::ring::{self, Priority};
use crate::scratch::Scratch;
use crate::{cpu, settings};

/// The programs write to one while user space drains the other.
#[btf_map]
static COUNTS_0: HashMap<CountKey, Count, SIZED_AT_LOAD> = HashMap::new();
#[btf_map]
static COUNTS_1: HashMap<CountKey, Count, SIZED_AT_LOAD> = HashMap::new();

#[inline(always)]
pub fn weigh(interval: &mut Interval, kept: Kept, start_ns: u64, end_ns: u64) {
    let intervals = if kept.sampled { Count::ONE * kept.weight / (end_ns - start_ns).max(1) } else { Count::ONE };
    interval.count = Count { weight: kept.weight, intervals, stacks: 1, max_ns: end_ns - start_ns };
    interval.key.sampled = kept.sampled.into();
    (interval.began_ns, interval.start_ns, interval.end_ns) = (start_ns, start_ns, end_ns);
}

/// Serves the `purposes` of `scratch.interval`. False if its weight had to be dropped.
#[inline(always)]
pub fn record(scratch: &mut Scratch) -> bool {
    record_interval(scratch.lend()) != 0
}

/// An exported function is verified once, and not again for each way that leads to it.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn record_interval(index: u64) -> u64 {
    Scratch::at(index).is_some_and(|scratch| serve(&mut scratch.interval)).into()
}

#[inline(always)]
fn serve(interval: &mut Interval) -> bool {
    interval.tag = tag::INTERVAL;
    // Only user space can tell which stack a copy is, and join the parts of a wait.
    let is_copy = interval.key.who.user == id::COPIED || interval.key.waker.user == id::COPIED;
    let is_part = interval.began_ns != interval.start_ns || interval.purposes & purpose::UNFINISHED != 0;
    let is_sent = interval.purposes & !purpose::COUNT != 0 && ring::send(interval, Priority::Low);
    if is_sent || interval.purposes & purpose::COUNT == 0 {
        return true;
    }
    if !is_copy && !is_part && add(interval) || ring::send(interval, Priority::Normal) {
        return true;
    }
    (interval.key.who.user, interval.key.waker.user) = (id::LOST, id::LOST);
    let added = add(interval);
    if !added {
        drop_weight(interval.count.weight);
    }
    added
}

#[inline(always)]
pub fn drop_weight(weight: u64) {
    if let Some(cpu) = cpu::state() {
        cpu.dropped_weight += weight;
    }
}

/// A key names a thread, and a thread runs on one CPU at a time, so the additions need not be atomic.
#[inline(never)]
fn add(interval: &Interval) -> bool {
    let side = settings::control(|control| control.counts_side);
    let counts = if side == 0 { &COUNTS_0 } else { &COUNTS_1 };
    let Some(count) = maps::value(counts.get_ptr_mut(&interval.key)) else {
        return counts.insert(&interval.key, &interval.count, BPF_NOEXIST.into()).is_ok();
    };
    count.weight += interval.count.weight;
    count.intervals += interval.count.intervals;
    count.stacks += 1;
    count.max_ns = count.max_ns.max(interval.count.max_ns);
    true
}
