//! The user's registers in perf's samples.

use bytemuck::Zeroable;
use profiler_common::arch::{Registers, register};

/// perf's number for each of DWARF's registers, and for the instruction pointer.
const BY_DWARF_NUMBER: [u32; register::COUNT] = [0, 3, 2, 1, 4, 5, 6, 7, 16, 17, 18, 19, 20, 21, 22, 23];
const IP: u32 = 8;
/// All of those, as `sample_regs_user`.
pub const USER_REGISTERS: u64 = 0xff_01ff;

/// `value` gives a register by perf's number, if the sample has it.
pub fn registers(value: impl Fn(u32) -> Option<u64>) -> Option<Registers> {
    let mut registers = Registers { ip: value(IP).filter(|ip| *ip != 0)?, ..Registers::zeroed() };
    for (index, value) in BY_DWARF_NUMBER.map(value).into_iter().enumerate() {
        registers.values[index] = value.unwrap_or(0);
        registers.known |= u16::from(value.is_some()) << index;
    }
    // The `syscall` instruction leaves its return address in rcx.
    registers.after_call = u32::from(registers.values[usize::from(register::CX)] == registers.ip);
    Some(registers)
}

/// There is no link register.
pub fn link(_: impl Fn(u32) -> Option<u64>) -> Option<u64> {
    None
}
