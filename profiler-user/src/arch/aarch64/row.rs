//! Turns a row of DWARF call frame information into a `Rule`.

use gimli::{AArch64, BaseAddresses, CfaRule, Register, RegisterRule, UnwindSection};
use profiler_common::arch::Rule;
use profiler_common::arch::register::{self, SP};

use crate::elf::Bytes;

pub type Row = gimli::UnwindTableRow<usize>;

/// `link` is the column of the return address.
pub fn to_rule<'a>(section: &impl UnwindSection<Bytes<'a>>, row: &Row, link: Register) -> Option<Rule> {
    if row.register(link) == Some(RegisterRule::Undefined) {
        return Some(Rule::ENTRY);
    }
    let CfaRule::RegisterAndOffset { register, offset } = row.cfa() else { return None };
    let mut rule = Rule { base: general(*register)?, offset: (*offset).try_into().ok()?, ..saves(section, row, link)? };
    // The lazy resolver of an older glibc leaves out the two words that the PLT has pushed, and has its return address there.
    if (rule.return_in, rule.return_address, rule.frame_pointer) == (Rule::CFA, 8, Rule::UNCHANGED) {
        (rule.offset, rule.return_address) = (rule.offset.checked_add(16)?, -8);
    }
    Some(rule)
}

/// Where a row saves registers, whatever its CFA is.
pub fn saves<'a>(_: &impl UnwindSection<Bytes<'a>>, row: &Row, link: Register) -> Option<Rule> {
    let mut rule = Rule { return_in: general(link)?, ..Rule::offset_from(SP, 0) };
    for (register, save) in row.registers() {
        match (*register, save) {
            (_, RegisterRule::SameValue) => {}
            (it, RegisterRule::Offset(offset)) if it == link => {
                (rule.return_in, rule.return_address) = (Rule::CFA, (*offset).try_into().ok()?);
            }
            (it, RegisterRule::Register(holder)) if it == link => rule.return_in = general(*holder)?,
            (it, _) if it == link => return None,
            // `longjmp` and its kin describe the frame that they jump to, with a stack pointer that is not the CFA.
            (AArch64::SP, _) => return None,
            (AArch64::X29, RegisterRule::Offset(offset)) => rule.frame_pointer = (*offset).try_into().ok()?,
            (AArch64::X29, _) => rule.frame_pointer = Rule::LOST,
            _ => {}
        }
    }
    Some(rule)
}

/// The kernel's trampoline has no unwind information, and is known by its instructions.
pub fn is_kernel_signal_frame<'a>(
    _: &impl UnwindSection<Bytes<'a>>,
    _: &BaseAddresses,
    _: &gimli::FrameDescriptionEntry<Bytes<'a>>,
    _: &mut gimli::UnwindContext<usize>,
) -> bool {
    false
}

pub fn general(register: Register) -> Option<u8> {
    (usize::from(register.0) < register::COUNT).then_some(register.0 as u8)
}
