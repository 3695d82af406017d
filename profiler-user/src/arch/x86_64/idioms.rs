//! Sequences of instructions that mean something to an unwinder, and come without unwind information.

use std::ops::Range;

use iced_x86::{Decoder, FlowControl, Instruction, Mnemonic};
use profiler_common::arch::register::SP;
use profiler_common::arch::{Rule, kind};

use crate::arch::Span;

const ENDBR64: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];
const SYSCALL: &[u8] = &[0x0f, 0x05];

/// The code around a frame's `ip`.
pub struct Vicinity {
    bytes: [u8; 2 * Self::REACH],
}

impl Vicinity {
    const REACH: usize = 24;

    /// `read` fills a buffer from an address as far as it can. None if there is no code on either side of `ip`.
    pub fn around(ip: u64, read: impl Fn(u64, &mut [u8]) -> usize) -> Option<Self> {
        let mut bytes = [0; 2 * Self::REACH];
        // The mapping may begin within reach.
        let skip = (0..=Self::REACH).step_by(4).find(|skip| {
            ip.checked_sub((Self::REACH - skip) as u64).is_some_and(|from| read(from, &mut bytes[*skip..]) > 0)
        });
        skip.map(|_| Self { bytes })
    }

    fn before(&self) -> &[u8] {
        &self.bytes[..Self::REACH]
    }

    /// How many bytes before `ip` the pattern starts, if that is within `distances`.
    fn find(&self, pattern: &[u8], distances: impl IntoIterator<Item = usize>) -> Option<usize> {
        distances.into_iter().find(|distance| self.bytes[Self::REACH - distance..].starts_with(pattern))
    }

    /// Each way to read the bytes before `ip` as a call.
    fn calls(&self, ip: u64) -> impl Iterator<Item = Instruction> {
        (2..=7).filter_map(move |length| {
            let bytes = Some(&self.before()[Self::REACH - length..]).filter(|bytes| matches!(bytes[0], 0xe8 | 0xff))?;
            let instruction = Decoder::with_ip(64, bytes, ip.wrapping_sub(length as u64), 0).decode();
            (instruction.mnemonic() == Mnemonic::Call && instruction.len() == length).then_some(instruction)
        })
    }

    pub fn follows_call(&self) -> bool {
        self.calls(0).next().is_some()
    }

    /// The target of a direct call that returns to `ip`, and whether an indirect one may.
    pub fn callee(&self, ip: u64) -> (Option<u64>, bool) {
        self.calls(ip).fold((None, false), |(direct, is_indirect), call| match call.is_call_near() {
            true => (Some(call.near_branch_target()), is_indirect),
            false => (direct, true),
        })
    }

    pub fn follows_syscall(&self) -> bool {
        self.before().ends_with(SYSCALL)
    }

    /// `mov $SYS_rt_sigreturn, %rax; syscall`, at any point.
    pub fn is_signal_return(&self, after_call: bool) -> bool {
        let distances = if after_call { [0, 9] } else { [0, 7] };
        self.find(&[0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05], distances).is_some()
    }

    /// Where a function that `makecontext` started returns to: `mov %rbx, %rsp; mov (%rsp), %rdi`.
    pub fn is_context_start(&self) -> bool {
        let code = &self.bytes[Self::REACH..];
        code.strip_prefix(ENDBR64).unwrap_or(code).starts_with(&[0x48, 0x89, 0xdc, 0x48, 0x8b, 0x3c, 0x24])
    }

    /// glibc's own tables are true at every instruction.
    pub fn mend(&self, _stated: Rule) -> Option<Rule> {
        None
    }

    /// The few instructions after the `clone` call, which the parent and the new thread share.
    pub fn follows_clone(&self) -> bool {
        const GLIBC: [&[u8]; 2] = [&[0xb8, 56, 0, 0, 0, 0x0f, 0x05], &[0xb8, 0xb3, 1, 0, 0, 0x0f, 0x05]];
        GLIBC.iter().any(|call| self.find(call, 7..=14).is_some())
            || self.after_musl_clone().is_some_and(|(distance, _)| distance < 6)
    }

    /// The branch of musl's `clone` that only the new thread takes.
    pub fn is_thread_start(&self) -> bool {
        self.after_musl_clone().is_some_and(|(distance, skipped)| (6..6 + skipped).contains(&distance))
    }

    /// `syscall; test %eax, %eax; jnz parent; xor %ebp, %ebp`: how far back it starts, and what the jump skips.
    fn after_musl_clone(&self) -> Option<(usize, usize)> {
        let distance = self.find(&[0x0f, 0x05, 0x85, 0xc0, 0x75], 2..=Self::REACH)?;
        let rest = &self.bytes[Self::REACH - distance + 5..];
        (rest[1..3] == [0x31, 0xed]).then_some((distance, rest[0].into()))
    }
}

/// glibc leaves the end of `clone` without unwind information: `syscall; test %rax, %rax; jl; jz; ret`. Gives its rule
/// if `code`, at `address`, starts so.
pub fn end_of_clone(code: &[u8], address: u64) -> Option<Span> {
    let is_it = matches!(code, [0x0f, 0x05, 0x48, 0x85, 0xc0, 0x7c, _, 0x74, 0x01, 0xc3, ..]);
    is_it.then_some((address..address.saturating_add(10), Rule { kind: kind::CLONE, ..Rule::offset_from(SP, 8) }))
}

/// Linkers give the PLT its own unwind information, or else its instructions do.
pub fn plt_spans(_code: &[u8], _address: u64) -> Vec<Span> {
    Vec::new()
}

/// The vDSO has its own.
pub fn vdso_spans(_code: &[u8], _address: u64) -> Vec<Span> {
    Vec::new()
}

/// The straight code at a file's entry point. Empty in a library, whose entry may point at any function.
pub fn program_entry(code: &[u8], entry: u64) -> Range<u64> {
    let first = code.strip_prefix(ENDBR64).unwrap_or(code);
    let clears_bp = first.starts_with(&[0x31, 0xed]) || first.starts_with(&[0x48, 0x31, 0xed]);
    // glibc's loader starts with `mov %rsp, %rdi`, makes two calls that return, and jumps to the program.
    let is_loader = first.starts_with(&[0x48, 0x89, 0xe7, 0xe8]);
    let last = Decoder::with_ip(64, code, entry, 0).into_iter().take(32).find(|it| match it.flow_control() {
        FlowControl::Next => false,
        FlowControl::Call | FlowControl::IndirectCall => !is_loader,
        _ => true,
    });
    last.filter(|_| clears_bp || is_loader).map_or(0..0, |last| entry..last.next_ip())
}
