//! Holds each step of a stack against the instructions: a caller's return address follows a call, that call can lead to
//! the callee, and the callee's table follows its stack pointer. What cannot be true is cut off, or marked as a gap.

use std::collections::BTreeMap;
use std::ops::Range;

use profiler_common::arch::{Registers, Rule, kind};
use rustc_hash::FxHashMap;

use super::code::with_room;
use super::derived::Derived;
use super::{AddressSpace, Code, UnwindInfo};
use crate::arch::idioms::Vicinity;
use crate::arch::{audit, derive, go};
use crate::profile::Truncation;
use crate::units::{ElfAddress, VirtualAddress};

/// A call that leads through more functions than this by jumps is believed.
const MAX_TAIL_CALLS: usize = 16;
/// A function is read this far beyond its samples. Reading all of a compiler's long ones doubles bprof's work.
const BYTES_AHEAD: u64 = 1024;

#[derive(Clone, Debug, Default)]
pub struct Unwound {
    /// Innermost first.
    pub frames: Vec<VirtualAddress>,
    /// Of each frame that was found in a copy.
    pub registers: Vec<Registers>,
    pub truncation: Option<Truncation>,
    /// The indexes of the frames whose callers are missing, ascending.
    pub gaps: Vec<usize>,
    /// Functions whose tables were found wrong: an address in the process, and the function's addresses in its file.
    pub wrong_tables: Vec<(VirtualAddress, Range<u64>)>,
}

/// How a source found its frames.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Method {
    #[default]
    Tables,
    FramePointers,
    /// With the link register. It has the caller of a leaf, which those pass over.
    FramePointersAndLink(u64),
    /// The CPU's own record of the last calls.
    Branches,
}

/// A binary's id, and an address in it.
type Key = (u64, u64);

#[derive(Default)]
pub(super) struct Checker {
    sites: FxHashMap<Key, Site>,
    /// By the callee's address and the call's.
    verdicts: FxHashMap<(Key, Option<Key>, Step), Verdict>,
    /// Whether a stack that ends at this address ends falsely.
    entries: FxHashMap<Key, bool>,
    /// How far each function's table is known to fit its code, by its start. None if it does not.
    fits_until: FxHashMap<Key, Option<u64>>,
    /// The end of each function whose table is wrong, by its start.
    distrusted: BTreeMap<Key, u64>,
}

/// What nearly every step can be judged by.
#[derive(Clone, Copy)]
struct Site {
    /// The start of its function, if that has unwind information and is not Go's.
    function: Option<u64>,
    /// Where a direct call at this address leads, and whether it may be an indirect one.
    callee: Option<u64>,
    may_be_indirect: bool,
    hides_callers: bool,
}

/// How a frame was left.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Step {
    in_call: bool,
    /// By its instructions, wherever its table is wrong.
    is_mended: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    Holds,
    /// The next frame was interrupted, and is in no call.
    Signal,
    Gap,
    /// The return address was put there by hand, so the stack begins with the callee.
    Entry,
    NoCaller,
    WrongTable,
}

#[derive(Clone, Copy)]
struct Frame<'a> {
    info: &'a UnwindInfo,
    pc: u64,
    site: Site,
}

impl Frame<'_> {
    fn key(&self) -> Key {
        (self.info.binary().id().0, self.pc)
    }

    fn is_contradicted(&self, in_call: bool) -> bool {
        let follows_syscall =
            || Vicinity::around(self.pc.wrapping_add(1), self.info.reader()).is_some_and(|it| it.follows_syscall());
        is_contradicted(self.info, self.pc, in_call || follows_syscall())
    }
}

impl Checker {
    /// Gives the index of a frame whose table is wrong. The stack then ends there. The first `from_source` frames may
    /// have been left by a table that is known to be wrong; the others were left by their instructions.
    pub fn check(
        &mut self,
        stack: &mut Unwound,
        from_source: usize,
        method: Method,
        space: &impl AddressSpace,
    ) -> Option<usize> {
        let mut next = stack.frames.first().and_then(|pc| self.frame(*pc, space));
        let mut in_call = false;
        for index in 0..stack.frames.len() {
            let method = match method {
                Method::FramePointersAndLink(_) if index == 0 => Method::Tables,
                Method::FramePointersAndLink(_) => Method::FramePointers,
                other => other,
            };
            let is_last = index + 1 == stack.frames.len();
            let caller = stack.frames.get(index + 1).and_then(|pc| self.frame(*pc, space));
            let verdict = match (std::mem::replace(&mut next, caller), method) {
                (None, _) => Verdict::Holds,
                (Some(last), Method::FramePointers | Method::Branches) if is_last => match last.info.rule_at(last.pc) {
                    Rule::ENTRY => Verdict::Entry,
                    _ => Verdict::Holds,
                },
                (Some(_), Method::Branches) => Verdict::Holds,
                (Some(last), _) if is_last && stack.truncation.is_none() => match self.is_false_entry(last, in_call) {
                    true => Verdict::WrongTable,
                    false => break,
                },
                (Some(_), _)
                    if is_last && !matches!(stack.truncation, Some(Truncation::WrongRule | Truncation::Unreadable)) =>
                {
                    break;
                }
                (Some(callee), _) => {
                    let is_mended = index >= from_source && self.is_distrusted(callee.info, callee.pc);
                    self.judge(callee, caller, Step { in_call, is_mended }, method)
                }
            };
            in_call = verdict != Verdict::Signal;
            stack.truncation = match verdict {
                Verdict::Holds | Verdict::Signal => continue,
                Verdict::Gap => {
                    stack.gaps.extend((!is_last).then_some(index));
                    continue;
                }
                Verdict::Entry => None,
                Verdict::NoCaller if method == Method::FramePointers => Some(Truncation::NoFramePointer),
                Verdict::NoCaller | Verdict::WrongTable => Some(Truncation::WrongRule),
            };
            stack.frames.truncate(index + 1);
            stack.gaps.retain(|gap| *gap < index);
            stack.gaps.sort_unstable();
            return (verdict == Verdict::WrongTable).then(|| self.distrust(index, stack, space)).flatten();
        }
        stack.gaps.sort_unstable();
        None
    }

