//! x86-64: the saved user registers, and the order of stores.

use profiler_common::arch::Registers;
use profiler_common::calls::{self, COMPAT};
use profiler_common::fields::Field;

use super::{Mapping, Saved, UserSide};
use crate::task::{Pointer, Task};

// Words of `struct pt_regs`, whose layout is part of the ptrace ABI.
const BX: usize = 5;
const R10: usize = 7;
const AX: usize = 10;
const CX: usize = 11;
const DX: usize = 12;
const SI: usize = 13;
const DI: usize = 14;
const ORIG_AX: usize = 15;
const IP: usize = 16;
const CS: usize = 17;
const SP: usize = 19;
const BY_DWARF_NUMBER: [usize; 16] = [AX, DX, CX, BX, SI, DI, 4, SP, 9, 8, R10, 6, 3, 2, 1, 0];

const USER_CS: u16 = 0x33;
const TS_COMPAT: u32 = 0x2;
const ENOSYS: u64 = -38i64 as u64;

/// The entry code puts -ENOSYS in rax, where it stays until the call has its result.
pub const SHOWS_END_OF_CALL: bool = true;

impl Task {
    #[inline(always)]
    pub fn user_registers(self, registers: &mut Registers) -> UserSide {
        let saved = Saved::of(self);
        for (value, index) in registers.values.iter_mut().zip(BY_DWARF_NUMBER) {
            *value = saved.get(index);
        }
        let (ip, call) = (saved.get(IP), saved.get(ORIG_AX));
        registers.ip = ip;
        registers.known = u16::MAX;
        registers.in_memory = 0;
        // `syscall` leaves its return address in rcx. A call that is about to restart has its `ip` wound back.
        registers.after_call = u32::from(call as i64 >= 0 && saved.get(CX) == ip);
        // In the new task, `clone` has returned 0.
        let is_newborn = profiler_common::arch::calls::is_clone(call) && saved.get(AX) == 0;
        if ip == 0 || is_newborn {
            UserSide::None
        } else if saved.part::<u16>(CS) == USER_CS {
            UserSide::Native
        } else {
            UserSide::Compat
        }
    }

    #[inline(always)]
    pub fn call_numbered(self, number: u64) -> u64 {
        u64::from(number as u32) | if self.load::<u32>(Field::CompatFlags) & TS_COMPAT == 0 { 0 } else { COMPAT }
    }

    /// The call that it last entered, finished or not. Means nothing after an interrupt or a fault.
    #[inline(always)]
    pub fn last_call(self) -> u64 {
        self.call_numbered(Saved::of(self).get(ORIG_AX))
    }

    #[inline(always)]
    pub fn call_under_way(self) -> u64 {
        let saved = Saved::of(self);
        let number = saved.get(ORIG_AX);
        if saved.get(AX) == ENOSYS && number as i64 >= 0 { self.call_numbered(number) } else { calls::NONE }
    }

    /// The `mmap` that it is in.
    #[inline(always)]
    pub fn mapping(self) -> Option<Mapping> {
        const MMAP: u64 = 9;
        let saved = Saved::of(self);
        (saved.get(ORIG_AX) == MMAP).then(|| Mapping { protection: saved.get(DX), flags: saved.get(R10) })
    }

    /// The first three. They stay in their registers until the call has returned.
    #[inline(always)]
    pub fn arguments(self, call: u64) -> [u64; 3] {
        let saved = Saved::of(self);
        let (native, compat) = ([saved.get(DI), saved.get(SI)], [saved.get(BX), saved.get(CX)]);
        let [first, second] = if call & COMPAT == 0 { native } else { compat };
        [first, second, saved.get(DX)]
    }

    #[inline(always)]
    pub fn user_stack_pointer(self) -> u64 {
        Saved::of(self).get(SP)
    }

    #[inline(always)]
    pub fn user_instruction_pointer(self) -> u64 {
        Saved::of(self).get(IP)
    }
}

impl Pointer {
    /// A task's `pthread_t`.
    #[inline(always)]
    pub fn thread_pointer(self) -> u64 {
        self.read(Field::ThreadPointer)
    }
}

/// x86-64 keeps loads in their order, and stores in theirs.
#[inline(always)]
pub fn fence() {}
