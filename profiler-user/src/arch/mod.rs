//! All that is particular to an architecture. Each has a folder that exports the same names.

mod x86_64;

pub use x86_64::*;

/// A rule, and the addresses that it holds for.
pub type Span = (std::ops::Range<u64>, profiler_common::arch::Rule);
