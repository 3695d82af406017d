//! arm64.

use std::fs::File;
use std::os::unix::fs::FileExt;

use profiler_common::arch::Registers;

use super::{Effect, saved_registers};

/// `udf #0`
pub const UNDEFINED: &[u8] = &[0; 4];

pub fn registers(pid: u32) -> Registers {
    let it = saved_registers(pid);
    let values = std::array::from_fn(|index| it.regs.get(index).copied().unwrap_or(it.sp));
    Registers {
        values,
        ip: it.pc,
        known: u32::MAX,
        in_memory: 0,
        after_call: 0,
        signature: Registers::signature_above(it.sp),
    }
}

/// `code` starts at the instruction.
pub fn effect(code: &[u8], registers: &Registers) -> Effect {
    const SVC: u32 = 0xd400_0001;
    match u32::from_le_bytes(*code.first_chunk().unwrap()) {
        word if word >> 26 == 0x25 || word & 0xffff_fc1f == 0xd63f_0000 => Effect::Call(registers.ip + 4),
        word if word >> 16 == 0xd65f => Effect::Return,
        SVC if registers.values[8] == libc::SYS_rt_sigreturn as u64 => Effect::SignalReturn,
        SVC => Effect::SystemCall,
        _ => Effect::None,
    }
}

/// At a function's first instruction.
pub fn return_address(registers: &Registers, _top_of_stack: u64) -> u64 {
    registers.values[30] & 0xffff_ffff_ffff
}

/// Any stop makes an exclusive store fail, so a loop around one would never end. True if this was one, and is done.
pub fn carry_out_if_unsteppable(pid: u32, code: &[u8]) -> bool {
    let word = u32::from_le_bytes(*code.first_chunk().unwrap());
    if word & 0x3fe0_0000 != 0x0800_0000 {
        return false;
    }
    let (mut it, [source, base, status]) =
        (saved_registers(pid), [0, 5, 16].map(|shift| (word >> shift) as usize & 31));
    let value = it.regs.get(source).unwrap_or(&0).to_le_bytes();
    let memory = File::options().write(true).open(format!("/proc/{pid}/mem")).unwrap();
    memory.write_all_at(&value[..1 << (word >> 30)], it.regs[base]).unwrap();
    (it.regs[status], it.pc) = (0, it.pc + 4);
    let buffer = libc::iovec { iov_base: (&raw mut it).cast(), iov_len: size_of_val(&it) };
    // SAFETY: the kernel reads this structure.
    assert_eq!(unsafe { libc::ptrace(libc::PTRACE_SETREGSET, pid, libc::NT_PRSTATUS as usize, &raw const buffer) }, 0);
    true
}
