//! The arguments of `futex`.

const WAIT: u64 = 0;
const LOCK_PI: u64 = 6;
const WAIT_BITSET: u64 = 9;
const LOCK_PI2: u64 = 13;
/// The other bits are flags.
const COMMAND: u64 = 0x7f;

#[inline(always)]
pub fn waits(operation: u64) -> bool {
    matches!(operation & COMMAND, WAIT | WAIT_BITSET)
}

#[inline(always)]
pub fn locks_with_priority(operation: u64) -> bool {
    matches!(operation & COMMAND, LOCK_PI | LOCK_PI2)
}

/// Whether it is a local variable of one of the innermost functions, as with musl's condition variables.
#[inline(always)]
pub fn is_on_stack(address: u64, stack_pointer: u64) -> bool {
    address.wrapping_sub(stack_pointer) < 512
}
