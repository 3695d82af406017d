//! All that is particular to an architecture. Each has a file that gives `Task` the same methods.

#[cfg_attr(bpf_target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(bpf_target_arch = "x86_64", path = "x86_64.rs")]
mod native;

use aya_ebpf::helpers::generated::bpf_task_pt_regs;
pub use native::{SHOWS_END_OF_CALL, fence};

use crate::task::Task;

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
    fn of(task: Task) -> Self {
        // SAFETY: the verifier knows that this is a task.
        Self(unsafe { bpf_task_pt_regs(task.0.cast()) } as *const u64)
    }

    #[inline(always)]
    fn get(self, word: usize) -> u64 {
        self.part(word)
    }

    /// The low bytes of a word that holds more than one member.
    #[inline(always)]
    fn part<T>(self, word: usize) -> T {
        // SAFETY: the verifier checks the offset against BTF.
        unsafe { self.0.add(word).cast::<T>().read_volatile() }
    }
}

const MAP_PRIVATE: u64 = 0x2;
const MAP_ANONYMOUS: u64 = 0x20;

/// Arguments of `mmap`.
#[derive(Clone, Copy)]
pub struct Mapping {
    protection: u64,
    flags: u64,
}

impl Mapping {
    /// Of a file.
    #[inline(always)]
    pub fn is_code(self) -> bool {
        const PROT_EXEC: u64 = 0x4;
        self.protection & PROT_EXEC != 0 && self.flags & MAP_ANONYMOUS == 0
    }

    /// Whether it takes the place of whatever was at that address.
    #[inline(always)]
    pub fn replaces(self) -> bool {
        const MAP_FIXED: u64 = 0x10;
        self.flags & MAP_FIXED != 0
    }

    /// A loader first takes room for a whole library, and then maps its code over that. It maps the file; or, where glibc has
    /// to align it, memory that cannot be used.
    #[inline(always)]
    pub fn may_begin_a_library(self) -> bool {
        const MAP_DENYWRITE: u64 = 0x800;
        let flags = self.flags as u32 as u64 & !MAP_DENYWRITE;
        flags == MAP_PRIVATE || flags == MAP_PRIVATE | MAP_ANONYMOUS && self.protection as u32 == 0
    }
}

/// A store that other CPUs see after all earlier ones.
#[inline(always)]
pub fn publish(word: &mut u64, value: u64) {
    fence();
    // SAFETY: it touches `word` alone.
    unsafe { core::arch::asm!("*(u64 *)({0} + 0) = {1}", in(reg) word, in(reg) value) };
}

/// A load that comes after all earlier ones and before all later ones.
#[inline(always)]
pub fn observe(word: &u64) -> u64 {
    let value;
    fence();
    // SAFETY: it reads `word` alone.
    unsafe { core::arch::asm!("{0} = *(u64 *)({1} + 0)", out(reg) value, in(reg) word) };
    fence();
    value
}
