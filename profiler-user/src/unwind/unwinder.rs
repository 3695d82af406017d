//! Finishes a stack from a copy: picks a rule for each frame, and checks those that no file vouches for.

use std::ops::Range;

use profiler_common::arch::register::{FRAME_POINTER, RESULT};
use profiler_common::arch::{Registers, Rule, kind, step};
use profiler_common::unwind::{MAX_FRAMES, Memory, Step};
use rustc_hash::FxHashMap;

use super::check::Checker;
use super::code::with_room;
use super::derived::Derived;
use super::jit::JitRules;
use super::stack_copy::StackReader;
use super::{AddressSpace, Code, JitLayout, Method, UnwindInfo, Unwound};
use crate::arch::idioms::Vicinity;
use crate::arch::{audit, slots, v8};
use crate::profile::Truncation;
use crate::units::{ElfAddress, VirtualAddress};

/// How many wrong tables are found and passed by in one stack. The next stack finds more.
const MAX_MENDED: usize = 4;

const USUAL_FRAMES: usize = 64;

/// The id of the binary, the frame's `pc`, and its `after_call`.
type FrameSite = (u64, u64, bool);

#[derive(Default)]
pub struct Unwinder {
    stated: FxHashMap<FrameSite, Stated>,
    derived: FxHashMap<FrameSite, Derived>,
    pub(super) jit: JitRules,
    checker: Checker,
}

/// What is certain about an address in a file.
#[derive(Clone, Copy)]
struct Stated {
    rule: Rule,
    /// The return address was planted there, so the frame is the code at it and not the code before it.
    planted: bool,
    follows_call: bool,
}

/// Of the step out of a frame.
pub enum Outcome {
    /// `exact_sp` is false after a frame was left by its frame pointer: a JIT's caller may have moved its own since.
    Caller {
        registers: Registers,
        exact_sp: bool,
    },
    /// The caller, or one further out.
    Ancestor(Registers),
    Entry,
    Stuck(Truncation),
}

