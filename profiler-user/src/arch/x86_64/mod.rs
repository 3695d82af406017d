//! x86-64, and the 32-bit programs that run on it.

pub mod audit;
pub mod calls;
pub mod code;
pub mod derive;
pub mod go;
pub mod hotspot;
pub mod idioms;
pub mod kernel;
mod machine;
pub mod perf;
pub mod row;
pub mod v8;

/// As `uname -m` and perf.data spell it.
pub const NAME: &str = "x86_64";
