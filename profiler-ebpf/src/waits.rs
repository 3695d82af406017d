//! A thread's time, as running, blocked and runnable intervals that leave no gap.
//!
//! An interval gets its stacks only once its length is known and it is kept: the waker's at the wake-up, the kernel
//! stack at the switch back in, and the user stack when the thread's own memory is next in reach.

use core::ffi::c_void;

use profiler_common::calls;
use profiler_common::records::{Key, Stacks, ThreadTotals, id, purpose, role, state, tag};
use profiler_common::sampling::{Kept, Ledger};
use profiler_common::settings::wanted;
use profiler_common::sleep;

use crate::ring::{self, Priority};
use crate::settings::{self, setting};
use crate::stacks::{self, Hook, Scratch};
use crate::task::Task;
use crate::thread::Thread;
use crate::{counts, helpers, identities, maps, x86_64};

/// The thread was there before the recording. Its first event tells what it has been doing.
const UNKNOWN: u64 = 4;
/// Its totals have been sent.
const RETIRED: u64 = 5;
/// In place of a stack's id.
const NOT_TAKEN: u64 = 3;

#[repr(C)]
pub struct Waits {
    since: u64,
    /// A `state`, `UNKNOWN` or `RETIRED`.
    phase: u64,
    pub totals: ThreadTotals,
    /// Waits that a filter leaves out are still sampled: they may be the cause of others.
    unwanted: Ledger,
    blocked: Interval,
    runnable: Interval,
    key: Key,
}

/// A kept interval that waits for its stacks.
#[repr(C)]
struct Interval {
    start: u64,
    end: u64,
    /// 0 if there is none.
    weight: u64,
    sampled: u32,
    purposes: u32,
}

impl Waits {
    #[inline(always)]
    pub fn begin(&mut self, now: u64, state: Option<u8>) {
        self.since = now;
        self.phase = state.map_or(UNKNOWN, u64::from);
        self.key.who.kernel = NOT_TAKEN;
        self.key.who.user = if state == Some(state::RUNNABLE) { id::NONE } else { NOT_TAKEN };
    }

    /// A waker on another CPU acts on the phase, so it changes last.
    #[inline(always)]
    fn enter(&mut self, phase: u64) {
        helpers::publish(&mut self.phase, phase);
    }

    /// Ends the open interval, and gives its start.
    #[inline(always)]
    fn advance(&mut self, state: u8, now: u64) -> u64 {
        let start = helpers::exchange(&mut self.since, now).min(now);
        self.totals.elapsed_ns[usize::from(state)] += now - start;
        start
    }

    /// Ends an open wait. True if it is kept.
    #[inline(always)]
    fn end_wait(&mut self, state: u8, kind: u8, now: u64) -> bool {
        let start = self.advance(state, now);
        let Some(cpu) = maps::cpu() else { return false };
        let is_wanted = setting!(wanted_waits) & kind != 0 && settings::is_wanted_length(now - start);
        let ledger = if is_wanted { &mut self.totals.ledgers[usize::from(state)] } else { &mut self.unwanted };
        let Some(kept) = ledger.admit(now - start, cpu.pacer.threshold(now), || helpers::lot(now)) else {
            return false;
        };
        cpu.pacer.charge(now);
        let purposes = purpose::TIMELINE | if is_wanted { purpose::COUNT } else { 0 };
        let interval = if state == state::BLOCKED { &mut self.blocked } else { &mut self.runnable };
        *interval = Interval { start, end: now, weight: kept.weight, sampled: kept.sampled.into(), purposes };
        true
    }

    /// While the task still sleeps, so that it shows why.
    #[inline(always)]
    fn end_sleep(&mut self, task: Task, now: u64) -> bool {
        let sleep_state = task.state();
        let kind = if sleep::is_uninterruptible(sleep_state) { wanted::UNINTERRUPTIBLE } else { wanted::INTERRUPTIBLE };
        if !self.end_wait(state::BLOCKED, kind, now) {
            return false;
        }
        let call = task.call_under_way();
        self.key.call = call;
        self.key.sleep_state = sleep_state as u16;
        self.key.is_exiting = task.is_told_to_exit().into();
        self.key.in_iowait = task.is_in_iowait().into();
        self.key.file_type = if call == calls::NONE { 0 } else { task.file_type(task.first_argument(call) as u32) };
        self.key.waker = Stacks { identity: id::NONE, user: id::NONE, kernel: id::NONE };
        true
    }

    #[inline(always)]
    fn has_kept(&self) -> bool {
        self.blocked.weight | self.runnable.weight != 0
    }
}

