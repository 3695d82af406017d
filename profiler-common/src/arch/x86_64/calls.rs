//! The numbers of the few system calls that the kernel programs treat apart.

use crate::calls::COMPAT;

#[inline(always)]
fn is_one_of<const N: usize, const M: usize>(call: u64, native: [u32; N], compat: [u32; M]) -> bool {
    let is_it = |number| call as u32 == number;
    if call & COMPAT == 0 { native.into_iter().any(is_it) } else { compat.into_iter().any(is_it) }
}

#[inline(always)]
pub fn is_exec(call: u64) -> bool {
    is_one_of(call, [59, 322], [11, 358])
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
