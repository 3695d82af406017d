//! bprof, the library under its command line.
//!
//! Data flows one way: `sources` -> `events` -> `recorder` -> windows -> `profile` -> `formats`, `views`. The `engine`
//! runs that on its threads. docs/architecture.md has the map.

pub mod arch;
pub mod cli;
pub mod demangle;
pub mod elf;
pub mod engine;
pub mod events;
pub mod formats;
pub mod process;
pub mod profile;
pub mod recorder;
pub mod runtimes;
pub mod sources;
pub mod symbols;
pub mod units;
pub mod unwind;
pub mod views;
pub mod workers;
