//! Counts events without sampling them. It needs no BPF, and on the user's own programs no privilege.

use std::fs::File;
use std::io;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use super::checks::{self, Reach};
use super::event::{Event, Support};
use super::tasks::Tasks;
use crate::profile::counts::{Absence, Counter, Reading, Run};

pub enum Scope {
    Tasks(Tasks),
    Cpus { cpus: Vec<usize>, cgroup: Option<File>, apart: bool },
}

/// The kernel's counters that add up to one figure.
struct Tally {
    event: Event,
    cpu: Option<usize>,
    parts: Result<Vec<perf_event::Counter>, Absence>,
}

pub struct Counters {
    tallies: Vec<Tally>,
    start: Instant,
    pub notes: Vec<String>,
}

impl Counters {
    /// They count from now on, or from the exec of a command that waits for it.
    pub fn start(events: &[Event], scope: &Scope) -> Result<Self> {
        let reach = if matches!(scope, Scope::Tasks(_)) { Reach::OwnPrograms } else { Reach::AllCpus };
        checks::perf_events(reach).require()?;
        if let Scope::Cpus { cgroup: Some(_), .. } = scope {
            ensure!(
                open(&Event::cpu_clock(), scope, None)?.is_ok(),
                "this cgroup lacks the perf_event controller: it may be mounted for cgroup v1. Use -p instead"
            );
        }
        let kernel_hidden = checks::perf_events(Reach::Kernel).obstacle;
        let mut tallies = Vec::new();
        for asked in events {
            let event = if kernel_hidden.is_some() { asked.user_only() } else { Some(asked.clone()) };
            let cpus = match scope {
                Scope::Cpus { cpus, apart: true, .. } => {
                    asked.package_cpus().unwrap_or(cpus).iter().copied().map(Some).collect()
                }
                _ => vec![None],
            };
            for cpu in cpus {
                let parts = match &event {
                    // Without the kernel these would read 0, as if they had never happened.
                    Some(event) if kernel_hidden.is_none() || !asked.happens_in_kernel() => open(event, scope, cpu)?,
                    _ => Err(Absence::NotPermitted),
                };
                let event = event.clone().filter(|_| parts.is_ok() && !asked.is_clock()).unwrap_or(asked.clone());
                tallies.push(Tally { event, cpu, parts });
            }
        }
        let note = |obstacle: checks::Obstacle| format!("Only user space was counted: {}.", obstacle.in_a_line());
        let notes = kernel_hidden.filter(|_| !events.is_empty()).map(note).into_iter().collect();
        let start = Instant::now();
        for tally in &mut tallies {
            let waits = matches!(scope, Scope::Tasks(tasks) if tasks.from_exec);
            if !waits || tally.event.package_cpus().is_some() {
                tally.parts.iter_mut().flatten().try_for_each(perf_event::Counter::enable)?;
            }
        }
        Ok(Self { tallies, start, notes })
    }

    /// The totals since the start.
    pub fn read(&mut self) -> Result<Run> {
        let elapsed = self.start.elapsed();
        let counters = self.tallies.iter_mut().map(Tally::read).collect::<io::Result<_>>();
        Ok(Run { counters: counters.context("cannot read the counters")?, elapsed, cpu_time: None })
    }
}

impl Tally {
    fn read(&mut self) -> io::Result<Counter> {
        let read = |part: &mut perf_event::Counter| {
            let part = part.read_count_and_time()?;
            Ok(Reading { count: part.count, enabled_ns: part.time_enabled, running_ns: part.time_running })
        };
        let reading = match &mut self.parts {
            Ok(parts) => Ok(parts.iter_mut().map(read).sum::<io::Result<_>>()?),
            Err(absence) => Err(*absence),
        };
        Ok(Counter {
            event: self.event.name().into(),
            meaning: self.event.encoding().generic_name(),
            scale: self.event.scale().map(|(scale, unit)| (scale, unit.into())),
            cpu: self.cpu,
            reading,
        })
    }
}

fn open(event: &Event, scope: &Scope, only: Option<usize>) -> Result<Result<Vec<perf_event::Counter>, Absence>> {
    let on_cpus = |cpus: &[usize], cgroup: Option<&File>| {
        let chosen = cpus.iter().filter(|cpu| only.is_none_or(|only| only == **cpu) && event.exists_on(**cpu));
        let open_on = |cpu: &usize| {
            let mut builder: perf_event::Builder = event.builder();
            builder.any_pid().one_cpu(*cpu);
            if let Some(cgroup) = cgroup {
                builder.observe_cgroup(cgroup);
            }
            builder.build()
        };
        chosen.map(open_on).collect::<io::Result<Vec<_>>>()
    };
    let opened = match (event.package_cpus(), scope) {
        (Some(cpus), _) => on_cpus(cpus, None),
        (None, Scope::Cpus { cpus, cgroup, .. }) => on_cpus(cpus, cgroup.as_ref()),
        (None, Scope::Tasks(tasks)) => tasks.open(&mut event.builder()),
    };
    match opened {
        Ok(parts) if parts.is_empty() && matches!(scope, Scope::Cpus { .. }) => Ok(Err(Absence::NotSupported)),
        Ok(parts) => Ok(Ok(parts)),
        Err(error) => match Support::from_error(&error) {
            Some(Support::Missing) => Ok(Err(Absence::NotSupported)),
            Some(_) => Ok(Err(Absence::NotPermitted)),
            None => Err(error).with_context(|| format!("cannot count {}", event.name())),
        },
    }
}
