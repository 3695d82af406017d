//! The names of system calls.

/// `is_compat` is for a call through the 32-bit ABI.
pub fn name(number: u32, is_compat: bool) -> Option<&'static str> {
    if is_compat {
        syscalls::x86::Sysno::new(number as usize).map(|call| call.name())
    } else {
        syscalls::x86_64::Sysno::new(number as usize).map(|call| call.name())
    }
}

/// x86-64 has kept the older forms of its calls.
pub fn successor(_name: &str) -> Option<&'static str> {
    None
}
