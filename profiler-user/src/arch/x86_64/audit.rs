//! What a function's instructions say about its unwind table, and about the stacks that it can be in.

use std::ops::Range;

use iced_x86::{Decoder, FlowControl, Instruction, Mnemonic, OpKind, Register};
use profiler_common::arch::register::{BP, SP};
use profiler_common::arch::{Registers, Rule, kind};
use profiler_common::unwind::Memory;

use crate::arch::fetch::{self, function_in};

/// `code` starts at the function's first instruction.
fn instructions<'a>(code: &'a [u8], function: &Range<u64>) -> impl Iterator<Item = Instruction> + use<'a> {
    Decoder::with_ip(64, function_in(code, function), function.start, 0).into_iter().take_while(|it| !it.is_invalid())
}

/// Whether the rules follow each move of the stack pointer wherever they go by it, save the frame pointer before it is
/// overwritten, and take no function that returns for a thread's first. If they do, gives the end of the last whole
/// instruction in `part`. `code` starts there too, and `rules` ascend by their first address.
pub fn fit_rules_to_code(code: &[u8], part: &Range<u64>, rules: &[(u64, Rule)]) -> Option<u64> {
    let rule_at = |address| fetch::rule_at(rules, address);
    let by_stack_pointer = |address| rule_at(address).filter(|it| it.kind == kind::OFFSET && it.base == SP);
    let fits = |it: &Instruction| match it.flow_control() {
        FlowControl::Return => rule_at(it.ip()) != Some(&Rule::ENTRY),
        FlowControl::Next
            if it.op0_register() == Register::RBP
                && matches!(
                    it.mnemonic(),
                    Mnemonic::Mov | Mnemonic::Lea | Mnemonic::Xor | Mnemonic::Add | Mnemonic::Sub
                ) =>
        {
            by_stack_pointer(it.ip()).is_none_or(states_save_of_frame_pointer)
        }
        FlowControl::Next => {
            let moved = move_of_stack_pointer(it);
            let stated = || {
                Some(i64::from(by_stack_pointer(it.ip())?.offset) - i64::from(by_stack_pointer(it.next_ip())?.offset))
            };
            moved == Some(0) || stated().is_none_or(|stated| moved == Some(stated))
        }
        _ => true,
    };
    instructions(code, part).try_fold(part.start, |_, it| fits(&it).then(|| it.next_ip()))
}

/// Whether a rule from the instructions shows the stated one to be wrong.
pub fn contradicts(derived: &Rule, stated: &Rule) -> bool {
    let loses_pointer =
        !states_save_of_frame_pointer(stated) && ![Rule::UNCHANGED, Rule::LOST].contains(&derived.saved[0]);
    let differs =
        (derived.kind, derived.base, derived.offset) != (stated.kind, stated.base, stated.offset) || loses_pointer;
    *stated == Rule::ENTRY || stated.kind == kind::OFFSET && stated.base == SP && differs
}

/// A function that switches stacks is given the other one in an argument.
pub fn is_on_own_stack(rule: &Rule) -> bool {
    const FIRST_ARGUMENTS: [u8; 3] = [5, 4, 1];
    if rule.kind == kind::OFFSET { !FIRST_ARGUMENTS.contains(&rule.base) } else { [SP, BP].contains(&rule.base) }
}

/// None if it is not a constant.
fn move_of_stack_pointer(instruction: &Instruction) -> Option<i64> {
    if instruction.op0_register() != Register::RSP || instruction.mnemonic() == Mnemonic::Push {
        return (instruction.mnemonic() != Mnemonic::Leave).then(|| instruction.stack_pointer_increment().into());
    }
    let constant = instruction.try_immediate(1).ok().map(|constant| constant as i64);
    match instruction.mnemonic() {
        Mnemonic::Cmp | Mnemonic::Test => Some(0),
        Mnemonic::Add => constant,
        Mnemonic::Sub => constant.map(i64::wrapping_neg),
        Mnemonic::Lea if (instruction.memory_base(), instruction.memory_index()) == (Register::RSP, Register::None) => {
            Some(instruction.memory_displacement64() as i64)
        }
        _ => None,
    }
}

/// Where a function can go on without a call. None if that can be anywhere.
pub fn jumps_out_of(code: &[u8], function: &Range<u64>) -> Option<Vec<u64>> {
    let (mut targets, mut previous) = (Vec::new(), Instruction::default());
    for instruction in instructions(code, function) {
        let has_put_return_address = previous.mnemonic() == Mnemonic::Push
            || previous.op0_kind() == OpKind::Memory && previous.memory_base() == Register::RSP;
        match instruction.flow_control() {
            FlowControl::IndirectBranch => return None,
            // A retpoline.
            FlowControl::Return if has_put_return_address => return None,
            FlowControl::UnconditionalBranch | FlowControl::ConditionalBranch => {
                targets.extend(Some(instruction.near_branch_target()).filter(|target| !function.contains(target)));
            }
            _ => {}
        }
        previous = instruction;
    }
    let falls_through = matches!(previous.flow_control(), FlowControl::Next | FlowControl::ConditionalBranch);
    (previous.next_ip() == function.end && !falls_through).then_some(targets)
}

pub fn states_save_of_frame_pointer(rule: &Rule) -> bool {
    rule.saved[0] != Rule::UNCHANGED
}

/// Whether the frame is in the chain of frame pointers at that point.
pub fn keeps_frame_pointer(rule: &Rule) -> bool {
    rule.base == BP || rule.kind == kind::SIGNAL
}

/// Where the return address lies, by a plain rule.
pub fn return_slot(rule: &Rule, registers: &Registers, memory: &mut impl Memory) -> Option<u64> {
    let is_plain = rule.kind == kind::OFFSET && rule.return_in == Rule::CFA;
    Some(registers.get(rule.base, memory).filter(|_| is_plain)?.wrapping_add_signed(i64::from(rule.offset) - 8))
}

/// Each function has a return address on the stack, and only a stack that was made by hand has 0 there.
pub fn finds_cleared_link(_: &Rule, _: &Registers, _: &mut impl Memory) -> bool {
    false
}

/// No call leaves its return address in a register.
pub fn returns_by_link(_: &Rule) -> bool {
    false
}

/// Whether the frame has its caller's frame pointer where a frame that keeps one does.
pub fn saves_frame_pointer(rule: &Rule) -> bool {
    rule.saved[0] == Rule::FRAME_POINTER.saved[0]
}
