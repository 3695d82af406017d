//! Runs a recording: a thread that drains the source, a worker that records, and the naming of their windows.
//!
//! ```text
//! source --drain--> queue --recording--> windows --report--> Profile
//! ```

mod drain;
mod goroutines;
mod import;
mod keeper;
mod labeller;
mod live;
mod priority;
mod queue;
mod recording;
mod report;
mod session;
mod windows;

pub use import::read_perf_data;
pub use keeper::{Keep, Keeper};
pub use live::{Live, Snapshot};
pub use report::{Outline, RunningReport};
pub use session::{Request, Session};
pub use windows::WindowReport;

pub use crate::workers::POLL;
