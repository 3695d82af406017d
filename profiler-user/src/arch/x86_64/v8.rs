//! V8's frames while they are built and removed.

use iced_x86::{Decoder, FlowControl, Mnemonic, Register};
use profiler_common::arch::register::SP;
use profiler_common::arch::{Registers, Rule};
use profiler_common::unwind::Memory;

use super::derive::ReadCode;
use super::machine::number;
use crate::arch::slots::Slots;

/// Baseline code begins with two moves and the call of a routine that builds its frame.
const BASELINE_PROLOGUE_BYTES: u64 = 20;
/// Optimised code has built its frame by then.
const MAX_PROLOGUE_BYTES: usize = 256;
const MAX_EPILOGUE_INSTRUCTIONS: usize = 8;

/// Whether a frame's pointer is its own, and not an outer frame's.
pub fn is_own_frame_pointer(pointer: u64, caller: &Registers) -> bool {
    caller.sp() == pointer.wrapping_add(16)
}

/// For a frame in the compiled JavaScript that begins at `start`. `bytecode` is that of baseline code.
pub fn rule(frame: &Registers, start: u64, bytecode: Option<u64>, read: ReadCode, stack: &mut impl Memory) -> Rule {
    let (offset, in_call) = (frame.ip.wrapping_sub(start), frame.after_call != 0);
    match bytecode {
        Some(_) if in_call && offset == BASELINE_PROLOGUE_BYTES => {
            let is_built = Slots::of(frame, None, stack).is_some_and(|slots| slots.bytecode == bytecode);
            if is_built { Rule::FRAME_POINTER } else { Rule::ON_ENTRY }
        }
        Some(_) if offset < BASELINE_PROLOGUE_BYTES => Rule::ON_ENTRY,
        None if !in_call => {
            in_prologue(read, start, frame.ip).or_else(|| in_epilogue(read, frame.ip)).unwrap_or(Rule::FRAME_POINTER)
        }
        _ => Rule::FRAME_POINTER,
    }
}

fn in_prologue(read: ReadCode, start: u64, ip: u64) -> Option<Rule> {
    const PUSH_AND_SET_FRAME_POINTER: &[u8] = &[0x55, 0x48, 0x89, 0xe5];
    let mut code = [0; MAX_PROLOGUE_BYTES];
    let offset = Some(ip.wrapping_sub(start) as usize).filter(|offset| *offset < code.len())?;
    read(start, &mut code);
    let push = memchr::memmem::find(&code, PUSH_AND_SET_FRAME_POINTER)?;
    (offset <= push + 1).then(|| Rule::offset_from(SP, if offset <= push { 8 } else { 16 }))
}

/// The rule where the frame is gone and the code is about to leave. To drop or to move arguments, it holds the return
/// address in a register for a moment.
pub fn in_epilogue(read: ReadCode, ip: u64) -> Option<Rule> {
    let mut code = [0; 64];
    let length = read(ip, &mut code);
    let (mut popped, mut pushed) = (None, None);
    for instruction in Decoder::with_ip(64, &code[..length], ip, 0).into_iter().take(MAX_EPILOGUE_INSTRUCTIONS) {
        let register = instruction.op0_register();
        match (instruction.mnemonic(), instruction.flow_control()) {
            (Mnemonic::Ret, _) if pushed == popped => return Some(Rule::ON_ENTRY),
            (Mnemonic::Ret, _) if popped.is_none() => {
                return Some(Rule { return_in: number(pushed?)?, ..Rule::offset_from(SP, 0) });
            }
            (Mnemonic::Pop, _) if register != Register::RBP && popped.is_none() => popped = Some(register),
            (Mnemonic::Push, _) if pushed.is_none() => pushed = Some(register),
            (Mnemonic::Pop | Mnemonic::Push | Mnemonic::Leave, _) => break,
            // The frame's own removal, or that of a temporary, and not that of the arguments.
            _ if register == Register::RSP && popped.is_none() && instruction.mnemonic() != Mnemonic::Lea => break,
            (_, FlowControl::Next | FlowControl::ConditionalBranch) => {}
            _ => break,
        }
    }
    None
}

/// The same rule, but the frame pointer counts as unchanged where that has lost it.
pub fn keeping_frame_pointer(mut rule: Rule) -> Rule {
    if rule.saved[0] == Rule::LOST {
        rule.saved[0] = Rule::UNCHANGED;
    }
    rule
}
