//! Recognises a stack by the registers and words that its last walk read, which is cheaper than a walk.
//!
//! Without `sched_exit_tp`, each preemption needs its stack at once, and a storm of them repeats the same few stacks.
//! The cache is the CPU's, so only the hook on `sched_switch` may use it.

use aya_ebpf::btf_maps::Array;
use aya_ebpf::macros::btf_map;
use profiler_common::arch::{Registers, Rule, kind, register};
use profiler_common::records::{UserStack, id};
use profiler_common::settings::{CACHED_STACKS, unwind};
use profiler_common::unwind::Memory;

use super::window::StackWindow;
use crate::cpu;
use crate::helpers::{self, Flow, mix, repeat};
use crate::maps::{self, SIZED_AT_LOAD};
use crate::settings::{self, setting};

/// By the CPU's slot, and then by a hash of where the walk began.
#[btf_map]
static STACK_CACHE: Array<CachedStack, SIZED_AT_LOAD> = Array::new();

const MAX_WORDS: usize = 128;
/// A turn of `bpf_loop` costs a call, so each checks several words.
const WORDS_PER_TURN: usize = 8;

/// What a walk's result depends on, beside the rules, which are fixed within a generation.
#[repr(C)]
pub struct CachedStack {
    /// The result, or `id::NONE`.
    id: u64,
    /// A hash of the process, its generation, `ip` and `sp`; and of the window, because ids do not outlast it.
    start: u64,
    registers: [u64; register::COUNT],
    /// A bit for each of `registers` that a rule used.
    used: u64,
    /// Over `MAX_WORDS` if they did not fit.
    length: usize,
    words: [Word; MAX_WORDS],
}

#[repr(C)]
struct Word {
    address: u64,
    value: u64,
}

#[inline(always)]
pub fn is_in_use() -> bool {
    setting!(has_resume_hook) == 0 && setting!(trace_waits) != 0 && setting!(unwind) == unwind::IN_KERNEL
}

impl CachedStack {
    /// Before the walk's first step.
    #[inline(always)]
    pub fn begin(&mut self, stack: &UserStack) {
        let window = settings::control(|control| control.window);
        self.start =
            [stack.registers.ip, stack.registers.pc(), stack.registers.sp(), window].into_iter().fold(stack.id, mix);
        (self.registers, self.used, self.length) = (stack.registers.values, 0, 0);
    }

    /// The id that this walk would end with, if a kept one began alike and read the same.
    #[inline(always)]
    pub fn recognise(&self, window: &mut StackWindow) -> Option<u64> {
        let known = maps::value(STACK_CACHE.get_ptr_mut(self.index()?))?;
        let difference = |index: usize| (known.registers[index] ^ self.registers[index]) * (known.used >> index & 1);
        if (0..register::COUNT).fold(known.start ^ self.start, |any, index| any | difference(index)) != 0 {
            return None;
        }
        known.check_words(window);
        (known.id != id::NONE).then_some(known.id)
    }

    #[inline(always)]
    pub fn keep(&mut self, id: u64) {
        if self.length <= MAX_WORDS
            && let Some(index) = self.index()
        {
            self.id = id;
            let _ = STACK_CACHE.set(index, self, 0);
        }
    }

    /// The memory for a step by `rule`, which notes what that step reads.
    #[inline(always)]
    pub fn follow<'a>(&'a mut self, rule: &Rule, registers: &Registers, window: &'a mut StackWindow) -> Noting<'a> {
        if is_in_use() {
            // A saved register is noted as a word. The bit of `Rule::CFA` lies beyond those of the registers.
            let bit = |register: u8| 1u64 << (register % 64);
            let result = if rule.kind == kind::CLONE { bit(register::RESULT) } else { 0 };
            self.used |= (bit(rule.base) | bit(rule.return_in) | result) & !u64::from(registers.in_memory);
        }
        Noting { cache: self, window }
    }

    #[inline(always)]
    fn index(&self) -> Option<u32> {
        Some(cpu::slot(cpu::state()?).wrapping_mul(CACHED_STACKS) + self.start as u32 % CACHED_STACKS)
    }

    /// Forgets the result if a word has changed.
    #[inline(always)]
    fn check_words(&mut self, window: &mut StackWindow) {
        repeat(self.length.div_ceil(WORDS_PER_TURN), move |turn| {
            let first = helpers::opaque(turn) % (MAX_WORDS / WORDS_PER_TURN) * WORDS_PER_TURN;
            for (index, word) in (first..).zip(&self.words[first..first + WORDS_PER_TURN]) {
                if index < self.length && window.read(word.address) != Some(word.value) {
                    self.id = id::NONE;
                    return Flow::Break;
                }
            }
            Flow::Continue
        });
    }
}

pub struct Noting<'a> {
    cache: &'a mut CachedStack,
    window: &'a mut StackWindow,
}

impl Memory for Noting<'_> {
    #[inline(always)]
    fn read(&mut self, address: u64) -> Option<u64> {
        let value = self.window.read(address)?;
        if is_in_use() {
            self.cache.words[helpers::opaque(self.cache.length) % MAX_WORDS] = Word { address, value };
            self.cache.length += 1;
        }
        Some(value)
    }
}
