//! Where events come from. A live source runs on the draining thread, and so never waits for anything.

pub mod bpf;
pub mod checks;
pub mod counters;
pub mod event;
mod kept;
mod kernel_version;
pub mod perf_data;
pub mod perf_events;
mod perf_records;
mod plan;
pub mod tasks;
mod trial;

use std::os::fd::{AsFd, BorrowedFd};

use anyhow::Result;
pub use plan::{Filters, Plan, Rate, Sampling, Target, Unwind, most_hertz};
use rustix::event::epoll;
pub use trial::trial;

use crate::events::Event;
use crate::units::Nanos;

/// A recording under way.
pub trait Source: Send {
    /// Passes on what has arrived, as far as there is room. False if there is more.
    fn drain(&mut self, sink: &mut dyn Sink) -> Result<bool>;

    /// Whether each change in a process that is no target makes it ready.
    fn is_woken_by_strangers(&self) -> bool {
        true
    }

    /// Called four to ten times a second.
    fn tick(&mut self, sink: &mut dyn Sink) -> Result<()>;

    /// When `drain` is due although nothing has arrived.
    fn alarm(&self) -> Option<Nanos> {
        None
    }

    /// Ends the recording: nothing after `now` is counted.
    fn stop(&mut self, now: Nanos, sink: &mut dyn Sink) -> Result<()>;

    /// A window ends: passes on everything up to now, or up to the stop, room or no room.
    fn flush(&mut self, sink: &mut dyn Sink) -> Result<()>;

    /// Whole sentences, on what it has missed so far.
    fn notes(&mut self) -> Vec<String>;
}

/// Where a source puts its events.
pub trait Sink {
    fn emit(&mut self, event: Event);

    fn has_room(&self) -> bool {
        true
    }

    /// To be called in any loop that can run for long without an event: it lets other tasks have the CPU.
    fn pace(&mut self) {}
}

impl Sink for Vec<Event> {
    fn emit(&mut self, event: Event) {
        self.push(event);
    }
}

/// Has the draining thread, which waits on `epoll`, woken whenever `buffer` signals.
pub fn wake_for(epoll: BorrowedFd, buffer: impl AsFd) -> std::io::Result<()> {
    Ok(epoll::add(epoll, buffer, epoll::EventData::new_u64(0), epoll::EventFlags::IN | epoll::EventFlags::ET)?)
}

/// A number that differs from call to call, and from run to run.
pub fn random() -> u64 {
    std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), 0)
}

pub fn online_cpus() -> Result<Vec<u32>> {
    aya::util::online_cpus().map_err(|(path, error)| anyhow::Error::new(error).context(path))
}
