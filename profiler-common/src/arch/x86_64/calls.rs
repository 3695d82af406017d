//! The numbers of the few system calls that the kernel programs treat apart.

use crate::arch::is_one_of;

#[inline(always)]
pub fn is_exec(call: u64) -> bool {
    is_one_of(call, [59, 322], [11, 358])
}

#[inline(always)]
pub fn is_clone(call: u64) -> bool {
    is_one_of(call, [56, 435], [])
}

#[inline(always)]
pub fn is_exit(call: u64) -> bool {
    is_one_of(call, [60, 231], [1, 252])
}

#[inline(always)]
pub fn is_signal_return(call: u64) -> bool {
    is_one_of(call, [15], [119, 173])
}

#[inline(always)]
pub fn is_futex(call: u64) -> bool {
    is_one_of(call, [202], [])
}

#[inline(always)]
pub fn is_restart(call: u64) -> bool {
    is_one_of(call, [219], [0])
}
