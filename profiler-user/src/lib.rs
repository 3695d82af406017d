//! bprof, the library under its command line.
//!
//! Data flows one way: `sources` -> `events` -> `recorder` -> windows -> `profile` -> `formats`, `views`, `export`. The `engine`
//! runs that on its threads. docs/architecture.md has the map.

pub mod arch;
pub mod cli;
pub mod demangle;
pub mod elf;
pub mod engine;
pub mod events;
pub mod export;
pub mod formats;
pub mod http;
pub mod process;
pub mod profile;
pub mod recorder;
pub mod runtimes;
pub mod sources;
pub mod store;
pub mod symbols;
mod table;
pub mod units;
pub mod unwind;
pub mod views;
pub mod workers;
