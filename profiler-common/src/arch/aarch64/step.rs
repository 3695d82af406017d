//! The step from a frame to its caller, on arm64. The kernel runs it on live stacks and user space on copies,
//! so the two cannot disagree.
//!
//! A call leaves its return address in the link register, and a function saves that only if it has to, anywhere in its
//! frame. Compilers find a calling frame by the stack pointer or the frame pointer, so no other saved register is
//! followed. Go never saves the one that has its goroutine.

use bytemuck::{Pod, Zeroable};

use crate::unwind::{Memory, Step};

/// DWARF's numbers for the general registers.
pub mod register {
    pub const FP: u8 = 29;
    pub const LR: u8 = 30;
    pub const SP: u8 = 31;
    pub const COUNT: usize = 32;
    /// By their roles, for code that knows no architecture.
    pub const FRAME_POINTER: u8 = FP;
    pub const RESULT: u8 = 0;
    /// Where Go code keeps the running goroutine.
    pub const GOROUTINE: u8 = 28;
}
use register::{FP, LR, SP};

/// A frame's registers. A saved register is kept as its address, and read only if a rule needs it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Registers {
    pub values: [u64; register::COUNT],
    pub ip: u64,
    /// A bit for each register whose entry in `values` means something.
    pub known: u32,
    /// A bit for each register whose entry in `values` is the address of its value.
    pub in_memory: u32,
    /// 1 if `ip` follows a call or a system call, 0 if the thread was interrupted there.
    pub after_call: u32,
    /// The bits of an address's upper half that pointer authentication may fill.
    pub signature: u32,
}

impl Registers {
    /// `signature` on a machine whose processes have their main stacks at about this address, which is near the last.
    #[inline(always)]
    pub fn signature_above(main_stack: u64) -> u32 {
        // A kernel has at least 36 bits of addresses.
        ![1, 2, 4, 8, 16].into_iter().fold((main_stack >> 32) as u32 | 0xf, |bits, shift| bits | bits >> shift)
    }

    #[inline(always)]
    pub fn without_signature(&self, address: u64) -> u64 {
        address & !(u64::from(self.signature) << 32)
    }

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
        match (self.known >> index & 1, self.in_memory >> index & 1) {
            (0, _) => None,
            (_, 0) => Some(self.values[index]),
            _ => memory.read(self.values[index]),
        }
    }

    /// The return address that the last call left in a register, if that is still known.
    #[inline(always)]
    pub fn link(&self, memory: &mut impl Memory) -> Option<u64> {
        self.get(LR, memory).map(|signed| self.without_signature(signed))
    }

    #[inline(always)]
    fn is_saved_at(&mut self, register: u8, address: u64) {
        self.values[register as usize] = address;
        self.known |= 1 << register;
        self.in_memory |= 1 << register;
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
    /// The return from a signal handler: the stack pointer points at the kernel's `rt_sigframe`.
    pub const SIGNAL: u8 = 3;
    /// Just after `clone`: `OFFSET` in the parent, and `ENTRY` in the new thread, where the call's result is 0.
    pub const CLONE: u8 = 4;
    /// As `OFFSET`, in a function whose call Go's signal handler has faked. It has pushed the caller's link register.
    pub const INJECTED: u8 = 5;
    /// Go's call of C. The stack pointer points at the goroutine, and at how far below the top of its stack `base` is;
    /// or, where there is no goroutine, at 0 and `base` itself.
    pub const GO_TO_C: u8 = 6;
    /// Go's `systemstack`. `base` is any of the thread's goroutines, and stands for the saved stack pointer of the current one.
    pub const GO_ON_SYSTEM_STACK: u8 = 7;
}

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct Rule {
    pub offset: i32,
    /// Where the caller's frame pointer is saved, in bytes from the CFA; or `UNCHANGED`, or `LOST`.
    pub frame_pointer: i32,
    /// The same for the return address, if `return_in` is `CFA`.
    pub return_address: i32,
    pub kind: u8,
    pub base: u8,
    /// `CFA` if the return address is on the stack, or else the register that holds it.
    pub return_in: u8,
    /// For `GO_ON_SYSTEM_STACK`: the word of the runtime's `m` that has the current goroutine.
    pub current_in_thread: u8,
}

impl Rule {
    pub const UNCHANGED: i32 = i32::MAX;
    pub const LOST: i32 = i32::MIN;
    pub const CFA: u8 = 32;

    pub const UNKNOWN: Self = Self { kind: kind::UNKNOWN, ..Self::ON_ENTRY };
    pub const ENTRY: Self = Self { kind: kind::ENTRY, ..Self::ON_ENTRY };
    pub const SIGNAL: Self = Self { kind: kind::SIGNAL, ..Self::ON_ENTRY };
    /// At a function's first instruction.
    pub const ON_ENTRY: Self = Self::offset_from(SP, 0);
    /// The CFA that it gives is right only if the frame record is at the top of its frame, as in JIT code.
    pub const FRAME_POINTER: Self = Self::offset_from(FP, 16).with_record_at(-16);

