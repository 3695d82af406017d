//! What the loader tells the kernel programs. `Settings` is frozen at load, so the verifier drops unused branches.

use bytemuck::{Pod, Zeroable};

use crate::fields::Field;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Settings {
    pub cgroup_id: u64,
    /// Waits and calls shorter or longer than these are left out.
    pub min_ns: u64,
    pub max_ns: u64,
    pub ring_bytes: u64,
    /// A bit for each `calls::index`.
    pub wanted_calls: [u64; crate::calls::INDICES / 64],
    /// The `calls::subject` of each `calls::index`.
    pub subjects: [u8; crate::calls::INDICES],
    /// The name for `select::NAME`, padded with NULs.
    pub name: [u64; NAME_BYTES / 8],
    /// The offset of each `Field` in the running kernel, or `Field::ABSENT`; and a bit field's place in that byte.
    pub offsets: [u64; Field::PATHS.len()],
    pub bits: [u8; Field::PATHS.len().next_multiple_of(8)],
    pub pid_namespace: u32,
    pub own_pid: u32,
    pub select: u8,
    pub unwind: u8,
    /// Bits of `wanted`.
    pub wanted_waits: u8,
    pub follow_children: u8,
    pub trace_waits: u8,
    pub only_errors: u8,
    pub resume: u8,
    /// Whether the hook on mappings runs before each is made, and not after.
    pub sees_mappings_ahead: u8,
    /// Whether every task gets its storage when it is first seen, target or not. Before Linux 6.4 the allocation can
    /// wake kswapd, which deadlocks in `sched_switch`, and it is not safe in an NMI.
    pub reserves_storage: u8,
    /// How often the rate of stacks that `RateLimiter` allows is halved.
    pub rate_halvings: u8,
    pub unused: [u8; 6],
}

/// The inode of that namespace: `PROC_PID_INIT_INO`.
pub const INITIAL_PID_NAMESPACE: u32 = 0xefff_fffc;
pub const NAME_BYTES: usize = 64;
/// How many scratch spaces each CPU has.
pub const SCRATCH_SPACES: u32 = 10;

/// How targets are chosen.
pub mod select {
    /// bprof's child, from its exec on.
    pub const COMMAND: u8 = 0;
    pub const PROCESSES: u8 = 1;
    pub const THREADS: u8 = 2;
    pub const NAME: u8 = 3;
    pub const CGROUP: u8 = 4;
    pub const ALL: u8 = 5;
}

pub mod unwind {
    pub const IN_KERNEL: u8 = 0;
    pub const BY_COPY: u8 = 1;
    pub const BY_FRAME_POINTERS: u8 = 2;
}

/// Where the user stack of a kept wait is taken.
pub mod resume {
    /// At `sched_exit_tp`.
    pub const SCHEDULER: u8 = 0;
    /// In an interrupt that the CPU sends itself at the switch.
    pub const INTERRUPT: u8 = 1;
    /// At `sys_exit`; or for a wait outside a call, at its start, before it is known to be kept.
    pub const END_OF_CALL: u8 = 2;
}

pub mod wanted {
    pub const RUNNABLE: u8 = 1;
    pub const INTERRUPTIBLE: u8 = 2;
    pub const UNINTERRUPTIBLE: u8 = 4;
    pub const ANY: u8 = 7;
}

/// What changes during a recording.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct Control {
    /// The clock stands still from here on: 0 before the recording, `u64::MAX` during it.
    pub stop_ns: u64,
    /// Which of the two maps of counts is written. User space drains the other.
    pub counts_side: u64,
}

/// How the iterator that ends a window gets past a process whose memory does not answer.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct Visit {
    /// The process that the regular iterator is at.
    pub pid: u32,
    /// 1 while that iterator is stuck there. Another then takes its place, and leaves that process's memory alone.
    pub is_stuck: u32,
}

/// One for each CPU.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct CpuState {
    /// One more than its place in the tables that have a part for each CPU. 0 until it first needs one.
    pub slot: u64,
    pub limiter: crate::sampling::RateLimiter,
    pub last_wake_ns: u64,
    /// When user space was last told that a library may be about to be mapped.
    pub last_warning_ns: u64,
    /// The thread that the last switch was to, by its id in the initial namespace.
    pub arrived: u64,
    /// Its CPU time at that switch.
    pub arrived_runtime: u64,
    /// The last task that had this CPU for long, and from when to when.
    pub hog: crate::records::Glimpse,
    pub hog_start: u64,
    pub hog_end: u64,
    /// Not 0 if the running thread has a wait that still needs its user stack.
    pub stack_due: u64,
    pub hits: crate::sampling::Hits,
    /// The weight of samples for which neither the map nor the ring had room.
    pub dropped_weight: u64,
    /// Threads whose totals did not fit the ring.
    pub dropped_threads: u64,
    /// Of those that ran before the recording.
    pub threads_without_storage: u64,
    /// Errors for which the table had no row.
    pub dropped_errors: u64,
    /// Threads that left the CPU although no switch to them was reported.
    pub unreported_switches: u64,
    /// Interrupts that came too late for a stack or not at all, and those of them that could not be sent.
    pub missed_interrupts: u64,
    pub unsent_interrupts: u64,
}
