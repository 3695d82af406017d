//! Rules for code without unwind information, from its instructions: by following them on to the function's
//! return, or, where it never returns, from its start. A result is a proposal, for the stack to bear out.

use std::collections::VecDeque;
use std::ops::{ControlFlow, Range};

use iced_x86::{Decoder, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpKind, Register};
use profiler_common::arch::register::{BP, PRESERVED, SP};
use profiler_common::arch::{Rule, kind};
use rustc_hash::FxHashSet;

use super::machine::{COMPUTED, Machine, Sum, Value};
use super::row::slot_at;
pub use crate::arch::fetch::ReadCode;
use crate::arch::fetch::{Fetcher, MAX_INSTRUCTIONS, starts_of_functions};
use crate::elf::Segments;

const LONGEST_INSTRUCTION: u64 = 15;

/// One way through the code.
#[derive(Clone)]
struct Path {
    ip: u64,
    machine: Machine,
    /// The stack pointer at each call that may, for all we know, have been the last instruction of its function.
    doubtful_calls: Vec<Value>,
}

/// The rule at `ip`, by what the code does before it returns. `function` is its extent, if a symbol gives that.
pub fn until_return(read: ReadCode, ip: u64, in_call: bool, function: Option<&Range<u64>>) -> Option<Rule> {
    let mut path = Path { ip, machine: Machine::new(), doubtful_calls: Vec::new() };
    if in_call && !path.survives_call(function) {
        return None;
    }
    explore(read, path, function, |path, instruction| {
        // Past a call that never returns lies the next function, which leaves with the stack as that call had it.
        rule_on_leaving(read, &path.machine, instruction)
            .filter(|_| !path.doubtful_calls.contains(&path.machine.get(SP)))
    })
}

/// The same where no call lies on the way, as in a PLT stub. That needs no symbols, which are slow to load.
pub fn until_plain_return(read: ReadCode, ip: u64) -> Option<Rule> {
    let path = Path { ip, machine: Machine::new(), doubtful_calls: Vec::new() };
    explore(read, path, None, |path, instruction| {
        rule_on_leaving(read, &path.machine, instruction).filter(|_| path.doubtful_calls.is_empty())
    })
}

/// For JIT code and a runtime's routines, which often leave by an indirect jump. A jump within the function gives a
/// wrong rule, so this is the last resort.
pub fn until_indirect_jump(read: ReadCode, ip: u64) -> Option<Rule> {
    let path = Path { ip, machine: Machine::new(), doubtful_calls: Vec::new() };
    explore(read, path, None, |path, instruction| {
        let leaves = instruction.flow_control() == FlowControl::IndirectBranch && path.doubtful_calls.is_empty();
        leaves.then(|| rule_at_return(&path.machine, 0)).flatten()
    })
}

/// Whether the code is HotSpot's interpreter, on its way to the next bytecode within a frame that has been built.
/// None if it leads to no bytecode.
pub fn is_in_interpreted_frame(read: ReadCode, ip: u64) -> Option<bool> {
    let path = Path { ip, machine: Machine::new(), doubtful_calls: Vec::new() };
    explore(read, path, None, |path, it| {
        let dispatches =
            it.is_jmp_near_indirect() && (it.memory_base(), it.memory_index()) == (Register::R10, Register::RBX);
        dispatches.then(|| path.machine.get(BP) == Value::initial(BP))
    })
}

/// Whether the call before `ip` is made on the stack as it was at `start`, and nothing after it leads on. Nothing can have
/// called such code, as the stack would not be aligned.
pub fn begins_fiber(read: ReadCode, start: u64, ip: u64, function: Option<&Range<u64>>) -> bool {
    let path = Path { ip, machine: Machine::new(), doubtful_calls: Vec::new() };
    let leads_on = |_: &Path, it: &Instruction| {
        matches!(it.flow_control(), FlowControl::Return | FlowControl::IndirectBranch).then_some(())
    };
    rule_on_arrival(read, start, ip, true).is_some_and(|rule| rule.base == SP && rule.offset == 8)
        && (function.is_some_and(|function| function.end == ip) || explore(read, path, function, leads_on).is_none())
}

