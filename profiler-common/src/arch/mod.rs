//! All that is particular to an architecture. Each has a folder that exports the same names.

mod x86_64;

pub use x86_64::*;
