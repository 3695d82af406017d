//! What a profile holds beyond pprof's fields, in the model's types. How that is spelt in a file is for the schema of
//! each version to say.

use crate::profile::{
    Cause, CodeKind, IdentityId, Labels, Lengths, Location, LocationId, Mode, ModuleId, Object, SpanRange, StackId,
    State, Syscall, ThreadIdentity, ThreadTimes, Timeline, Truncation, Unit, Unwinding, Waker,
};

/// The comment is this, the version, a space, and the JSON.
pub const PREFIX: &str = "#bprof ";

/// What is written. It is version 3 with more keys and words, which older releases would drop or call damage.
pub const VERSION: u32 = 6;

/// The numeric labels by which a sample refers to the tables below, counting from 1.
pub const CONTEXT_LABEL: &str = "bprof_context";
pub const WAKER_LABEL: &str = "bprof_waker";
pub const CAUSE_LABEL: &str = "bprof_cause";
pub const OBJECT_LABEL: &str = "bprof_object";
/// Its value is 1 if the sample has the next entry of `lengths`, and 2 if it shares the last one.
pub const LENGTHS_LABEL: &str = "bprof_lengths";
/// Only after a filter. Its value is 2 if the sample waits for work, and else 1.
pub const IDLE_LABEL: &str = "bprof_idle";

pub type Context = (IdentityId, State, Option<Truncation>);

pub struct Extension {
    pub mode: Mode,
    pub unit: Unit,
    pub target: String,
    pub runtimes: Vec<String>,
    pub notes: Vec<String>,
    pub unwinding: Unwinding,
    /// For each mapping: its kind, and why it lacks names.
    pub modules: Vec<(CodeKind, Option<String>)>,
    /// For each function: its module, and whether it has a name. Any further functions only mark truncated stacks.
    pub functions: Vec<(ModuleId, bool)>,
    /// How many locations are real. Any further ones only mark truncated stacks.
    pub locations: usize,
    pub checksum: u32,
    pub identities: Vec<ThreadIdentity>,
    pub labels: Vec<Labels>,
    pub threads: Vec<ThreadTimes>,
    /// The stacks that the tables below refer to, counting from 1: each is a caller and one more location.
    pub stacks: Vec<(StackId, LocationId)>,
    pub syscalls: Vec<Syscall>,
    pub contexts: Vec<Context>,
    pub wakers: Vec<Waker>,
    pub causes: Vec<Cause>,
    pub objects: Vec<Object>,
    pub lengths: Vec<Lengths>,
    pub is_whole_run: bool,
    pub is_partial: bool,
    pub unanswered: Vec<(u32, u64)>,
    /// With the spans of each sample.
    pub timeline: Option<(Timeline, Vec<SpanRange>)>,
}

/// Another tool may renumber the tables and keep the comment, which would then name the wrong frames.
pub fn checksum(locations: &[Location]) -> u32 {
    let mut crc = flate2::Crc::new();
    for line in locations.iter().flat_map(|location| &location.lines) {
        crc.update(&line.function.0.to_le_bytes());
        crc.update(&line.number.to_le_bytes());
    }
    crc.sum()
}
