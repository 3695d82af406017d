//! Rules for Go, from the frame sizes in its own table. A frame has its return address at its bottom, and its caller's
//! frame pointer just below that. The runtime moves between a goroutine's stack and its thread's, in a few functions that
//! the table only flags.

use std::ops::Range;

use profiler_common::arch::register::{FP, GOROUTINE, LR, SP};
use profiler_common::arch::{Rule, kind};
use rustc_hash::FxHashSet;

use super::instruction::{BYTES, Instruction, decode_all};
use crate::arch::Span;
use crate::arch::fetch::function_in;
use crate::elf::{GoFunction, u64_at};

/// `code` starts at the function's first instruction.
pub fn append_spans(function: &GoFunction, code: &[u8], spans: &mut Vec<Span>) {
    let name = function.name().strip_prefix(b"runtime.").unwrap_or(function.name());
    // The signal handler is a top frame to Go, but the kernel's frame above it leads on to the interrupted code.
    // The others leave the goroutine for good, and have no frame: by now it may run on another thread, or have a new stack.
    let is_first = matches!(name, b"_rt0_arm64_linux" | b"mcall" | b"morestack" | b"morestack_noctxt" | b"gogo");
    if is_first || function.is_top_frame() && name != b"sigtramp" {
        return spans.push((function.addresses.clone(), Rule::ENTRY));
    }
    // `cgocallback` builds a frame of the same size on the goroutine's stack, so its table holds on both.
    let away = if function.writes_sp() && name != b"cgocallback" { away_from_own_frame(function, code) } else { 0..0 };
    let own_size = function.frame_sizes().map(|(_, size)| size).find(|size| *size > 0).unwrap_or(0);
    let while_away = if away.is_empty() {
        Rule::UNKNOWN
    } else {
        rule_while_away(name, own_size, function_in(code, &function.addresses))
    };
    for (range, size) in function.frame_sizes() {
        let mut rule = frame_of(size);
        if matches!(name, b"asyncPreempt" | b"sigpanic") && rule.kind == kind::OFFSET {
            rule.kind = kind::INJECTED;
        }
        let (from, to) = (away.start.clamp(range.start, range.end), away.end.clamp(range.start, range.end));
        let parts = [(range.start..from, rule), (from..to, while_away), (to..range.end, rule)];
        spans.extend(parts.into_iter().filter(|(part, _)| !part.is_empty()));
    }
}

/// Whether the way on from this frame passes over other frames. The C frames of a callback lie on the thread's own stack,
/// to which only the runtime's private structures lead.
pub fn hides_callers(function: &GoFunction, _: &Rule) -> bool {
    function.name() == b"runtime.cgocallback"
}

fn frame_of(size: i32) -> Rule {
    match size {
        0 => Rule::ON_ENTRY,
        1..0x4000_0000 => Rule::offset_from(SP, size).with_record_at(-size - 8),
        _ => Rule::UNKNOWN,
    }
}

fn rule_while_away(name: &[u8], size: i32, code: &[u8]) -> Rule {
    let own = frame_of(size);
    match name {
        b"clone" => Rule::ENTRY,
        _ if own.return_in != Rule::CFA => Rule::UNKNOWN,
        b"asmcgocall" => Rule { kind: kind::GO_TO_C, ..own },
        // Before Go 1.25 it overwrites the frame pointer. The first goroutine that it loads after its call is the current one.
        b"systemstack" => {
            let mut later = decode_all(code, 0).skip_while(|(_, it)| !matches!(it, Instruction::Add { to: SP, .. }));
            let word = later.find_map(|(_, it)| match it {
                Instruction::Load(access) if it.loads(GOROUTINE) => u8::try_from(access.offset? / 8).ok(),
                _ => None,
            });
            let rule =
                |current_in_thread| Rule { kind: kind::GO_ON_SYSTEM_STACK, base: GOROUTINE, current_in_thread, ..own };
            word.map_or(Rule::UNKNOWN, rule)
        }
        // These come back, and the frame pointer still points at their own frame.
        _ if matches!(name, b"nanotime1" | b"walltime" | b"vgetrandom1") || name.starts_with(b"callCgo") => {
            Rule { base: FP, offset: size + 8, ..own }
        }
        _ => Rule::UNKNOWN,
    }
}

/// From the first move of the stack pointer that the table does not follow to the last, which puts it back.
fn away_from_own_frame(function: &GoFunction, code: &[u8]) -> Range<u64> {
    let Range { start, end } = function.addresses;
    let followed: FxHashSet<u64> = function.frame_sizes().map(|(range, _)| range.start).collect();
    let writes = decode_all(function_in(code, &function.addresses), start).filter(|(_, it)| it.moves(SP) != Some(0));
    // Hand-written code may take its own frame down before a jump.
    let writes = writes.filter(|(_, it)| !it.loads(LR)).map(|(at, _)| at.wrapping_add(BYTES));
    let mut writes = writes.filter(|after| !followed.contains(after));
    let Some(first) = writes.next() else { return start..end };
    first..writes.last().unwrap_or(end)
}

/// A frame of a goroutine that is on no thread.
pub struct Parked<'a> {
    pub ip: u64,
    /// From its stack pointer on.
    stack: &'a [u8],
    link: Option<u64>,
}

impl<'a> Parked<'a> {
    pub fn new(ip: u64, link: u64, stack: &'a [u8]) -> Self {
        Self { ip, stack, link: Some(link) }
    }

    /// A call that the signal handler has faked, or `is_injected`, has pushed the link register of its caller.
    pub fn caller(&self, frame_bytes: u64, is_injected: bool) -> Option<Self> {
        let ip = if frame_bytes == 0 { self.link } else { u64_at(self.stack, 0) }?;
        let stack = self.stack.get(frame_bytes as usize..)?;
        Some(match is_injected {
            true => Self { ip, link: u64_at(stack, 0), stack: stack.get(16..)? },
            false => Self { ip, link: None, stack },
        })
    }
}
