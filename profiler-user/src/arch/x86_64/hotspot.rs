//! HotSpot's frames. One that is in a call has a known shape. The innermost may be half built or half gone, and there
//! the instructions give a few ways out, for the JVM's own data to bear out.

use iced_x86::{Decoder, FlowControl, Instruction, Mnemonic, Register};
use profiler_common::arch::register::{AX, BP, BX, DI, SP};
use profiler_common::arch::{Registers, Rule};
use profiler_common::unwind::Memory;

use super::derive::{self, ReadCode};
use crate::arch::ways::{Phase, Source, Way};

/// The interpreter's bytecode pointer; and on the way into a method, the caller's stack pointer.
const R13: u8 = 13;
const R11: u8 = 11;
/// Compiled code pushes up to so many words within its frame, around an intrinsic or a barrier.
const MAX_PUSHED: i32 = 8;

/// From the stack pointer's last move to the return, with the poll for a safepoint.
const MAX_EPILOGUE_INSTRUCTIONS: usize = 7;

/// The interpreter's register for it.
pub const METHOD: u8 = BX;
/// On the way into the interpreter and out of an adapter, the return address is on the stack or has been popped.
pub const ENTERING: [Way; 2] = [Way::unbuilt(Source::Slot(SP, 0), R13), Way::unbuilt(Source::Register(AX), R13)];
/// While the slots below the frame pointer are being filled.
pub const FILLING: [Way; 2] = [Way::INTERPRETED, Way::by_frame_pointer(Source::Register(R13))];

/// A compiled frame of this size, which includes the return address.
pub fn rule_of_sized(bytes: i32) -> Rule {
    Rule { base: SP, offset: bytes, ..Rule::FRAME_POINTER }
}

/// For compiled code that may not be in a call. `entry..complete` builds the frame, and a check may come before it.
pub fn ways_out_of_method(read: ReadCode, ip: u64, [entry, complete]: [u64; 2], frame_bytes: i32) -> Vec<Way> {
    let whole = (0..=MAX_PUSHED).map(|pushed| Way::sized(frame_bytes.saturating_add(8 * pushed)));
    if ip <= entry {
        vec![Way::FRAMELESS]
    } else if ip < complete {
        derive::since_start(read, entry, ip, false).map(Way::Rule).into_iter().chain(whole.take(1)).collect()
    } else if let Some(rule) = returns_soon(read, ip).then(|| derive::until_plain_return(read, ip)).flatten() {
        vec![Way::Rule(rule)]
    } else {
        // The stubs after a method's body run without its frame, and a loop's own entry builds one.
        whole.chain([Way::FRAMELESS, Way::sized(16)]).collect()
    }
}

/// Whether the code may be a part of an epilogue. That is much quicker to see than the rule.
fn returns_soon(read: ReadCode, ip: u64) -> bool {
    let mut code = [0; 64];
    let length = read(ip, &mut code);
    let flow = Decoder::with_ip(64, &code[..length], ip, 0).into_iter().map(|it| it.flow_control());
    let leaves = |it: &FlowControl| !matches!(it, FlowControl::Next | FlowControl::ConditionalBranch);
    flow.take(MAX_EPILOGUE_INSTRUCTIONS).find(leaves) == Some(FlowControl::Return)
}

/// For a stub or an adapter. `frame_bytes` is 0 unless the JVM itself has to walk it.
pub fn ways_out_of_stub(read: ReadCode, ip: u64, in_call: bool, frame_bytes: i32) -> Vec<Way> {
    let derived = derive::until_return(read, ip, in_call, None).or_else(|| derive::until_indirect_jump(read, ip));
    let sized = (frame_bytes > 0).then(|| Way::sized(frame_bytes));
    // The stub that passes an exception to a caller has no frame, whatever it says, and only aligns the stack.
    let unbuilt = if in_call { vec![Way::Rule(Rule::offset_from(SP, 16))] } else { ENTERING.into() };
    derived.map(Way::Rule).into_iter().chain(sized).chain([Way::FRAMELESS]).chain(unbuilt).collect()
}

/// `code` is one of the interpreter's codelets, up to and beyond `offset`.
pub fn phase(code: &[u8], offset: u64, is_method_entry: bool) -> Phase {
    let mut phase = if is_method_entry { Phase::Entering } else { Phase::Built };
    let mut instructions = Decoder::with_ip(64, code, 0, 0).into_iter().peekable();
    while let Some(instruction) = instructions.next().filter(|it| it.next_ip() <= offset) {
        let is_jump = matches!(instruction.flow_control(), FlowControl::IndirectBranch | FlowControl::Return);
        phase = match phase {
            Phase::Entering if sets_frame_pointer(&instruction) => Phase::Filling,
            Phase::Filling if is_jump || instruction.mnemonic() == Mnemonic::Call => Phase::Built,
            Phase::Leaving(_) if is_jump => Phase::Built,
            Phase::Leaving(Way::Parts { sp, fp, .. }) if instruction.mnemonic() == Mnemonic::Pop => {
                let ip = Source::Register(if instruction.op0_register() == Register::RDI { DI } else { R13 });
                Phase::Leaving(Way::Parts { ip, sp, fp })
            }
            _ if instruction.mnemonic() == Mnemonic::Leave => {
                // A native method's exit has registers of its own.
                let is_native = instructions.peek().is_some_and(|next| next.op0_register() == Register::RDI);
                Phase::Leaving(Way::unbuilt(Source::Slot(SP, 0), if is_native { R11 } else { BX }))
            }
            same => same,
        };
    }
    phase
}

fn sets_frame_pointer(it: &Instruction) -> bool {
    (it.mnemonic(), it.op0_register(), it.op1_register()) == (Mnemonic::Mov, Register::RBP, Register::RSP)
}

/// The address of the bytecode that an interpreted frame is at. The slot is up to date only during a call.
pub fn bytecode_pointer(registers: &Registers, stack: &mut impl Memory, version: u32) -> Option<u64> {
    let slot = Source::Slot(BP, if version == 8 { -56 } else { -64 });
    if registers.after_call != 0 { slot } else { Source::Register(R13) }.get(registers, stack)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interpreted_frame_is_followed_through_its_building_and_its_removal() {
        // pop %rax; push %rax; push %rbp; mov %rsp,%rbp; push %r13; call *%r10
        let entry = [0x58, 0x50, 0x55, 0x48, 0x8b, 0xec, 0x41, 0x55, 0x41, 0xff, 0xd2];
        let phases = [0, 3, 6, 8, 11].map(|offset| phase(&entry, offset, true));
        assert_eq!(phases, [Phase::Entering, Phase::Entering, Phase::Filling, Phase::Filling, Phase::Built]);

        // leave; pop %r13; mov %rbx,%rsp; jmp *%r13
        let exit = [0xc9, 0x41, 0x5d, 0x48, 0x8b, 0xe3, 0x41, 0xff, 0xe5];
        let [on_stack, popped] =
            [Source::Slot(SP, 0), Source::Register(R13)].map(|ip| Phase::Leaving(Way::unbuilt(ip, BX)));
        assert_eq!(
            [0, 1, 3, 6, 9].map(|at| phase(&exit, at, false)),
            [Phase::Built, on_stack, popped, popped, Phase::Built]
        );
    }
}
