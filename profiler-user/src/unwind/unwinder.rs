//! Finishes a stack from a copy: picks a rule for each frame, and checks those that no file vouches for.

use profiler_common::arch::register::{FRAME_POINTER, RESULT};
use profiler_common::arch::{Registers, Rule, kind, step};
use profiler_common::unwind::{MAX_FRAMES, Step};
use rustc_hash::FxHashMap;

use super::expression::Computed;
use super::stack_copy::StackReader;
use super::{StackCopy, UnwindInfo};
use crate::arch::derive;
use crate::arch::idioms::Vicinity;
use crate::profile::Truncation;
use crate::units::{ElfAddress, Nanos, VirtualAddress};

/// Each cache starts afresh at this size.
const MAX_CACHED: usize = 100_000;
/// A runtime may put new code at an old address, and nothing tells us.
const JIT_RULE_LIFE: Nanos = Nanos::from_millis(1000);

pub enum Code<'a> {
    File {
        info: &'a UnwindInfo,
        address: ElfAddress,
    },
    /// A mapped file that could not be opened, or has stalled.
    Unopened,
    Jit,
    Unknown,
}

/// A process's code, as it was mapped when the sample was taken.
pub trait AddressSpace {
    /// Changes on exec.
    fn id(&self) -> u64;
    /// When the sample was taken.
    fn time(&self) -> Nanos;
    fn code_at(&self, pc: VirtualAddress) -> Code<'_>;
    /// Reads the live memory of JIT code, and says how many bytes it got: 0 if the process is gone.
    fn read_code(&self, address: VirtualAddress, into: &mut [u8]) -> usize;
}

/// The id of the binary or the address space, the frame's `pc`, and its `after_call`.
type FrameSite = (u64, u64, bool);

#[derive(Default)]
pub struct Unwinder {
    stated: FxHashMap<FrameSite, Stated>,
    derived: FxHashMap<FrameSite, Derived>,
    jit: FxHashMap<FrameSite, (Option<Rule>, Nanos)>,
}

/// What is certain about an address in a file.
#[derive(Clone, Copy)]
struct Stated {
    rule: Rule,
    /// The return address was planted there, so the frame is the code at it and not the code before it.
    planted: bool,
    follows_call: bool,
}

#[derive(Clone)]
struct Derived {
    computed: Option<Computed>,
    proposals: [Option<Rule>; 2],
    follows_clone: bool,
}

enum Outcome {
    /// `exact_sp` is false after a frame was left by its frame pointer: a JIT's caller may have moved its own since.
    Caller {
        registers: Registers,
        exact_sp: bool,
    },
    Entry,
    Stuck(Truncation),
}

impl Unwinder {
    /// Appends the address of each frame from `registers` outwards. None if that reached the thread's entry.
    pub fn finish(
        &mut self,
        mut registers: Registers,
        copy: &StackCopy,
        space: &impl AddressSpace,
        frames: &mut Vec<VirtualAddress>,
    ) -> Option<Truncation> {
        let stack = &mut StackReader { copy, missed: false };
        let mut exact_sp = true;
        let mut code = code_of(&registers, space);
        while frames.len() < MAX_FRAMES {
            stack.missed = false;
            let outcome = match code {
                Code::File { info, address: ElfAddress(address) } => {
                    let stated = self.stated(info, address, &registers);
                    let frame = if stated.planted { registers.ip } else { stated.rule.frame_address(&registers) };
                    frames.push(VirtualAddress(frame));
                    let mut caller = registers;
                    match step(&mut caller, &stated.rule, stack) {
                        Step::Entry => return None,
                        Step::Caller => match code_of(&caller, space) {
                            // Hand-written assembly often pushes without telling its unwind information.
                            Code::Unknown => self.leave_by_code(info, address, &registers, stack, space),
                            callers_code => {
                                (registers, code, exact_sp) = (caller, callers_code, true);
                                continue;
                            }
                        },
                        Step::Stuck if stack.missed => Outcome::Stuck(Truncation::Unreadable),
                        Step::Stuck => self.leave_by_code(info, address, &registers, stack, space),
                    }
                }
                Code::Jit => {
                    frames.push(VirtualAddress(registers.pc()));
                    self.leave_jit(&registers, exact_sp, stack, space)
                }
                Code::Unknown if !frames.is_empty() => Outcome::Stuck(Truncation::UnknownCode),
                Code::Unknown | Code::Unopened => {
                    frames.push(VirtualAddress(registers.pc()));
                    Outcome::Stuck(Truncation::UnknownCode)
                }
            };
            match outcome {
                Outcome::Caller { registers: caller, exact_sp: exact } => (registers, exact_sp) = (caller, exact),
                Outcome::Entry => return None,
                Outcome::Stuck(truncation) => return Some(truncation),
            }
            code = code_of(&registers, space);
        }
        Some(Truncation::TooDeep)
    }