    /// A frame that has saved no register.
    pub const fn offset_from(base: u8, offset: i32) -> Self {
        let frame_pointer = Self::UNCHANGED;
        Self { offset, frame_pointer, return_address: 0, kind: kind::OFFSET, base, return_in: LR, current_in_thread: 0 }
    }

    /// A frame record is the caller's frame pointer, and the return address after it.
    pub const fn with_record_at(self, from_cfa: i32) -> Self {
        Self { frame_pointer: from_cfa, return_address: from_cfa + 8, return_in: Self::CFA, ..self }
    }

    /// The address that stands for this frame in a stack. Nothing called a signal trampoline, so its `ip` is exact;
    /// but its system call is its last instruction, and past that `offset` leads back to it.
    #[inline(always)]
    pub fn frame_address(&self, registers: &Registers) -> u64 {
        if self.kind == kind::SIGNAL { registers.ip.wrapping_add_signed(self.offset.into()) } else { registers.pc() }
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
    moved.map_or(Step::Stuck, |()| Step::Caller)
}

/// glibc's `rawmemchr` keeps its return address here while it calls `strlen`, which it knows to leave that alone.
const SPARE_LINK: u8 = 15;
const STACK_TOP_IN_GOROUTINE: u64 = 8;
const THREAD_IN_GOROUTINE: u64 = 48;
const SP_IN_GOROUTINE: u64 = 56;

#[inline(always)]
fn leave_call_frame(registers: &mut Registers, rule: &Rule, memory: &mut impl Memory) -> Option<()> {
    let mut base = registers.get(rule.base, memory)?;
    if rule.kind == kind::GO_TO_C {
        let (goroutine, depth) = (memory.read(base)?, memory.read(base.wrapping_add(8))?);
        base = if goroutine == 0 {
            depth
        } else {
            memory.read(goroutine.wrapping_add(STACK_TOP_IN_GOROUTINE))?.wrapping_sub(depth)
        };
    }
    if rule.kind == kind::GO_ON_SYSTEM_STACK {
        let thread = memory.read(base.wrapping_add(THREAD_IN_GOROUTINE))?;
        let current = memory.read(thread.wrapping_add(8 * u64::from(rule.current_in_thread)))?;
        base = memory.read(current.wrapping_add(SP_IN_GOROUTINE))?;
    }
    // Other code may have saved that register, and changed it.
    if rule.base == register::GOROUTINE && rule.kind != kind::GO_ON_SYSTEM_STACK && registers.after_call != 0 {
        return None;
    }
    let cfa = base.wrapping_add_signed(rule.offset.into());
    let ip = registers.without_signature(match rule.return_in {
        Rule::CFA => memory.read(cfa.wrapping_add_signed(rule.return_address.into()))?,
        holder => registers.get(holder, memory)?,
    });
    if ip == 0 || (cfa == registers.sp() && ip == registers.ip) {
        return None;
    }

    registers.known &= 1 << SP | 1 << FP | 1 << register::GOROUTINE | u32::from(rule.return_in == LR) << SPARE_LINK;
    match rule.frame_pointer {
        Rule::UNCHANGED => {}
        Rule::LOST => registers.known &= !(1 << FP),
        slot => registers.is_saved_at(FP, cfa.wrapping_add_signed(slot.into())),
    }
    (registers.values[SP as usize], registers.ip, registers.after_call) = (cfa, ip, 1);
    if rule.kind == kind::INJECTED {
        registers.is_saved_at(LR, cfa);
        (registers.values[SP as usize], registers.after_call) = (cfa.wrapping_add(16), 0);
    }
    Some(())
}

/// Where `rt_sigframe` has the registers: in DWARF's order, and then the instruction pointer.
const IN_SIGNAL_FRAME: u64 = 312;

#[inline(always)]
fn leave_signal_frame(registers: &mut Registers, memory: &mut impl Memory) -> Option<()> {
    let first = registers.sp().wrapping_add(IN_SIGNAL_FRAME);
    let slot = |index: u64| first.wrapping_add(8 * index);
    let sp = memory.read(slot(SP.into()))?;
    registers.ip = memory.read(slot(register::COUNT as u64))?;
    for (value, index) in registers.values.iter_mut().zip(0..) {
        *value = slot(index);
    }
    registers.values[SP as usize] = sp;
    (registers.known, registers.in_memory, registers.after_call) = (u32::MAX, !(1 << SP), 0);
    Some(())
}
