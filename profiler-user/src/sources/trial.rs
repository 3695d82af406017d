//! For `bprof doctor`: whether this kernel takes the programs, which only asking it can tell.

use std::os::fd::AsFd;

use rustix::event::epoll;

use super::bpf::Bpf;
use super::checks::{Check, Obstacle, obstacle};
use super::event::Event;
use super::{Filters, Plan, Rate, Sampling, Target, Unwind};
use crate::profile::Mode;
use crate::units::Pid;

pub struct Trial {
    pub check: Check,
    /// It failed in a way after which `oncpu` does not fall back to perf events.
    pub is_fatal: bool,
}

/// Loads and attaches all that a recording in this mode would.
pub fn trial(topic: &'static str, mode: Mode) -> Trial {
    let clock = Sampling { event: Event::cpu_clock(), rate: Rate::Period(10_000_000), cpus: None };
    let plan = Plan {
        mode,
        target: Target::Processes(vec![Pid::own()]),
        follows_children: true,
        sampling: matches!(mode, Mode::OnCpu | Mode::Wall).then_some(clock),
        unwind: Unwind::InKernel,
        filters: Filters::default(),
        rate_halvings: 0,
    };
    let epoll = epoll::create(epoll::CreateFlags::CLOEXEC).map_err(anyhow::Error::from);
    let error = epoll.and_then(|epoll| Bpf::start(&plan, epoll.as_fd())).err();
    let is_fatal = error.as_ref().is_some_and(|error| !error.is::<Obstacle>());
    let failure = error.map(|error| {
        error.downcast().unwrap_or_else(|error| {
            let remedy = format!("`bprof {} true` prints the kernel's reasons: report them", mode.name());
            obstacle(format!("{error:#}").lines().next().unwrap_or_default(), None, remedy)
        })
    });
    let found = if failure.is_some() { "are refused" } else { "load and attach" }.into();
    Trial { check: Check { topic, found, obstacle: failure }, is_fatal }
}
