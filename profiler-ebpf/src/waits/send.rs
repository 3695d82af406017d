//! Sends a thread's kept waits, and its totals.

use profiler_common::calls;
use profiler_common::records::{CountKey, StackIds, ThreadTotals, id, state, tag};
use profiler_common::sampling::Kept;

use crate::ring::{self, Priority};
use crate::scratch::Scratch;
use crate::task::Task;
use crate::thread::{Pending, Thread, Waits};
use crate::{counts, cpu, helpers, identities};

#[inline(never)]
pub fn send_totals(task: Task, thread: &mut Thread, scratch: &mut Scratch) {
    thread.waits.totals.tag = tag::THREAD;
    thread.waits.totals.is_exiting = task.is_exiting().into();
    thread.waits.totals.identity = identities::identify(task, Some(thread), scratch);
    if (thread.waits.totals.identity == id::LOST || !ring::send(&thread.waits.totals, Priority::High))
        && let Some(cpu) = cpu::state()
    {
        cpu.dropped_threads += 1;
    }
}

#[inline(never)]
pub fn record_kept(task: Task, thread: &mut Thread, scratch: &mut Scratch) {
    if !thread.waits.has_kept() {
        return;
    }
    let identity = identities::identify(task, Some(thread), scratch);
    let who = StackIds { identity, ..thread.waits.key.who };
    record_pending(&mut thread.waits, &who, scratch);
}

#[inline(always)]
pub fn runnable_key(who: &StackIds) -> CountKey {
    CountKey { who: *who, call: calls::NONE, ..bytemuck::zeroed() }
}

#[inline(always)]
pub fn record_pending(waits: &mut Waits, who: &StackIds, scratch: &mut Scratch) {
    scratch.interval.key = CountKey { who: *who, ..waits.key };
    record(&mut waits.blocked, state::BLOCKED, &mut waits.totals, scratch);
    scratch.interval.key = runnable_key(who);
    (scratch.interval.key.waker.identity, scratch.interval.key.object) = (waits.rival, waits.quota);
    record(&mut waits.runnable, state::RUNNABLE, &mut waits.totals, scratch);
}

#[inline(always)]
fn record(pending: &mut Pending, state: u8, totals: &mut ThreadTotals, scratch: &mut Scratch) {
    let kept = Kept { weight: helpers::exchange(&mut pending.weight, 0), sampled: pending.sampled != 0 };
    if kept.weight == 0 {
        return;
    }
    let interval = &mut scratch.interval;
    counts::weigh(interval, kept, pending.start, pending.end);
    (interval.key.state, interval.began_ns, interval.purposes) = (state, pending.began, pending.purposes);
    if !counts::record(scratch) && kept.sampled {
        totals.ledgers[usize::from(state)].dropped_short += kept.weight;
    }
}
