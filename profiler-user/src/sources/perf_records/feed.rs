//! Turns records into events. It keeps what the records leave to their reader: each thread's name.

use std::hash::BuildHasher;

use profiler_common::unwind::MAX_FRAMES;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::Record;
use super::layout::{Sample, words};
use crate::arch;
use crate::events::{
    Comm, Count, Doing, Event, Hash, Observation, Position, Rest, Role, StackName, StackRef, Thread, ThreadSerial,
    UserStack,
};
use crate::profile::Truncation;
use crate::sources::Sink;
use crate::units::{Nanos, Tid, VirtualAddress};
use crate::unwind::StackCopy;

/// In a call chain, the markers before the kernel's and the user's frames, and the lowest of all markers.
const KERNEL_FRAMES: u64 = -128i64 as u64;
const USER_FRAMES: u64 = -512i64 as u64;
const MARKERS: u64 = -4095i64 as u64;
/// `PERF_SAMPLE_REGS_ABI_64`.
const NATIVE_ABI: u64 = 2;

#[derive(Default)]
pub struct Feed {
    threads: FxHashMap<Tid, Known>,
    serials: u64,
    /// The threads and kernel stacks that have been sent in this window.
    sent: FxHashSet<Hash>,
    samples: u64,
    pub weight: u64,
}

#[derive(Clone, Copy)]
struct Known {
    serial: ThreadSerial,
    name: Comm,
    /// An exiting thread is still sampled, so it is kept to the end of the window.
    has_exited: bool,
}

impl Feed {
    pub fn name(&mut self, tid: Tid, name: Comm) {
        self.known(tid).name = name;
    }

    fn known(&mut self, tid: Tid) -> &mut Known {
        self.threads.entry(tid).or_insert_with(|| {
            self.serials += 1;
            let name = Comm::new(if tid == Tid(0) { b"swapper" } else { b"[unknown]" });
            Known { serial: ThreadSerial(self.serials), name, has_exited: false }
        })
    }

    /// `period` is the weight of a sample that states none. Records of losses are for the caller.
    pub fn take(&mut self, record: Record, time: Nanos, period: u64, sink: &mut dyn Sink) {
        match record {
            Record::Sample(sample) => return self.sample(&sample, time, period, sink),
            Record::Named { tid, name, .. } => *self.known(tid) = Known { name, has_exited: false, ..*self.known(tid) },
            Record::Forked { tid, parent_tid, .. } => {
                let name = self.threads.get(&parent_tid).map(|parent| parent.name);
                self.threads.remove(&tid);
                let thread = self.known(tid);
                thread.name = name.unwrap_or(thread.name);
            }
            Record::Exited { tid, .. } => _ = self.threads.entry(tid).and_modify(|thread| thread.has_exited = true),
            _ => {}
        }
        record.into_change(time).into_iter().for_each(|change| sink.emit(Event::Change(change)));
    }

    pub fn end_window(&mut self) {
        self.sent.clear();
        self.threads.retain(|_, thread| !thread.has_exited);
    }

    /// The weight of lost samples: each weighs as the mean of those that were kept, or else as `period`.
    pub fn weight_of(&self, samples: u64, period: u64) -> u64 {
        samples.saturating_mul(self.weight.checked_div(self.samples).unwrap_or(period))
    }

    fn sample(&mut self, sample: &Sample, time: Nanos, period: u64, sink: &mut dyn Sink) {
        let weight = sample.period.unwrap_or(period);
        self.samples += 1;
        self.weight = self.weight.saturating_add(weight);

        let Known { serial, name: thread_name, .. } = *self.known(sample.tid);
        let process_name = self.threads.get(&sample.pid.leader()).map_or(thread_name, |leader| leader.name);
        let profiled_since = (sample.tid != Tid(0)).then_some(Nanos(0));
        let thread = Thread { serial, pid: sample.pid, tid: sample.tid, process_name, thread_name, profiled_since };
        let thread = self.introduce(thread, Event::Thread, sink);

        let [kernel, chain] = split_chain(sample);
        let kernel = match kernel.is_empty() {
            true => StackRef::None,
            false => StackRef::Hashed(self.introduce(kernel, Event::KernelStack, sink)),
        };
        let user = user_side(sample, chain).map_or(StackRef::None, |(frames, rest)| {
            // One hash serves every chain, because each is counted before the next comes.
            let (name, user) = match rest {
                Rest::Copy(..) => (StackName::Latest(serial, Role::Sample), StackRef::Latest),
                _ => (StackName::Hashed(Hash(0)), StackRef::Hashed(Hash(0))),
            };
            sink.emit(Event::UserStack(UserStack { name, pid: sample.pid, time, generation: 0, frames, rest }));
            user
        });
        let observation =
            Observation { position: Position { thread, user, kernel }, doing: Doing::Running, is_sampled: false };
        sink.emit(Event::Count(observation, Count { weight, intervals: Count::ONE, stacks: 1 }));
    }

    fn introduce<T: std::hash::Hash>(&mut self, value: T, event: fn(Hash, T) -> Event, sink: &mut dyn Sink) -> Hash {
        let hash = Hash(FxBuildHasher.hash_one(&value));
        if self.sent.insert(hash) {
            sink.emit(event(hash, value));
        }
        hash
    }
}

/// The kernel's frames and the user's, innermost first.
fn split_chain(sample: &Sample) -> [Vec<VirtualAddress>; 2] {
    let (mut sides, mut side) = ([Vec::new(), Vec::new()], None);
    for word in words(sample.chain.unwrap_or_default()) {
        match (word, side) {
            (KERNEL_FRAMES, _) => side = Some(0),
            (USER_FRAMES, _) => side = Some(1),
            (MARKERS.., _) => side = None,
            (address, Some(side)) if sides[side].len() < MAX_FRAMES => sides[side].push(VirtualAddress(address)),
            _ => {}
        }
    }
    for (frames, is_there) in sides.iter_mut().zip([sample.is_in_kernel, sample.is_in_user_space]) {
        frames.extend(sample.ip.filter(|_| is_there && frames.is_empty()).map(VirtualAddress));
    }
    // A return address may be the first of the next function.
    sides[1].iter_mut().skip(1).for_each(|address| address.0 = address.0.wrapping_sub(1));
    sides
}

/// None if the sample has no user stack.
fn user_side(sample: &Sample, chain: Vec<VirtualAddress>) -> Option<(Vec<VirtualAddress>, Rest)> {
    match sample.stack.zip(arch::perf::registers(|number| sample.register(number))) {
        // Within exec and exit the registers describe memory that is gone.
        Some(([], _)) if sample.is_in_kernel => None,
        Some((bytes, registers)) if sample.abi == NATIVE_ABI => {
            let mut copy = StackCopy::default();
            copy.add(VirtualAddress(registers.sp()), bytes);
            Some((Vec::new(), Rest::Copy(Box::new(registers), copy)))
        }
        Some((_, registers)) => Some((vec![VirtualAddress(registers.ip)], Rest::Truncated(Truncation::Compat))),
        None => (!chain.is_empty()).then_some((chain, Rest::Truncated(Truncation::NoFramePointer))),
    }
}
