//! The one model of a recording, and what is derived from it. It imports no other module of bprof.

pub mod analysis;
mod call_kind;
mod code;
pub mod counts;
pub mod labels;
mod lengths;
mod merge;
pub mod notes;
mod object;
mod sample;
mod stacks;
mod syscall;
pub mod thinning;
mod timeline;

use std::collections::BTreeMap;
use std::ops::Range;

pub use call_kind::{Awaits, CallKind, Subject};
pub use code::{CodeKind, Function, FunctionId, Line, Location, LocationId, Module, ModuleId};
pub use labels::{Labels, LabelsId};
pub use lengths::{Lengths, LengthsId};
pub use merge::Merger;
pub use object::{Object, ObjectId, ObjectKind};
pub use sample::{
    Cause, IdentityId, Reason, Sample, State, ThreadIdentity, Trace, Truncation, WaitKind, Waker, WakerKind,
};
pub use stacks::{StackId, Stacks};
pub use syscall::{Slowest, Syscall, SyscallId};
pub use timeline::{Span, SpanRange, Stall, Timeline, apportion};

/// Names in a profile are as the target chose them, control characters included: every output escapes them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Profile {
    pub mode: Mode,
    pub unit: Unit,
    /// What was profiled, as in "postgres (20815) and 13 children".
    pub target: String,
    /// Those whose frames it has, as in "Python 3.12".
    pub runtimes: Vec<String>,
    /// When the recording began, since the Unix epoch.
    pub start_ns: i64,
    pub duration_ns: u64,
    /// The weight of one CPU or event sample, or 0.
    pub period: u64,
    /// Whether it is of a command, from its start to its end.
    pub is_whole_run: bool,
    /// Whether some waits or calls were not recorded, because of their length or their kind.
    pub is_partial: bool,

    pub modules: Vec<Module>,
    pub functions: Vec<Function>,
    pub locations: Vec<Location>,
    pub stacks: Stacks,
    pub identities: Vec<ThreadIdentity>,
    pub labels: Vec<Labels>,
    pub objects: Vec<Object>,
    pub lengths: Vec<Lengths>,
    /// Their weights add up to all that was measured: what was lost is here too, as `Truncation::Lost`.
    pub samples: Vec<Sample>,
    pub timeline: Timeline,

    /// Exact totals, in `offcpu` and `wall`.
    pub threads: Vec<ThreadTimes>,
    /// Exact totals, in `syscalls`.
    pub syscalls: Vec<Syscall>,
    /// By PID: on how many of the connections that it accepted a process owed a reply at the end.
    pub unanswered: BTreeMap<u32, u64>,
    pub unwinding: Unwinding,
    /// Whole sentences for the reader: a filter in force, a fallback taken, why there may be no samples.
    pub notes: Vec<String>,
}

/// What views ask of a profile. They look at the mode itself only to name it.
impl Profile {
    /// The sum of all weights, which leaves room to add and scale them without overflow.
    pub const MOST_WEIGHT: u64 = 1 << 62;

    /// Whether it has waits, with the totals of their threads.
    pub fn has_waits(&self) -> bool {
        matches!(self.mode, Mode::OffCpu | Mode::Wall)
    }

    pub fn has_calls(&self) -> bool {
        self.mode == Mode::Syscalls
    }

    /// Whether its samples are stacks and weights, and no more.
    pub fn has_only_stacks(&self) -> bool {
        !self.has_waits() && !self.has_calls()
    }

    pub fn kind_of(&self, location: LocationId) -> CodeKind {
        self[self[self[location].lines[0].function].module].kind
    }

    /// Another tool's stacks need not start with a process, or say how many samples they stand for.
    pub fn is_imported(&self) -> bool {
        self.mode == Mode::Imported
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    OnCpu,
    OffCpu,
    Wall,
    Syscalls,
    /// Another tool's folded stacks, pprof or `perf script` text.
    #[default]
    Imported,
}

impl Mode {
    pub fn name(self) -> &'static str {
        match self {
            Self::OnCpu => "oncpu",
            Self::OffCpu => "offcpu",
            Self::Wall => "wall",
            Self::Syscalls => "syscalls",
            Self::Imported => "imported",
        }
    }
}

/// The unit of every weight.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Unit {
    #[default]
    Nanoseconds,
    /// Occurrences of the named thing: "page-faults", "cycles", "samples".
    Count(String),
}

/// All of a thread's time within the recording. The three parts add up to its elapsed time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ThreadTimes {
    /// The thread under its last name.
    pub identity: IdentityId,
    /// When it came into the recording.
    pub start_ns: u64,
    pub running_ns: u64,
    pub runnable_ns: u64,
    pub blocked_ns: u64,
}

impl ThreadTimes {
    pub fn elapsed_ns(&self) -> u64 {
        self.running_ns.saturating_add(self.runnable_ns).saturating_add(self.blocked_ns)
    }

    /// When it was there, in a recording of this duration.
    pub fn life(&self, duration_ns: u64) -> Range<u64> {
        self.start_ns.min(duration_ns)..self.start_ns.saturating_add(self.elapsed_ns()).min(duration_ns)
    }
}

/// How many user stacks each half of the unwinder finished.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Unwinding {
    pub in_kernel: u64,
    pub in_user_space: u64,
}

/// Declares an index into one of the profile's tables.
macro_rules! table_id {
    ($id:ident, $item:ty, $table:ident) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $id(pub u32);

        impl std::ops::Index<$id> for $crate::profile::Profile {
            type Output = $item;

            fn index(&self, id: $id) -> &$item {
                &self.$table[id.0 as usize]
            }
        }
    };
}
use table_id;
