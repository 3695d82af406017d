//! A thread's time, as running, blocked and runnable intervals that leave no gap.
//!
//! An interval gets its stacks only once its length is known and it is kept: the waker's at the wake-up, the kernel
//! stack at the switch back in, and the user stack when the thread's own memory is next in reach.

mod edges;
pub mod interrupt;
mod send;

use core::ffi::c_void;

use profiler_common::arch::calls as numbers;
use profiler_common::records::{CountKey, StackIds, id, purpose, role, state};
use profiler_common::sampling::Ledger;
use profiler_common::settings::{resume, wanted};
use profiler_common::{calls, sleep};

pub use self::edges::{close, open};
use self::send::{record_kept, send_totals};
use crate::python::gil;
use crate::scratch::{Hook, Scratch};
use crate::settings::{self, setting};
use crate::task::Task;
use crate::thread::{Pending, Thread, Waits};
use crate::{arch, cpu, helpers, identities, objects, stacks};

/// The longest that a wake-up can be ahead of the switch-out of the sleep that it ends.
const EARLY_WAKE_NS: u64 = 1_000_000;
/// After a wait for a CPU of this length, a quota may have been set that is not known yet.
const SUSPICIOUS_NS: u64 = 5_000_000;

impl Waits {
    /// A waker on another CPU acts on the phase, so it changes last.
    #[inline(always)]
    fn enter(&mut self, phase: u64) {
        arch::publish(&mut self.phase, phase);
    }

    /// Ends the open interval, and gives its start. That can be after `now`, if another CPU has just cut it.
    #[inline(always)]
    fn advance(&mut self, state: u8, now: u64) -> u64 {
        let start = helpers::exchange(&mut self.since, now);
        self.totals.elapsed_ns[usize::from(state)] += now.saturating_sub(start);
        start
    }

    /// The ledger of a wait of this `wanted` kind and whole length, and `purpose::COUNT` if it passes the filters.
    #[inline(always)]
    fn ledger(&mut self, state: u8, kind: u8, length: u64) -> (&mut Ledger, u32) {
        if setting!(wanted_waits) & kind != 0 && settings::is_wanted_length(length) {
            (&mut self.totals.ledgers[usize::from(state)], purpose::COUNT | purpose::LENGTH)
        } else {
            (&mut self.unwanted, 0)
        }
    }

    /// Ends an open wait. True if it is kept.
    #[inline(always)]
    fn end_wait(&mut self, state: u8, kind: u8, now: u64) -> bool {
        let start = self.advance(state, now);
        let Some(cpu) = cpu::state() else { return false };
        let lead = if state == state::BLOCKED { self.gil.lead } else { 0 };
        let (mut began, mut end, mut threshold) =
            (start - lead, now.max(start), cpu.limiter.threshold(settings::limiter_time(now)));
        if start == self.cut {
            // The last part says who ended the whole, so it is always kept, unless the recording has stopped.
            (began, end, threshold) = (self.began, end.max(start + u64::from(settings::is_recording())), 0);
        }
        let (ledger, count) = self.ledger(state, kind, end - began);
        let Some(kept) = ledger.admit(end - start, threshold, || helpers::random(now)) else { return false };
        cpu.limiter.charge(settings::limiter_time(now));
        let pending = if state == state::BLOCKED { &mut self.blocked } else { &mut self.runnable };
        let purposes = purpose::TIMELINE | count;
        *pending = Pending { began, start, end, weight: kept.weight, sampled: kept.sampled.into(), purposes };
        true
    }

    /// While the task still sleeps, so that it shows why.
    #[inline(always)]
    fn end_sleep(&mut self, task: Task, sleep_state: u32, now: u64) -> bool {
        let is_kept = self.end_wait(state::BLOCKED, kind_of_sleep(sleep_state), now);
        if is_kept {
            describe_sleep(task, sleep_state, &mut self.key);
        }
        is_kept
    }

    /// Whether the thread, which is getting a CPU, was asleep for all that the hooks have seen.
    #[inline(always)]
    fn missed_its_wake(&self) -> bool {
        let began = if self.since == self.cut { self.began } else { self.since };
        (self.phase == state::BLOCKED.into() || self.phase == Self::UNKNOWN)
            && self.sleep_state != 0
            && self.woken_early + EARLY_WAKE_NS < began
    }

    /// Whether a sleep is kept whose wake-up went unreported.
    #[inline(always)]
    fn lacks_object(&self) -> bool {
        self.blocked.weight != 0 && self.key.waker.identity == id::LOST
    }

    #[inline(always)]
    fn has_kept(&self) -> bool {
        self.blocked.weight | self.runnable.weight != 0
    }
}

#[inline(always)]
fn kind_of_sleep(sleep_state: u32) -> u8 {
    if sleep::is_uninterruptible(sleep_state) { wanted::UNINTERRUPTIBLE } else { wanted::INTERRUPTIBLE }
}

