//! The numbers of the few system calls that the kernel programs treat apart.

use crate::arch::is_one_of;

#[inline(always)]
pub fn is_exec(call: u64) -> bool {
    is_one_of(call, [221, 281], [11, 387])
}

#[inline(always)]
pub fn is_clone(call: u64) -> bool {
    is_one_of(call, [220, 435], [])
}

#[inline(always)]
pub fn is_exit(call: u64) -> bool {
    is_one_of(call, [93, 94], [1, 248])
}

#[inline(always)]
pub fn is_signal_return(call: u64) -> bool {
    is_one_of(call, [139], [119, 173])
}

#[inline(always)]
pub fn is_futex(call: u64) -> bool {
    is_one_of(call, [98], [])
}

#[inline(always)]
pub fn is_restart(call: u64) -> bool {
    is_one_of(call, [128], [0])
}