/// Whether `sys_exit` will find the user stack as it is now.
#[inline(always)]
fn returns_unchanged(task: Task) -> bool {
    let call = task.call_under_way();
    call != calls::NONE && !x86_64::is_exec(call)
}

/// The running task leaves its CPU. `sleep_state` is 0 if it stays runnable.
#[inline(always)]
pub fn leave(context: *mut c_void, task: Task, thread: &mut Thread, sleep_state: u32, now: u64) {
    if thread.waits.phase == RETIRED {
        return;
    }
    let Some(scratch) = Scratch::of(Hook::Switch) else { return };
    let mut user = NOT_TAKEN;
    if setting!(has_resume_hook) == 0 {
        if thread.waits.phase != state::RUNNING.into() {
            // Its arrival went unreported, and the stacks of that wait are gone: the totals will show it as lost.
            (thread.waits.blocked.weight, thread.waits.runnable.weight) = (0, 0);
        }
        if thread.waits.has_kept() || !returns_unchanged(task) {
            user = stacks::user::at_switch(thread, scratch);
            thread.waits.key.who.user = user;
            record_kept(task, thread, scratch);
        }
    }
    if sleep_state & sleep::DEAD != 0 {
        return retire(task, thread, scratch);
    }
    thread.waits.advance(state::RUNNING, now);
    thread.waits.key.who.user = user;
    // A stack taken from outside lacks the scheduler's functions, and those include the ones of kernel locks.
    let may_be_a_lock = sleep::is_uninterruptible(sleep_state) && !task.is_in_iowait();
    thread.waits.key.who.kernel = if may_be_a_lock { stacks::kernel::of_current(context, scratch) } else { NOT_TAKEN };
    thread.waits.enter(if sleep_state == 0 { state::RUNNABLE } else { state::BLOCKED }.into());
}

/// The running task, or an interrupt, wakes this one.
///
/// A wake-up that comes before the switch-out finds the thread running and is ignored: `arrive` then sees a sleep
/// that no one ended, and counts it as runnable. So does a sleep that a signal cancelled.
#[inline(always)]
pub fn wake(context: *mut c_void, task: Task, thread: &mut Thread) {
    let phase = thread.waits.phase;
    if phase != state::BLOCKED.into() && (phase != UNKNOWN || task.is_on_cpu()) {
        return;
    }
    if thread.waits.end_sleep(task, settings::now())
        && let Some(scratch) = Scratch::of(Hook::Wake)
    {
        let waker_task = Task::current();
        let waker = Thread::of(waker_task).map(|waker| &*waker);
        thread.waits.key.waker.identity = identities::identify(waker_task, waker, &mut scratch.identity);
        thread.waits.key.waker.kernel = stacks::kernel::of_current(context, scratch);
        if let Some(waker) = waker {
            thread.waits.key.waker.user = stacks::user::of_current(waker, thread.slot(role::WAKER), scratch);
        }
    }
    thread.waits.enter(state::RUNNABLE.into());
}

/// The task is about to get a CPU. `kernel_stack` is called only if a wait is kept.
#[inline(always)]
pub fn arrive(task: Task, thread: &mut Thread, now: u64, hook: Hook, kernel_stack: impl FnOnce(&mut Scratch) -> u64) {
    if thread.waits.phase == RETIRED {
        return;
    }
    thread.waits.end_wait(state::RUNNABLE, wanted::RUNNABLE, now);
    thread.waits.enter(state::RUNNING.into());
    if !thread.waits.has_kept() {
        return;
    }
    let (Some(scratch), Some(cpu)) = (Scratch::of(hook), maps::cpu()) else { return };
    if thread.waits.key.who.kernel == NOT_TAKEN {
        thread.waits.key.who.kernel = kernel_stack(scratch);
    }
    if thread.waits.key.who.user == NOT_TAKEN {
        cpu.stack_due = 1;
    } else {
        record_kept(task, thread, scratch);
    }
}

/// The running task is back from a wait, and has not touched its user stack since.
#[inline(always)]
pub fn resume(context: *mut c_void) {
    let Some(cpu) = maps::cpu() else { return };
    // Some kernels leave a switch unreported now and then.
    if setting!(has_resume_hook) != 0 && cpu.arrived != Task::current().global_tid().into() {
        let task = Task::current();
        let is_waiting = |phase: u64| phase == state::RUNNABLE.into() || phase == state::BLOCKED.into();
        if let Some(thread) = Thread::of(task).filter(|thread| is_waiting(thread.waits.phase)) {
            arrive(task, thread, settings::now(), Hook::Resume, |scratch| stacks::kernel::of_current(context, scratch));
        }
    }
    if cpu.stack_due == 0 {
        return;
    }
    cpu.stack_due = 0;
    let task = Task::current();
    if let (Some(thread), Some(scratch)) = (Thread::of(task), Scratch::of(Hook::Resume)) {
        thread.waits.key.who.user = stacks::user::of_current(thread, thread.slot(role::WAIT), scratch);
        record_kept(task, thread, scratch);
    }
}

