//! The step out of JIT code, which has no tables: by its instructions, or else by the frame pointer.
//!
//! Code that keeps no frame pointer leaves that of some outer frame in the register. To follow it is then right, but
//! passes over frames, and that has to be marked.

use profiler_common::arch::register::FRAME_POINTER;
use profiler_common::arch::{Registers, Rule};
use rustc_hash::FxHashMap;

use super::code::with_room;
use super::stack_copy::StackReader;
use super::unwinder::Outcome;
use super::{AddressSpace, Unwinder};
use crate::arch::idioms::Vicinity;
use crate::arch::{audit, derive};
use crate::profile::Truncation;
use crate::units::{Nanos, VirtualAddress};

/// A runtime may put new code at an old address, and nothing tells us.
const RULE_LIFE: Nanos = Nanos::from_millis(1000);

#[derive(Default)]
pub(super) struct JitRules {
    /// By the address space, the frame's `pc`, and its `after_call`.
    sites: FxHashMap<(u64, u64, bool), (Site, Nanos)>,
    /// By the address space.
    habits: FxHashMap<u64, Habit>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Site {
    until_return: Option<Rule>,
    until_jump: Option<Rule>,
    pub follows_call: bool,
}

/// How many calling frames were seen to keep a frame pointer, and not to.
#[derive(Clone, Copy, Default)]
struct Habit {
    keeps: u64,
    omits: u64,
}

impl Habit {
    /// A runtime that keeps them still has a few stubs that do not.
    fn keeps_frame_pointers(self) -> bool {
        self.omits <= self.keeps / 20
    }
}

impl JitRules {
    pub fn at(&mut self, registers: &Registers, space: &impl AddressSpace) -> Site {
        let after_call = registers.after_call != 0;
        let key = (space.id(), registers.pc(), after_call);
        let (known, now) = (self.sites.get(&key).copied(), space.time());
        if let Some((site, _)) = known.filter(|(_, since)| now - *since < RULE_LIFE) {
            return site;
        }
        let read = |address, into: &mut [u8]| space.read_code(VirtualAddress(address), into);
        let site = Vicinity::around(registers.ip, read).map(|vicinity| {
            let in_call = after_call && !vicinity.follows_syscall();
            let until_return = derive::until_return(&read, registers.ip, in_call, None);
            let needs_more = !in_call && until_return.is_none();
            let until_jump = needs_more.then(|| derive::until_indirect_jump(&read, registers.ip)).flatten();
            Site { until_return, until_jump, follows_call: vicinity.follows_call() }
        });
        let site = site.or(known.map(|(site, _)| site)).unwrap_or_default();
        with_room(&mut self.sites).insert(key, (site, now));
        site
    }
}

impl Unwinder {
    /// `exact_sp` is false where the callee may have been given more of the stack than this frame knows of.
    pub(super) fn leave_jit(
        &mut self,
        registers: &Registers,
        exact_sp: bool,
        stack: &mut StackReader,
        space: &impl AddressSpace,
    ) -> Outcome {
        let Site { until_return: rule, until_jump, .. } = self.jit.at(registers, space);
        let own_pointer =
            rule.and_then(|rule| audit::return_slot(&rule, registers, stack)).map(audit::frame_pointer_below);
        let has_own_pointer = own_pointer.is_some() && own_pointer == registers.get(FRAME_POINTER, stack);
        let by_rule =
            rule.filter(|_| exact_sp || has_own_pointer).and_then(|rule| self.try_rule(&rule, registers, stack, space));

        let habit = with_room(&mut self.jit.habits).entry(space.id()).or_default();
        if let Some((caller, rule)) = by_rule.zip(rule) {
            if registers.after_call != 0 && rule.base != FRAME_POINTER {
                *(if has_own_pointer { &mut habit.keeps } else { &mut habit.omits }) += 1;
            }
            return Outcome::Caller { registers: caller, exact_sp: exact_sp && rule.base != FRAME_POINTER };
        }
        // Where the code restores its frame by the stack pointer, only the habit speaks for the frame pointer.
        let is_sure = habit.keeps_frame_pointers() && (habit.keeps > 0 || !space.may_omit_frame_pointers());
        if let Some(caller) = until_jump.and_then(|rule| self.try_guess(&rule, registers, stack, space)) {
            return Outcome::Caller { registers: caller, exact_sp: true };
        }
        match self.try_frame_pointer(registers, stack, space) {
            Some(caller) if is_sure => Outcome::Caller { registers: caller, exact_sp: false },
            Some(ancestor) => Outcome::Ancestor(ancestor),
            None => match rule.filter(|_| !exact_sp).and_then(|rule| self.try_guess(&rule, registers, stack, space)) {
                Some(caller) => Outcome::Caller { registers: caller, exact_sp: true },
                None => Outcome::Stuck(Truncation::NoFramePointer),
            },
        }
    }
}