#[inline(always)]
fn describe_sleep(task: Task, sleep_state: u32, key: &mut CountKey) {
    let call = task.call_under_way();
    key.call = call;
    key.sleep_state = sleep_state as u16;
    key.is_exiting = task.is_told_to_exit().into();
    key.in_iowait = task.is_in_iowait().into();
    key.file_type =
        if call == calls::NONE { 0 } else { task.pointer().file(task.arguments(call)[0] as u32).file_type() };
    (key.object, key.is_for_gil) = (id::NONE, 0);
    key.waker = StackIds { identity: id::NONE, user: id::NONE, kernel: id::NONE };
}

/// Whether `sys_exit` will find the user stack as it is now.
#[inline(always)]
fn returns_unchanged(task: Task) -> bool {
    let call = task.call_under_way();
    call != calls::NONE && !numbers::is_exec(call) && (arch::SHOWS_END_OF_CALL || task.state() != 0)
}

/// The running task leaves its CPU. `sleep_state` is 0 if it stays runnable.
#[inline(always)]
pub fn leave<const HAS_RESUME_HOOK: bool>(
    context: *mut c_void,
    task: Task,
    thread: &mut Thread,
    sleep_state: u32,
    now: u64,
) {
    if thread.waits.phase == Waits::RETIRED {
        return;
    }
    let mut user = Waits::NOT_TAKEN;
    let has_arrived = thread.waits.phase == state::RUNNING.into();
    if setting!(resume) != resume::SCHEDULER && (!has_arrived || HAS_RESUME_HOOK && thread.waits.has_kept()) {
        // The stacks of its last wait are gone: the totals will show that as lost.
        (thread.waits.blocked.weight, thread.waits.runnable.weight) = (0, 0);
        if thread.waits.phase != Waits::UNKNOWN
            && settings::is_recording()
            && let Some(cpu) = cpu::state()
        {
            cpu.unreported_switches += u64::from(!has_arrived);
            cpu.missed_interrupts += u64::from(has_arrived);
        }
    }
    if !HAS_RESUME_HOOK && (thread.waits.has_kept() || !returns_unchanged(task) && settings::is_recording()) {
        user = id::LOST;
        if let Some(scratch) = Scratch::of(Hook::Switch) {
            user = stacks::user::of_current(thread, thread.slot(role::WAIT), scratch);
            thread.waits.key.who.user = user;
            record_kept(task, thread, scratch);
        }
    }
    if sleep_state & sleep::DEAD != 0 {
        if let Some(scratch) = Scratch::of(Hook::Switch) {
            retire(task, thread, scratch);
        }
        return;
    }
    let arrived = thread.waits.advance(state::RUNNING, now);
    (thread.waits.key.who.user, thread.waits.key.who.kernel) = (user, Waits::NOT_TAKEN);
    // A stack taken from outside lacks the scheduler's functions, and those include the ones of kernel locks.
    if sleep::is_uninterruptible(sleep_state)
        && !task.is_in_iowait()
        && let Some(scratch) = Scratch::of(Hook::Switch)
    {
        thread.waits.key.who.kernel = stacks::kernel::of_current(context, scratch);
    }
    // A signal can cancel the sleep, which only the task's own state shows.
    let is_asleep = sleep_state != 0 && task.state() != 0;
    thread.waits.sleep_state = sleep_state.into();
    if thread.waits.gil.address != 0 {
        helpers::expose(thread);
        gil::leave_with_gil(is_asleep.into(), arrived, now);
    }
    if !is_asleep {
        thread.waits.quotas.note_start();
    }
    thread.waits.enter(if is_asleep { state::BLOCKED } else { state::RUNNABLE }.into());
}

/// The running task, or an interrupt, wakes this one.
///
/// A wake-up that comes before the switch-out finds the thread running. `arrive` then counts the wait as runnable.
#[inline(always)]
pub fn wake(context: *mut c_void, task: Task, thread: &mut Thread) {
    let phase = thread.waits.phase;
    if phase != state::BLOCKED.into() && (phase != Waits::UNKNOWN || task.is_on_cpu()) {
        thread.waits.woken_early = settings::now();
        return;
    }
    if thread.waits.end_sleep(task, task.state(), settings::now())
        && let Some(scratch) = Scratch::of(Hook::Wake)
    {
        find_object(task, thread, scratch);
        let waker_task = Task::current();
        let waker = Thread::of(waker_task).map(|waker| &*waker);
        thread.waits.key.waker.identity = identities::identify(waker_task, waker, scratch);
        thread.waits.key.waker.kernel = stacks::kernel::of_current(context, scratch);
        if let Some(waker) = waker {
            thread.waits.key.waker.user = stacks::user::of_current(waker, thread.slot(role::WAKER), scratch);
        }
    }
    thread.waits.quotas.note_start();
    thread.waits.enter(state::RUNNABLE.into());
}

/// Of the sleep that has just ended.
#[inline(always)]
fn find_object(task: Task, thread: &mut Thread, scratch: &Scratch) {
    let length = thread.waits.blocked.end - thread.waits.blocked.began;
    thread.waits.key.object = objects::of_call(task, thread, thread.waits.key.call, length, scratch);
}

