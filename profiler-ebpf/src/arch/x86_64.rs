//! x86-64: the saved user registers, and the order of stores.

use aya_ebpf::helpers::generated::bpf_task_pt_regs;
use profiler_common::arch::Registers;
use profiler_common::calls::{self, COMPAT};
use profiler_common::fields::Field;

use crate::task::Task;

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

pub enum UserSide {
    /// An io_uring worker, or a new task that has not run an instruction yet.
    None,
    Compat,
    Native,
}

/// The user's registers, as the task's last entry into the kernel saved them.
#[derive(Clone, Copy)]
struct Saved(*const u64);

impl Saved {
    #[inline(always)]
    fn get(self, register: usize) -> u64 {
        // SAFETY: the verifier checks the offset against BTF.
        unsafe { self.0.add(register).read_volatile() }
    }

    /// Newer kernels share its word with other bits.
    #[inline(always)]
    fn code_segment(self) -> u16 {
        // SAFETY: as above.
        unsafe { self.0.add(CS).cast::<u16>().read_volatile() }
    }
}

impl Task {
    #[inline(always)]
    fn saved(self) -> Saved {
        // SAFETY: the verifier knows that this is a task.
        Saved(unsafe { bpf_task_pt_regs(self.0.cast()) } as *const u64)
    }

    #[inline(always)]
    pub fn user_registers(self, registers: &mut Registers) -> UserSide {
        let saved = self.saved();
        for (value, index) in registers.values.iter_mut().zip(BY_DWARF_NUMBER) {
            *value = saved.get(index);
        }
        let (ip, call) = (saved.get(IP), saved.get(ORIG_AX));
        registers.ip = ip;
        registers.known = u16::MAX;
        registers.in_memory = 0;
        // `syscall` leaves its return address in rcx. A call that is about to restart has its `ip` wound back.
        registers.after_call = u32::from(call as i64 >= 0 && saved.get(CX) == ip);
        let is_newborn = matches!(call, 56 | 435) && saved.get(AX) == 0;
        if ip == 0 || is_newborn {
            UserSide::None
        } else if saved.code_segment() == USER_CS {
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
        self.call_numbered(self.saved().get(ORIG_AX))
    }

    /// The entry code puts -ENOSYS in rax, where it stays until the call has its result.
    #[inline(always)]
    pub fn call_under_way(self) -> u64 {
        let saved = self.saved();
        let number = saved.get(ORIG_AX);
        if saved.get(AX) == ENOSYS && number as i64 >= 0 { self.call_numbered(number) } else { calls::NONE }
    }

    /// Whether it is in an `mmap` of a file's code that replaces whatever was at that address.
    #[inline(always)]
    pub fn is_mapping_code_over(self) -> bool {
        const MMAP: u64 = 9;
        const PROT_EXEC: u64 = 0x4;
        const MAP_FIXED: u64 = 0x10;
        const MAP_ANONYMOUS: u64 = 0x20;
        let saved = self.saved();
        saved.get(ORIG_AX) == MMAP
            && saved.get(DX) & PROT_EXEC != 0
            && saved.get(R10) & (MAP_FIXED | MAP_ANONYMOUS) == MAP_FIXED
    }

    /// The first three. They stay in their registers until the call has returned.
    #[inline(always)]
    pub fn arguments(self, call: u64) -> [u64; 3] {
        let saved = self.saved();
        let (native, compat) = ([saved.get(DI), saved.get(SI)], [saved.get(BX), saved.get(CX)]);
        let [first, second] = if call & COMPAT == 0 { native } else { compat };
        [first, second, saved.get(DX)]
    }

    #[inline(always)]
    pub fn user_stack_pointer(self) -> u64 {
        self.saved().get(SP)
    }
}

/// A store that the compiler keeps after all earlier ones, as x86-64 then does too.
#[inline(always)]
pub fn publish(word: &mut u64, value: u64) {
    // SAFETY: it touches `word` alone.
    unsafe { core::arch::asm!("*(u64 *)({0} + 0) = {1}", in(reg) word, in(reg) value) };
}

/// A load that the compiler keeps before all later ones, as x86-64 then does too.
#[inline(always)]
pub fn observe(word: &u64) -> u64 {
    let value;
    // SAFETY: it reads `word` alone.
    unsafe { core::arch::asm!("{0} = *(u64 *)({1} + 0)", out(reg) value, in(reg) word) };
    value
}
