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

fn microseconds(nanoseconds: u64) -> u64 {
    nanoseconds.saturating_add(500) / 1000
}
