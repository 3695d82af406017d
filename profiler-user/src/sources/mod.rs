//! Where raw events come from.

pub mod bpf;
pub mod checks;
pub mod counters;
pub mod event;
pub mod perf_data;
mod perf_records;
pub mod plain;
mod plan;
mod sideband;
pub mod tasks;

use std::os::fd::BorrowedFd;
use std::sync::LazyLock;

use anyhow::Result;
pub use plan::{Filters, Plan, Rate, Sampling, Target, Unwind, WaitKind};

use crate::recorder::{CallSummary, Recorder};

/// A recording under way.
pub trait Source {
    /// Becomes readable when there is something that should not wait for the next tick.
    fn readiness(&self) -> BorrowedFd<'_>;

    /// Passes on what has arrived. False if it stopped early, to let the caller see to other things.
    fn drain(&mut self, recorder: &mut Recorder) -> Result<bool>;

    /// Called ten times a second.
    fn tick(&mut self, recorder: &mut Recorder) -> Result<()>;

    /// Ends the recording: nothing later is counted.
    fn stop(&mut self) -> Result<()>;

    /// Passes on everything up to now, or up to the stop.
    fn flush(&mut self, recorder: &mut Recorder) -> Result<Flushed>;
}

#[derive(Default)]
pub struct Flushed {
    pub duration_ns: u64,
    pub calls: Vec<CallSummary>,
    pub notes: Vec<String>,
}

/// The clock of every record: the kernel's own, without the offset of a time namespace.
pub fn monotonic_ns() -> u64 {
    static OFFSET_NS: LazyLock<i64> = LazyLock::new(|| {
        let offsets = std::fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
        let parts = offsets.lines().find_map(|line| line.strip_prefix("monotonic")).unwrap_or_default();
        parts
            .split_whitespace()
            .filter_map(|part| part.parse::<i64>().ok())
            .fold(0, |whole, part| whole * 1_000_000_000 + part)
    });
    let now = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    (now.tv_sec * 1_000_000_000 + now.tv_nsec - *OFFSET_NS) as u64
}

pub fn online_cpus() -> Result<Vec<u32>> {
    aya::util::online_cpus().map_err(|(path, error)| anyhow::Error::new(error).context(path))
}