    /// The functions in these addresses whose tables are wrong.
    pub fn distrusted(&self, info: &UnwindInfo, range: &Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let (id, start) = (info.binary().id().0, range.start);
        let before_end = self.distrusted.range((id, 0)..(id, range.end)).rev();
        before_end.map(|((_, start), end)| *start..*end).take_while(move |function| function.end > start)
    }

    /// One table may cover a whole interpreter and be wrong in a single helper, so it is judged place by place.
    pub fn is_known_wrong(&self, info: &UnwindInfo, pc: u64, after_call: bool) -> bool {
        self.is_distrusted(info, pc) && is_contradicted(info, pc, after_call)
    }

    fn is_distrusted(&self, info: &UnwindInfo, pc: u64) -> bool {
        !self.distrusted.is_empty() && self.distrusted(info, &(pc..pc.saturating_add(1))).next().is_some()
    }

    /// Whether the table says that threads begin in a function that returns.
    fn is_false_entry(&mut self, frame: Frame, in_call: bool) -> bool {
        let key = frame.key();
        if frame.site.function.is_some() && !self.entries.contains_key(&key) {
            let last = || frame.info.described_at(frame.pc).map_or(frame.pc, |function| function.end - 1);
            let is_false = frame.info.rule_at(frame.pc) == Rule::ENTRY
                && !self.table_fits_code(frame.info, last())
                && frame.is_contradicted(in_call);
            with_room(&mut self.entries).insert(key, is_false);
        }
        self.entries.get(&key) == Some(&true)
    }

    /// From the function's start to some way beyond `pc`.
    pub fn table_fits_code(&mut self, info: &UnwindInfo, pc: u64) -> bool {
        let Some(function) = info.described_at(pc) else { return true };
        let key = (info.binary().id().0, function.start);
        let known = with_room(&mut self.fits_until).entry(key).or_insert(Some(function.start));
        let (needed, end) = (pc.saturating_add(BYTES_AHEAD).min(function.end), function.end);
        if let Some(start) = known.filter(|start| *start < needed) {
            let part = start..needed.saturating_add(BYTES_AHEAD).min(end);
            let rules = info.rules_in(start..part.end.saturating_add(1).min(end));
            let until = audit::fit_rules_to_code(info.binary().bytes_at(start), &part, &rules);
            // What follows bytes that are no instruction is taken on trust.
            *known = until.map(|until| if until < needed { end } else { until });
        }
        known.is_some()
    }

    fn distrust(&mut self, index: usize, stack: &mut Unwound, space: &impl AddressSpace) -> Option<usize> {
        let Code::File { info, address } = space.code_at(stack.frames[index]) else { return None };
        let function = info.described_at(address.0)?;
        self.distrusted.insert((info.binary().id().0, function.start), function.end);
        stack.wrong_tables.push((stack.frames[index], function));
        Some(index)
    }

