//! Sampling without BPF: perf events copy each stack, and the same unwinder finishes it.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use anyhow::{Context, Result, bail};
use perf_event::events::Software;
use perf_event::{Builder, Clock, Counter, ReadFormat, SampleFlag, Sampler};
use rustix::process::Resource;

use super::checks::{self, Obstacle, Reach};
use super::kept::{self, Kept};
use super::perf_records::{self, Feed, Kallsyms, Layout, Order, Record, ask_for_changes, decode};
use super::tasks::Tasks;
use super::{Plan, Rate, Sampling, Sink, Source, Target, Unwind};
use crate::arch::perf::USER_REGISTERS;
use crate::events::{Comm, Event, KernelNames};
use crate::process::{Change, ChangeKind, proc};
use crate::profile::Mode;
use crate::units::{Nanos, Pid, Tid};

const MAX_RING_BYTES: usize = 8 << 20;
const MIN_RING_BYTES: usize = 32 << 10;
/// A record's size has 16 bits.
const MAX_STACK_BYTES: usize = 62 << 10;
/// Each sample takes the full size of a copy, however little stack there is.
const SAMPLES_IN_A_RING: usize = 32;

pub struct PerfEvents {
    rings: Vec<Sampler>,
    events: Vec<Counter>,
    layout: Layout,
    period: u64,
    order: Order<'static>,
    feed: Feed,
    kept: Kept,
    /// Samples that the records say were lost, and how many of those have been emitted.
    lost_told: u64,
    lost_emitted: u64,
    samples_read: u64,
    samples_kept: u64,
    /// Whether the events' own counts are the target's CPU time.
    measures_cpu_time: bool,
    /// What this way of sampling does not see, and how much of the CPU time that is.
    limits: String,
    unseen: Option<String>,
    fed_until: Nanos,
}

/// What the events are opened on.
enum Scope {
    Tasks(Tasks),
    Cpus { cgroup: Option<File> },
}

impl PerfEvents {
    /// What to tell the user, if the plan cannot do without BPF.
    pub fn obstacle_to(plan: &Plan, no_bpf: &Obstacle) -> Option<Obstacle> {
        match plan.target {
            _ if plan.mode != Mode::OnCpu => Some(no_bpf.clone()),
            Target::Command | Target::Processes(_) | Target::Threads(_) => None,
            Target::Everything | Target::Cgroup { .. } | Target::Name(_) => {
                let own = checks::FOR_ALL_CPUS.iter().find_map(|check| check().obstacle)?;
                // Privilege is easier to get than another kernel.
                Some(if checks::kernel_has_bpf() { no_bpf.clone() } else { own })
            }
        }
    }

    pub fn kernel_names() -> Box<dyn KernelNames> {
        Box::new(Kallsyms::of_running_kernel(None))
    }

