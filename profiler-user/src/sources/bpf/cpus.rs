//! The perf events of each online CPU. CPUs can come and go during a recording.
//!
//! The events watch every task and the program filters: a per-task clock would start a full period in each new
//! task, and so miss short-lived ones.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::time::Duration;

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::programs::{PerfEvent, ProgramFd, TracePoint};
use memmap2::Mmap;
use perf_event::{Counter, SampleFlag};
use profiler_common::sampling::ClockPeriod;
use profiler_common::settings::CpuState;
use rustix::time::{ClockId, clock_gettime};

use super::dither::{Dither, Timer};
use super::load::prepare;
use super::maps::{self, Array, PerCpuArray};
use super::resume::Interrupts;
use super::sideband::Sideband;
use crate::sources::{self, Rate, Sampling, Sink, online_cpus};
use crate::units::Nanos;

/// A block of samples that is longer than this ends at the next tick, and needs no wake-up of its own.
const LONGEST_TIMED_BLOCK: Nanos = Nanos::from_millis(90);
/// A smaller change may be a preemption between the reads of two clocks.
const LEAST_SUSPENSION: Nanos = Nanos::from_millis(1000);

pub struct Cpus {
    sampling: Option<(Sampling, ProgramFd)>,
    interrupts: Option<Interrupts>,
    /// These two are as of the last tick.
    unsent_interrupts: Vec<u64>,
    suspended: Nanos,
    online: BTreeMap<u32, Events>,
    /// A tracepoint takes its program once, for all CPUs.
    tracepoint: Option<Counter>,
    /// If the event is a clock.
    dither: Option<Dither>,
    clocks: Array<ClockPeriod>,
}

/// Of one CPU.
struct Events {
    sampler: Option<(Counter, Timer)>,
    _interrupt: Option<(Counter, Mmap)>,
}

impl Cpus {
    pub fn new(object: &mut Ebpf, sampling: Option<&Sampling>, use_interrupts: bool) -> Result<Self> {
        let clocks = maps::take(object, "CLOCKS")?;
        let interrupts = use_interrupts.then(|| Interrupts::new(object)).transpose()?;
        let mut cpus = Self {
            sampling: None,
            interrupts,
            unsent_interrupts: Vec::new(),
            suspended: time_suspended(),
            online: BTreeMap::new(),
            tracepoint: None,
            dither: None,
            clocks,
        };
        match sampling {
            Some(sampling) if sampling.event.is_tracepoint() => {
                let program = prepare(object, "on_tracepoint", |program: &mut TracePoint| {
                    program.load()?;
                    program.fd()
                })?;
                cpus.tracepoint = Some(open(sampling, online_cpus()?[0], program)?);
            }
            Some(sampling) => {
                let program = prepare(object, "on_sample", |program: &mut PerfEvent| {
                    program.load()?;
                    program.fd()
                })?;
                cpus.sampling = Some((sampling.clone(), program.try_clone()?));
                if let (Rate::Period(period), true) = (sampling.rate, sampling.event.is_clock()) {
                    cpus.dither =
                        Some(Dither::new(period, sampling.shortest_period(), sources::random(), crate::process::now()));
                }
            }
            None => {}
        }
        Ok(cpus)
    }

    /// A CPU can leave and return between two ticks, as all but one do when the machine is suspended.
    pub fn drop_dead_events(&mut self, states: &PerCpuArray<CpuState>) -> Result<()> {
        if std::mem::replace(&mut self.suspended, time_suspended()) + LEAST_SUSPENSION < self.suspended {
            self.online.clear();
        }
        if self.interrupts.is_some() {
            let unsent = Vec::from_iter(states.get(0)?.iter().map(|cpu| cpu.unsent_interrupts));
            let before = std::mem::replace(&mut self.unsent_interrupts, unsent);
            let count = |of: &[u64], cpu: u32| of.get(cpu as usize).copied().unwrap_or(0);
            self.online.retain(|cpu, _| count(&before, *cpu) == count(&self.unsent_interrupts, *cpu));
        }
        Ok(())
    }

