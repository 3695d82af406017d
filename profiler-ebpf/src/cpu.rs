//! The running CPU's own state, and its slot in the large tables.
//!
//! A per-CPU map takes memory for every CPU that could ever be plugged in, which a hypervisor may put at hundreds.
//! So the large tables are plain maps, and each CPU takes a slot in them when it first needs one.

use aya_ebpf::btf_maps::{Array, PerCpuArray};
use aya_ebpf::macros::btf_map;
use profiler_common::settings::CpuState;

use crate::{helpers, maps};

#[btf_map]
static CPUS: PerCpuArray<CpuState, 1> = PerCpuArray::new();
#[btf_map]
static SLOTS_TAKEN: Array<u64, 1> = Array::new();

#[inline(always)]
pub fn state() -> Option<&'static mut CpuState> {
    maps::value(CPUS.get_ptr_mut(0))
}

/// If many CPUs have come online since the start, it can lie beyond the end of a table.
#[inline(always)]
pub fn slot(cpu: &mut CpuState) -> u32 {
    if cpu.slot == 0
        && let Some(taken) = maps::value(SLOTS_TAKEN.get_ptr_mut(0))
    {
        cpu.slot = helpers::take_number(taken) + 1;
    }
    (cpu.slot as u32).wrapping_sub(1)
}
