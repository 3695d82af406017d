//! The step out of JIT code, which has no tables: by its instructions, or else by the frame pointer.
//!
//! Code that keeps no frame pointer leaves that of some outer frame in the register. To follow it is then right, but
//! passes over frames, and that has to be marked.

use std::ops::RangeInclusive;

use profiler_common::arch::register::{FRAME_POINTER, SP};
use profiler_common::arch::{Registers, Rule};
use profiler_common::unwind::Memory;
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
    /// It counts only if a call precedes the return address that it finds.
    guess: Option<Rule>,
    is_in_interpreted_frame: Option<bool>,
    pub follows_call: bool,
}

/// What has been seen of a process's JIT code.
#[derive(Clone, Default)]
struct Habit {
    /// Of the calling frames that save the frame pointer: how many set their own, and how many do not.
    keeps: u64,
    omits: u64,
    /// As far as it is known. HotSpot's interpreter is all in one piece.
    interpreter: Option<RangeInclusive<u64>>,
}

impl JitRules {
    pub fn at(&mut self, registers: &Registers, space: &impl AddressSpace) -> Site {
        let (ip, after_call) = (registers.ip, registers.after_call != 0);
        let key = (space.id(), registers.pc(), after_call);
        let (known, now) = (self.sites.get(&key).copied(), space.time());
        if let Some((site, _)) = known.filter(|(_, since)| now - *since < RULE_LIFE) {
            return site;
        }
        let read = |address, into: &mut [u8]| space.read_code(VirtualAddress(address), into);
        let site = Vicinity::around(ip, read).map(|vicinity| {
            let in_call = after_call && !vicinity.follows_syscall();
            let until_return = derive::until_return(&read, ip, in_call, None);
            let mut site = Site { until_return, follows_call: vicinity.follows_call(), ..Site::default() };
            if until_return.is_none() && space.may_omit_frame_pointers() {
                site.is_in_interpreted_frame = derive::is_in_interpreted_frame(&read, ip);
            }
            if until_return.is_none() && site.is_in_interpreted_frame != Some(true) {
                site.guess = if in_call {
                    derive::until_plain_return(&read, ip)
                } else {
                    derive::until_indirect_jump(&read, ip)
                };
            }
            site
        });
        let site = site.or(known.map(|(site, _)| site)).unwrap_or_default();
        with_room(&mut self.sites).insert(key, (site, now));
        site
    }
}

impl Habit {
    fn keeps_frame_pointers(&self, space: &impl AddressSpace) -> bool {
        // A runtime that keeps them may still have a few stubs that do not.
        !space.may_omit_frame_pointers() || self.keeps > 20 * self.omits
    }

    fn is_in_interpreted_frame(&mut self, site: &Site, ip: u64) -> bool {
        if site.is_in_interpreted_frame.is_some() {
            self.interpreter =
                Some(self.interpreter.as_ref().map_or(ip..=ip, |known| ip.min(*known.start())..=ip.max(*known.end())));
        }
        site.is_in_interpreted_frame.unwrap_or(self.interpreter.as_ref().is_some_and(|known| known.contains(&ip)))
    }
}

impl Unwinder {
    /// `exact_sp` is false where the callee may have taken more of the stack than this frame knows of.
    pub(super) fn leave_jit(
        &mut self,
        registers: &Registers,
        exact_sp: bool,
        stack: &mut StackReader,
        space: &impl AddressSpace,
    ) -> Outcome {
        let site = self.jit.at(registers, space);
        let slot = site.until_return.and_then(|rule| audit::return_slot(&rule, registers, stack));
        // A frame pointer points just below the return address.
        let has_own_pointer =
            slot.is_some() && slot.map(|slot| slot.wrapping_sub(8)) == registers.get(FRAME_POINTER, stack);
        let rule = site.until_return.filter(|_| exact_sp || has_own_pointer);
        let by_rule = rule.and_then(|rule| Some((self.try_rule(&rule, registers, stack, space)?, rule)));

        let habit = with_room(&mut self.jit.habits).entry(space.id()).or_default();
        let is_interpreted = habit.is_in_interpreted_frame(&site, registers.ip);
        if let Some((caller, rule)) = by_rule {
            if registers.after_call != 0 && rule.base != FRAME_POINTER && audit::saves_frame_pointer(&rule) {
                *(if has_own_pointer { &mut habit.keeps } else { &mut habit.omits }) += 1;
            }
            // HotSpot's stubs build their frames by the frame pointer, and take no more.
            return Outcome::Caller {
                registers: caller,
                exact_sp: rule.base != FRAME_POINTER || habit.interpreter.is_some() && !is_interpreted,
            };
        }
        let is_sure = is_interpreted || habit.keeps_frame_pointers(space) && site.is_in_interpreted_frame.is_none();
        if let Some(caller) =
            site.guess.filter(|_| exact_sp).and_then(|rule| self.try_guess(&rule, registers, stack, space))
        {
            return Outcome::Caller { registers: caller, exact_sp: true };
        }
        match self.try_frame_pointer(registers, stack, space) {
            Some(mut caller) if is_sure => {
                let exact_sp = is_interpreted && restore_interpreters_caller(registers, &mut caller, stack).is_some();
                Outcome::Caller { registers: caller, exact_sp }
            }
            Some(ancestor) => Outcome::Ancestor(ancestor),
            None => match site
                .until_return
                .filter(|_| !exact_sp)
                .and_then(|rule| self.try_guess(&rule, registers, stack, space))
            {
                Some(caller) => Outcome::Caller { registers: caller, exact_sp: true },
                None => Outcome::Stuck(Truncation::NoFramePointer),
            },
        }
    }
}

/// HotSpot's interpreter takes more of its caller's stack, and keeps the caller's own stack pointer in its frame.
fn restore_interpreters_caller(frame: &Registers, caller: &mut Registers, memory: &mut impl Memory) -> Option<()> {
    const MOST_TAKEN: u64 = 1 << 20;
    let own = frame.get(FRAME_POINTER, memory).and_then(|pointer| memory.read(pointer.wrapping_sub(8)))?;
    (own.wrapping_sub(caller.sp()) < MOST_TAKEN).then(|| caller.values[usize::from(SP)] = own)
}
