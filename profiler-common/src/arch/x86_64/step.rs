//! The step from a frame to its caller, on x86-64. The kernel runs it on live stacks and user space on copies,
//! so the two cannot disagree.

use bytemuck::{Pod, Zeroable};

use crate::unwind::{Memory, Step};

/// DWARF's numbers for the general registers.
pub mod register {
    pub const AX: u8 = 0;
    pub const CX: u8 = 2;
    pub const BX: u8 = 3;
    pub const DI: u8 = 5;
    pub const BP: u8 = 6;
    pub const SP: u8 = 7;
    pub const COUNT: usize = 16;
    /// By their roles, for code that knows no architecture.
    pub const FRAME_POINTER: u8 = BP;
    pub const RESULT: u8 = AX;
    /// Where Go code keeps the running goroutine.
    pub const GOROUTINE: u8 = 14;
    /// The registers that a function preserves for its caller, in the order of `Rule::saved`.
    pub const PRESERVED: [u8; 6] = [BP, BX, 12, 13, 14, 15];
}
use register::{BP, PRESERVED, SP};

/// A frame's registers. A saved register is kept as its address, and read only if a rule needs it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Registers {
    pub values: [u64; register::COUNT],
    pub ip: u64,
    /// A bit for each register whose entry in `values` means something.
    pub known: u16,
    /// A bit for each register whose entry in `values` is the address of its value.
    pub in_memory: u16,
    /// 1 if `ip` follows a call or a system call, 0 if the thread was interrupted there.
    pub after_call: u32,
}

impl Registers {
    /// An address inside the instruction that is under way: a return address may belong to the next function.
    #[inline(always)]
    pub fn pc(&self) -> u64 {
        self.ip.wrapping_sub(u64::from(self.after_call))
    }

    #[inline(always)]
    pub fn sp(&self) -> u64 {
        self.values[SP as usize]
    }

    #[inline(always)]
    pub fn get(&self, register: u8, memory: &mut impl Memory) -> Option<u64> {
        let index = usize::from(register) % register::COUNT;
        if self.known >> index & 1 == 0 {
            return None;
        }
        let value = self.values[index];
        if self.in_memory >> index & 1 == 0 { Some(value) } else { memory.read(value) }
    }

    /// No call leaves its return address in a register.
    #[inline(always)]
    pub fn link(&self, _: &mut impl Memory) -> Option<u64> {
        None
    }
}

/// How a rule finds the CFA: the stack pointer as it was before the call.
pub mod kind {
    /// Nothing is known. In the kernel this is a miss.
    pub const UNKNOWN: u8 = 0;
    /// The thread's first frame.
    pub const ENTRY: u8 = 1;
    /// `base + offset`.
    pub const OFFSET: u8 = 2;
    /// `*(base + offset) + addend`: a realigned stack.
    pub const INDIRECT: u8 = 3;
    /// A lazy PLT stub: `base + offset`, and 8 more from byte `addend` of each 16.
    pub const PLT: u8 = 4;
    /// The return from a signal handler: the stack pointer points at a `ucontext_t`.
    pub const SIGNAL: u8 = 5;
    /// Just after `clone`: `OFFSET` in the parent, and `ENTRY` in the new thread, where the call's result is 0.
    pub const CLONE: u8 = 6;
}

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct Rule {
    pub offset: i32,
    pub addend: i16,
    pub kind: u8,
    pub base: u8,
    /// Where each of `register::PRESERVED` is saved, in words from `saved_base`; or `UNCHANGED`, or `LOST`.
    pub saved: [i8; PRESERVED.len()],
    /// `CFA`, or `register::BP` in a realigned frame.
    pub saved_base: u8,
    /// `CFA` if the return address is just below it, or else the register that holds it.
    pub return_in: u8,
}

impl Rule {
    pub const UNCHANGED: i8 = i8::MAX;
    pub const LOST: i8 = i8::MIN;
    pub const CFA: u8 = 16;

    pub const UNKNOWN: Self = Self::of_kind(kind::UNKNOWN);
    pub const ENTRY: Self = Self::of_kind(kind::ENTRY);
    pub const SIGNAL: Self = Self::of_kind(kind::SIGNAL);
    /// At a function's first instruction.
    pub const ON_ENTRY: Self = Self::offset_from(SP, 8);
    pub const FRAME_POINTER: Self =
        Self { saved: [-2, Self::LOST, Self::LOST, Self::LOST, Self::LOST, Self::LOST], ..Self::offset_from(BP, 16) };

