//! Room for what does not fit the 512 bytes of a program's stack.

use aya_ebpf::btf_maps::Array;
use aya_ebpf::macros::btf_map;
use profiler_common::records::Interval;
use profiler_common::settings::SCRATCH_SPACES;

use crate::maps::{self, SIZED_AT_LOAD};
use crate::selection::Search;
use crate::{cpu, helpers, identities, stacks};

/// By the CPU's slot, and then by hook.
#[btf_map]
static SCRATCH: Array<Scratch, SIZED_AT_LOAD> = Array::new();

/// One hook can interrupt another on the same CPU, so each has its own scratch space.
#[derive(Clone, Copy)]
pub enum Hook {
    Sample,
    Switch,
    Wake,
    Resume,
    Enter,
    Fork,
    Exec,
    Exit,
    Edge,
    /// The iterator that stands in for one that is stuck.
    SpareEdge,
}

const _: () = assert!(Hook::SpareEdge as u32 + 1 == SCRATCH_SPACES);

#[repr(C)]
pub struct Scratch {
    /// Its place in the table, for the other tables that have the same places.
    pub index: u64,
    pub interval: Interval,
    pub identity: identities::Buffer,
    pub search: Search,
    pub kernel: stacks::kernel::Walk,
    pub user: stacks::user::Walk,
}

impl Scratch {
    /// None on a CPU that came online when all slots were taken.
    #[inline(always)]
    pub fn of(hook: Hook) -> Option<&'static mut Self> {
        let index = cpu::slot(cpu::state()?).wrapping_mul(SCRATCH_SPACES) + hook as u32;
        let scratch = maps::value(SCRATCH.get_ptr_mut(index))?;
        scratch.index = index.into();
        Some(scratch)
    }

    /// For an exported function, which can be given only numbers and finds it with `at`.
    #[inline(always)]
    pub fn lend(&mut self) -> u64 {
        helpers::expose(self);
        self.index
    }

    #[inline(always)]
    pub fn at(index: u64) -> Option<&'static mut Self> {
        maps::value(SCRATCH.get_ptr_mut(index as u32))
    }
}
