//! All that is particular to an architecture. Each has a folder that exports the same names, and the files beside those
//! hold what the folders have in common.

pub mod disassembly;
mod fetch;
#[cfg_attr(target_arch = "aarch64", path = "aarch64/mod.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64/mod.rs")]
mod native;
pub mod slots;
mod value;
pub mod ways;

pub use native::*;

/// A rule, and the addresses that it holds for.
pub type Span = (std::ops::Range<u64>, profiler_common::arch::Rule);
