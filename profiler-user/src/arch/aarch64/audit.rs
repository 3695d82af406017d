//! What a function's instructions say about its unwind table, and about the stacks that it can be in.

use std::ops::Range;

use profiler_common::arch::register::{FP, LR, SP};
use profiler_common::arch::{Registers, Rule, kind};
use profiler_common::unwind::Memory;

use super::instruction::{BYTES, Instruction, decode_all};
use crate::arch::fetch::{function_in, rule_at};

/// Whether the rules follow each move of the stack pointer wherever they go by it, have the return address saved at each
/// call, and have the frame gone at each return. If they do, gives the end of the last instruction in `part`. `code`
/// starts there too, and `rules` ascend by their first address.
///
/// Those of LLVM before version 15 do not: they leave out prologues and epilogues.
pub fn fit_rules_to_code(code: &[u8], part: &Range<u64>, rules: &[(u64, Rule)]) -> Option<u64> {
    let plain = |address| rule_at(rules, address).filter(|rule| rule.kind == kind::OFFSET);
    let height = |address| plain(address).filter(|rule| rule.base == SP).map(|rule| i64::from(rule.offset));
    let fits = |address: u64, instruction: Instruction| match instruction {
        Instruction::Return(_) if rule_at(rules, address) == Some(&Rule::ENTRY) => false,
        Instruction::Return(_) => plain(address).is_none_or(|rule| (rule.base, rule.offset) == (SP, 0)),
        Instruction::Call(_) => plain(address).is_none_or(|rule| rule.return_in != LR),
        _ if instruction.moves(FP) != Some(0) && !instruction.loads(FP) => {
            // LLVM states its saves once it has set the frame pointer.
            plain(address.wrapping_add(BYTES)).is_none_or(states_save_of_frame_pointer)
        }
        _ => match (instruction.moves(SP), height(address).zip(height(address.wrapping_add(BYTES)))) {
            (Some(0), _) | (_, None) => true,
            (Some(moved), Some((before, after))) => moved == before - after,
            // A large frame's size is in a register.
            (None, Some((before, after))) => before != after,
        },
    };
    decode_all(function_in(code, part), part.start)
        .try_fold(part.start, |_, (at, it)| fits(at, it).then_some(at.wrapping_add(BYTES)))
}

/// Whether a rule from the instructions shows the stated one to be wrong.
pub fn contradicts(derived: &Rule, stated: &Rule) -> bool {
    let is_saved = |rule: &Rule| ![Rule::UNCHANGED, Rule::LOST].contains(&rule.frame_pointer);
    let differs = match (derived.base, stated.base) {
        (derived_base, stated_base) if derived_base == stated_base => derived.offset != stated.offset,
        // The frame pointer is the caller's already, or still.
        (SP, FP) => derived.frame_pointer == Rule::UNCHANGED && derived.return_in == LR,
        _ => false,
    };
    let loses_register =
        stated.return_in == LR && derived.return_in == Rule::CFA || is_saved(derived) && !is_saved(stated);
    *stated == Rule::ENTRY || stated.kind == kind::OFFSET && (differs || loses_register)
}

/// A function that switches stacks is given the other one in an argument.
pub fn is_on_own_stack(rule: &Rule) -> bool {
    rule.base > 2
}

/// Where a function can go on without a call. None if that can be anywhere.
pub fn jumps_out_of(code: &[u8], function: &Range<u64>) -> Option<Vec<u64>> {
    let (mut targets, mut end) = (Vec::new(), None);
    for (address, instruction) in decode_all(function_in(code, function), function.start) {
        match instruction {
            Instruction::JumpBy(_) => return None,
            Instruction::Return(register) if register != LR => return None,
            Instruction::Jump(target) | Instruction::Branch(target) if !function.contains(&target) => {
                targets.push(target)
            }
            _ => {}
        }
        end = (!instruction.goes_on()).then_some(address.wrapping_add(BYTES));
    }
    (end == Some(function.end)).then_some(targets)
}

pub fn states_save_of_frame_pointer(rule: &Rule) -> bool {
    rule.frame_pointer != Rule::UNCHANGED
}

/// Whether the frame is in the chain of frame pointers at that point. gcc goes by the stack pointer even then.
pub fn keeps_frame_pointer(rule: &Rule) -> bool {
    rule.base == FP || rule.kind == kind::SIGNAL || saves_frame_pointer(rule)
}

/// Where the return address lies, by a plain rule.
pub fn return_slot(rule: &Rule, registers: &Registers, memory: &mut impl Memory) -> Option<u64> {
    let base = registers.get(rule.base, memory).filter(|_| rule.kind == kind::OFFSET && rule.return_in == Rule::CFA)?;
    Some(base.wrapping_add_signed(i64::from(rule.offset) + i64::from(rule.return_address)))
}

/// Whether the rule finds a return address of 0, and a frame pointer of 0. A program's entry clears both, and may then jump.
pub fn finds_cleared_link(rule: &Rule, registers: &Registers, memory: &mut impl Memory) -> bool {
    let cfa = registers.get(rule.base, memory).map(|base| base.wrapping_add_signed(rule.offset.into()));
    let mut find = |register, slot: Option<i32>| match slot {
        Some(slot) => memory.read(cfa?.wrapping_add_signed(slot.into())),
        None => registers.get(register, memory),
    };
    let link = find(LR, (rule.return_in == Rule::CFA).then_some(rule.return_address));
    rule.kind == kind::OFFSET
        && link.map(|signed| registers.without_signature(signed)) == Some(0)
        && find(FP, Some(rule.frame_pointer).filter(|slot| *slot != Rule::UNCHANGED)) == Some(0)
}

/// Whether the rule has the return address where a call has just put it.
pub fn returns_by_link(rule: &Rule) -> bool {
    rule.kind == kind::OFFSET && rule.return_in == LR
}

/// Whether the frame has a frame record.
pub fn saves_frame_pointer(rule: &Rule) -> bool {
    rule.return_in == Rule::CFA && rule.frame_pointer.checked_add(8) == Some(rule.return_address)
}
