//! The waits that are open at the start of a recording, or at the end of a window.

use profiler_common::records::{StackIds, id, purpose, state};
use profiler_common::sampling::Kept;
use profiler_common::settings::{resume, wanted};

use super::send::{record_pending, runnable_key, send_totals};
use super::{describe_sleep, kind_of_sleep, report_running, returns_unchanged};
use crate::python::gil;
use crate::scratch::Scratch;
use crate::settings::{self, setting};
use crate::task::{Remote, Task};
use crate::thread::{Thread, Waits};
use crate::{arch, counts, helpers, identities, objects, stacks};

/// The recording begins. With `resume::END_OF_CALL`, this is the only chance to get the stack of a wait outside a call.
#[inline(always)]
pub fn open(task: Task, thread: &mut Thread, scratch: &mut Scratch, reader: Remote) {
    if thread.waits.phase == Waits::UNKNOWN && !task.is_on_cpu() {
        thread.waits.sleep_state = task.state().into();
    }
    if setting!(resume) == resume::END_OF_CALL && !task.is_on_cpu() && !returns_unchanged(task) {
        let user = stacks::user::of_sleeper(task, thread, scratch, reader);
        if thread.waits.phase == Waits::UNKNOWN {
            thread.waits.key.who.user = user;
        }
    }
}

/// A window ends: reports all of the thread's time so far. The other hooks still run, and whichever takes an interval
/// first records it.
#[inline(always)]
pub fn close(task: Task, thread: &mut Thread, scratch: &mut Scratch, reader: Remote) {
    let (switches, phase) = (task.switches(), thread.waits.phase);
    arch::fence();
    if phase == Waits::RETIRED {
        return;
    }
    if phase == state::RUNNING.into() || (phase == Waits::UNKNOWN && task.is_on_cpu()) {
        return report_running(task, thread, scratch);
    }
    // Ids that were taken at the switch are used again, so that user space keeps them for the end of the wait.
    let StackIds { mut kernel, mut user, .. } = thread.waits.key.who;
    if kernel == Waits::NOT_TAKEN {
        kernel = stacks::kernel::of_sleeper(task, scratch);
    }
    if user == Waits::NOT_TAKEN || user == id::LOST {
        user = stacks::user::of_sleeper(task, thread, scratch, reader);
        thread.waits.gil.address = scratch.user.gil;
    }
    let since = thread.waits.since;
    arch::fence();
    // If it has run meanwhile, these stacks are not the wait's, and the hooks have recorded it.
    if task.switches() == switches && !task.is_on_cpu() {
        let who = StackIds { identity: identities::identify(task, Some(thread), scratch), user, kernel };
        // Until the phase changes, a waker on another CPU may still be describing the wait that it has ended.
        if arch::observe(&thread.waits.phase) == state::RUNNABLE.into() {
            record_pending(&mut thread.waits, &who, scratch);
        }
        scratch.interval.key = runnable_key(&who);
        cut(task, thread, since, scratch, reader);
    }
    send_totals(task, thread, scratch);
}

/// Records the part of the open wait from `since` to now, under the stacks in `scratch.interval`.
#[inline(always)]
fn cut(task: Task, thread: &mut Thread, since: u64, scratch: &mut Scratch, reader: Remote) {
    let (now, sleep_state, waits) = (settings::now(), task.state(), &mut thread.waits);
    if now <= since {
        return;
    }
    let is_asleep = waits.phase != state::RUNNABLE.into() && sleep_state != 0;
    let began = if since == waits.cut { waits.began } else { since - waits.gil.lead * u64::from(is_asleep) };
    (waits.began, waits.cut) = (began, now);
    if !helpers::replace_if(&mut waits.since, since, now) {
        return;
    }
    let (state, kind) =
        if is_asleep { (state::BLOCKED, kind_of_sleep(sleep_state)) } else { (state::RUNNABLE, wanted::RUNNABLE) };
    waits.totals.elapsed_ns[usize::from(state)] += now - since;
    let (ledger, count) = waits.ledger(state, kind, now - began);
    ledger.total_ns += now - since;
    if count == 0 {
        return;
    }
    scratch.interval.purposes = purpose::COUNT | purpose::UNFINISHED;
    if is_asleep {
        describe_sleep(task, sleep_state, &mut scratch.interval.key);
        let call = scratch.interval.key.call;
        scratch.interval.key.object = objects::of_open_call(task, thread, call, now - began, scratch, reader);
        if thread.waits.gil.began != 0 || gil::is_awaited(thread.waits.gil.address, task, reader) {
            let holder = gil::inspect(task, thread.pid, thread.waits.gil.address, reader) & !gil::IS_TAKEN;
            (scratch.interval.key.is_for_gil, scratch.interval.key.object) = (1, holder);
            scratch.interval.purposes |= purpose::TIMELINE | purpose::LENGTH;
        }
    } else if let group @ 1.. = waits.quotas.to_blame(began, now, true) {
        scratch.interval.key.object = objects::describe_quota(scratch.index, group);
    }
    let part = &mut scratch.interval;
    counts::weigh(part, Kept { weight: now - since, sampled: false }, since, now);
    (part.key.state, part.began_ns) = (state, began);
    counts::record(scratch);
}
