//! Version 1 of the saved profile's comment, as docs/formats.md describes it. Its keys and words are never taken back.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::schema::{Saves, saved_ids, saved_object, saved_word};
use super::{extension, v3, v6};
use crate::profile as model;

pub const VERSION: u32 = 1;

pub fn read(json: &str) -> serde_json::Result<extension::Extension> {
    serde_json::from_str(json).map(Extension::load)
}

pub fn write(extension: extension::Extension) -> serde_json::Result<String> {
    serde_json::to_string(&Extension::save(extension))
}

saved_ids!(model::IdentityId, model::LabelsId, model::LocationId, model::ModuleId, model::StackId);

saved_object!(Extension for extension::Extension {
    mode: Mode = mode,
    unit: Unit = unit,
    target: String = target,
    notes: Vec<String> = notes,
    unwinding: Unwinding = unwinding,
    modules: Vec<(CodeKind, Option<String>)> = modules,
    functions: Vec<(u32, bool)> = functions,
    locations: usize = locations,
    checksum: u32 = checksum,
    actors: Vec<Actor> = identities,
    threads: Vec<ThreadTimes> = threads,
    stacks: Vec<(u32, u32)> = stacks,
    syscalls: Vec<Syscall> = syscalls,
    contexts: Vec<(u32, State, Option<Gap>)> = contexts,
    wakers: Vec<Waker> = wakers,
    causes: Vec<Cause> = causes,
    // Since version 3.
    #[serde(default)]
    objects: Vec<v3::Object> = objects,
    #[serde(default)]
    lengths: Vec<v3::Lengths> = lengths,
    #[serde(default)]
    whole_run: bool = is_whole_run,
    #[serde(default)]
    partial: bool = is_partial,
    #[serde(default)]
    unanswered: Vec<(u32, u64)> = unanswered,
    // Since version 4.
    #[serde(default)]
    runtimes: Vec<String> = runtimes,
    // Since version 6.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    timeline: Option<v6::Timeline> = timeline,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    labels: Vec<BTreeMap<String, String>> = labels,
});

saved_object!(Unwinding for model::Unwinding {
    in_kernel: u64 = in_kernel,
    in_user_space: u64 = in_user_space,
});

saved_object!(Actor for model::ThreadIdentity {
    thread: u32 = thread,
    #[serde(default = "one", skip_serializing_if = "is_one")]
    count: u64 = count,
    pid: u32 = pid,
    tid: u32 = tid,
    process_name: String = process_name,
    thread_name: String = thread_name,
    // Since version 5.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    goroutines: bool = is_goroutines,
    // Since version 6.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    labels: Option<u32> = labels,
});

fn one() -> u64 {
    1
}

fn is_one(count: &u64) -> bool {
    *count == 1
}

saved_object!(ThreadTimes for model::ThreadTimes {
    actor: u32 = identity,
    // Since version 6.
    #[serde(default)]
    start_ns: u64 = start_ns,
    running_ns: u64 = running_ns,
    runnable_ns: u64 = runnable_ns,
    blocked_ns: u64 = blocked_ns,
});

saved_object!(Syscall for model::Syscall {
    name: String = name,
    calls: u64 = calls,
    unfinished: u64 = unfinished,
    interrupted: u64 = interrupted,
    errnos: BTreeMap<String, u64> = errnos,
    total_ns: u64 = total_ns,
    max_ns: u64 = max_ns,
    histogram: Vec<(u64, u64)> = histogram,
    slowest: Option<Slowest> = slowest,
});

saved_object!(Slowest for model::Slowest {
    actor: u32 = identity,
    trace: Trace = trace,
});

saved_object!(Trace for model::Trace {
    stack: u32 = stack,
    gap: Option<Gap> = truncation,
});

saved_object!(Waker for model::Waker {
    kind: WakerKind = kind,
    actor: Option<u32> = identity,
    trace: Trace = trace,
});

saved_object!(Cause for model::Cause {
    actor: u32 = identity,
    trace: Trace = trace,
    state: State = state,
});

saved_word!(Mode for model::Mode {
    "oncpu" = OnCpu,
    "offcpu" = OffCpu,
    "wall" = Wall,
    "syscalls" = Syscalls,
    "imported" = Imported,
});

saved_word!(CodeKind for model::CodeKind {
    "native" = Native,
    "kernel" = Kernel,
    "jit" = Jit,
    // Since version 4.
    "interpreted" = Python,
    // Since version 5.
    "java" = Java,
    "javascript" = JavaScript,
});

saved_word!(Gap for model::Truncation {
    "lost" = Lost,
    "no_rule" = NoRule,
    "no_frame_pointer" = NoFramePointer,
    "unknown_code" = UnknownCode,
    "unreadable" = Unreadable,
    "buffer_full" = BufferFull,
    "too_deep" = TooDeep,
    "compat" = Compat,
    "unstated" = Unstated,
    // Since version 2.
    "wrong_rule" = WrongRule,
    "few_branches" = FewBranches,
    // Since version 4.
    "runtime_unknown" = RuntimeUnknown,
    "runtime_unreadable" = RuntimeUnreadable,
});

saved_word!(Reason for model::Reason {
    "lock" = Lock,
    "sleep" = Sleep,
    "disk" = Disk,
    "network" = Network,
    "pipe" = Pipe,
    "poll" = Poll,
    "child" = Child,
    "page_fault" = PageFault,
    "stopped" = Stopped,
    "other" = Other,
    // Since version 4.
    "gil" = Gil,
    // Since version 5.
    "pause" = Pause,
    "channel" = Channel,
    "select" = Select,
});

saved_word!(WakerKind for model::WakerKind {
    "profiled" = Profiled,
    "not_profiled" = NotProfiled,
    "exit" = Exit,
    "timer" = Timer,
    "interrupt" = Interrupt,
    // Since version 3.
    "unknown" = Unknown,
});

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Unit {
    Nanoseconds,
    Count(String),
}

impl Saves<model::Unit> for Unit {
    fn save(model: model::Unit) -> Self {
        match model {
            model::Unit::Nanoseconds => Self::Nanoseconds,
            model::Unit::Count(name) => Self::Count(name),
        }
    }

    fn load(self) -> model::Unit {
        match self {
            Self::Nanoseconds => model::Unit::Nanoseconds,
            Self::Count(name) => model::Unit::Count(name),
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum State {
    Running,
    Runnable,
    Blocked { reason: Reason, uninterruptible: bool },
    InCall(u32),
}

impl Saves<model::State> for State {
    fn save(model: model::State) -> Self {
        match model {
            model::State::Running => Self::Running,
            model::State::Runnable => Self::Runnable,
            model::State::Blocked { reason, uninterruptible } => {
                Self::Blocked { reason: Reason::save(reason), uninterruptible }
            }
            model::State::InCall(call) => Self::InCall(call.0),
        }
    }

    fn load(self) -> model::State {
        match self {
            Self::Running => model::State::Running,
            Self::Runnable => model::State::Runnable,
            Self::Blocked { reason, uninterruptible } => {
                model::State::Blocked { reason: reason.load(), uninterruptible }
            }
            Self::InCall(call) => model::State::InCall(model::SyscallId(call)),
        }
    }
}
