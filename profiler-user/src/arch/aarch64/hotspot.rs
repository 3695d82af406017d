//! HotSpot's frames. One that is in a call has a known shape. The innermost may be half built or half gone, and there
//! the instructions give a few ways out, for the JVM's own data to bear out.

use profiler_common::arch::register::{FP, LR, SP};
use profiler_common::arch::{Registers, Rule};
use profiler_common::unwind::Memory;

use super::derive::{self, ReadCode};
use super::instruction::{Access, BYTES, Instruction, decode_all};
use crate::arch::ways::{Phase, Source, Way};

/// The interpreter's registers.
pub const METHOD: u8 = 12;
const BYTECODE_POINTER: u8 = 22;
/// On the way into a method, the caller's stack pointer: in the first before Java 20, and in the second since.
const CALLERS_SP: [u8; 2] = [13, 19];
/// Compiled code pushes up to so many pairs of words within its frame, around a call of the runtime.
const MAX_PUSHED: i32 = 2;
/// From the frame's removal to the return, with the poll for a safepoint.
const MAX_EPILOGUE_INSTRUCTIONS: usize = 8;

/// On the way into the interpreter and out of an adapter.
pub const ENTERING: [Way; 2] = [Way::unbuilt(LINK, CALLERS_SP[0]), Way::unbuilt(LINK, CALLERS_SP[1])];
/// While the slots below the frame pointer are being filled.
pub const FILLING: [Way; 2] =
    [Way::by_frame_pointer(Source::Register(CALLERS_SP[0])), Way::by_frame_pointer(Source::Register(CALLERS_SP[1]))];
const LINK: Source = Source::Register(LR);

/// A compiled frame of this size, which includes its frame record.
pub fn rule_of_sized(bytes: i32) -> Rule {
    Rule::offset_from(SP, bytes).with_record_at(-16)
}

/// For compiled code that may not be in a call. `entry..complete` builds the frame, and a check may come before it.
pub fn ways_out_of_method(read: ReadCode, ip: u64, [entry, complete]: [u64; 2], frame_bytes: i32) -> Vec<Way> {
    let sized = |pushed| Way::sized(frame_bytes.saturating_add(16 * pushed));
    let exact = match ip {
        _ if ip <= entry => Some(Rule::ON_ENTRY),
        _ if ip < complete => derive::since_start(read, entry, ip, false),
        _ => returns_soon(read, ip).then(|| derive::until_plain_return(read, ip)).flatten(),
    };
    // The stubs after a method's body run without its frame, and a loop's own entry builds one.
    let others = (0..=MAX_PUSHED).map(sized).chain([Way::FRAMELESS]).filter(|_| exact.is_none());
    exact.map(Way::Rule).into_iter().chain(others).collect()
}

/// Whether the code may be a part of an epilogue. That is much quicker to see than the rule.
fn returns_soon(read: ReadCode, ip: u64) -> bool {
    let mut code = [0; MAX_EPILOGUE_INSTRUCTIONS * BYTES as usize];
    let length = read(ip, &mut code);
    matches!(decode_all(&code[..length], ip).find(|(_, it)| !it.goes_on()), Some((_, Instruction::Return(_))))
}

/// For a stub or an adapter. `frame_bytes` is 0 unless the JVM itself has to walk it.
pub fn ways_out_of_stub(read: ReadCode, ip: u64, in_call: bool, frame_bytes: i32) -> Vec<Way> {
    let derived = derive::until_return(read, ip, in_call, None).or_else(|| derive::until_indirect_jump(read, ip));
    let sized = (frame_bytes > 0).then(|| Way::sized(frame_bytes));
    // The stub that passes an exception to a caller keeps the return address in a register during its one call.
    let unbuilt = if in_call { vec![Way::FRAME_POINTER] } else { [[Way::FRAMELESS].as_slice(), &ENTERING].concat() };
    derived.map(Way::Rule).into_iter().chain(sized).chain(unbuilt).collect()
}

/// `code` is one of the interpreter's codelets, up to and beyond `offset`.
pub fn phase(code: &[u8], offset: u64, is_method_entry: bool) -> Phase {
    let mut phase = if is_method_entry { Phase::Entering } else { Phase::Built };
    let mut callers_sp = Source::Slot(FP, -8);
    for (_, instruction) in decode_all(code, 0).take_while(|(at, _)| *at < offset) {
        phase = match (phase, instruction) {
            (Phase::Entering, Instruction::Add { to: FP, from: SP, .. }) => Phase::Filling,
            (Phase::Filling, Instruction::Store(_)) => Phase::Built,
            (Phase::Leaving(_), Instruction::JumpBy(_) | Instruction::Return(_) | Instruction::Jump(_)) => Phase::Built,
            (Phase::Leaving(Way::Parts { sp, .. }), _) if instruction.loads(LR) => {
                Phase::Leaving(Way::Parts { ip: LINK, sp, fp: Source::Register(FP) })
            }
            (_, Instruction::Add { to: SP, from: FP, addend: 0 }) => Phase::Leaving(Way::by_frame_pointer(callers_sp)),
            (same, Instruction::Load(Access { base: FP, offset: Some(-8), registers: [Some(holder), _], .. })) => {
                callers_sp = Source::Register(holder);
                same
            }
            (same, _) => same,
        };
    }
    phase
}

/// The address of the bytecode that an interpreted frame is at. The slot is up to date only during a call.
pub fn bytecode_pointer(registers: &Registers, stack: &mut impl Memory, version: u32) -> Option<u64> {
    let slot = Source::Slot(FP, if version == 8 { -56 } else { -72 });
    if registers.after_call != 0 { slot } else { Source::Register(BYTECODE_POINTER) }.get(registers, stack)
}