    /// A command has to be started by the calling thread. `no_bpf` says why BPF was not used. Also gives the start.
    pub fn start(plan: &Plan, no_bpf: &Obstacle, epoll: BorrowedFd, sink: &mut dyn Sink) -> Result<(Self, Nanos)> {
        checks::own_proc().require()?;
        checks::perf_events(Reach::OwnPrograms).require()?;
        let mut sampling = plan.sampling.clone().context("this mode takes no samples")?;
        let kernel_hidden = checks::perf_events(Reach::Kernel).obstacle;
        if let Some(obstacle) = &kernel_hidden {
            let narrowed = sampling.event.user_only().filter(|event| !event.happens_in_kernel());
            sampling.event =
                narrowed.with_context(|| format!("cannot sample {}: {obstacle}", sampling.event.name()))?;
        }
        let (scope, mut kept) = Scope::of(plan)?;
        let cpus = super::online_cpus()?;
        let (rings, ring_bytes) = rings(&cpus)?;
        let stack_bytes = (ring_bytes / SAMPLES_IN_A_RING).clamp(8 << 10, MAX_STACK_BYTES);
        let sampler = || sampler(&sampling, plan.unwind, stack_bytes, kernel_hidden.is_some());
        // Code that is mapped on a CPU that is not sampled still runs on one that is.
        let mut watcher = Builder::new(Software::DUMMY);
        ask_for_changes(&mut watcher).sample(SampleFlag::TID);

        let mut events = Vec::new();
        for (cpu, ring) in cpus.iter().zip(&rings) {
            let builder = if sampling.covers(*cpu) { sampler() } else { watcher.clone() };
            let opened = scope
                .open(builder, *cpu)
                .with_context(|| format!("cannot sample {} on CPU {cpu}", sampling.event.name()))?;
            opened.iter().try_for_each(|event| redirect(event, ring))?;
            events.extend(opened);
            perf_records::wake_for_records(epoll, ring)?;
        }

        let (mut feed, start) = (Feed::default(), crate::process::now());
        if plan.target != Target::Command {
            events.iter_mut().try_for_each(Counter::enable)?;
            kept.search()?;
            for (tid, status) in scope.threads()?.into_iter().filter_map(|tid| Some((tid, proc::status(tid)?))) {
                if matches!(scope, Scope::Tasks(_)) {
                    sink.emit(Event::Change(Change { time: start, pid: status.pid, kind: ChangeKind::Found }));
                }
                feed.name(tid, Comm::new(status.name.as_bytes()));
                let leader = status.pid.leader();
                feed.name(leader, Comm::new(proc::status(leader).unwrap_or(status).name.as_bytes()));
            }
        }
        let mut unseen = Vec::from_iter(kernel_hidden.as_ref().map(|_| "time in the kernel".to_owned()));
        unseen.extend(matches!(scope, Scope::Tasks(_)).then(|| "tasks shorter than one sampling period".into()));
        unseen
            .extend((plan.unwind != Unwind::FramePointers).then(|| format!("stacks beyond {} KiB", stack_bytes >> 10)));
        let is_long_name = matches!(&plan.target, Target::Name(name) if name.len() > kept::NAME_BYTES);
        unseen.extend(is_long_name.then(|| format!("how names differ after {} bytes", kept::NAME_BYTES)));
        let unseen = if unseen.is_empty() { String::new() } else { format!(" It misses {}.", unseen.join(", ")) };
        let source = Self {
            layout: perf_records::layout_of(&sampler()),
            rings,
            events,
            period: if let Rate::Period(period) = sampling.rate { period } else { 1 },
            order: Order::default(),
            feed,
            measures_cpu_time: sampling.event.is_clock() && kept == Kept::All,
            kept,
            lost_told: 0,
            lost_emitted: 0,
            samples_read: 0,
            samples_kept: 0,
            limits: format!("This was recorded without BPF: {}.{unseen}", no_bpf.in_a_line()),
            unseen: None,
            fed_until: Nanos(0),
        };
        Ok((source, start))
    }

    fn take(&mut self, time: Nanos, record: &[u8], sink: &mut dyn Sink) -> Result<()> {
        self.fed_until = time;
        let record = decode(record, &self.layout)?;
        let is_kept = self.kept.admits(&record);
        if let Record::Sample(_) = record {
            self.samples_read += 1;
            self.samples_kept += u64::from(is_kept);
        }
        if !is_kept {
            return Ok(());
        }
        if let Record::Lost(count) = &record {
            self.lost_told += count;
            sink.emit(Event::ChangesLost);
        }
        self.feed.take(record, time, self.period, sink);
        Ok(())
    }

