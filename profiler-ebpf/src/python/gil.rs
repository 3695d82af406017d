//! Waits for the GIL. A thread that wants it sleeps for 5 ms at a time, until it finds it free: those sleeps are the
//! parts of one wait. Timers end nearly all of them, so each is laid to the thread that has the GIL.

use profiler_common::arch::calls as numbers;
use profiler_common::python::GIL_BYTES;

use super::{LESSONS, Memory};
use crate::maps;
use crate::task::{Current, Reader, Task};

/// A thread that runs for longer than this between two sleeps has had the GIL after all.
const BETWEEN_PARTS_NS: u64 = 500_000;
/// Set in the result of `inspect`, beside the holder's thread pointer.
pub const IS_TAKEN: u64 = 1;

/// A thread's part in it.
#[repr(C)]
pub struct Gil {
    /// 0 until a stack of the thread has shown it.
    pub address: u64,
    /// The start of the wait that its present or last sleep is a part of; 0 if that sleep is not for the GIL.
    pub began: u64,
    /// Whether the GIL was still taken when that sleep ended.
    pub goes_on: u64,
}

impl Gil {
    /// Whether the task's last call is one on a futex of the GIL.
    #[inline(always)]
    pub fn is_awaited(address: u64, task: Task) -> bool {
        address != 0 && {
            let call = task.last_call();
            numbers::is_futex(call) && task.arguments(call)[0].wrapping_sub(address) < GIL_BYTES
        }
    }

    /// The running task leaves its CPU, which it has had since `arrived`.
    #[inline(always)]
    pub fn note_switch(&mut self, task: Task, is_asleep: bool, arrived: u64, now: u64) {
        if self.address == 0 {
            return;
        }
        if now.wrapping_sub(arrived) > BETWEEN_PARTS_NS {
            self.goes_on = 0;
        }
        if is_asleep {
            let goes_on = core::mem::take(&mut self.goes_on) != 0;
            self.began = match Self::is_awaited(self.address, task) {
                true if goes_on => self.began,
                true => now,
                false => 0,
            };
        }
    }
}

/// As `inspect`, for the running task.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn inspect_gil(pid: u32, address: u64) -> u64 {
    inspect(Task::current(), pid, address, Current)
}

/// The thread pointer of whoever has the GIL or had it last, and `IS_TAKEN`.
#[inline(always)]
pub fn inspect(task: Task, pid: u32, address: u64, reader: impl Reader) -> u64 {
    /// From `last_holder` on: `locked` follows it, and the mutex comes after a counter and a condition variable.
    const LOCKED: u32 = 8;
    const MUTEX: u32 = 72;
    let Some(lesson) = maps::value(LESSONS.get_ptr_mut(pid)) else { return 0 };
    let (memory, at) = (Memory { task, reader }, address.wrapping_add(lesson.layout.gil_holder.into()));
    let is_taken = u64::from(memory.word(at, LOCKED) as u32) | memory.word(at, MUTEX) != 0;
    memory.word(memory.word(at, 0), lesson.layout.thread_id) & !IS_TAKEN | u64::from(is_taken)
}
