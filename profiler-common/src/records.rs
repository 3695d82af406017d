//! What the kernel programs report. Each record in the ring starts with its tag.
//!
//! Names and stacks are sent once, under a 64-bit hash; counts and intervals refer to them by that id.

use bytemuck::{Pod, Zeroable};

use crate::arch::Registers;
use crate::sampling::Ledger;

pub mod tag {
    pub const IDENTITY: u32 = 1;
    pub const KERNEL_STACK: u32 = 2;
    pub const USER_STACK: u32 = 3;
    pub const PIECE: u32 = 4;
    pub const INTERVAL: u32 = 5;
    pub const THREAD: u32 = 6;
    pub const OBJECT: u32 = 7;
    pub const UNANSWERED: u32 = 8;
    pub const RUNTIME_STACK: u32 = 9;
    pub const CODE: u32 = 10;
    pub const NEW_CODE: u32 = 11;
}

/// Ids that are no hash.
pub mod id {
    /// There is no such stack, or no waker.
    pub const NONE: u64 = 0;
    pub const LOST: u64 = 1;
    /// The stack that was last copied for this thread and `role`.
    pub const COPIED: u64 = 2;
    /// Set in every hash.
    pub const HASHED: u64 = 4;
}

/// How many ids the kernel remembers having sent.
pub const MAX_SENT: usize = 32_768;

/// A kernel address as the kernel prints it: `name`, `name [module]`, or in hexadecimal.
pub type KernelName = [u8; 512];

/// A thread under its present names.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct ThreadIdentity {
    pub tag: u32,
    pub profiled: u32,
    pub id: u64,
    /// Stays the same through renames and execs, and is not reused as a `tid` is.
    pub thread: u64,
    /// When it became a target.
    pub since_ns: u64,
    pub pid: u32,
    pub tid: u32,
    pub thread_name: [u8; 16],
    pub process_name: [u8; 16],
    /// Its `pthread_t`.
    pub thread_pointer: u64,
    /// The inode of its cgroup (v2) when this was sent.
    pub cgroup: u64,
}

/// Enough of a task to identify it later, if it is still there.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct Glimpse {
    /// The address of its `task_struct`.
    pub task: u64,
    pub serial: u64,
    /// These are 0 unless it is a target.
    pub enrolled_ns: u64,
    pub pid: u32,
    pub tid: u32,
}

/// What a thread waited on. Followed by the parts of its name, innermost first, each ending in a NUL.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Object {
    pub tag: u32,
    /// One of `object`.
    pub kind: u32,
    pub id: u64,
    pub time_ns: u64,
    /// Of a futex: its process, and the thread that a mutex names as its owner.
    pub pid: u32,
    pub owner: u32,
    /// A futex's address, or a socket's port.
    pub number: u64,
    /// An IP address. One of version 4 has the first four bytes.
    pub address: [u8; 16],
    /// A socket's `AF_*`.
    pub family: u16,
    /// Whether the thread waited to write to it.
    pub is_output: u8,
    /// Whether the outer parts of its name did not fit.
    pub is_cut: u8,
    pub name_bytes: u32,
}

pub mod object {
    pub const FILE: u32 = 1;
    pub const DEVICE: u32 = 2;
    pub const PIPE: u32 = 3;
    /// An eventfd, a signalfd, a timerfd or the like.
    pub const EVENT: u32 = 4;
    /// A connection that this side opened.
    pub const PEER: u32 = 5;
    /// A connection that this side accepted.
    pub const CLIENT: u32 = 6;
    pub const LISTENER: u32 = 7;
    /// Any other socket.
    pub const SOCKET: u32 = 8;
    pub const MUTEX: u32 = 9;
    /// Any other futex.
    pub const CONDITION: u32 = 10;
    pub const CHILD: u32 = 11;
    pub const QUOTA: u32 = 12;
}

pub const MAX_KERNEL_FRAMES: usize = 127;

/// Followed by the frames, innermost first.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct KernelStack {
    pub tag: u32,
    pub depth: u32,
    pub id: u64,
}

/// Followed by the frames that the kernel unwound, innermost first.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct UserStack {
    pub tag: u32,
    pub depth: u32,
    pub id: u64,
    pub time_ns: u64,
    pub generation: u64,
    pub pid: u32,
    pub ending: u32,
    pub slot: CopySlot,
    /// Those of the next frame, if the stack is `ending::COPIED`.
    pub registers: Registers,
}

/// Why the kernel's walk ended.
pub mod ending {
    pub const ENTRY: u32 = 0;
    /// The rest was copied, in the `Piece` records before this one.
    pub const COPIED: u32 = 1;
    pub const TOO_DEEP: u32 = 2;
    pub const BUFFER_FULL: u32 = 3;
    pub const COMPAT: u32 = 4;
    pub const NO_FRAME_POINTER: u32 = 5;
}

/// The frames that a runtime keeps for itself, of the `UserStack` that comes next for this slot. Followed by them,
/// innermost first, and then by the low half of the stack pointer of each native frame that the kernel unwound.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct RuntimeStack {
    pub tag: u32,
    pub depth: u32,
    pub slot: CopySlot,
    pub time_ns: u64,
    /// One of `runtime_ending`.
    pub ending: u32,
    pub unused: u32,
}

