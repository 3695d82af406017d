//! Sequences of instructions that mean something to an unwinder, and come without unwind information.

use std::ops::Range;

use profiler_common::arch::Rule;
use profiler_common::arch::register::FP;

use super::derive;
use super::instruction::{BYTES, Instruction, decode, decode_all};
use crate::arch::Span;

/// The instructions around a frame's `ip`.
pub struct Vicinity {
    words: [u32; 2 * Self::REACH],
}

const AFTER_PLT_PUSH: Rule = Rule { offset: 16, ..Rule::ON_ENTRY };

const fn call_number(number: u64) -> Instruction {
    Instruction::Set { to: 8, value: number }
}

impl Vicinity {
    const REACH: usize = 8;

    /// `read` fills a buffer from an address as far as it can. None if there is no code on either side of `ip`, or if
    /// no instruction can begin there.
    pub fn around(ip: u64, read: impl Fn(u64, &mut [u8]) -> usize) -> Option<Self> {
        let (mut words, ip) = ([0u32; 2 * Self::REACH], Some(ip).filter(|ip| ip % BYTES == 0)?);
        // The mapping may begin within reach.
        (0..=Self::REACH).find(|skip| {
            let from = ip.checked_sub((Self::REACH - skip) as u64 * BYTES);
            from.is_some_and(|from| read(from, bytemuck::cast_slice_mut(&mut words[*skip..])) > 0)
        })?;
        Some(Self { words })
    }

    /// So many instructions from `ip`. Its target is relative to itself.
    fn at(&self, distance: isize) -> Instruction {
        self.words.get(Self::REACH.wrapping_add_signed(distance)).map_or(Instruction::Trap, |word| decode(*word, 0))
    }

    pub fn follows_call(&self) -> bool {
        matches!(self.at(-1), Instruction::Call(_))
    }

    /// The target of a direct call that returns to `ip`, and whether an indirect one may.
    pub fn callee(&self, ip: u64) -> (Option<u64>, bool) {
        match self.at(-1) {
            Instruction::Call(Some(offset)) => (Some(ip.wrapping_sub(BYTES).wrapping_add(offset)), false),
            other => (None, other == Instruction::Call(None)),
        }
    }

    pub fn follows_syscall(&self) -> bool {
        self.at(-1) == Instruction::SystemCall
    }

    /// `mov x8, #SYS_rt_sigreturn; svc #0`, at any point.
    pub fn is_signal_return(&self, after_call: bool) -> bool {
        let is_at = |start| [self.at(start), self.at(start + 1)] == [call_number(139), Instruction::SystemCall];
        is_at(0) || is_at(if after_call { -2 } else { -1 })
    }

    /// Where a function that `makecontext` started returns to: `mov x0, x19; cbnz x0, setcontext; b exit`.
    pub fn is_context_start(&self) -> bool {
        let start = isize::from(self.at(0) == Instruction::Other(None));
        let [first, second, third] = [0, 1, 2].map(|index| self.at(start + index));
        first == Instruction::Add { to: 0, from: 19, addend: 0 }
            && self.words[Self::REACH + start as usize + 1] & 0xff00_001f == 0xb500_0000
            && matches!((second, third), (Instruction::Branch(_), Instruction::Jump(_)))
            && !self.follows_call()
    }

    /// The true rule at an instruction where glibc's own table states a false one.
    pub fn mend(&self, stated: Rule) -> Option<Rule> {
        use Instruction::{Call, Jump, Other, Store};
        let row = |start: isize| [-1, 0, 1].map(|offset| self.at(start + offset));
        match (stated, row(0), row(-1)) {
            // `_start` ends in `bl abort; nop; b main`. The last two are what it calls as `main`.
            (Rule::ENTRY, [Call(_), Other(None), Jump(_)], _) | (Rule::ENTRY, _, [Call(_), Other(None), Jump(_)]) => {
                Some(Rule::ON_ENTRY)
            }
            // The first of the lazy resolver, for which the PLT has pushed two words.
            (Rule::ON_ENTRY, [_, Other(None), Store(push)], _)
                if (push.registers, push.moves_base) == ([Some(8), Some(9)], Some(-208)) =>
            {
                Some(AFTER_PLT_PUSH)
            }
            _ => None,
        }
    }