/// The rule at `ip`, by what the function that begins at `start` has done to get there.
pub fn since_start(read: ReadCode, start: u64, ip: u64, in_call: bool) -> Option<Rule> {
    let rule = rule_on_arrival(read, start, ip, in_call)?;
    // A call needs an aligned stack, so a caller without a frame means that `start` was not where it began.
    (!in_call || rule.base != SP || rule.offset > 8).then_some(rule)
}

fn rule_on_arrival(read: ReadCode, start: u64, ip: u64, in_call: bool) -> Option<Rule> {
    let path = Path { ip: start, machine: Machine::new(), doubtful_calls: Vec::new() };
    explore(read, path, None, |path, instruction| {
        let arrived = if in_call { instruction.next_ip() == ip && is_call(instruction) } else { path.ip == ip };
        arrived.then(|| rule_since_entry(&path.machine)).flatten()
    })
}

/// Every address in the file's code that the code calls or takes the address of: the starts of functions, ascending.
pub fn call_targets(file: &[u8], segments: &Segments) -> Vec<u64> {
    let target = |it: Instruction| match it.mnemonic() {
        Mnemonic::Call if it.op0_kind() == OpKind::NearBranch64 => Some(it.near_branch64()),
        Mnemonic::Lea if it.is_ip_rel_memory_operand() => Some(it.ip_rel_memory_address()),
        // Code at a fixed address has its pointers as constants. Alignment tells them from most numbers.
        Mnemonic::Mov => it.try_immediate(1).ok().filter(|constant| *constant >= 0x20_0000 && constant % 16 == 0),
        _ => None,
    };
    starts_of_functions(file, segments, |code, start, targets| {
        targets.extend(Decoder::with_ip(64, code, start, 0).into_iter().filter_map(target));
    })
}

impl Path {
    /// Notes a call that returns to `self.ip`. False if it cannot return, because the function ends there.
    fn survives_call(&mut self, function: Option<&Range<u64>>) -> bool {
        self.machine.call();
        let sp = self.machine.get(SP);
        if !function.is_some_and(|function| function.contains(&self.ip)) && !self.doubtful_calls.contains(&sp) {
            self.doubtful_calls.push(sp);
        }
        function.is_none_or(|function| function.end != self.ip)
    }
}

fn is_call(instruction: &Instruction) -> bool {
    instruction.mnemonic() == Mnemonic::Call
}

/// Shows `visit` each instruction before it runs, until that gives an answer. Paths past fewer calls go first.
fn explore<T>(
    read: ReadCode,
    first: Path,
    function: Option<&Range<u64>>,
    visit: impl Fn(&Path, &Instruction) -> Option<T>,
) -> Option<T> {
    let mut paths = VecDeque::from([first]);
    let mut seen = FxHashSet::default();
    let mut factory = InstructionInfoFactory::new();
    let mut code = Fetcher::new(read);
    while let Some(mut path) = paths.pop_front() {
        while seen.len() < MAX_INSTRUCTIONS && seen.insert(path.ip) {
            let instruction = Decoder::with_ip(64, code.at(path.ip, LONGEST_INSTRUCTION), path.ip, 0).decode();
            if let Some(answer) = visit(&path, &instruction) {
                return Some(answer);
            }
            path.ip = instruction.next_ip();
            if is_call(&instruction) {
                if path.survives_call(function) {
                    paths.push_back(path);
                }
                break;
            }
            if advance(&mut path, &instruction, &mut paths, &mut factory).is_break() {
                break;
            }
        }
    }
    None
}

