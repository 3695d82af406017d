//! The names of system calls.

/// `is_compat` is for a call through the 32-bit ABI.
pub fn name(number: u32, is_compat: bool) -> Option<&'static str> {
    match is_compat {
        true => syscalls::arm::Sysno::new(number as usize).map(|call| call.name()),
        // The table has this one under the name of its number's macro, and neither the kernel nor strace does.
        false if number == 79 => Some("newfstatat"),
        false => syscalls::aarch64::Sysno::new(number as usize).map(|call| call.name()),
    }
}
