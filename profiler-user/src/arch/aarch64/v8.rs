//! V8's frames. Each has its frame record at its top.

use profiler_common::arch::register::{FP, LR, SP};
use profiler_common::arch::{Registers, Rule};
use profiler_common::unwind::Memory;

use super::derive::ReadCode;
use super::instruction::{BYTES, Instruction, decode_all};

/// Compiled code has built its frame by then.
const MAX_PROLOGUE_BYTES: usize = 256;
const MAX_EPILOGUE_INSTRUCTIONS: usize = 12;

/// Whether a frame's pointer is its own, and not an outer frame's. An epilogue may drop its arguments too.
pub fn is_own_frame_pointer(pointer: u64, caller: &Registers) -> bool {
    caller.sp() > pointer
}

/// For a frame in the compiled JavaScript that begins at `start`. Baseline code builds its frame as other code does.
pub fn rule(frame: &Registers, start: u64, _bytecode: Option<u64>, read: ReadCode, _: &mut impl Memory) -> Rule {
    let unbuilt = || in_prologue(read, start, frame.ip).or_else(|| in_epilogue(read, frame.ip));
    (frame.after_call == 0).then(unbuilt).flatten().unwrap_or(Rule::FRAME_POINTER)
}

fn in_prologue(read: ReadCode, start: u64, ip: u64) -> Option<Rule> {
    let mut code = [0; MAX_PROLOGUE_BYTES];
    let length = (ip.wrapping_sub(start) < code.len() as u64).then(|| read(start, &mut code))?;
    let (push, _) = decode_all(&code[..length], start).find(|(_, it)| it.stores(FP) && it.stores(LR))?;
    (ip <= push.wrapping_add(BYTES)).then(|| Rule::offset_from(SP, if ip <= push { 0 } else { 16 }))
}

/// The rule where the frame is gone and the code is about to leave.
pub fn in_epilogue(read: ReadCode, ip: u64) -> Option<Rule> {
    let mut code = [0; MAX_EPILOGUE_INSTRUCTIONS * BYTES as usize];
    let length = read(ip, &mut code);
    let (_, last) = decode_all(&code[..length], ip).find(|(_, it)| !it.goes_on() || it.loads(LR) || it.stores(LR))?;
    (last == Instruction::Return(LR)).then_some(Rule::ON_ENTRY)
}

/// The same rule: no routine of V8's changes its caller's frame pointer.
pub fn keeping_frame_pointer(rule: Rule) -> Rule {
    rule
}
