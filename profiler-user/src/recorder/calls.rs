//! A system call's totals: their part in one window, the sum of windows, and the row that a profile keeps.

use profiler_common::calls;

use crate::events::CallSummary;
use crate::profile::{Slowest, Syscall};

pub fn add(sum: &mut CallSummary, part: &CallSummary) {
    sum.totals.add(&part.totals);
    part.errnos.iter().for_each(|(errno, count)| *sum.errnos.entry(*errno).or_default() += count);
}

/// What was added between two readings. Unless it set a new record, its longest call is known only by its bucket.
pub fn difference(later: &CallSummary, earlier: &CallSummary) -> CallSummary {
    let mut added = later.clone();
    let (totals, before) = (&mut added.totals, &earlier.totals);
    totals.ledger = totals.ledger.since(&before.ledger);
    totals.unfinished = totals.unfinished.saturating_sub(before.unfinished);
    totals.interrupted = totals.interrupted.saturating_sub(before.interrupted);
    totals.buckets.iter_mut().zip(&before.buckets).for_each(|(count, before)| *count = count.saturating_sub(*before));
    if totals.max_ns == before.max_ns {
        let longest = totals.buckets.iter().rposition(|count| *count > 0).map_or(0, calls::bucket_middle);
        totals.max_ns = totals.max_ns.min(longest);
    }
    added.errnos.retain(|errno, count| {
        *count = count.saturating_sub(earlier.errnos.get(errno).copied().unwrap_or(0));
        *count > 0
    });
    added
}

/// `slowest` is the longest call whose stack arrived, with its length.
pub fn row(CallSummary { call, totals, errnos }: &CallSummary, slowest: Option<&(u64, Slowest)>) -> Syscall {
    let errno_name =
        |errno: u64| syscalls::Errno::new(errno as i32).name().map_or(format!("errno {errno}"), str::to_owned);
    let buckets = totals.buckets.iter().enumerate().filter(|(_, count)| **count > 0);
    Syscall {
        name: call.to_string(),
        calls: totals.buckets.iter().sum(),
        unfinished: totals.unfinished,
        interrupted: totals.interrupted,
        errnos: errnos.iter().map(|(errno, count)| (errno_name(*errno), *count)).collect(),
        total_ns: totals.ledger.total_ns,
        max_ns: totals.max_ns,
        histogram: buckets.map(|(bucket, count)| (calls::bucket_middle(bucket), *count)).collect(),
        // A faster call's stack must not stand in for one that was lost.
        slowest: slowest.filter(|(length, _)| *length == totals.max_ns).map(|(_, slowest)| *slowest),
    }
}