/// The recording begins. Without the resume hook, this is the only chance to get the stack of a wait outside a call.
#[inline(always)]
pub fn open(task: Task, thread: &mut Thread, scratch: &mut Scratch) {
    if setting!(has_resume_hook) == 0 && !task.is_on_cpu() && !returns_unchanged(task) {
        let user = stacks::user::of_sleeper(task, thread, scratch);
        if thread.waits.phase == UNKNOWN {
            thread.waits.key.who.user = user;
        }
    }
}

/// The recording has ended, or a live view wants all of it so far. The other hooks still run, and whichever takes an
/// interval first records it.
#[inline(always)]
pub fn close(task: Task, thread: &mut Thread, scratch: &mut Scratch) {
    let (phase, now) = (thread.waits.phase, settings::now());
    if phase == RETIRED {
        return;
    }
    if phase == state::RUNNING.into() || (phase == UNKNOWN && task.is_on_cpu()) {
        return report_running(task, thread, scratch);
    }
    let switches = task.switches();
    let kernel = if thread.waits.key.who.kernel == NOT_TAKEN {
        stacks::kernel::of_sleeper(task, scratch)
    } else {
        thread.waits.key.who.kernel
    };
    let user = stacks::user::of_sleeper(task, thread, scratch);
    // If it has run meanwhile, these stacks are not the wait's, and the hooks have recorded it.
    if task.switches() == switches && !task.is_on_cpu() {
        if thread.waits.phase != state::RUNNABLE.into() && task.state() != 0 {
            thread.waits.end_sleep(task, now);
        } else {
            thread.waits.end_wait(state::RUNNABLE, wanted::RUNNABLE, now);
        }
        let user_at_switch = thread.waits.key.who.user;
        (thread.waits.key.who.kernel, thread.waits.key.who.user) = (kernel, user);
        record_kept(task, thread, scratch);
        thread.waits.key.who.user = user_at_switch;
    }
    send_totals(task, thread, scratch);
}

/// The running task exits, or stops being a target.
#[inline(always)]
pub fn retire(task: Task, thread: &mut Thread, scratch: &mut Scratch) {
    if setting!(trace_waits) != 0 {
        thread.waits.enter(RETIRED);
        report_running(task, thread, scratch);
    }
}

/// Sends the totals so far of a task that is on a CPU.
#[inline(always)]
pub fn report_running(task: Task, thread: &mut Thread, scratch: &mut Scratch) {
    thread.waits.advance(state::RUNNING, settings::now());
    send_totals(task, thread, scratch);
}

#[inline(never)]
fn send_totals(task: Task, thread: &mut Thread, scratch: &mut Scratch) {
    thread.waits.totals.tag = tag::THREAD;
    thread.waits.totals.is_exiting = task.is_exiting().into();
    thread.waits.totals.identity = identities::identify(task, Some(thread), &mut scratch.identity);
    if !ring::send(&thread.waits.totals, Priority::High)
        && let Some(cpu) = maps::cpu()
    {
        cpu.dropped_threads += 1;
    }
}

#[inline(never)]
fn record_kept(task: Task, thread: &mut Thread, scratch: &mut Scratch) {
    if !thread.waits.has_kept() {
        return;
    }
    thread.waits.key.who.identity = identities::identify(task, Some(thread), &mut scratch.identity);
    let waits = &mut thread.waits;
    scratch.event.key = waits.key;
    record(&mut waits.blocked, state::BLOCKED, &mut waits.totals, scratch);
    scratch.event.key = Key { who: waits.key.who, call: calls::NONE, ..bytemuck::zeroed() };
    record(&mut waits.runnable, state::RUNNABLE, &mut waits.totals, scratch);
}

#[inline(always)]
fn record(interval: &mut Interval, state: u8, totals: &mut ThreadTotals, scratch: &mut Scratch) {
    let kept = Kept { weight: helpers::exchange(&mut interval.weight, 0), sampled: interval.sampled != 0 };
    if kept.weight == 0 {
        return;
    }
    scratch.event.key.state = state;
    scratch.event.purposes = interval.purposes;
    counts::weigh(&mut scratch.event, kept, interval.start, interval.end);
    if !counts::record(&mut scratch.event) && kept.sampled {
        totals.ledgers[usize::from(state)].dropped_short += kept.weight;
    }
}
