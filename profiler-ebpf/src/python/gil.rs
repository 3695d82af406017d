//! Waits for the GIL. A thread that wants it sleeps for 5 ms at a time, until it finds it free: those sleeps are the
//! parts of one wait. Timers end nearly all of them, so each is laid to the thread that has the GIL.

use profiler_common::arch::calls as numbers;

use profiler_common::records::purpose;

use super::{LESSONS, Memory};
use crate::task::{Current, Reader, Task};
use crate::thread::{Thread, Waits};
use crate::{futex, maps};

/// If the GIL changed hands while a thread ran for longer than this between two sleeps, that thread has had it after all.
const BETWEEN_PARTS_NS: u64 = 200_000;
/// A GIL is known by the address of its `last_holder`. These are the members after that.
const LOCKED: u32 = 8;
const SWITCHES: u32 = 16;
const CONDITION: u32 = 24;
const MUTEX: u32 = 72;
const SWITCH_CONDITION: u32 = 112;
const END: u64 = 200;
/// Set in the result of `inspect`, beside the holder's thread pointer.
pub const IS_TAKEN: u64 = 1;

/// A thread's part in it.
#[repr(C)]
#[derive(Default)]
pub struct Gil {
    /// 0 until a stack of the thread has shown it.
    pub address: u64,
    /// The start of the wait that its present or last sleep is a part of; 0 if that sleep is not for the GIL.
    pub began: u64,
    /// From then to the start of that sleep.
    pub lead: u64,
    /// Whether the GIL was still taken when that sleep ended, and how often it had changed hands by then.
    pub goes_on: u64,
    pub switches: u64,
}

/// The address that the task's last call waits on, if that is a futex's; else 0. A thread that lets go of the GIL is often
/// preempted in its `FUTEX_WAKE`.
#[inline(always)]
fn futex(task: Task) -> u64 {
    let call = task.last_call();
    let [address, operation, _] = task.arguments(call);
    if numbers::is_futex(call) && futex::waits(operation) { address } else { 0 }
}

/// Whether the task's last call waits for the GIL at this address.
#[inline(always)]
pub fn is_awaited(address: u64, task: Task, reader: impl Reader) -> bool {
    // A condition variable of musl's is a list of its waiters, each with a futex of its own, on its stack.
    const HEAD: u32 = 8;
    const TAIL: u32 = 40;
    const NEXT: u32 = 8;
    const IN_WAITER: u64 = 20;
    let futex = if address == 0 { return false } else { futex(task) };
    if !futex::is_on_stack(futex, task.user_stack_pointer()) {
        return futex.wrapping_sub(address) < END;
    }
    // One that goes to sleep is the newest or next to that, and one that times out is the oldest.
    let memory = Memory { task, reader };
    let newest = memory.word(address, CONDITION + HEAD);
    let others = [
        memory.word(newest, NEXT),
        memory.word(address, CONDITION + TAIL),
        memory.word(address, SWITCH_CONDITION + HEAD),
    ];
    others.into_iter().chain([newest]).any(|waiter| waiter == futex - IN_WAITER)
}

/// As `is_awaited`, for the running task.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn awaits_gil(address: u64) -> u64 {
    is_awaited(address, Task::current(), Current).into()
}

/// The running task leaves its CPU, which it has had since `arrived`.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn leave_with_gil(is_asleep: u64, arrived: u64, now: u64) -> u32 {
    let Some(Thread { waits: Waits { gil, .. }, .. }) = Thread::of(Task::current()) else { return 0 };
    if gil.goes_on != 0 && now.wrapping_sub(arrived) > BETWEEN_PARTS_NS && switches(gil.address) != gil.switches {
        (gil.goes_on, gil.began, gil.lead) = (0, 0, 0);
    }
    if is_asleep != 0 {
        let goes_on = core::mem::take(&mut gil.goes_on) != 0;
        (gil.began, gil.lead) = match awaits_gil(gil.address) != 0 {
            true if goes_on => (gil.began, now - gil.began),
            true => (now, 0),
            false => (0, 0),
        };
    }
    0
}

/// The running task is back from a wait, which may have been a part of one for the GIL.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn resume_with_gil() -> u32 {
    let task = Task::current();
    let Some(Thread { waits, pid, .. }) = Thread::of(task) else { return 0 };
    // With musl, a waiter that was woken is no longer listed.
    if futex(task) == 0 || waits.gil.began == 0 && awaits_gil(waits.gil.address) == 0 {
        return 0;
    }
    let found = inspect(task, *pid, waits.gil.address, Current);
    if waits.blocked.weight != 0 {
        (waits.key.is_for_gil, waits.key.object, waits.gil.began) = (1, found & !IS_TAKEN, waits.blocked.began);
        waits.blocked.purposes |= purpose::UNFINISHED * (found & IS_TAKEN) as u32;
    }
    waits.gil.goes_on = found & IS_TAKEN & u64::from(waits.gil.began != 0);
    waits.gil.switches = switches(waits.gil.address);
    0
}

#[inline(always)]
fn switches(address: u64) -> u64 {
    Memory { task: Task::current(), reader: Current }.word(address, SWITCHES)
}

/// The thread pointer of whoever has the GIL or had it last, and `IS_TAKEN`.
#[inline(always)]
pub fn inspect(task: Task, pid: u32, address: u64, reader: impl Reader) -> u64 {
    let Some(lesson) = maps::value(LESSONS.get_ptr_mut(pid)) else { return 0 };
    let memory = Memory { task, reader };
    let is_taken = u64::from(memory.word(address, LOCKED) as u32) | memory.word(address, MUTEX) != 0;
    memory.word(memory.word(address, 0), lesson.layout.thread_id) & !IS_TAKEN | u64::from(is_taken)
}
