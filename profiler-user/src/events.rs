//! What sources tell the recorder. The kernel's records end at a source's edge, so a list of these replays a
//! recording, with no root and no clock.

use std::collections::BTreeMap;
use std::fmt;
use std::hash::BuildHasher;
use std::ops::Range;

use profiler_common::arch::Registers;
use profiler_common::calls::{self, CallTotals};
pub use profiler_common::records::Count;
use profiler_common::sampling::Ledger;
use rustix::fs::FileType;

use crate::arch;
use crate::process::Change;
use crate::profile::{self, Truncation};
use crate::units::{CgroupId, Nanos, Pid, Tid, VirtualAddress};
use crate::unwind::{Method, StackCopy};

/// Threads, stacks, code and objects come before what refers to them, and again in each window that does.
#[derive(Clone)]
pub enum Event {
    Change(Change),
    /// Some changes were lost, so no address space can be trusted.
    ChangesLost,
    /// A file or a process that had stalled answers again.
    Recovered,
    /// With its thread pointer, by which a GIL names its holder; or 0.
    Thread(Hash, Thread, u64),
    /// Innermost first.
    KernelStack(Hash, Vec<VirtualAddress>),
    UserStack(UserStack),
    Code(Hash, Box<Code>),
    Object(Hash, Box<Object>),
    /// Weight that fell somewhere within that time.
    Count(Observation, Count, Range<Nanos>),
    Interval(Interval),
    ThreadTotals(Box<ThreadTotals>),
    /// One call's, since the recording began.
    CallTotals(CallSummary),
    /// At the end of a window: on how many of the connections that it accepted a process owes a reply.
    Unanswered(Pid, u64),
    /// Weight that was measured, and of which nothing else is known.
    Lost(u64),
    /// All that happened before this time has been told. It comes a few times a second.
    Tick(Nanos),
    /// All of the window has been told.
    WindowEnd(WindowEnd),
}

/// The name under which a source has sent a thread, a stack or an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Hash(pub u64);

/// Stays the same through a thread's renames and execs, and is not reused as a TID is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ThreadSerial(pub u64);

/// A thread under the names that it and its process have at one time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Thread {
    pub serial: ThreadSerial,
    pub pid: Pid,
    pub tid: Tid,
    pub process_name: Comm,
    pub thread_name: Comm,
    /// When it became a target. None for a thread that only woke one.
    pub profiled_since: Option<Nanos>,
    /// It is no thread, and stands for the process's goroutines while they are on none.
    pub is_goroutines: bool,
    pub cgroup: CgroupId,
}

impl Thread {
    pub fn for_goroutines(self) -> Self {
        let serial = ThreadSerial(rustc_hash::FxBuildHasher.hash_one((self.serial, self.pid)));
        Self { serial, tid: Tid(0), thread_name: Comm::new(b"goroutines"), is_goroutines: true, ..self }
    }

    /// The one that stands for all ended threads of its names and its cgroup.
    pub fn merged(self) -> Self {
        let Self { process_name, thread_name, cgroup, .. } = self;
        let serial = ThreadSerial(rustc_hash::FxBuildHasher.hash_one((process_name, thread_name, cgroup)));
        Self { serial, process_name, thread_name, cgroup, ..Self::default() }
    }
}

/// A name as the kernel keeps it, padded with NULs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Comm(pub [u8; 16]);

impl Comm {
    pub fn new(name: &[u8]) -> Self {
        Self(std::array::from_fn(|index| name.get(index).copied().unwrap_or(0)))
    }
}

impl fmt::Display for Comm {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&String::from_utf8_lossy(self.0.split(|byte| *byte == 0).next().unwrap_or_default()))
    }
}

#[derive(Clone)]
pub struct UserStack {
    pub name: StackName,
    pub pid: Pid,
    pub time: Nanos,
    /// The kernel's, under which it found `frames`.
    pub generation: u64,
    pub method: Method,
    /// Innermost first.
    pub frames: Vec<VirtualAddress>,
    pub rest: Rest,
    /// None unless the source has read an interpreter's frames.
    pub runtime: Option<Box<RuntimeStack>>,
}

/// The frames that a runtime keeps for itself.
#[derive(Clone)]
pub struct RuntimeStack {
    /// Innermost first.
    pub frames: Vec<RuntimeFrame>,
    pub truncation: Option<Truncation>,
    /// The low half of the stack pointer of each of the `UserStack`'s frames.
    pub pointers: Vec<u32>,
}

#[derive(Clone, Copy)]
pub struct RuntimeFrame {
    pub code: Hash,
    /// Of the instruction in it.
    pub position: u32,
    /// The low half of an address in the native frame that runs this frame, and the inner ones that have none.
    pub marker: Option<u32>,
}

