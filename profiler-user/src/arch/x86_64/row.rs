//! Turns a row of DWARF call frame information into a `Rule`. DWARF allows any expression, but compilers and
//! assemblers' authors use only a few shapes, and a rule has a kind for each.

use gimli::constants::*;
use gimli::{BaseAddresses, CfaRule, Reader, Register, RegisterRule, UnwindExpression, UnwindSection, X86_64};
use profiler_common::arch::register::{self, PRESERVED, SP};
use profiler_common::arch::{Rule, kind};

use crate::elf::Bytes;

pub type Row = gimli::UnwindTableRow<usize>;

/// The column of the return address is always the same.
pub fn to_rule<'a>(section: &impl UnwindSection<Bytes<'a>>, row: &Row, _: Register) -> Option<Rule> {
    if row.register(X86_64::RA) == Some(RegisterRule::Undefined) {
        return Some(Rule::ENTRY);
    }
    let rule = match row.cfa() {
        CfaRule::RegisterAndOffset { register, offset } => {
            Rule::offset_from(general(*register)?, (*offset).try_into().ok()?)
        }
        CfaRule::Expression(expression) => cfa_expression(expression.get(section).ok()?.0)?,
    };
    with_saves(section, row, rule)
}

/// Where a row saves registers, whatever its CFA is.
pub fn saves<'a>(section: &impl UnwindSection<Bytes<'a>>, row: &Row, _: Register) -> Option<Rule> {
    with_saves(section, row, Rule::offset_from(SP, 0)).filter(|rule| rule.saved_base == Rule::CFA)
}

/// Adds where the return address and the preserved registers are.
fn with_saves<'a>(section: &impl UnwindSection<Bytes<'a>>, row: &Row, mut rule: Rule) -> Option<Rule> {
    let from_base = |expression: &UnwindExpression<usize>| {
        let mut expression = expression.get(section).ok()?.0;
        let (base, offset) = register_plus_offset(&mut expression)?;
        (base == rule.base && expression.is_empty()).then_some(offset)
    };
    let mut return_in = None;
    // A rule has one origin for its saves: the CFA, or in a realigned frame the base register.
    let (mut by_cfa, mut by_base) = (rule.saved, rule.saved);
    // One pass, as this runs for every row of every range that is loaded into the kernel.
    for (register, save) in row.registers() {
        match (*register, save) {
            (X86_64::RA, RegisterRule::Offset(-8)) => return_in = Some(Rule::CFA),
            (X86_64::RA, RegisterRule::Register(holder)) => return_in = general(*holder),
            (_, RegisterRule::SameValue) | (X86_64::RSP, RegisterRule::ValOffset(0)) => {}
            // `longjmp` and its kin describe the frame that they jump to, with a stack pointer that is not the CFA.
            (X86_64::RSP, _) => return None,
            (register, save) => {
                let Some(index) = PRESERVED.iter().position(|it| u16::from(*it) == register.0) else { continue };
                (by_cfa[index], by_base[index]) = match save {
                    RegisterRule::Offset(offset) => (slot_at(*offset), Rule::LOST),
                    RegisterRule::Expression(expression) if let Some(offset) = from_base(expression) => {
                        rule.saved_base = rule.base;
                        (Rule::LOST, slot_at(offset))
                    }
                    _ => (Rule::LOST, Rule::LOST),
                };
            }
        }
    }
    Some(Rule { saved: if rule.saved_base == Rule::CFA { by_cfa } else { by_base }, return_in: return_in?, ..rule })
}

/// An entry of `Rule::saved`, for a register that is saved `offset` bytes from the origin.
pub(super) fn slot_at(offset: i64) -> i8 {
    i8::try_from(offset / 8).ok().filter(|words| offset % 8 == 0 && *words != Rule::UNCHANGED).unwrap_or(Rule::LOST)
}

/// Other trampolines carry the mark of a signal frame too, but keep no `ucontext_t` at the stack pointer.
pub fn is_kernel_signal_frame<'a>(
    section: &impl UnwindSection<Bytes<'a>>,
    bases: &BaseAddresses,
    fde: &gimli::FrameDescriptionEntry<Bytes<'a>>,
    context: &mut gimli::UnwindContext<usize>,
) -> bool {
    const SP_IN_CONTEXT: i32 = 160;
    let row = fde.unwind_info_for_address(section, bases, context, fde.initial_address());
    let Ok(CfaRule::Expression(expression)) = row.map(|row| row.cfa()) else { return false };
    let rule = expression.get(section).ok().and_then(|expression| cfa_expression(expression.0));
    rule == Some(Rule { kind: kind::INDIRECT, ..Rule::offset_from(SP, SP_IN_CONTEXT) })
}

pub fn general(register: Register) -> Option<u8> {
    (usize::from(register.0) < register::COUNT).then_some(register.0 as u8)
}

fn register_plus_offset(expression: &mut Bytes) -> Option<(u8, i64)> {
    let number = expression.read_u8().ok()?.checked_sub(DW_OP_breg0.0)?;
    Some((general(Register(number.into()))?, expression.read_sleb128().ok()?))
}

fn cfa_expression(mut expression: Bytes) -> Option<Rule> {
    let (base, offset) = register_plus_offset(&mut expression)?;
    let rule = Rule::offset_from(base, offset.try_into().ok()?);
    let Ok(operation) = expression.read_u8() else { return Some(rule) };
    if operation == DW_OP_deref.0 {
        let addend = match expression.read_u8() {
            Err(_) => 0,
            Ok(operation) if operation == DW_OP_plus_uconst.0 => expression.read_uleb128().ok()?.try_into().ok()?,
            Ok(_) => return None,
        };
        return expression.is_empty().then_some(Rule { kind: kind::INDIRECT, addend, ..rule });
    }
    // A lazy PLT stub: `+ (((ip & 15) >= N) << 3)`.
    let threshold = expression.get(3)?.checked_sub(DW_OP_lit0.0).filter(|threshold| *threshold < 16)?;
    let literal = DW_OP_lit0.0 + threshold;
    let plt = [0, DW_OP_lit15.0, DW_OP_and.0, literal, DW_OP_ge.0, DW_OP_lit3.0, DW_OP_shl.0, DW_OP_plus.0];
    (operation == DW_OP_breg16.0 && *expression == plt).then_some(Rule {
        kind: kind::PLT,
        addend: threshold.into(),
        ..rule
    })
}
