//! All that is particular to an architecture. Each has a file that gives `Task` the same methods.

mod x86_64;

pub use x86_64::{UserSide, observe, publish};
