//! What to record: checked settings, with nothing left to default.

use std::path::PathBuf;
use std::time::Duration;

use super::event::Event;
use crate::events::Call;
use crate::process::proc;
use crate::profile::{Mode, WaitKind};
use crate::units::{Pid, Tid};

#[derive(Clone, Debug)]
pub struct Plan {
    pub mode: Mode,
    pub target: Target,
    pub follows_children: bool,
    /// In the modes that sample.
    pub sampling: Option<Sampling>,
    pub unwind: Unwind,
    pub filters: Filters,
    /// How often the 1,000 stacks a second that a CPU may take of waits and calls are halved.
    pub rate_halvings: u8,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Target {
    /// The process that bprof is about to start.
    Command,
    Processes(Vec<Pid>),
    Threads(Vec<Tid>),
    Name(String),
    Cgroup {
        /// As the user gave it, and as it was found in the cgroup file system.
        path: PathBuf,
        folder: PathBuf,
        id: u64,
    },
    Everything,
}

#[derive(Clone, Debug)]
pub struct Sampling {
    pub event: Event,
    pub rate: Rate,
    /// None for all.
    pub cpus: Option<Vec<u32>>,
}

#[derive(Clone, Copy, Debug)]
pub enum Rate {
    /// A sample every so many events, or nanoseconds of a clock.
    Period(u64),
    Hertz(u64),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unwind {
    /// By `.eh_frame`: in the kernel once it has the tables.
    InKernel,
    InUserSpace,
    FramePointers,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Filters {
    pub min: Option<Duration>,
    pub max: Option<Duration>,
    /// Empty for all.
    pub waits: Vec<WaitKind>,
    /// Empty for all.
    pub calls: Vec<Call>,
    pub only_errors: bool,
}

impl Filters {
    pub fn leave_out_sleeps(&self) -> bool {
        let has_all_kinds = self.waits.is_empty() || self.waits.contains(&WaitKind::Blocked);
        !has_all_kinds || self.min.or(self.max).is_some() || !self.calls.is_empty() || self.only_errors
    }
}

impl Target {
    /// The threads that the user named, or the first one of each process.
    pub fn named(&self) -> Vec<Tid> {
        match self {
            Self::Processes(pids) => pids.iter().map(|pid| pid.leader()).collect(),
            Self::Threads(tids) => tids.clone(),
            _ => Vec::new(),
        }
    }

    /// Whether nothing is left of it, or can come.
    pub fn has_ended(&self) -> bool {
        match self {
            Self::Processes(pids) => !pids.iter().any(|pid| proc::is_alive(*pid)),
            Self::Threads(tids) => !tids.iter().any(|tid| proc::is_running(*tid)),
            _ => false,
        }
    }
}

impl Plan {
    pub fn traces_waits(&self) -> bool {
        matches!(self.mode, Mode::OffCpu | Mode::Wall)
    }

    pub fn traces_calls(&self) -> bool {
        self.mode == Mode::Syscalls
    }
}

impl Sampling {
    /// For one CPU. A fixed period is drawn anew for each, within a tenth, so that work is unlikely to be in step with it.
    pub fn builder(&self) -> perf_event::Builder<'static> {
        let mut builder = self.event.builder();
        match self.rate {
            Rate::Period(period) if self.event.comes_hit_by_hit() => builder.sample_period(period),
            Rate::Period(period) => {
                let drawn = period - period / 10 + super::random() % (period / 10 * 2 + 1);
                builder.sample_period(drawn.clamp(self.shortest_period().min(period), i64::MAX as u64))
            }
            Rate::Hertz(hertz) => builder.sample_frequency(hertz),
        };
        builder
    }

    /// Below this the kernel would throttle a clock or lengthen its period, and the weights would be false.
    pub fn shortest_period(&self) -> u64 {
        if self.event.is_clock() { 1_000_000_000 / most_hertz().min(100_000) } else { 1 }
    }

    pub fn covers(&self, cpu: u32) -> bool {
        self.cpus.as_ref().is_none_or(|cpus| cpus.contains(&cpu)) && self.event.exists_on(cpu as usize)
    }
}

/// The most samples a second that the kernel takes of one event.
pub fn most_hertz() -> u64 {
    super::checks::sysctl("perf_event_max_sample_rate").map_or(u64::MAX, |most| most.max(1) as u64)
}
