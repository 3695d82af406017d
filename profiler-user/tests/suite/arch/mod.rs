//! What the test that single-steps a program has to know of each architecture. None of it comes from bprof.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod native;

pub use native::*;

/// What an instruction does to the stack of callers.
pub enum Effect {
    /// With the address that it returns to.
    Call(u64),
    Return,
    SignalReturn,
    SystemCall,
    None,
}

fn saved_registers(pid: u32) -> libc::user_regs_struct {
    // SAFETY: zeros are valid registers, and the kernel fills in at most this structure.
    unsafe {
        let mut registers: libc::user_regs_struct = std::mem::zeroed();
        let mut buffer = libc::iovec { iov_base: (&raw mut registers).cast(), iov_len: size_of_val(&registers) };
        assert_eq!(libc::ptrace(libc::PTRACE_GETREGSET, pid, libc::NT_PRSTATUS as usize, &raw mut buffer), 0);
        registers
    }
}
