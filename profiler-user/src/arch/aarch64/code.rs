//! Instructions as naming needs them: where stubs lead. `code` always starts at `address`.

use object::elf::{R_AARCH64_GLOB_DAT, R_AARCH64_IRELATIVE, R_AARCH64_JUMP_SLOT};

use super::instruction::{BYTES, Instruction, decode_all};
use super::machine::{CONSTANT, Machine, Sum, Value};

/// The relocations that fill a slot of the GOT with an imported function, and with what a resolver returns.
pub const IMPORT_RELOCATIONS: [u32; 2] = [R_AARCH64_JUMP_SLOT, R_AARCH64_GLOB_DAT];
pub const RESOLVER_RELOCATION: u32 = R_AARCH64_IRELATIVE;

pub fn jump_targets(code: &[u8], address: u64) -> impl Iterator<Item = u64> {
    decode_all(code, address).filter_map(|(_, instruction)| match instruction {
        Instruction::Jump(target) | Instruction::Branch(target) => Some(target),
        _ => None,
    })
}

/// Where a function leads that is nothing but a jump.
pub fn lone_jump(code: &[u8], address: u64) -> Option<u64> {
    let (_, first) = decode_all(code, address).take(2).find(|(_, it)| *it != Instruction::Other(None))?;
    if let Instruction::Jump(target) = first { Some(target) } else { None }
}

/// The size of the head of a section of the PLT, and of each stub after it. Landing pads make the stubs longer.
pub fn plt_layout(section: &[u8], _stated: u64) -> (u64, u64) {
    let head = if decode_all(section, 0).take(2).any(|(_, it)| it.stores(16)) { 8 * BYTES } else { 0 };
    let stubs = decode_all(section.get(head as usize..).unwrap_or_default(), 0).take(16);
    let mut jumps = stubs.filter(|(_, it)| !it.goes_on()).map(|(at, _)| at);
    let only = (section.len() as u64).saturating_sub(head).max(4 * BYTES);
    (head, jumps.next().zip(jumps.next()).map_or(only, |(first, second)| second - first))
}

/// The slot of the GOT that a stub, which ends at `end`, jumps through.
pub fn plt_slot(code: &[u8], address: u64, end: u64) -> Option<u64> {
    let stub = &code[..code.len().min(end.saturating_sub(address).min(8 * BYTES) as usize)];
    words_read(stub, address).first().copied()
}

/// The addresses of the variables that this code loads a word from.
pub fn words_read(code: &[u8], address: u64) -> Vec<u64> {
    let (mut machine, mut read) = (Machine::new(), Vec::new());
    for (_, instruction) in decode_all(code, address) {
        if let Instruction::Load(access) = instruction
            && let Value::Is(Sum { base: CONSTANT, offset }) = machine.address(&access)
            && access.is_of_words
        {
            let offsets = access.registers.iter().flatten().zip([0, 8]);
            read.extend(offsets.map(|(_, more)| offset.wrapping_add(more) as u64));
        }
        machine.execute(instruction);
    }
    read
}