pub mod runtime_ending {
    pub const WHOLE: u32 = 0;
    pub const TOO_DEEP: u32 = 1;
    pub const UNREADABLE: u32 = 2;
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct RuntimeFrame {
    /// The id of a `Code`.
    pub code: u64,
    /// Of the instruction in it.
    pub position: u32,
    /// The low half of an address in the native frame that runs this frame and the inner ones that have none; or 0.
    pub marker: u32,
}

/// A function of a runtime. The objects that describe it were copied in the `Piece` records before this one.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Code {
    pub tag: u32,
    pub pid: u32,
    pub id: u64,
    pub slot: CopySlot,
    pub time_ns: u64,
    /// The addresses of its name, of its file's name, and of its table of lines.
    pub parts: [u64; 3],
    pub first_line: u32,
    pub unused: u32,
}

/// Longer names and paths are cut, and a longer table gives no lines.
pub const MAX_NAME_CHARACTERS: u64 = 1024;
pub const MAX_LINES_BYTES: u64 = 256 << 10;

/// Whose copy it is. A thread has one copy under way for each role, because hooks can interrupt each other.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct CopySlot {
    pub thread: u64,
    pub role: u64,
}

pub mod role {
    pub const SAMPLE: u64 = 0;
    /// The thread's own wait or call.
    pub const WAIT: u64 = 1;
    /// The stack of whoever woke it.
    pub const WAKER: u64 = 2;
    /// Added to one of those, for the parts of a `Code` that its stack has met.
    pub const CODE: u64 = 4;
}

/// Followed by a piece of memory, at most a page.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Piece {
    pub tag: u32,
    pub unused: u32,
    pub slot: CopySlot,
    /// That of the `UserStack` or the `Code` that it belongs to.
    pub time_ns: u64,
    pub address: u64,
}

pub mod state {
    pub const RUNNING: u8 = 0;
    pub const RUNNABLE: u8 = 1;
    pub const BLOCKED: u8 = 2;
    pub const IN_CALL: u8 = 3;
}

/// What weights are added up by.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct CountKey {
    pub who: StackIds,
    /// In a wait for a CPU: who had it. In a call: `id::LOST` if it slept, and nothing more is known.
    pub waker: StackIds,
    /// With `is_for_gil`, the thread pointer of the GIL's holder takes its place.
    pub object: u64,
    /// The call that was under way, or `calls::NONE`.
    pub call: u64,
    /// In a sleep: the task's `__state`.
    pub sleep_state: u16,
    /// In a sleep: whether it ended because the process is exiting.
    pub is_exiting: u8,
    pub is_for_gil: u8,
    /// In a sleep: the top four bits of the mode of the file that the call's first argument would name.
    pub file_type: u8,
    pub in_iowait: u8,
    pub state: u8,
    /// Whether the weight stands for other short intervals too.
    pub sampled: u8,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct StackIds {
    pub identity: u64,
    pub user: u64,
    pub kernel: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Count {
    pub weight: u64,
    /// How many intervals the weight stands for, in units of `Count::ONE`.
    pub intervals: u64,
    /// How many times a stack was taken.
    pub stacks: u64,
    /// The longest of the intervals.
    pub max_ns: u64,
}

impl Count {
    pub const ONE: u64 = 256;
}

/// One sample, wait or call, with its time.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Interval {
    pub tag: u32,
    /// Bits of `purpose`.
    pub purposes: u32,
    pub key: CountKey,
    pub count: Count,
    pub start_ns: u64,
    pub end_ns: u64,
    /// The start of the whole wait. It is before `start_ns` if the edge of a window has cut the wait in parts, or
    /// if it is one for the GIL.
    pub began_ns: u64,
}

pub mod purpose {
    /// Its weight counts. With no other purpose, it goes to a map of counts if it can.
    pub const COUNT: u32 = 1;
    /// It tells what the thread did at that time, which may explain another's wait.
    pub const TIMELINE: u32 = 2;
    /// It is the slowest of its call on its CPU so far.
    pub const SLOWEST: u32 = 4;
    /// The wait had not ended at `end_ns`.
    pub const UNFINISHED: u32 = 8;
    /// It passed the filters, so its length belongs among those of its kind.
    pub const LENGTH: u32 = 16;
    /// It is a sample whose own time is wanted.
    pub const TIME: u32 = 32;
}

/// All of a thread's time so far. Sent when it exits, and at the end of each window.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct ThreadTotals {
    pub tag: u32,
    pub is_exiting: u32,
    pub identity: u64,
    /// By `state`.
    pub elapsed_ns: [u64; 3],
    /// By `state`: the part of it that passed the filters.
    pub ledgers: [Ledger; 3],
}

/// How many connections a process has accepted on which it owes a reply. Sent at the end of a window, if there are any.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Unanswered {
    pub tag: u32,
    pub pid: u32,
    pub count: u64,
}

/// What an iterator writes for each target that it has visited.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Visited {
    pub enrolled_ns: u64,
    pub pid: u32,
    pub is_ring_filling: u32,
}

/// A target maps code. It only wakes user space, which finds the rest in perf's records.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct NewCode {
    pub tag: u32,
    /// Whether mappings may come in the next moment that are not told of.
    pub more_may_follow: u32,
    pub time_ns: u64,
}

impl NewCode {
    /// From the first mapping of a library to that of its code, with room to spare.
    pub const FOLLOWED_FOR_NS: u64 = 1_000_000;
}