    /// Opens the events of the CPUs that have none. True if there were any.
    pub fn refresh(&mut self, sideband: &mut Sideband, epoll: BorrowedFd) -> Result<bool> {
        let online = online_cpus()?;
        // A CPU's events do not come back with it.
        self.online.retain(|cpu, _| online.contains(cpu));
        let new: Vec<u32> = online.into_iter().filter(|cpu| !self.online.contains_key(cpu)).collect();
        for &cpu in &new {
            // Until the next block, its samples weigh what the kernel says.
            self.clocks.set(cpu, ClockPeriod::default())?;
            let watched = sideband.watch(cpu, epoll).with_context(|| format!("cannot watch CPU {cpu} for new code"));
            match watched.and_then(|()| self.open_events(cpu)) {
                Ok(events) => drop(self.online.insert(cpu, events)),
                Err(error) if is_offline(&error) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(!new.is_empty())
    }

    fn open_events(&mut self, cpu: u32) -> Result<Events> {
        let sampling = self.sampling.as_ref().filter(|(sampling, _)| sampling.covers(cpu));
        let sampler = sampling.map(|(sampling, program)| open(sampling, cpu, program)).transpose()?;
        let interrupt = self.interrupts.as_mut().map(|interrupts| interrupts.open(cpu)).transpose()?;
        Ok(Events { sampler: sampler.map(|sampler| (sampler, Timer::default())), _interrupt: interrupt })
    }

    pub fn alarm(&self) -> Option<Nanos> {
        self.dither.as_ref().filter(|dither| dither.block <= LONGEST_TIMED_BLOCK).map(|dither| dither.due)
    }

    /// Gives the clocks another period, if that is due.
    pub fn dither(&mut self, sink: &mut dyn Sink) -> Result<()> {
        let now = crate::process::now();
        let Some(dither) = self.dither.as_mut().filter(|dither| dither.due <= now) else { return Ok(()) };
        let period = dither.next_period(now);
        for (cpu, (sampler, timer)) in self.online.iter_mut().filter_map(|(cpu, it)| Some((cpu, it.sampler.as_mut()?)))
        {
            // It fails for a CPU that has just gone.
            if set_period(sampler, period) {
                self.clocks.set(*cpu, dither.restart(timer, period, crate::process::now()))?;
            }
            sink.pace();
        }
        Ok(())
    }
}

/// Since the boot.
fn time_suspended() -> Nanos {
    let [awake, all] =
        [ClockId::Monotonic, ClockId::Boottime].map(|id| Duration::try_from(clock_gettime(id)).unwrap_or_default());
    Nanos(all.saturating_sub(awake).as_nanos() as u64)
}

fn is_offline(error: &anyhow::Error) -> bool {
    error.downcast_ref::<std::io::Error>().is_some_and(|error| error.raw_os_error() == Some(libc::ENODEV))
}

fn open(sampling: &Sampling, cpu: u32, program: &ProgramFd) -> Result<Counter> {
    let attach = || {
        let mut builder = sampling.builder();
        if sampling.event.comes_hit_by_hit() {
            builder.sample_period(1);
        }
        // A precise sample is of an earlier moment, so the kernel gives a program only the chain that it took for it.
        if builder.attrs().precise_ip() != 0 {
            builder.sample(SampleFlag::CALLCHAIN);
        }
        let mut counter = builder.any_pid().one_cpu(cpu as usize).build()?;
        counter.set_bpf(program.as_fd().as_raw_fd())?;
        counter.enable().map(|()| counter)
    };
    attach().with_context(|| format!("cannot sample {} on CPU {cpu}", sampling.event.name()))
}

/// perf-event2 has no `PERF_EVENT_IOC_PERIOD`. It restarts the event's timer.
fn set_period(event: &Counter, period: u64) -> bool {
    const PERIOD: libc::Ioctl = 0x4008_2404;
    // SAFETY: the request reads one 64-bit number.
    unsafe { libc::ioctl(event.as_raw_fd(), PERIOD, &raw const period) == 0 }
}
