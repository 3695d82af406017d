//! Rules for Go, from the frame sizes in its own table. The runtime moves between a goroutine's stack and its
//! thread's, in a few functions that the table only flags.

use std::ops::Range;

use iced_x86::{Decoder, Mnemonic, OpKind, Register};
use profiler_common::arch::Rule;
use profiler_common::arch::register::SP;

use crate::arch::Span;
use crate::elf::GoFunction;

/// `code` starts at the function's first instruction.
pub fn append_spans(function: &GoFunction, code: &[u8], spans: &mut Vec<Span>) {
    let name = function.name();
    // The signal handler is a top frame to Go, but the kernel's frame above it leads on to the interrupted code.
    let is_entry = matches!(name, b"_rt0_amd64_linux" | b"_rt0_amd64");
    if is_entry || function.is_top_frame() && name != b"runtime.sigtramp" {
        return spans.push((function.addresses.clone(), Rule::ENTRY));
    }
    if name.starts_with(b"runtime.sigreturn") {
        // The handler returns to its first byte, and a return address is looked up one byte earlier.
        return spans.push((function.addresses.start.saturating_sub(1)..function.addresses.end, Rule::SIGNAL));
    }
    // `cgocallback` builds a frame of the same size on the goroutine's stack, so its table holds on both.
    let switches = function.writes_sp() && name != b"runtime.cgocallback";
    let away = if switches { away_from_own_frame(function, code) } else { 0..0 };
    for (range, size) in function.frame_sizes() {
        let rule = frame_of(size);
        let (from, to) = (away.start.clamp(range.start, range.end), away.end.clamp(range.start, range.end));
        let parts = [(range.start..from, rule), (from..to, rule_while_away(name)), (to..range.end, rule)];
        spans.extend(parts.into_iter().filter(|(part, _)| !part.is_empty()));
    }
}

/// Whether the way on from this frame, by `rule`, passes over other frames.
pub fn hides_callers(function: &GoFunction, rule: &Rule) -> bool {
    // The C frames lie on the thread's own stack, to which only the runtime's private structures lead.
    function.name() == b"runtime.cgocallback"
        // Before Go 1.21, those that leave the goroutine's stack have no frame, and so the pointer is their caller's.
        || *rule == Rule::FRAME_POINTER && function.frame_sizes().all(|(_, size)| size == 0)
}

fn frame_of(size: i32) -> Rule {
    match size {
        0 => Rule::offset_from(SP, 8),
        1..0x4000_0000 => Rule { base: SP, offset: size + 8, ..Rule::FRAME_POINTER },
        _ => Rule::UNKNOWN,
    }
}

fn rule_while_away(name: &[u8]) -> Rule {
    match name.strip_prefix(b"runtime.").unwrap_or(name) {
        // These leave the goroutine for good: by now it may run on another thread, or have a new stack.
        b"mcall" | b"morestack" | b"gogo" | b"clone" => Rule::ENTRY,
        // These come back, and the frame pointer still points into the goroutine's stack.
        b"systemstack" | b"asmcgocall" | b"nanotime1" | b"walltime" | b"time.now" | b"vgetrandom1" => {
            Rule::FRAME_POINTER
        }
        _ => Rule::UNKNOWN,
    }
}

/// From the first instruction that overwrites the stack pointer to the last, which puts it back.
fn away_from_own_frame(function: &GoFunction, code: &[u8]) -> Range<u64> {
    let Range { start, end } = function.addresses;
    let instructions = Decoder::with_ip(64, code, start, 0).into_iter().take_while(|it| it.ip() < end);
    let mut writes = instructions
        .filter(|it| it.op0_kind() == OpKind::Register && it.op0_register() == Register::RSP)
        .filter(|it| matches!(it.mnemonic(), Mnemonic::Mov | Mnemonic::And | Mnemonic::Lea | Mnemonic::Xchg))
        .map(|it| it.next_ip());
    let Some(first) = writes.next() else { return start..end };
    first..writes.last().unwrap_or(end)
}

/// A frame of a goroutine that is on no thread.
pub struct Parked<'a> {
    pub ip: u64,
    /// From its stack pointer on.
    stack: &'a [u8],
}

impl<'a> Parked<'a> {
    pub fn new(ip: u64, _link: u64, stack: &'a [u8]) -> Self {
        Self { ip, stack }
    }

    pub fn caller(&self, frame_bytes: u64, _is_injected: bool) -> Option<Self> {
        let (address, stack) = self.stack.get(frame_bytes as usize..)?.split_first_chunk()?;
        Some(Self { ip: u64::from_le_bytes(*address), stack })
    }
}
