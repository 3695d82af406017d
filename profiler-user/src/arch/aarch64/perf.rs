//! The user's registers in perf's samples.

use profiler_common::arch::{Registers, register};

/// perf numbers the general registers as DWARF does, and this one follows.
const IP: u32 = register::COUNT as u32;
/// All of those, as `sample_regs_user`.
pub const USER_REGISTERS: u64 = (2 << IP) - 1;

/// `value` gives a register by perf's number, if the sample has it.
pub fn registers(value: impl Fn(u32) -> Option<u64>) -> Option<Registers> {
    let mut registers = Registers { ip: value(IP).filter(|ip| *ip != 0)?, ..super::blank_registers() };
    for (number, found) in (0..IP).filter_map(|number| Some((number, value(number)?))) {
        registers.values[number as usize] = found;
        registers.known |= 1 << number;
    }
    Some(registers)
}

/// perf records it beside a chain of frame pointers, which lacks the caller of a leaf.
pub fn link(value: impl Fn(u32) -> Option<u64>) -> Option<u64> {
    value(register::LR.into()).map(|signed| super::blank_registers().without_signature(signed))
}
