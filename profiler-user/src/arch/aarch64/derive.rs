//! Rules for code without unwind information, from its instructions: by following them on to the function's
//! return, or, where it never returns, from its start. A result is a proposal, for the stack to bear out.

use std::collections::{BTreeMap, VecDeque};
use std::io::Read;
use std::ops::Range;

use profiler_common::arch::Rule;
use profiler_common::arch::register::{FP, LR, SP};
use rustc_hash::FxHashSet;

use super::instruction::{Access, BYTES, Instruction, decode, decode_all};
use super::machine::{CONSTANT, Machine, Sum, Value};
pub use crate::arch::fetch::ReadCode;
use crate::arch::fetch::{Fetcher, MAX_INSTRUCTIONS, starts_of_functions};
use crate::elf::{Segments, u32_at};

/// So many functions in a row may end in a call that never returns.
const MAX_FUNCTIONS_PASSED: usize = 8;

/// One way through the code.
#[derive(Clone)]
struct Path {
    ip: u64,
    machine: Machine,
    has_called: bool,
    /// Whether the last instruction was a call.
    is_after_call: bool,
}

/// The rule at `ip`, by what the code does before it returns. `function` is its extent, if a symbol gives that.
///
/// Past a call that never returns lies the next function. That gives no rule, as the call has overwritten the link register.
pub fn until_return(read: ReadCode, ip: u64, in_call: bool, function: Option<&Range<u64>>) -> Option<Rule> {
    if in_call && function.is_some_and(|function| function.end == ip) {
        return None;
    }
    explore(read, ip, in_call, function, |path, instruction| rule_on_leaving(read, path, instruction))
}

/// The same where no call lies on the way, as in a PLT stub. That needs no symbols, which are slow to load.
pub fn until_plain_return(read: ReadCode, ip: u64) -> Option<Rule> {
    explore(read, ip, false, Some(&(0..0)), |path, it| rule_on_leaving(read, path, it).filter(|_| !path.has_called))
}

/// For JIT code and a runtime's routines, which often leave by an indirect jump. A jump within the function gives a
/// wrong rule, so this is the last resort.
pub fn until_indirect_jump(read: ReadCode, ip: u64) -> Option<Rule> {
    explore(read, ip, false, Some(&(0..0)), |path, instruction| {
        matches!(instruction, Instruction::JumpBy(_)).then(|| rule_at_return(&path.machine, LR, 0))?
    })
}

/// Whether the code is HotSpot's interpreter, on its way to the next bytecode within a frame that has been built.
/// None if it leads to no bytecode.
pub fn is_in_interpreted_frame(read: ReadCode, ip: u64) -> Option<bool> {
    const DISPATCH_TABLE: u8 = 21;
    explore(read, ip, false, None, |path, instruction| {
        let dispatches = matches!(instruction, Instruction::Load(Access { base: DISPATCH_TABLE, offset: None, .. }));
        dispatches.then(|| path.machine.get(FP) == Value::initial(FP))
    })
}

/// Whether the code from `start` clears the frame pointer before its call at `ip`, and has kept no return address.
pub fn begins_fiber(read: ReadCode, start: u64, ip: u64, _function: Option<&Range<u64>>) -> bool {
    let is_first = |it: &Machine| it.get(FP) == Value::initial(CONSTANT) && it.slot_of(Value::initial(LR)).is_none();
    explore(read, start, false, None, |path, _| (path.ip.wrapping_add(BYTES) == ip).then(|| is_first(&path.machine)))
        == Some(true)
}

/// The rule at `ip`, by what the function that begins at `start` has done to get there.
pub fn since_start(read: ReadCode, start: u64, ip: u64, in_call: bool) -> Option<Rule> {
    let goal = if in_call { ip.wrapping_sub(BYTES) } else { ip };
    let (mut start, mut tries) = (start, 0..MAX_FUNCTIONS_PASSED);
    let rule = loop {
        tries.next()?;
        let arrive = |path: &Path, _| match path.ip {
            // The call before it never returns, so `start` was that of an earlier function.
            next if path.is_after_call && start < next && next <= goal && saves_link(read, next) => Some(Err(next)),
            next => (next == goal).then(|| rule_since_entry(&path.machine))?.map(Ok),
        };
        match explore(read, start, false, None, arrive)? {
            Ok(rule) => break rule,
            Err(next) => start = next,
        }
    };
    // A caller that has not saved its return address means that `start` was not where it began.
    (!in_call || rule.return_in == Rule::CFA).then_some(rule)
}

