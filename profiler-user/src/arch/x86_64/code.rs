//! Instructions as naming needs them: where stubs lead. `code` always starts at `address`.

use iced_x86::{Decoder, FlowControl, Mnemonic};
use object::elf::{R_X86_64_GLOB_DAT, R_X86_64_IRELATIVE, R_X86_64_JUMP_SLOT};

/// The relocations that fill a slot of the GOT with an imported function, and with what a resolver returns.
pub const IMPORT_RELOCATIONS: [u32; 2] = [R_X86_64_JUMP_SLOT, R_X86_64_GLOB_DAT];
pub const RESOLVER_RELOCATION: u32 = R_X86_64_IRELATIVE;

pub fn jump_targets(code: &[u8], address: u64) -> impl Iterator<Item = u64> {
    let jumps = Decoder::with_ip(64, code, address, 0).into_iter();
    jumps.filter(|it| it.is_jmp_short_or_near() || it.is_jcc_short_or_near()).map(|it| it.near_branch_target())
}

/// Where a function leads that is nothing but a jump.
pub fn lone_jump(code: &[u8], address: u64) -> Option<u64> {
    let mut start = Decoder::with_ip(64, code, address, 0).into_iter().take(2);
    let first = start.find(|it| it.mnemonic() != Mnemonic::Endbr64)?;
    first.is_jmp_short_or_near().then(|| first.near_branch_target())
}

/// The size of the head of a section of the PLT, and of each stub after it. The section's header says `stated`.
pub fn plt_layout(section: &[u8], stated: u64) -> (u64, u64) {
    // GNU ld packs stubs that need no lazy binding into 8 bytes, and in a static program does not say so.
    if stated == 8 || matches!(section, [0xff, 0x25, _, _, _, _, 0x66, 0x90, ..]) { (0, 8) } else { (0, 16) }
}

/// The slot of the GOT that a stub, which ends at `end`, jumps through.
pub fn plt_slot(code: &[u8], address: u64, end: u64) -> Option<u64> {
    let mut stub = Decoder::with_ip(64, code, address, 0).into_iter().take_while(|it| it.ip() < end);
    let jump = stub.find(|it| it.flow_control() == FlowControl::IndirectBranch && it.is_ip_rel_memory_operand())?;
    Some(jump.ip_rel_memory_address())
}

/// The addresses of the variables that this code loads a word from.
pub fn words_read(code: &[u8], address: u64) -> Vec<u64> {
    let loads = Decoder::with_ip(64, code, address, 0)
        .into_iter()
        .filter(|it| it.is_ip_rel_memory_operand() && it.op0_register().is_gpr64() && it.mnemonic() != Mnemonic::Lea);
    loads.map(|it| it.ip_rel_memory_address()).collect()
}
