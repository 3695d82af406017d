//! arm64: the saved user registers, the thread's `pthread_t`, and the order of loads and stores.

use profiler_common::arch::{Registers, register};
use profiler_common::calls::{self, COMPAT};
use profiler_common::fields::Field;

use super::{Mapping, Saved, UserSide};
use crate::helpers;
use crate::task::{Pointer, Task};

// Words of `struct pt_regs`. The general registers come first, in DWARF's order.
const PC: usize = 32;
const ORIG_X0: usize = 34;
const SYSCALLNO: usize = 35;

const TIF_32BIT: u32 = 1 << 22;

/// A call's result overwrites its first argument, and nothing else changes. If the two are equal, a task that has left
/// its call and is still in the kernel looks like one that is in it.
pub const SHOWS_END_OF_CALL: bool = false;

impl Task {
    #[inline(always)]
    pub fn user_registers(self, registers: &mut Registers) -> UserSide {
        let saved = Saved::of(self);
        for (index, value) in registers.values.iter_mut().enumerate() {
            *value = saved.get(index);
        }
        let (ip, call) = (saved.get(PC), saved.part::<i32>(SYSCALLNO));
        (registers.ip, registers.known, registers.in_memory) = (ip, u32::MAX, 0);
        // Any other entry sets the number to -1, and so does the kernel when it winds `ip` back for a restart.
        registers.after_call = u32::from(call >= 0 && !profiler_common::arch::calls::is_exec(call as u64));
        registers.signature = Registers::signature_above(self.pointer().follow(Field::Mm).read(Field::StartStack));
        // In the new task, `clone` has returned 0.
        let is_newborn = profiler_common::arch::calls::is_clone(call as u64) && saved.get(0) == 0;
        if ip == 0 || is_newborn {
            UserSide::None
        } else if self.is_compat() {
            UserSide::Compat
        } else {
            UserSide::Native
        }
    }

    #[inline(always)]
    fn is_compat(self) -> bool {
        self.load::<u32>(Field::CompatFlags) & TIF_32BIT != 0
    }

    #[inline(always)]
    pub fn call_numbered(self, number: u64) -> u64 {
        u64::from(number as u32) | if self.is_compat() { COMPAT } else { 0 }
    }

    /// The call that it last entered, finished or not. Means nothing after an interrupt or a fault.
    #[inline(always)]
    pub fn last_call(self) -> u64 {
        self.call_numbered(Saved::of(self).part::<u32>(SYSCALLNO).into())
    }

    /// See `SHOWS_END_OF_CALL`.
    #[inline(always)]
    pub fn call_under_way(self) -> u64 {
        let saved = Saved::of(self);
        let number = saved.part::<i32>(SYSCALLNO);
        if number >= 0 && saved.get(0) == saved.get(ORIG_X0) { self.call_numbered(number as u64) } else { calls::NONE }
    }

    /// The `mmap` that it is in.
    #[inline(always)]
    pub fn mapping(self) -> Option<Mapping> {
        const MMAP: u32 = 222;
        let saved = Saved::of(self);
        (saved.part::<u32>(SYSCALLNO) == MMAP).then(|| Mapping { protection: saved.get(2), flags: saved.get(3) })
    }

    /// The first three. They stay where they are until the call has returned.
    #[inline(always)]
    pub fn arguments(self, _call: u64) -> [u64; 3] {
        let saved = Saved::of(self);
        [saved.get(ORIG_X0), saved.get(1), saved.get(2)]
    }

    #[inline(always)]
    pub fn user_stack_pointer(self) -> u64 {
        Saved::of(self).get(register::SP.into())
    }

    #[inline(always)]
    pub fn user_instruction_pointer(self) -> u64 {
        Saved::of(self).get(PC)
    }
}

impl Pointer {
    /// A task's `pthread_t`: the address of a structure that ends at the thread pointer. glibc's changes its size from version
    /// to version, and the kernel sees a new thread pointer only at the next switch. But glibc also tells the kernel where
    /// in that structure the list of robust mutexes is.
    #[inline(always)]
    pub fn thread_pointer(self) -> u64 {
        const LIST_IN_GLIBCS: u64 = 224;
        const MUSLS_BYTES: u64 = 200;
        let list: u64 = self.read(Field::RobustList);
        let musls = self.read::<u64>(Field::ThreadPointer).saturating_sub(MUSLS_BYTES);
        if list == 0 || list.wrapping_sub(musls) < MUSLS_BYTES { musls } else { list.wrapping_sub(LIST_IN_GLIBCS) }
    }
}

/// BPF has no barrier, but an atomic operation that gives a result is one.
#[inline(always)]
pub fn fence() {
    helpers::exchange(&mut 0, 0);
}