    fn frame<'a>(&mut self, pc: VirtualAddress, space: &'a impl AddressSpace) -> Option<Frame<'a>> {
        let Code::File { info, address: ElfAddress(pc) } = space.code_at(pc) else { return None };
        info.is_native().then_some(())?;
        let site = *with_room(&mut self.sites).entry((info.binary().id().0, pc)).or_insert_with(|| {
            let (ip, go_function) = (pc.wrapping_add(1), info.binary().go_function(pc));
            let (callee, may_be_indirect) =
                Vicinity::around(ip, info.reader()).map_or((None, true), |it| it.callee(ip));
            Site {
                function: go_function.is_none().then(|| info.described_at(pc)).flatten().map(|function| function.start),
                callee,
                may_be_indirect,
                hides_callers: go_function
                    .is_some_and(|it| it.writes_sp() && go::hides_callers(&it, &info.rule_at(pc))),
            }
        });
        Some(Frame { info, pc, site })
    }

    fn judge(&mut self, callee: Frame, caller: Option<Frame>, step: Step, method: Method) -> Verdict {
        let Some(start) = callee.site.function else {
            return if callee.site.hides_callers { Verdict::Gap } else { Verdict::Holds };
        };
        let is_called = method == Method::Tables
            && caller.is_some_and(|caller| caller.site.callee == Some(start) && caller.key().0 == callee.key().0);
        if is_called && step.in_call {
            return Verdict::Holds;
        }
        let key = (callee.key(), caller.map(|caller| caller.key()), step);
        if let Some(known) = self.verdicts.get(&key) {
            return *known;
        }
        // Assembly is mostly a leaf, and a bare table also hides what it does to its caller's frame pointer.
        let verdict = match is_called && audit::states_save_of_frame_pointer(&callee.info.rule_at(callee.pc)) {
            true => Verdict::Holds,
            false => self.judge_closely(callee, start, caller, step, method),
        };
        with_room(&mut self.verdicts).insert(key, verdict);
        verdict
    }

    fn judge_closely(
        &mut self,
        callee: Frame,
        start: u64,
        caller: Option<Frame>,
        step: Step,
        method: Method,
    ) -> Verdict {
        if method == Method::Tables
            && !step.is_mended
            && !self.table_fits_code(callee.info, callee.pc)
            && callee.is_contradicted(step.in_call)
        {
            return Verdict::WrongTable;
        }
        let rule = || callee.info.rule_at(callee.pc);
        let reached = match caller.map(|caller| (caller, caller.site)) {
            Some((_, Site { may_be_indirect: true, .. })) | None => Verdict::Holds,
            _ if rule().kind == kind::SIGNAL => return Verdict::Signal,
            Some((caller, Site { callee: Some(target), .. }))
                if can_lead_to(caller.info, target, callee.info, start) =>
            {
                Verdict::Holds
            }
            Some((caller, _)) if is_trampoline(caller) => Verdict::Holds,
            Some((caller, _)) if is_planted(caller) && method == Method::Tables => Verdict::Entry,
            Some((_, Site { callee: Some(_), .. })) => Verdict::Gap,
            Some(_) => Verdict::NoCaller,
        };
        let is_passed_over = || method == Method::FramePointers && !audit::keeps_frame_pointer(&rule());
        if reached == Verdict::Holds && is_passed_over() { Verdict::Gap } else { reached }
    }
}

/// Whether the instructions give another rule than the table states here.
fn is_contradicted(info: &UnwindInfo, pc: u64, after_call: bool) -> bool {
    let derived = Derived::at(info, pc, after_call).proposals.into_iter().flatten().next();
    derived.is_some_and(|derived| audit::contradicts(&derived, &info.rule_at(pc)))
}

/// Whether a call of `target` can get to the function at `start` by jumps.
fn can_lead_to(caller: &UnwindInfo, target: u64, callee: &UnwindInfo, start: u64) -> bool {
    let (mut due, mut seen) = (vec![target], Vec::new());
    while let Some(address) = due.pop() {
        let Some(function) = caller.described_at(address).filter(|_| seen.len() < MAX_TAIL_CALLS) else { return true };
        if (caller.binary().id(), function.start) == (callee.binary().id(), start) {
            return true;
        }
        if !seen.contains(&function.start) {
            seen.push(function.start);
            let Some(targets) = audit::jumps_out_of(caller.binary().bytes_at(function.start), &function) else {
                return true;
            };
            due.extend(targets);
        }
    }
    // An exception can land in a function's cold part, which no jump leads to.
    let returns_at_once =
        || derive::until_plain_return(&callee.reader(), start).is_some_and(|rule| rule == Rule::ON_ENTRY);
    callee.rule_at(start) != Rule::ON_ENTRY && !returns_at_once()
}

/// Code that the kernel, the C library or Go has a function return to. Its frame has the return address itself.
fn is_trampoline(frame: Frame) -> bool {
    let is_one = |it: Vicinity| it.is_signal_return(false) || it.is_context_start();
    Vicinity::around(frame.pc, frame.info.reader()).is_some_and(is_one)
        || frame.info.rule_at(frame.pc).kind == kind::SIGNAL
        || frame.info.binary().go_function(frame.pc).is_some()
}

/// Whether the return address is the start of a function, or lies in assembly without a table and follows no call.
/// Where an exception is about to land is neither.
fn is_planted(frame: Frame) -> bool {
    let ip = frame.pc.wrapping_add(1);
    match frame.info.described_at(ip) {
        Some(function) if function.start == ip => frame.info.rule_at(ip) == Rule::ON_ENTRY,
        Some(_) => frame.site.callee.is_none() && frame.info.rule_at(ip) == Rule::ENTRY,
        None => frame.site.callee.is_none(),
    }
}
