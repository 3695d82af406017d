//! x86-64.

use iced_x86::{Decoder, Mnemonic};
use profiler_common::arch::Registers;

use super::{Effect, saved_registers};

/// `ud2`
pub const UNDEFINED: &[u8] = &[0x0f, 0x0b];

pub fn registers(pid: u32) -> Registers {
    let it = saved_registers(pid);
    let values = [
        it.rax, it.rdx, it.rcx, it.rbx, it.rsi, it.rdi, it.rbp, it.rsp, it.r8, it.r9, it.r10, it.r11, it.r12, it.r13,
        it.r14, it.r15,
    ];
    Registers { values, ip: it.rip, known: u16::MAX, in_memory: 0, after_call: 0 }
}

/// `code` starts at the instruction.
pub fn effect(code: &[u8], registers: &Registers) -> Effect {
    let instruction = Decoder::with_ip(64, code, registers.ip, 0).decode();
    match instruction.mnemonic() {
        Mnemonic::Call => Effect::Call(instruction.next_ip()),
        Mnemonic::Ret => Effect::Return,
        Mnemonic::Syscall if registers.values[0] == libc::SYS_rt_sigreturn as u64 => Effect::SignalReturn,
        Mnemonic::Syscall => Effect::SystemCall,
        _ => Effect::None,
    }
}

/// At a function's first instruction.
pub fn return_address(_: &Registers, top_of_stack: u64) -> u64 {
    top_of_stack
}

/// Every instruction can be stepped over.
pub fn carry_out_if_unsteppable(_pid: u32, _code: &[u8]) -> bool {
    false
}
