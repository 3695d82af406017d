//! Profiles as files: pprof, folded stacks, JSON, the Firefox Profiler's format and the text of `perf script`.

pub mod counts;
pub mod firefox;
pub mod folded;
mod import;
pub mod json;
pub mod limits;
pub mod perf_script;
pub mod pprof;
pub mod unread;
pub mod window_name;

use crate::profile::Unit;

/// A weight as folded stacks and JSON give it: time in microseconds, anything else as it is.
fn exported(weight: u64, unit: &Unit) -> u64 {
    match unit {
        Unit::Nanoseconds => microseconds(weight),
        Unit::Count(_) => weight,
    }
}

/// None if it is no unit of time.
fn nanoseconds_in(unit: &str) -> Option<u64> {
    match unit {
        "nanoseconds" | "ns" => Some(1),
        "microseconds" | "us" => Some(1_000),
        "milliseconds" | "ms" => Some(1_000_000),
        "seconds" | "s" => Some(1_000_000_000),
        _ => None,
    }
}

fn microseconds(nanoseconds: u64) -> u64 {
    nanoseconds.saturating_add(500) / 1000
}