    /// One pass over the rings. What it finds is passed on after the next.
    fn read_round(&mut self, sink: &mut dyn Sink) -> Result<()> {
        let until = crate::process::now();
        for ring in &mut self.rings {
            while let Some(record) = perf_records::next_record(ring) {
                let time = self.layout.time(&record);
                self.order.add(time, record.into());
                sink.pace();
                // A ring that fills as fast as it is read must not keep us here.
                if time > until {
                    break;
                }
            }
        }
        let lost = self.lost_told;
        self.order.end_round().into_iter().try_for_each(|(time, record)| self.take(time, &record, sink))?;
        if self.lost_told > lost { self.kept.search() } else { Ok(()) }
    }
}

impl Source for PerfEvents {
    fn drain(&mut self, sink: &mut dyn Sink) -> Result<bool> {
        if sink.has_room() { self.read_round(sink).map(|()| true) } else { Ok(false) }
    }

    fn tick(&mut self, sink: &mut dyn Sink) -> Result<()> {
        self.drain(sink)?;
        sink.emit(Event::Tick(self.fed_until));
        Ok(())
    }

    fn stop(&mut self, _: Nanos, sink: &mut dyn Sink) -> Result<()> {
        Ok(self.events.iter_mut().try_for_each(|event| event.disable().map(|()| sink.pace()))?)
    }

    fn flush(&mut self, sink: &mut dyn Sink) -> Result<()> {
        self.read_round(sink)?;
        self.read_round(sink)?;
        self.feed.end_window();
        let (mut measured, mut lost) = (0, 0);
        for event in &mut self.events {
            let reading = event.read_full()?;
            (measured, lost) = (measured + reading.count(), lost + reading.lost().unwrap_or(0));
            sink.pace();
        }
        // A loss is told of only before the next record, and none may come.
        let lost = self.lost_told.max(lost);
        if let new @ 1.. = lost.saturating_sub(std::mem::replace(&mut self.lost_emitted, lost)) {
            // The rings hold others' samples too, so only the target's share of a loss is its own.
            let own = (new * (self.samples_kept + 1)).div_ceil(self.samples_read + 1);
            sink.emit(Event::Lost(self.feed.weight_of(own, self.period)));
        }
        let unseen = measured.saturating_sub(self.feed.weight + self.feed.weight_of(lost, self.period));
        self.unseen = (self.measures_cpu_time && unseen > measured / 50).then(|| {
            let (share, seconds) = (100.0 * unseen as f64 / measured as f64, measured as f64 / 1e9);
            format!("{share:.0}% of the target's {seconds:.3} s of CPU time is therefore not shown.")
        });
        Ok(())
    }

    fn notes(&mut self) -> Vec<String> {
        [self.limits.clone()].into_iter().chain(self.unseen.clone()).collect()
    }
}

impl Scope {
    fn of(plan: &Plan) -> Result<(Self, Kept)> {
        Ok(match &plan.target {
            Target::Processes(pids) => {
                let mut tasks = Tasks::processes(pids, plan.follows_children)?;
                let only =
                    tasks.pass_to_children_if_need_be().then(|| Kept::Only(Some(pids.iter().copied().collect())));
                (Self::Tasks(tasks), only.unwrap_or(Kept::All))
            }
            Target::Threads(tids) => (Self::Tasks(Tasks::threads(tids)?), Kept::All),
            Target::Cgroup { folder, .. } => (Self::Cpus { cgroup: Some(File::open(folder)?) }, Kept::AllOthers),
            Target::Everything => (Self::Cpus { cgroup: None }, Kept::AllOthers),
            Target::Name(name) => (Self::Cpus { cgroup: None }, Kept::named(name, plan.follows_children)),
            Target::Command => {
                let tasks = Tasks::at_exec(Tid(rustix::thread::gettid().as_raw_pid() as u32), true);
                (Self::Tasks(tasks), if plan.follows_children { Kept::All } else { Kept::Only(None) })
            }
        })
    }

