//! The exact totals of one system call.

use std::collections::BTreeMap;

use super::{IdentityId, Trace, lengths, table_id};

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
        lengths::percentile(&self.histogram, percent, self.max_ns)
    }
}