    /// The few instructions after the `clone` call, which the parent and the new thread share.
    pub fn follows_clone(&self) -> bool {
        (-3..0).any(|distance| self.is_clone_at(distance))
    }

    /// The branch of musl's `clone` that only the new thread takes: what follows `svc #0; cbz x0, 1f; ret`.
    pub fn is_thread_start(&self) -> bool {
        let rest = [Instruction::Branch(2 * BYTES), Instruction::Return(30)];
        (-7..=-3).any(|at| self.is_clone_at(at) && [self.at(at + 1), self.at(at + 2)] == rest)
    }

    fn is_clone_at(&self, distance: isize) -> bool {
        self.at(distance) == Instruction::SystemCall
            && [call_number(220), call_number(435)].contains(&self.at(distance - 1))
    }
}

/// Rules for what `code`, at `address`, begins with, just after a function with unwind information. glibc's for `clone`
/// has no gap, so there are none.
pub fn end_of_clone(_code: &[u8], _address: u64) -> Option<Span> {
    None
}

/// The linker gives the PLT no unwind information. `code` is that section.
pub fn plt_spans(code: &[u8], address: u64) -> Vec<Span> {
    // Its head pushes two words, and ends at the first jump.
    let pushes = decode_all(code, address).take(2).find(|(_, it)| it.stores(16));
    let jump = decode_all(code, address).find(|(_, it)| !it.goes_on());
    let head = pushes
        .zip(jump)
        .map_or(address..address, |((start, _), (end, _))| start.saturating_add(BYTES)..end.saturating_add(BYTES));
    let rest = head.end..address.saturating_add(code.len() as u64);
    vec![(address..head.start, Rule::ON_ENTRY), (head, AFTER_PLT_PUSH), (rest, Rule::ON_ENTRY)]
}

/// Nor has the vDSO any. `code` is all that it has.
pub fn vdso_spans(code: &[u8], address: u64) -> Vec<Span> {
    const MAX_BYTES: usize = 16 << 10;
    let instructions = Vec::from_iter(decode_all(&code[..code.len().min(MAX_BYTES)], address));
    let is_return =
        |pair: &&[(u64, Instruction)]| [pair[0].1, pair[1].1] == [call_number(139), Instruction::SystemCall];
    // A handler returns to its first byte, and a return address is looked up one byte earlier.
    let trampoline = instructions
        .windows(2)
        .find(is_return)
        .map_or(0..0, |it| it[0].0.saturating_sub(BYTES)..it[1].0.saturating_add(2 * BYTES));
    let past_call = trampoline.end.saturating_sub(2 * BYTES - 1);
    let rules = derive::for_each_instruction(&code[..BYTES as usize * instructions.len()], address);
    let others = rules
        .into_iter()
        .filter(|(at, _)| !trampoline.contains(at))
        .map(|(at, rule)| (at..at.saturating_add(BYTES), rule));
    others
        .chain([
            (trampoline.start..past_call, Rule::SIGNAL),
            (past_call..trampoline.end, Rule { offset: -4, ..Rule::SIGNAL }),
        ])
        .collect()
}

/// The straight code at a file's entry point. Empty in a library, whose entry may point at any function.
pub fn program_entry(code: &[u8], entry: u64) -> Range<u64> {
    let clears_pointer = decode_all(code, entry).take(2).any(|(_, it)| it == Instruction::Set { to: FP, value: 0 });
    let last = decode_all(code, entry).take(32).find(|(_, it)| !it.goes_on()).filter(|_| clears_pointer);
    last.map_or(0..0, |(last, _)| entry..last.wrapping_add(BYTES))
}