    fn stated(&mut self, info: &UnwindInfo, pc: u64, registers: &Registers) -> Stated {
        let after_call = registers.after_call != 0;
        *with_room(&mut self.stated).entry((info.binary().id().0, pc, after_call)).or_insert_with(|| {
            let ip = pc.wrapping_add(after_call.into());
            let vicinity = Vicinity::around(ip, reader(info));
            let is = |idiom: &dyn Fn(&Vicinity) -> bool| vicinity.as_ref().is_some_and(idiom);
            let follows_call = is(&Vicinity::follows_call);
            let (rule, planted) = match info.rule_at(pc) {
                _ if is(&|vicinity| vicinity.is_signal_return(after_call)) => (Rule::SIGNAL, false),
                _ if is(&Vicinity::is_context_start) => (Rule::ENTRY, true),
                Rule::UNKNOWN if is(&Vicinity::is_thread_start) => (Rule::ENTRY, false),
                // Go's runtime fakes calls: from a function's first byte, where it was preempted or left its stack.
                Rule::UNKNOWN if info.binary().go_function(ip).is_some_and(|it| it.addresses.start == ip) => {
                    (info.rule_at(ip), true)
                }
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
        let entry = with_room(&mut self.derived).entry((info.binary().id().0, pc, after_call));
        let derived = entry.or_insert_with(|| derive_in_file(info, pc, after_call)).clone();
        if derived.follows_clone && registers.get(RESULT, stack) == Some(0) {
            return Outcome::Entry;
        }
        let computed = derived.computed.and_then(|computed| computed.rule(registers, stack));
        for rule in computed.iter().chain(derived.proposals.iter().flatten()) {
            if let Some(caller) = self.try_rule(rule, registers, stack, space) {
                return Outcome::Caller { registers: caller, exact_sp: rule.base != FRAME_POINTER };
            }
        }
        let truncation = if stack.missed { Truncation::Unreadable } else { Truncation::NoRule };
        // Except in a JIT runtime's own routines, the register may hold the frame pointer of some distant caller.
        let caller = self.try_frame_pointer(registers, stack, space).filter(|caller| match code_of(caller, space) {
            Code::File { info, address: ElfAddress(address) } => {
                info.embeds_v8() && self.stated(info, address, caller).rule == Rule::UNKNOWN
            }
            _ => true,
        });
        caller.map_or(Outcome::Stuck(truncation), |registers| Outcome::Caller { registers, exact_sp: false })
    }

    fn leave_jit(
        &mut self,
        registers: &Registers,
        exact_sp: bool,
        stack: &mut StackReader,
        space: &impl AddressSpace,
    ) -> Outcome {
        if !exact_sp && let Some(caller) = self.try_frame_pointer(registers, stack, space) {
            return Outcome::Caller { registers: caller, exact_sp: false };
        }
        if let Some(rule) = self.jit_rule(registers, space)
            && let Some(caller) = self.try_rule(&rule, registers, stack, space)
        {
            return Outcome::Caller { registers: caller, exact_sp: rule.base != FRAME_POINTER };
        }
        let caller = self.try_frame_pointer(registers, stack, space);
        caller.map_or(Outcome::Stuck(Truncation::NoFramePointer), |registers| Outcome::Caller {
            registers,
            exact_sp: false,
        })
    }

    fn jit_rule(&mut self, registers: &Registers, space: &impl AddressSpace) -> Option<Rule> {
        let after_call = registers.after_call != 0;
        let key = (space.id(), registers.pc(), after_call);
        let (known, now) = (self.jit.get(&key).copied(), space.time());
        if let Some((rule, _)) = known.filter(|(_, since)| now - *since < JIT_RULE_LIFE) {
            return rule;
        }
        let read = |address, into: &mut [u8]| space.read_code(VirtualAddress(address), into);
        let rule = match Vicinity::around(registers.ip, read) {
            Some(vicinity) => {
                derive::until_return(&read, registers.ip, after_call && !vicinity.follows_syscall(), None)
            }
            None => known.and_then(|(rule, _)| rule),
        };
        with_room(&mut self.jit).insert(key, (rule, now));
        rule
    }

    fn try_frame_pointer(
        &mut self,
        registers: &Registers,
        stack: &mut StackReader,
        space: &impl AddressSpace,
    ) -> Option<Registers> {
        registers.get(FRAME_POINTER, stack).filter(|bp| bp % 8 == 0 && *bp >= registers.sp())?;
        self.try_rule(&Rule::FRAME_POINTER, registers, stack, space)
    }

    /// The caller by a proposed rule, if what it finds can be a return address.
    fn try_rule(
        &mut self,
        rule: &Rule,
        registers: &Registers,
        stack: &mut StackReader,
        space: &impl AddressSpace,
    ) -> Option<Registers> {
        let mut caller = *registers;
        let moved_up = step(&mut caller, rule, stack) == Step::Caller && caller.sp() > registers.sp();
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

fn code_of<'a>(registers: &Registers, space: &'a impl AddressSpace) -> Code<'a> {
    space.code_at(VirtualAddress(registers.pc()))
}

fn derive_in_file(info: &UnwindInfo, pc: u64, after_call: bool) -> Derived {
    let (ip, read) = (pc.wrapping_add(after_call.into()), reader(info));
    let vicinity = Vicinity::around(ip, &read);
    let in_call = after_call && !vicinity.as_ref().is_some_and(Vicinity::follows_syscall);
    let proposals = match (!in_call).then(|| derive::until_plain_return(&read, ip)).flatten() {
        Some(rule) => [Some(rule), None],
        None => propose_with_symbols(info, pc, ip, in_call),
    };
    let follows_clone = vicinity.is_some_and(|vicinity| vicinity.follows_clone());
    Derived { computed: info.computed_at(pc), proposals, follows_clone }
}

fn propose_with_symbols(info: &UnwindInfo, pc: u64, ip: u64, in_call: bool) -> [Option<Rule>; 2] {
    let read = reader(info);
    let symbol = info.binary().symbol(pc).filter(|symbol| symbol.sized && symbol.function);
    let forwards = derive::until_return(&read, ip, in_call, symbol.as_ref().map(|symbol| &symbol.addresses));
    let start = match symbol {
        // The cold part of a function is entered by a jump, with the frame already built.
        Some(symbol) => (!symbol.name.windows(5).any(|part| part == b".cold")).then_some(symbol.addresses.start),
        // Finding the start without a symbol takes a sweep of the file.
        None => forwards.is_none().then(|| info.function_start(pc)).flatten(),
    };
    [forwards, start.and_then(|start| derive::since_start(&read, start, ip, in_call))]
}

fn reader(info: &UnwindInfo) -> impl Fn(u64, &mut [u8]) -> usize {
    |address, into| {
        let bytes = info.binary().bytes_at(address);
        let length = bytes.len().min(into.len());
        into[..length].copy_from_slice(&bytes[..length]);
        length
    }
}

fn with_room<V>(cache: &mut FxHashMap<FrameSite, V>) -> &mut FxHashMap<FrameSite, V> {
    if cache.len() >= MAX_CACHED {
        cache.clear();
    }
    cache
}