/// A rule for each instruction of `code`, which is nothing but whole functions without jump tables, by its address.
pub fn for_each_instruction(code: &[u8], address: u64) -> BTreeMap<u64, Rule> {
    let read = |at: u64, into: &mut [u8]| {
        code.get(at.wrapping_sub(address) as usize..).and_then(|mut it| it.read(into).ok()).unwrap_or(0)
    };
    let (mut rules, end) = (BTreeMap::new(), address.saturating_add(code.len() as u64));
    for start in (address..end).step_by(BYTES as usize) {
        if !rules.contains_key(&start) {
            explore(&read, start, false, None, |path, _| {
                rules.entry(path.ip).or_insert_with(|| rule_since_entry(&path.machine).unwrap_or(Rule::UNKNOWN));
                None::<()>
            });
        }
    }
    rules
}

/// Whether the code stores the link register before anything sets it, as only a function's prologue does.
fn saves_link(read: ReadCode, ip: u64) -> bool {
    let mut code = [0; 16 * BYTES as usize];
    let length = read(ip, &mut code);
    let first =
        decode_all(&code[..length], ip).find(|(_, it)| !it.goes_on() || it.stores(LR) || it.moves(LR) != Some(0));
    first.is_some_and(|(_, it)| it.stores(LR))
}

/// Every address in the file's code that the code calls or takes the address of: the starts of functions, ascending.
pub fn call_targets(file: &[u8], segments: &Segments) -> Vec<u64> {
    starts_of_functions(file, segments, |code, start, targets| {
        let mut pages = [None; 32];
        for (_, instruction) in decode_all(code, start) {
            match instruction {
                Instruction::Call(Some(target)) => targets.push(target),
                Instruction::Set { to, value } => pages[usize::from(to)] = Some(value),
                // Constants share a segment with the code. Alignment tells most of them from functions.
                Instruction::Add { from, addend, .. } if let Some(page) = pages[usize::from(from)].take() => {
                    targets.extend(Some(page.wrapping_add_signed(addend)).filter(|it| it % BYTES == 0));
                }
                _ if !instruction.goes_on() => pages = [None; 32],
                _ => {}
            }
        }
    })
}

/// Shows `visit` each instruction before it runs, until that gives an answer. Paths past fewer calls go first, and
/// none goes past a call at the end of `function`, or past any if that is empty.
fn explore<T>(
    read: ReadCode,
    ip: u64,
    in_call: bool,
    function: Option<&Range<u64>>,
    mut visit: impl FnMut(&Path, Instruction) -> Option<T>,
) -> Option<T> {
    let mut first = Path { ip, machine: Machine::new(), has_called: false, is_after_call: false };
    if in_call {
        first.machine.execute(Instruction::Call(None));
    }
    let (mut paths, mut seen, mut code) = (VecDeque::from([first]), FxHashSet::default(), Fetcher::new(read));
    while let Some(mut path) = paths.pop_front() {
        while seen.len() < MAX_INSTRUCTIONS && seen.insert(path.ip) {
            let word = u32_at(code.at(path.ip, BYTES), 0).filter(|_| path.ip % BYTES == 0);
            let instruction = word.map_or(Instruction::Trap, |word| decode(word, path.ip));
            if let Some(answer) = visit(&path, instruction) {
                return Some(answer);
            }
            (path.ip, path.is_after_call) = (path.ip.wrapping_add(BYTES), matches!(instruction, Instruction::Call(_)));
            path.machine.execute(instruction);
            match instruction {
                Instruction::Jump(target) => path.ip = target,
                Instruction::Branch(target) => paths.push_front(Path { ip: target, ..path.clone() }),
                Instruction::Call(_) if function.is_none_or(|it| it.end != path.ip && !it.is_empty()) => {
                    paths.push_back(Path { has_called: true, ..path });
                    break;
                }
                _ if instruction.goes_on() => {}
                _ => break,
            }
        }
    }
    None
}