/// A function of a runtime, as its process's memory had it.
#[derive(Clone)]
pub struct Code {
    pub pid: Pid,
    pub time: Nanos,
    /// The addresses of the runtime's objects for these three.
    pub name: VirtualAddress,
    pub file: VirtualAddress,
    pub lines: VirtualAddress,
    pub first_line: u32,
    /// As much of those as could be read.
    pub memory: StackCopy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum StackName {
    Hashed(Hash),
    /// A copy has no hash. It is the latest of its thread and role, until the next takes its place.
    Latest(ThreadSerial, Role),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    Sample,
    /// The thread's own wait or call.
    Wait,
    /// The stack of whoever woke it.
    Waker,
}

/// What lies beyond the frames that a source found.
#[derive(Clone)]
pub enum Rest {
    Nothing,
    Truncated(Truncation),
    /// The next frame's registers, and the stack from there on.
    Copy(Box<Registers>, StackCopy),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum StackRef {
    #[default]
    None,
    Lost,
    Hashed(Hash),
    /// See `StackName::Latest`.
    Latest,
    /// A copy that was sent under a hash, because others come before it is counted.
    HashedCopy(Hash),
}

#[derive(Clone, Debug)]
pub struct Object {
    pub object: profile::Object,
    /// Of a futex, which may lie in a variable that has a name: its process, the time and its address.
    pub place: Option<(Pid, Nanos, VirtualAddress)>,
}

/// A thread, and where it was.
#[derive(Clone, Copy, Debug)]
pub struct Position {
    pub thread: Hash,
    pub user: StackRef,
    pub kernel: StackRef,
}

#[derive(Clone, Copy, Debug)]
pub struct Observation {
    pub position: Position,
    pub doing: Doing,
    /// As in `profile::Sample`.
    pub waker: Option<Position>,
    pub object: Option<Hash>,
    /// If it waits for the GIL: the thread pointer of the holder, or 0.
    pub gil: Option<u64>,
    /// Whether its weight stands for other short intervals too.
    pub is_sampled: bool,
}

impl Observation {
    pub fn new(position: Position, doing: Doing) -> Self {
        Self { position, doing, waker: None, object: None, gil: None, is_sampled: false }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub enum Doing {
    #[default]
    Running,
    Runnable,
    Blocked(Sleep),
    InCall(Call),
    /// A goroutine's wait, of which the kernel knows nothing.
    Parked(profile::State),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Sleep {
    /// The bits of `profiler_common::sleep`.
    pub state: u32,
    pub call: Option<Call>,
    /// Of the file that the call's first argument would name.
    pub file_type: Option<FileType>,
    pub in_iowait: bool,
    /// Whether it ended because the process is exiting.
    pub is_exiting: bool,
}

/// A system call, numbered as in `profiler_common::calls`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Call(pub u64);

impl Call {
    pub fn all() -> impl Iterator<Item = Self> {
        (0..calls::INDICES as u64 / 2).flat_map(|number| [Self(number), Self(number | calls::COMPAT)])
    }

    /// The calls that `--syscall` means by this name: in both ABIs, unless it says which.
    pub fn named(wanted: &str) -> impl Iterator<Item = Self> {
        Self::all().filter(move |call| call.name_in_its_abi() == Some(wanted) || call.to_string() == wanted)
    }

    pub fn name_in_its_abi(self) -> Option<&'static str> {
        arch::calls::name(self.0 as u32, self.0 & calls::COMPAT != 0).filter(|_| self.0 != calls::OTHER)
    }
}

impl fmt::Display for Call {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let abi = if self.0 & calls::COMPAT == 0 { "" } else { " (32-bit)" };
        match self.name_in_its_abi() {
            Some(name) => write!(out, "{name}{abi}"),
            None if self.0 == calls::OTHER => write!(out, "other calls"),
            None => write!(out, "syscall_{}{abi}", self.0 as i32),
        }
    }
}

/// One sample, wait or call, with its time.
#[derive(Clone, Debug)]
pub struct Interval {
    pub observation: Observation,
    pub count: Count,
    pub span: Range<Nanos>,
    /// The start of the whole wait. It is before `span` if the edge of a window has cut the wait in parts, or if it
    /// is one for the GIL.
    pub began: Nanos,
    /// The wait goes on after `span`.
    pub is_unfinished: bool,
    /// False if a filter leaves it out.
    pub is_counted: bool,
    /// Whether its length counts too.
    pub is_wanted: bool,
    /// It may explain another thread's wait.
    pub is_on_timeline: bool,
    /// It is the slowest of its call on its CPU so far.
    pub is_slowest: bool,
}

/// All of a thread's time since it became a target. Each array is running, runnable, blocked.
#[derive(Clone, Debug)]
pub struct ThreadTotals {
    pub thread: Hash,
    pub is_exiting: bool,
    pub elapsed: [Nanos; 3],
    /// The part of it that passed the filters.
    pub ledgers: [Ledger; 3],
}

/// One system call's totals, from all CPUs.
#[derive(Clone)]
pub struct CallSummary {
    pub call: Call,
    pub totals: Box<CallTotals>,
    pub errnos: BTreeMap<u64, u64>,
}

#[derive(Clone, Debug, Default)]
pub struct WindowEnd {
    pub span: Range<Nanos>,
    pub is_last: bool,
    /// Whole sentences, on what the source has missed in this window.
    pub notes: Vec<String>,
}

impl Event {
    /// About how much memory it takes.
    pub fn size(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Change(_) | Self::Object(..) => 256,
                Self::KernelStack(_, frames) => size_of_val(&frames[..]),
                Self::UserStack(UserStack { frames, rest, runtime, .. }) => {
                    let copy = if let Rest::Copy(_, copy) = rest { size_of::<Registers>() + copy.size() } else { 0 };
                    size_of_val(&frames[..]) + copy + runtime.as_ref().map_or(0, |it| size_of_val(&it.frames[..]))
                }
                Self::Code(_, code) => size_of::<Code>() + code.memory.size(),
                Self::ThreadTotals(_) => size_of::<ThreadTotals>(),
                _ => 0,
            }
    }
}

/// Gives the name of a kernel address. A source supplies it, and the recorder asks it on its own thread.
pub trait KernelNames: Send {
    fn symbol_at(&mut self, address: VirtualAddress) -> Option<crate::symbols::KernelSymbol>;
}