    /// A frame that has saved no register.
    pub const fn offset_from(base: u8, offset: i32) -> Self {
        Self { base, offset, ..Self::of_kind(kind::OFFSET) }
    }

    const fn of_kind(kind: u8) -> Self {
        let saved = [Self::UNCHANGED; PRESERVED.len()];
        Self { offset: 0, addend: 0, kind, base: SP, saved, saved_base: Self::CFA, return_in: Self::CFA }
    }

    /// The address that stands for this frame in a stack. Nothing called a signal trampoline, so its `ip` is exact.
    #[inline(always)]
    pub fn frame_address(&self, registers: &Registers) -> u64 {
        if self.kind == kind::SIGNAL { registers.ip } else { registers.pc() }
    }
}

#[inline(always)]
pub fn step(registers: &mut Registers, rule: &Rule, memory: &mut impl Memory) -> Step {
    let moved = match rule.kind {
        kind::UNKNOWN => None,
        kind::ENTRY => return Step::Entry,
        kind::CLONE if registers.known >> register::RESULT & 1 == 0 => None,
        kind::CLONE if registers.get(register::RESULT, memory) == Some(0) => return Step::Entry,
        kind::SIGNAL => leave_signal_frame(registers, memory),
        _ => leave_call_frame(registers, rule, memory),
    };
    if moved.is_some() { Step::Caller } else { Step::Stuck }
}

#[inline(always)]
fn leave_call_frame(registers: &mut Registers, rule: &Rule, memory: &mut impl Memory) -> Option<()> {
    let base = registers.get(rule.base, memory)?;
    let mut cfa = base.wrapping_add_signed(rule.offset.into());
    if rule.kind == kind::INDIRECT {
        cfa = memory.read(cfa)?.wrapping_add_signed(rule.addend.into());
    } else if rule.kind == kind::PLT && registers.ip & 15 >= rule.addend as u64 {
        cfa = cfa.wrapping_add(8);
    }
    // Callers lie higher on the stack. Only a return address held in a register takes no room there.
    let ip = if rule.return_in == Rule::CFA {
        if cfa <= registers.sp() && rule.base == SP && rule.kind != kind::INDIRECT {
            return None;
        }
        memory.read(cfa.wrapping_sub(8))?
    } else {
        registers.get(rule.return_in, memory)?
    };
    if ip == 0 || (cfa == registers.sp() && ip == registers.ip) {
        return None;
    }

    // Saves are relative to a register only in frames whose CFA is found through that register.
    let origin = if rule.saved_base == Rule::CFA { cfa } else { base };
    registers.known &= PRESERVED_MASK;
    for (slot, register) in rule.saved.iter().zip(PRESERVED) {
        if *slot == Rule::LOST {
            registers.known &= !(1 << register);
        } else if *slot != Rule::UNCHANGED {
            registers.values[register as usize] = origin.wrapping_add_signed(i64::from(*slot) * 8);
            registers.known |= 1 << register;
            registers.in_memory |= 1 << register;
        }
    }
    registers.values[SP as usize] = cfa;
    registers.ip = ip;
    registers.after_call = 1;
    Some(())
}

const PRESERVED_MASK: u16 = 1 << SP | 1 << BP | 1 << register::BX | 0xf000;

/// Where `ucontext_t` keeps each register, in words, by DWARF number (`struct sigcontext`, after five words).
const IN_CONTEXT: [u64; register::COUNT] = [18, 17, 19, 16, 14, 13, 15, 20, 5, 6, 7, 8, 9, 10, 11, 12];
const IP_IN_CONTEXT: u64 = 21;

#[inline(always)]
fn leave_signal_frame(registers: &mut Registers, memory: &mut impl Memory) -> Option<()> {
    let context = registers.sp();
    let sp = memory.read(context.wrapping_add(IN_CONTEXT[SP as usize] * 8))?;
    registers.ip = memory.read(context.wrapping_add(IP_IN_CONTEXT * 8))?;
    for (value, word) in registers.values.iter_mut().zip(IN_CONTEXT) {
        *value = context.wrapping_add(word * 8);
    }
    registers.values[SP as usize] = sp;
    registers.known = u16::MAX;
    registers.in_memory = !(1 << SP);
    registers.after_call = 0;
    Some(())
}
