//! The exact totals of one system call.

use std::collections::BTreeMap;

use super::{CallKind, IdentityId, Idleness, Trace, table_id};

table_id!(SyscallId, Syscall, syscalls);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Syscall {
    /// "fsync", "getppid (32-bit)", "syscall_1000".
    pub name: String,
    /// Calls that began and ended within the recording.
    pub calls: u64,
    /// Calls that were under way at its start or its end.
    pub unfinished: u64,
    /// Calls that a signal interrupted, and that ended with one of the kernel's restart codes.
    pub interrupted: u64,
    /// Failed calls, by the errno's name.
    pub errnos: BTreeMap<String, u64>,
    /// With the time that was seen of unfinished calls.
    pub total_ns: u64,
    pub max_ns: u64,
    /// The latencies of `calls`, ascending: a bucket's middle in nanoseconds (within 3.2% of its members), its count.
    pub histogram: Vec<(u64, u64)>,
    pub slowest: Option<Slowest>,
}

/// The call that took `max_ns`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slowest {
    pub identity: IdentityId,
    pub trace: Trace,
}

impl Syscall {
    pub fn errors(&self) -> u64 {
        self.errnos.values().fold(0, |sum, count| sum.saturating_add(*count))
    }

    /// The latency that this percentage of the finished calls did not exceed; 0 if none finished.
    pub fn percentile_ns(&self, percent: u8) -> u64 {
        let calls: u128 = self.histogram.iter().map(|(_, count)| u128::from(*count)).sum();
        let rank = (calls * u128::from(percent)).div_ceil(100);
        let mut seen = 0;
        let bucket = self.histogram.iter().find(|(_, count)| {
            seen += u128::from(*count);
            seen >= rank
        });
        bucket.map_or(0, |(middle, _)| self.max_ns.min(*middle))
    }

    /// Whether time in this call is time spent with nothing to do.
    pub fn waits_for_work(&self) -> bool {
        let finished_ns: f64 = self.histogram.iter().map(|(middle, count)| *middle as f64 * *count as f64).sum();
        match CallKind::of(&self.name).idleness {
            Idleness::Always => true,
            // A parked thread's one call lasts from an edge of the recording.
            Idleness::IfParked => self.unfinished > 0 && finished_ns < 0.1 * self.total_ns as f64,
            Idleness::Never => false,
        }
    }
}
