//! Every map, and the lookups that hand out mutable references.

use core::ptr;

use aya_ebpf::bindings::BPF_F_NO_PREALLOC;
use aya_ebpf::btf_maps::{Array, HashMap, PerCpuArray, PerCpuHashMap, RingBuf};
use aya_ebpf::macros::btf_map;
use profiler_common::calls::{CallError, CallTotals};
use profiler_common::lessons::{self, Block, Generation, Mappings, RangeKey, Run};
use profiler_common::records::{Count, KernelName, Key, MAX_SENT};
use profiler_common::settings::{Control, CpuState};
use profiler_common::unwind::Rule;

use crate::stacks::trail::Trail;
use crate::stacks::{Hook, Scratch};
use crate::thread::Thread;

const ON_DEMAND: usize = BPF_F_NO_PREALLOC as usize;
/// The loader sets the size.
const LATER: usize = 1;

#[btf_map]
pub static CONTROL: Array<Control, 1> = Array::new();
#[btf_map]
pub static CPUS: PerCpuArray<CpuState, 1> = PerCpuArray::new();
#[btf_map]
pub static SCRATCH: PerCpuArray<Scratch, { Hook::COUNT }> = PerCpuArray::new();
#[btf_map]
pub static TRAILS: PerCpuArray<Trail, LATER> = PerCpuArray::new();
/// The PIDs or TIDs that the user named, or the started command until its exec.
#[btf_map]
pub static LISTED: HashMap<u32, u8, LATER> = HashMap::new();
/// A task is a target if it has an entry here.
#[btf_map]
pub static THREADS: TaskStorage =
    TaskStorage { r#type: ptr::null(), key: ptr::null(), value: ptr::null(), map_flags: ptr::null() };

#[btf_map]
pub static RING: RingBuf<u64, 4096> = RingBuf::new();
#[btf_map]
pub static SENT: HashMap<u64, u8, MAX_SENT> = HashMap::new();
#[btf_map]
pub static COUNTS_0: HashMap<Key, Count, LATER> = HashMap::new();
#[btf_map]
pub static COUNTS_1: HashMap<Key, Count, LATER> = HashMap::new();

#[btf_map]
pub static KERNEL_NAME: Array<KernelName, 1> = Array::new();

#[btf_map]
pub static CALLS: PerCpuHashMap<u64, CallTotals, LATER> = PerCpuHashMap::new();
/// Zeros, to start a row of `CALLS` from: a row does not fit the stack.
#[btf_map]
pub static NO_CALLS: Array<CallTotals, 1> = Array::new();
#[btf_map]
pub static ERRORS: PerCpuHashMap<CallError, u64, LATER> = PerCpuHashMap::new();

/// By PID.
#[btf_map]
pub static GENERATIONS: HashMap<u32, Generation, 16_384> = HashMap::new();
/// By PID.
#[btf_map]
pub static MAPPINGS: HashMap<u32, Mappings, 16_384, ON_DEMAND> = HashMap::new();
#[btf_map]
pub static RUNS: HashMap<RangeKey, Run, { lessons::MAX_RANGES }, ON_DEMAND> = HashMap::new();
#[btf_map]
pub static BLOCKS: Array<Block, { lessons::MAX_BLOCKS }> = Array::new();
#[btf_map]
pub static RULES: Array<Rule, { lessons::MAX_RULES }> = Array::new();

/// aya has no type for `BPF_MAP_TYPE_TASK_STORAGE`. In BTF, a map's numbers are the lengths of arrays.
#[repr(C)]
pub struct TaskStorage {
    r#type: *const [i32; 29],
    key: *const i32,
    value: *const Thread,
    map_flags: *const [i32; ON_DEMAND],
}

// SAFETY: the pointers only carry types, and are never read.
unsafe impl Sync for TaskStorage {}

/// A map's value, for the rest of this run of the program.
#[inline(always)]
pub fn value<T>(found: Option<*mut T>) -> Option<&'static mut T> {
    // SAFETY: the kernel keeps a value alive until the program ends. Each that is written belongs to one CPU or thread.
    found.map(|value| unsafe { &mut *value })
}

#[inline(always)]
pub fn cpu() -> Option<&'static mut CpuState> {
    value(CPUS.get_ptr_mut(0))
}