/// The rule, if this instruction leaves the function.
fn rule_on_leaving(read: ReadCode, path: &Path, instruction: Instruction) -> Option<Rule> {
    const SCRATCH: [u8; 2] = [16, 17];
    let word_before = |distance: u64| {
        let mut word = [0; 4];
        read(path.ip.wrapping_sub(distance * BYTES), &mut word);
        decode(u32::from_le_bytes(word), 0)
    };
    let sets_page = |distance| matches!(word_before(distance), Instruction::Set { to, .. } if SCRATCH.contains(&to));
    match instruction {
        Instruction::Return(register) => rule_at_return(&path.machine, register, 0),
        // A PLT stub or a linker's veneer. Any other indirect jump may stay inside the function.
        Instruction::JumpBy(register) if SCRATCH.contains(&register) && (2..=4).any(sets_page) => {
            // The head of the PLT has pushed two words for the loader.
            let is_head = word_before(4).stores(16) && word_before(4).stores(LR);
            rule_at_return(&path.machine, LR, if is_head { 16 } else { 0 })
        }
        _ => None,
    }
}

/// The machine is about to return to the address in `link`, with the CFA so far `above` its stack pointer.
fn rule_at_return(machine: &Machine, link: u8, above: i64) -> Option<Rule> {
    let cfa = match (machine.get(SP).plus(above), machine.get(link)) {
        // V8 goes on to drop the arguments, which belong to the caller's frame.
        (sp, Value::Loaded(slot @ Sum { base: FP, offset: 8 }, 0)) if !matches!(sp, Value::Is(_)) => slot.plus(8),
        (Value::Is(sp), _) if sp.base != CONSTANT => sp,
        (Value::Unknown, Value::Is(_)) => Sum { base: SP, offset: 0 },
        _ => return None,
    };
    let from_cfa = |value| match value {
        Value::Loaded(slot, 0) if slot.base == cfa.base => i32::try_from(slot.offset.wrapping_sub(cfa.offset)).ok(),
        _ => None,
    };
    let mut rule = Rule::offset_from(cfa.base, cfa.offset.try_into().ok().filter(|offset| *offset >= 0)?);
    match machine.get(link) {
        Value::Is(Sum { base, offset: 0 }) if base < SP && (base == LR || cfa.base == SP) => rule.return_in = base,
        saved => (rule.return_in, rule.return_address) = (Rule::CFA, from_cfa(saved)?),
    }
    if machine.get(FP) != Value::initial(FP) {
        rule.frame_pointer = from_cfa(machine.get(FP)).unwrap_or(Rule::LOST);
    }
    Some(rule)
}

/// The machine began at a function's entry, where the stack pointer is the CFA.
fn rule_since_entry(machine: &Machine) -> Option<Rule> {
    let from = |base| match machine.get(base) {
        Value::Is(Sum { base: SP, offset: offset @ ..=0 }) => {
            Some(Rule::offset_from(base, offset.checked_neg()?.try_into().ok()?))
        }
        _ => None,
    };
    let slot = |register| machine.slot_of(Value::initial(register)).and_then(|slot| i32::try_from(slot).ok());
    // A frame pointer stays right through loops that push, which are followed only once.
    let mut rule = from(FP).filter(|rule| slot(FP) == Some(-rule.offset)).or_else(|| from(SP))?;
    if machine.get(FP) != Value::initial(FP) {
        rule.frame_pointer = slot(FP).unwrap_or(Rule::LOST);
    }
    match slot(LR).filter(|slot| *slot >= -rule.offset) {
        Some(slot) => (rule.return_in, rule.return_address) = (Rule::CFA, slot),
        None => (machine.get(LR) == Value::initial(LR)).then_some(())?,
    }
    Some(rule)
}
