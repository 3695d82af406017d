//! The bits of a task's state that say how it sleeps.

pub const UNINTERRUPTIBLE: u32 = 0x2;
const STOPPED: u32 = 0x4;
const TRACED: u32 = 0x8;
pub const DEAD: u32 = 0x80;
/// With `UNINTERRUPTIBLE`: a kernel thread that has nothing to do.
const NO_LOAD: u32 = 0x400;
/// On PREEMPT_RT: waiting for a spinlock, which sleeps there.
const RT_LOCK: u32 = 0x1000;
const FROZEN: u32 = 0x8000;

/// State D, as `ps` shows it.
#[inline(always)]
pub fn is_uninterruptible(state: u32) -> bool {
    state & (UNINTERRUPTIBLE | NO_LOAD) == UNINTERRUPTIBLE || is_on_rt_lock(state)
}

#[inline(always)]
pub fn is_on_rt_lock(state: u32) -> bool {
    state & RT_LOCK != 0
}

pub fn is_stopped(state: u32) -> bool {
    state & (STOPPED | TRACED | FROZEN) != 0
}