    fn open(&self, mut builder: Builder, cpu: u32) -> io::Result<Vec<Counter>> {
        builder.one_cpu(cpu as usize);
        let cgroup = match self {
            Self::Tasks(tasks) => return tasks.open(&mut builder),
            Self::Cpus { cgroup: None } => return Ok(vec![builder.any_pid().build()?]),
            Self::Cpus { cgroup: Some(cgroup) } => cgroup,
        };
        // A process can map its code outside the cgroup and then enter it, so changes are watched everywhere.
        let mut watcher = Builder::new(Software::DUMMY);
        ask_for_changes(&mut watcher).sample(SampleFlag::TID).one_cpu(cpu as usize).any_pid();
        let mut sampler: Builder = builder;
        sampler.mmap(false).mmap2(false).comm(false).comm_exec(false).task(false).observe_cgroup(cgroup);
        Ok(vec![sampler.build()?, watcher.build()?])
    }

    /// Those that run already.
    fn threads(&self) -> Result<Vec<Tid>> {
        if let Self::Tasks(tasks) = self {
            return Ok(tasks.tids.clone());
        }
        Ok(procfs::process::all_processes()?.flatten().flat_map(|it| proc::threads(Pid(it.pid as u32))).collect())
    }
}

fn sampler(sampling: &Sampling, unwind: Unwind, stack_bytes: usize, kernel_hidden: bool) -> Builder<'static> {
    let mut builder = sampling.builder();
    ask_for_changes(&mut builder).sample(SampleFlag::TID | SampleFlag::CALLCHAIN);
    builder.exclude_callchain_kernel(kernel_hidden);
    // With a fixed period, asking for it would make such an event sample every hit.
    if matches!(sampling.rate, Rate::Hertz(_)) || !sampling.event.comes_hit_by_hit() {
        builder.sample(SampleFlag::PERIOD);
    }
    if unwind != Unwind::FramePointers {
        builder.sample(SampleFlag::REGS_USER | SampleFlag::STACK_USER).exclude_callchain_user(true);
        builder.sample_regs_user(USER_REGISTERS).sample_stack_user(stack_bytes as u32);
    }
    // Before Linux 6.0, only records tell of losses.
    if Builder::new(Software::DUMMY).read_format(ReadFormat::LOST).build().is_ok() {
        builder.read_format(ReadFormat::LOST);
    }
    builder
}

/// A ring for each CPU, as large as the user may lock, and their size. Each record wakes their reader.
fn rings(cpus: &[u32]) -> Result<(Vec<Sampler>, usize)> {
    let free = (checks::sysctl("perf_event_mlock_kb").unwrap_or(0) as usize) << 10;
    let lockable = rustix::process::getrlimit(Resource::Memlock).current.unwrap_or(u64::MAX) as usize / cpus.len();
    let mut bytes = 1 << free.saturating_add(lockable).clamp(MIN_RING_BYTES, MAX_RING_BYTES).ilog2();
    while bytes >= MIN_RING_BYTES {
        let ring = |cpu: &u32| {
            let mut owner = Builder::new(Software::DUMMY);
            owner.one_cpu(*cpu as usize).clockid(Clock::MONOTONIC).wakeup_watermark(1).build()?.sampled(bytes)
        };
        match cpus.iter().map(ring).collect() {
            Ok(rings) => return Ok((rings, bytes)),
            Err(error) if matches!(io::Error::raw_os_error(&error), Some(libc::EPERM | libc::ENOMEM)) => bytes /= 2,
            Err(error) => return Err(error).context("cannot make a buffer for samples"),
        }
    }
    bail!("there is no locked memory left for samples. End other profilers, or raise `ulimit -l`")
}

/// perf-event2 has no `PERF_EVENT_IOC_SET_OUTPUT`.
fn redirect(event: &Counter, ring: &Sampler) -> io::Result<()> {
    const SET_OUTPUT: libc::Ioctl = 0x2405;
    // SAFETY: the request takes a descriptor, and no memory.
    match unsafe { libc::ioctl(event.as_raw_fd(), SET_OUTPUT, ring.as_raw_fd()) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