fn advance(
    path: &mut Path,
    instruction: &Instruction,
    paths: &mut VecDeque<Path>,
    factory: &mut InstructionInfoFactory,
) -> ControlFlow<()> {
    match instruction.flow_control() {
        _ if instruction.mnemonic() == Mnemonic::Hlt => return ControlFlow::Break(()),
        FlowControl::UnconditionalBranch => path.ip = instruction.near_branch_target(),
        FlowControl::ConditionalBranch => {
            paths.push_front(Path { ip: instruction.near_branch_target(), ..path.clone() });
        }
        // The only `Call` that comes here is `syscall`.
        FlowControl::Next | FlowControl::Call | FlowControl::XbeginXabortXend => {
            path.machine.execute(instruction, factory);
        }
        _ => return ControlFlow::Break(()),
    }
    ControlFlow::Continue(())
}

/// The rule, if this instruction leaves the function.
fn rule_on_leaving(read: ReadCode, machine: &Machine, instruction: &Instruction) -> Option<Rule> {
    let through_got = instruction.is_ip_rel_memory_operand();
    match instruction.mnemonic() {
        Mnemonic::Ret => rule_at_return(machine, 0),
        // A tail call. Any other indirect jump may stay inside the function.
        Mnemonic::Jmp if through_got => rule_at_return(machine, 0),
        // The head of the PLT, on its way to the loader: the stub has pushed its number.
        Mnemonic::Push if through_got => {
            let mut next = [0; 2];
            read(instruction.next_ip(), &mut next);
            (next == [0xff, 0x25]).then(|| rule_at_return(machine, 8)).flatten()
        }
        _ => None,
    }
}

/// The machine is about to return: the frame is where it takes the return address from, `above` the stack pointer.
fn rule_at_return(machine: &Machine, above: i64) -> Option<Rule> {
    let Value::Loaded(slot, 0) = machine.load(machine.get(SP).plus(above)) else { return None };
    // V8 takes a frame down with `mov (%rbp), %rbp` and an addition to the stack pointer.
    if slot.base == SP && machine.get(BP) == Value::Loaded(Sum { base: BP, offset: 0 }, 0) {
        return Some(Rule::FRAME_POINTER);
    }
    let cfa = slot.offset.checked_add(8)?;
    let mut rule = match (slot.base, machine.computed_from) {
        (COMPUTED, Value::Loaded(from, addend)) => Rule {
            kind: kind::INDIRECT,
            addend: addend.checked_add(cfa)?.try_into().ok()?,
            ..Rule::offset_from(from.base, from.offset.try_into().ok()?)
        },
        (COMPUTED, _) => return None,
        (base, _) => Rule::offset_from(base, cfa.try_into().ok()?),
    };
    rule.saved = PRESERVED.map(|register| match machine.get(register) {
        value if value == Value::initial(register) => Rule::UNCHANGED,
        Value::Loaded(at, 0) if at.base == slot.base => slot_at(at.offset.wrapping_sub(cfa)),
        _ => Rule::LOST,
    });
    Some(rule)
}

/// The machine began at a function's entry, where the stack pointer points at the return address.
fn rule_since_entry(machine: &Machine) -> Option<Rule> {
    let from = |base| match machine.get(base) {
        Value::Is(Sum { base: SP, offset: offset @ ..=0 }) => {
            Some(Rule::offset_from(base, 8i64.checked_sub(offset)?.try_into().ok()?))
        }
        _ => None,
    };
    // A frame pointer stays right through loops that push, which are followed only once.
    let mut rule = from(BP).filter(|rule| rule.offset == 16).or_else(|| from(SP)).or_else(|| from(BP))?;
    rule.saved = PRESERVED.map(|register| {
        let initial = Value::initial(register);
        match machine.stores.iter().find(|(at, value)| at.base == SP && *value == initial) {
            _ if machine.get(register) == initial => Rule::UNCHANGED,
            Some((at, _)) => slot_at(at.offset.wrapping_sub(8)),
            None => Rule::LOST,
        }
    });
    Some(rule)
}