impl Unwinder {
    /// Holds the frames that a source found against the code, and goes on from them where there is a copy of the rest.
    pub fn complete(
        &mut self,
        found: Unwound,
        method: Method,
        mut rest: Option<(&Registers, &mut StackReader)>,
        space: &impl AddressSpace,
        mut layout: Option<&mut (dyn JitLayout + 'static)>,
    ) -> Unwound {
        let (found, method) = with_link(found, method, space);
        let from_source = found.frames.len();
        let mut stack = found.clone();
        for tries_left in (0..=MAX_MENDED).rev() {
            if let Some((registers, copy)) = &mut rest {
                stack.truncation = self.finish(**registers, copy, space, layout.as_deref_mut(), &mut stack);
            }
            let Some(wrong) = self.checker.check(&mut stack, from_source, method, space) else { break };
            self.stated.clear();
            if wrong < from_source || tries_left == 0 {
                break;
            }
            stack = Unwound { wrong_tables: stack.wrong_tables, ..found.clone() };
        }
        stack
    }

    /// For the kernel: each rule with its first address, and none where a table has been found wrong.
    pub fn trusted_rules(&self, info: &UnwindInfo, range: Range<u64>) -> Vec<(u64, Rule)> {
        let mut rules = info.rules_in(range.clone());
        for function in self.checker.distrusted(info, &range) {
            let after = rules[..rules.partition_point(|(start, _)| *start <= function.end)].last().map(|it| it.1);
            rules.retain(|(start, _)| !(function.start..=function.end).contains(start));
            rules.push((function.start.max(range.start), Rule::UNKNOWN));
            rules.extend(after.filter(|_| function.end < range.end).map(|rule| (function.end, rule)));
            rules.sort_by_key(|(start, _)| *start);
        }
        rules
    }

    /// Appends each frame from `registers` outwards. None if that reached the thread's entry.
    fn finish(
        &mut self,
        mut registers: Registers,
        stack: &mut StackReader,
        space: &impl AddressSpace,
        mut layout: Option<&mut (dyn JitLayout + 'static)>,
        unwound: &mut Unwound,
    ) -> Option<Truncation> {
        let frames = &mut unwound.frames;
        frames.reserve(USUAL_FRAMES);
        unwound.registers.reserve(USUAL_FRAMES);
        let mut exact_sp = true;
        let mut code = code_of(&registers, space);
        while frames.len() < MAX_FRAMES {
            stack.missed = false;
            unwound.registers.push(registers);
            let outcome = match code {
                Code::File { info, address: ElfAddress(address) } => {
                    let stated = self.stated(info, address, &registers);
                    let frame = if stated.planted { registers.ip } else { stated.rule.frame_address(&registers) };
                    frames.push(VirtualAddress(frame));
                    let mut caller = registers;
                    match step(&mut caller, &stated.rule, stack) {
                        Step::Entry => return None,
                        Step::Caller => match code_of(&caller, space) {
                            Code::Unknown => self.leave_by_code(info, address, &registers, stack, space),
                            callers_code => {
                                (registers, code, exact_sp) = (caller, callers_code, true);
                                continue;
                            }
                        },
                        Step::Stuck if self.is_top_of_stack(info, address, &stated.rule, &registers, stack) => {
                            return None;
                        }
                        Step::Stuck if stack.missed => Outcome::Stuck(Truncation::Unreadable),
                        Step::Stuck => self.leave_by_code(info, address, &registers, stack, space),
                    }
                }
                Code::Jit => {
                    frames.push(VirtualAddress(registers.pc()));
                    let known = layout.as_mut().and_then(|layout| layout.leave(&registers, stack));
                    known.unwrap_or_else(|| self.leave_jit(&registers, exact_sp, stack, space))
                }
                Code::Unknown if !frames.is_empty() => Outcome::Stuck(Truncation::WrongRule),
                Code::Unknown | Code::Unopened => {
                    frames.push(VirtualAddress(registers.pc()));
                    Outcome::Stuck(Truncation::UnknownCode)
                }
            };
            match outcome {
                Outcome::Caller { registers: caller, exact_sp: exact } => (registers, exact_sp) = (caller, exact),
                Outcome::Ancestor(ancestor) => {
                    unwound.gaps.push(frames.len() - 1);
                    (registers, exact_sp) = (ancestor, false);
                }
                Outcome::Entry => return None,
                Outcome::Stuck(truncation) => return Some(truncation),
            }
            code = code_of(&registers, space);
        }
        Some(Truncation::TooDeep)
    }

    /// A stack that was made by hand ends in a return address of 0.
    fn is_top_of_stack(
        &mut self,
        info: &UnwindInfo,
        pc: u64,
        rule: &Rule,
        registers: &Registers,
        stack: &mut StackReader,
    ) -> bool {
        let slot = audit::return_slot(rule, registers, stack).filter(|slot| *slot >= registers.sp());
        let is_zero =
            slot.is_some_and(|slot| stack.read(slot) == Some(0)) || audit::finds_cleared_link(rule, registers, stack);
        is_zero && self.checker.table_fits_code(info, pc)
    }

    fn stated(&mut self, info: &UnwindInfo, pc: u64, registers: &Registers) -> Stated {
        let after_call = registers.after_call != 0;
        *with_room(&mut self.stated).entry((info.binary().id().0, pc, after_call)).or_insert_with(|| {
            let ip = pc.wrapping_add(after_call.into());
            let vicinity = Vicinity::around(ip, info.reader());
            let is = |idiom: &dyn Fn(&Vicinity) -> bool| vicinity.as_ref().is_some_and(idiom);
            let follows_call = is(&Vicinity::follows_call);
            let (rule, planted) = match info.rule_at(pc) {
                rule if rule.kind == kind::SIGNAL => (rule, false),
                _ if is(&|vicinity| vicinity.is_signal_return(after_call)) => (Rule::SIGNAL, false),
                _ if is(&Vicinity::is_context_start) => (Rule::ENTRY, true),
                rule if !after_call && let Some(mended) = vicinity.as_ref().and_then(|it| it.mend(rule)) => {
                    (mended, false)
                }
                Rule::UNKNOWN if is(&Vicinity::is_thread_start) => (Rule::ENTRY, false),
                // Go's runtime fakes calls: from a function's first byte, where it was preempted or left its stack.
                Rule::UNKNOWN if info.binary().go_function(ip).is_some_and(|it| it.addresses.start == ip) => {
                    (info.rule_at(ip), true)
                }
                _ if self.checker.is_known_wrong(info, pc, after_call) => (Rule::UNKNOWN, false),
                rule => (rule, false),
            };
            Stated { rule, planted, follows_call }
        })
    }

    fn leave_by_code(
        &mut self,
        info: &UnwindInfo,
        pc: u64,
        registers: &Registers,
        stack: &mut StackReader,
        space: &impl AddressSpace,
    ) -> Outcome {
        let after_call = registers.after_call != 0;
        let is_v8s_leaf = !after_call && info.is_v8_routine(ElfAddress(pc));
        let mut caller = *registers;
        if let Some(rule) = is_v8s_leaf.then(|| v8::in_epilogue(&info.reader(), pc)).flatten()
            && step(&mut caller, &rule, stack) == Step::Caller
            && !matches!(code_of(&caller, space), Code::Unknown)
        {
            return Outcome::Caller { registers: caller, exact_sp: false };
        }
        let entry = with_room(&mut self.derived).entry((info.binary().id().0, pc, after_call));
        let derived = entry.or_insert_with(|| Derived::at(info, pc, after_call)).clone();
        if derived.follows_clone && registers.get(RESULT, stack) == Some(0) {
            return Outcome::Entry;
        }
        let computed = derived.computed.and_then(|computed| computed.rule(registers, stack));
        for rule in computed.iter().chain(derived.proposals.iter().flatten()).chain(&derived.stated) {
            // The routine that builds a baseline frame returns with another frame pointer, and has yet to change it.
            let rule = &if is_v8s_leaf { v8::keeping_frame_pointer(*rule) } else { *rule };
            if let Some(caller) = self.try_rule(rule, registers, stack, space) {
                return Outcome::Caller { registers: caller, exact_sp: rule.base != FRAME_POINTER };
            }
        }
        if derived.proposals.iter().flatten().any(|rule| audit::finds_cleared_link(rule, registers, stack)) {
            return Outcome::Entry;
        }
        if derived.begins_fiber && self.try_rule(&Rule::ON_ENTRY, registers, stack, space).is_none() {
            return Outcome::Entry;
        }
        if let Some(caller) = derived.until_jump.and_then(|rule| self.try_guess(&rule, registers, stack, space)) {
            return Outcome::Caller { registers: caller, exact_sp: true };
        }
        let truncation = match (stack.missed, derived.is_described) {
            (true, _) => Truncation::Unreadable,
            (false, true) => Truncation::WrongRule,
            (false, false) => Truncation::NoRule,
        };
        // Except in a JIT runtime's own routines, the register may hold the frame pointer of some distant caller.
        let caller = self.try_frame_pointer(registers, stack, space).filter(|caller| match code_of(caller, space) {
            Code::File { info, address: ElfAddress(address) } => {
                info.embeds_v8() && self.stated(info, address, caller).rule == Rule::UNKNOWN
            }
            _ => true,
        });
        // After a deoptimisation, V8's routines return to where nothing has called them.
        let is_in_v8 =
            |it: &Registers| matches!(code_of(it, space), Code::File { info, address } if info.is_v8_routine(address));
        let caller =
            caller.or_else(|| slots::caller_of_stub(registers, stack).filter(|it| is_in_v8(registers) && is_in_v8(it)));
        caller.map_or(Outcome::Stuck(truncation), |registers| Outcome::Caller { registers, exact_sp: false })
    }

    pub(super) fn try_frame_pointer(
        &mut self,
        registers: &Registers,
        stack: &mut StackReader,
        space: &impl AddressSpace,
    ) -> Option<Registers> {
        registers.get(FRAME_POINTER, stack).filter(|bp| bp % 8 == 0 && *bp >= registers.sp())?;
        self.try_rule(&Rule::FRAME_POINTER, registers, stack, space)
    }

    /// As `try_rule`, but also in JIT code a call has to precede what it finds.
    pub(super) fn try_guess(
        &mut self,
        rule: &Rule,
        registers: &Registers,
        stack: &mut StackReader,
        space: &impl AddressSpace,
    ) -> Option<Registers> {
        let caller = self.try_rule(rule, registers, stack, space).filter(|_| rule.base != FRAME_POINTER)?;
        (!matches!(code_of(&caller, space), Code::Jit) || self.jit.at(&caller, space).follows_call).then_some(caller)
    }

    /// The caller by a proposed rule, if what it finds can be a return address.
    pub(super) fn try_rule(
        &mut self,
        rule: &Rule,
        registers: &Registers,
        stack: &mut StackReader,
        space: &impl AddressSpace,
    ) -> Option<Registers> {
        let mut caller = *registers;
        // Only a return address in a register takes no room on the stack.
        let lowest = registers.sp().saturating_add((rule.return_in == Rule::CFA).into());
        let moved_up = step(&mut caller, rule, stack) == Step::Caller && caller.sp() >= lowest;
        let plausible = moved_up
            && match code_of(&caller, space) {
                Code::File { info, address: ElfAddress(address) } => {
                    let stated = self.stated(info, address, &caller);
                    stated.follows_call || stated.planted || stated.rule.kind == kind::SIGNAL
                }
                // The JVM's interpreter pushes return addresses that no call precedes.
                Code::Jit => true,
                Code::Unopened | Code::Unknown => false,
            };
        plausible.then_some(caller)
    }
}

/// Only a leaf's caller is in the link register.
fn with_link(mut found: Unwound, method: Method, space: &impl AddressSpace) -> (Unwound, Method) {
    let Method::FramePointersAndLink(link) = method else { return (found, method) };
    match found.frames.first().map(|pc| space.code_at(*pc)) {
        Some(Code::File { info, address }) if audit::returns_by_link(&info.rule_at(address.0)) => {
            found.frames.insert(1, VirtualAddress(link.wrapping_sub(1)));
            (found, method)
        }
        _ => (found, Method::FramePointers),
    }
}

fn code_of<'a>(registers: &Registers, space: &'a impl AddressSpace) -> Code<'a> {
    space.code_at(VirtualAddress(registers.pc()))
}
