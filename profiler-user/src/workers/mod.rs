//! Threads for work that a target can stall: reading its files and its memory.
//!
//! A read from a FUSE or NFS file may never return, and nothing can cancel it. So a watchdog gives such a worker up,
//! notes what it is stuck on, and has another take its place. Nobody touches that thing again until it answers.

mod isolate;
mod stalls;
mod watch;
mod worker;

pub use isolate::isolated;
pub use stalls::Resource;
pub use watch::{POLL, Watch, Watchdog, approach, is_given_up, touch, unwatched};
pub use worker::{Worker, spawn};