/// The task is about to get a CPU. Only if a wait is kept is `rival` called, with its start, and `kernel_stack`.
#[inline(always)]
pub fn arrive<const HAS_RESUME_HOOK: bool>(
    task: Task,
    thread: &mut Thread,
    now: u64,
    hook: Hook,
    rival: impl FnOnce(u64, &mut Scratch) -> u64,
    kernel_stack: impl FnOnce(&mut Scratch) -> u64,
) {
    if thread.waits.phase == Waits::RETIRED {
        return;
    }
    if !thread.waits.missed_its_wake() {
        thread.waits.end_wait(state::RUNNABLE, wanted::RUNNABLE, now);
    } else if thread.waits.end_sleep(task, thread.waits.sleep_state as u32, now) {
        thread.waits.key.waker.identity = id::LOST;
    }
    thread.waits.enter(state::RUNNING.into());
    if !thread.waits.has_kept() {
        if thread.waits.gil.began != 0
            && let Some(cpu) = cpu::state()
        {
            cpu.stack_due = 1;
        }
        return;
    }
    let (Some(scratch), Some(cpu)) = (Scratch::of(hook), cpu::state()) else {
        // The totals will show these waits as lost.
        (thread.waits.blocked.weight, thread.waits.runnable.weight) = (0, 0);
        return;
    };
    if !HAS_RESUME_HOOK && thread.waits.lacks_object() {
        find_object(task, thread, scratch);
    }
    let Pending { began, end, weight, .. } = thread.waits.runnable;
    if weight != 0 {
        let group = thread.waits.quotas.to_blame(began, end, false);
        (thread.waits.rival, thread.waits.quota) = match group {
            0 => (rival(began, scratch), id::NONE),
            _ => (id::NONE, objects::describe_quota(scratch.index, group)),
        };
        if end - began >= SUSPICIOUS_NS || thread.waits.quotas.are_stale(task) {
            thread.waits.quotas.refresh(task);
        }
    }
    if thread.waits.key.who.kernel == Waits::NOT_TAKEN {
        thread.waits.key.who.kernel = kernel_stack(scratch);
    }
    if thread.waits.key.who.user == Waits::NOT_TAKEN {
        cpu.stack_due = 1;
    } else {
        record_kept(task, thread, scratch);
    }
}

/// The running task is back from a wait. Some kernels leave the switch unreported now and then.
#[inline(always)]
pub fn make_up_for_switch(context: *mut c_void) {
    let task = Task::current();
    let is_waiting = |phase: u64| phase == state::RUNNABLE.into() || phase == state::BLOCKED.into();
    if cpu::state().is_some_and(|cpu| cpu.arrived != task.global_tid().into())
        && let Some(thread) = Thread::of(task).filter(|thread| is_waiting(thread.waits.phase))
    {
        let kernel_stack = |scratch: &mut Scratch| stacks::kernel::of_current(context, scratch);
        arrive::<true>(task, thread, settings::now(), Hook::Resume, |_, _| id::NONE, kernel_stack);
    }
}

/// The running task is back from a wait, and has not touched its user stack since.
#[inline(always)]
pub fn resume<const HAS_RESUME_HOOK: bool>() {
    let Some(cpu) = cpu::state() else { return };
    if cpu.stack_due == 0 {
        return;
    }
    cpu.stack_due = 0;
    if HAS_RESUME_HOOK {
        finish_resumed_wait();
    } else {
        finish_wait::<false>();
    }
}

/// It is verified once, and not again for each way through `make_up_for_switch`.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn finish_resumed_wait() -> u32 {
    finish_wait::<true>();
    0
}

#[inline(always)]
fn finish_wait<const HAS_RESUME_HOOK: bool>() {
    let task = Task::current();
    if let (Some(thread), Some(scratch)) = (Thread::of(task), Scratch::of(Hook::Resume)) {
        if HAS_RESUME_HOOK && thread.waits.lacks_object() {
            find_object(task, thread, scratch);
        }
        if thread.waits.has_kept() {
            thread.waits.key.who.user = stacks::user::of_current(thread, thread.slot(role::WAIT), scratch);
            thread.waits.gil.address = scratch.user.gil;
        }
        if thread.waits.gil.address != 0 {
            helpers::expose(thread);
            gil::resume_with_gil();
        }
        record_kept(task, thread, scratch);
    }
}

/// The running task exits, or stops being a target.
#[inline(always)]
pub fn retire(task: Task, thread: &mut Thread, scratch: &mut Scratch) {
    if setting!(trace_waits) != 0 {
        thread.waits.enter(Waits::RETIRED);
        report_running(task, thread, scratch);
    }
}

/// Sends the totals so far of a task that is on a CPU.
#[inline(always)]
pub fn report_running(task: Task, thread: &mut Thread, scratch: &mut Scratch) {
    thread.waits.advance(state::RUNNING, settings::now());
    send_totals(task, thread, scratch);
}
