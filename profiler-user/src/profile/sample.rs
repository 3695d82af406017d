//! A weight, and all that is known about where it went.

use super::{LabelsId, LengthsId, ObjectId, SpanRange, StackId, SyscallId, table_id};

table_id!(IdentityId, ThreadIdentity, identities);

/// A thread under the names that it and its process had at some time.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ThreadIdentity {
    /// Equal for the identities that are one thread, renamed; different for threads that only reuse a `tid`.
    pub thread: u32,
    /// How many threads it stands for: 1, unless threads that ended have been added up.
    pub count: u64,
    /// 0 outside bprof's PID namespace, and in imported profiles.
    pub pid: u32,
    pub tid: u32,
    pub process_name: String,
    pub thread_name: String,
    /// It is no thread, and stands for the process's goroutines while they are on none.
    pub is_goroutines: bool,
    /// Only in the agent's windows.
    pub labels: Option<LabelsId>,
}

impl ThreadIdentity {
    /// What a CPU runs when it has nothing to do.
    pub fn is_idle_task(&self) -> bool {
        self.pid == 0 && self.process_name.starts_with("swapper")
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Sample {
    pub identity: IdentityId,
    pub trace: Trace,
    pub state: State,
    /// Who ended a `State::Blocked`: None if it lasted to the end of the recording. Who had the CPU during a
    /// `State::Runnable`. A `State::InCall` has one if it slept.
    pub waker: Option<Waker>,
    pub object: Option<ObjectId>,
    /// Shared by the samples that are one wait, split by its causes. None for a lone wait, whose length is its weight.
    pub lengths: Option<LengthsId>,
    /// When it fell. They are shared in the same way, and add up to the wait's weight and count.
    pub spans: SpanRange,
    /// A wait with several causes is split into several samples, whose weights and counts add up to the wait's.
    pub cause: Option<Cause>,
    /// Whether it waits for work, where that was judged before a filter took the evidence away.
    pub is_idle: Option<bool>,
    pub weight: u64,
    /// How many samples, waits or calls.
    pub count: u64,
}

impl Sample {
    /// One that has nothing but a stack.
    pub fn new(identity: IdentityId, trace: Trace, state: State, weight: u64, count: u64) -> Self {
        Self {
            identity,
            trace,
            state,
            waker: None,
            object: None,
            lengths: None,
            spans: SpanRange::default(),
            cause: None,
            is_idle: None,
            weight,
            count,
        }
    }
}

/// User frames, then kernel frames. Empty and not truncated, it is running time that no CPU sample fell in: `[running]`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Trace {
    pub stack: StackId,
    pub truncation: Option<Truncation>,
}

/// Why a stack does not reach the thread's entry. `Lost` shows as `[lost]`, all others as `[incomplete]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Truncation {
    /// The time was measured, but its stack could not be kept.
    Lost,
    /// The outermost frame's code has no unwind information.
    NoRule,
    /// It has some, which leads to no caller that can be true.
    WrongRule,
    /// The outermost frame is JIT code that keeps no frame pointer, or a chain of frame pointers ends there.
    NoFramePointer,
    /// The CPU's record of the last calls reaches no further.
    FewBranches,
    /// The outermost frame's file could not be opened, or nothing is known to be mapped there.
    UnknownCode,
    /// The rest of the stack was swapped out, or lay beyond the part that was copied.
    Unreadable,
    /// There was no room to copy the stack, because bprof fell behind.
    BufferFull,
    TooDeep,
    /// A 32-bit process.
    Compat,
    /// An interpreter's frames are missing, because the stack was taken before bprof had found that interpreter.
    RuntimeUnknown,
    /// The rest of an interpreter's frames was being changed, was swapped out, or is a subinterpreter's.
    RuntimeUnreadable,
    /// An imported stack that was marked `[incomplete]`.
    Unstated,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum State {
    /// On a CPU; also any sampled event, and imported stacks.
    Running,
    Runnable,
    Blocked {
        reason: Reason,
        uninterruptible: bool,
    },
    InCall(SyscallId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Reason {
    Lock,
    Sleep,
    Disk,
    Network,
    Pipe,
    Poll,
    Child,
    PageFault,
    Stopped,
    Other,
    /// CPython's global interpreter lock.
    Gil,
    /// A runtime has stopped the program, mostly to collect garbage.
    Pause,
    /// These two are a goroutine's.
    Channel,
    Select,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Waker {
    pub kind: WakerKind,
    /// None for `Timer`, `Interrupt` and `Unknown`.
    pub identity: Option<IdentityId>,
    /// Only kernel frames, unless the waker is profiled.
    pub trace: Trace,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum WakerKind {
    Profiled,
    NotProfiled,
    /// The waiter's own process was ending.
    Exit,
    /// A timer's interrupt.
    Timer,
    /// Any other interrupt.
    Interrupt,
    Unknown,
}

/// What the thread at the head of a chain of waiters did during a wait; or what the one that had the CPU did with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Cause {
    pub identity: IdentityId,
    pub trace: Trace,
    pub state: State,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum WaitKind {
    /// Asleep, for any reason
    Blocked,
    /// Waiting for a CPU
    Runnable,
    /// Asleep in state D: mostly disks and kernel locks
    Uninterruptible,
}

impl WaitKind {
    pub fn has(self, state: State) -> bool {
        match (self, state) {
            (Self::Uninterruptible, State::Blocked { uninterruptible, .. }) => uninterruptible,
            (Self::Blocked, State::Blocked { .. }) | (Self::Runnable, State::Runnable) => true,
            _ => false,
        }
    }
}

impl Reason {
    pub const ALL: [Self; 14] = {
        use Reason::*;
        [Lock, Sleep, Disk, Network, Pipe, Poll, Child, PageFault, Stopped, Other, Gil, Pause, Channel, Select]
    };

    pub fn name(self) -> &'static str {
        [
            "lock",
            "sleep",
            "disk",
            "network",
            "pipe",
            "poll",
            "child",
            "page fault",
            "stopped",
            "other",
            "gil",
            "pause",
            "channel",
            "select",
        ][self as usize]
    }
}

impl State {
    pub fn is_for_gil(self) -> bool {
        matches!(self, Self::Blocked { reason: Reason::Gil, .. })
    }

    pub fn is_waiting(self) -> bool {
        matches!(self, Self::Runnable | Self::Blocked { .. })
    }
}
