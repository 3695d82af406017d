//! A recording from its start to its last window.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::event::epoll;

use super::drain::{self, Draining, Order};
use super::goroutines::Goroutines;
use super::keeper::{Keep, Keeper};
use super::queue::{Gauges, Producer};
use super::recording;
use super::report::Outline;
use super::windows::WindowReport;
use crate::events::Event;
use crate::process::{Change, ChangeKind, proc};
use crate::profile::{Labels, Profile, Unit, notes};
use crate::recorder::{Capacity, Follow, Loader, Recorder, Window};
use crate::sources::bpf::{Bpf, Edges, Found, MakeRoom, Started};
use crate::sources::checks::Obstacle;
use crate::sources::perf_events::PerfEvents;
use crate::sources::{Filters, Plan, Rate, Source, Target, Unwind, checks};
use crate::symbols;
use crate::units::{Nanos, Pid};
use crate::workers::Worker;

/// How long an iterator waits for room in the ring, each time. Past that, the kernel marks the stacks that do not fit.
const PATIENCE_FOR_ROOM: Duration = Duration::from_secs(1);
/// And before it begins. It outlasts a stall of the recorder.
const PATIENCE_FOR_BACKLOG: Duration = Duration::from_secs(5);
/// Each thread that has ended takes memory until its window is taken.
const MAX_EXITS_IN_A_WINDOW: u64 = 4000;

/// What to record, and what to say about it.
#[derive(Clone)]
pub struct Request {
    pub plan: Plan,
    pub symbols: symbols::Options,
    /// Names the target.
    pub title: String,
    /// Whole sentences, for the profile.
    pub notes: Vec<String>,
}

pub struct Session {
    pub(super) outline: Outline,
    symbols: symbols::Options,
    began: Instant,
    draining: Option<Draining>,
    drain: drain::Handle,
    windows: mpsc::Receiver<Box<Window>>,
    edges: Option<Edges>,
    goroutines: Option<Goroutines>,
    is_stopped: bool,
    gauges: Arc<Gauges>,
    exits_before: u64,
    /// While the first of the named processes lives, `/proc` need not be asked.
    target_handle: Option<proc::Handle>,
}

impl Session {
    /// A command has to be started by the calling thread.
    pub fn start(Request { plan, symbols, title, notes }: Request) -> Result<Self> {
        let (epoll, mut found) = (epoll::create(epoll::CreateFlags::CLOEXEC)?, Vec::new());
        let (source, start, edges, mut recorder): (Box<dyn Source>, _, _, _) = match start_bpf(&plan, epoll.as_fd())? {
            Ok(Started { source, start, edges, names, tables }) => {
                let loader = Loader::new(tables, Capacity::OF_KERNEL, plan.unwind == Unwind::InKernel);
                (Box::new(source), start, Some(edges), Recorder::new(follow(&plan.target), names, Some(loader)))
            }
            Err(obstacle) => {
                if let Some(obstacle) = PerfEvents::obstacle_to(&plan, &obstacle) {
                    return Err(obstacle.into());
                }
                let (source, start) = PerfEvents::start(&plan, &obstacle, epoll.as_fd(), &mut found)?;
                (Box::new(source), start, None, Recorder::new(Follow::Everyone, PerfEvents::kernel_names(), None))
            }
        };
        let (began, outline) = (as_instant(start), outline(&plan, title, notes));
        let (mut queue, consumer) = Producer::new();
        found.into_iter().for_each(|event| queue.push(event));
        let gauges = queue.gauges.clone();
        let draining = drain::spawn(source, start, epoll, queue)?;
        let drain = draining.handle.clone();
        // A goroutine belongs to no thread, and the length of its wait is not known.
        let has_goroutines =
            plan.traces_waits() && plan.filters == Filters::default() && !matches!(plan.target, Target::Threads(_));
        let goroutines = has_goroutines.then(|| Goroutines::spawn(drain.clone())).transpose()?;
        goroutines.iter().for_each(|goroutines| recorder.watch_go_with(goroutines.watcher()));
        if plan.traces_waits() || plan.traces_calls() {
            recorder.look_at_sleepers();
        }
        let windows = recording::spawn(recorder, consumer, drain.clone())?;
        let target_handle = if let Target::Processes(pids) = &plan.target {
            pids.first().and_then(|pid| proc::Handle::of(*pid))
        } else {
            None
        };
        let mut session = Self {
            outline,
            symbols,
            began,
            draining: Some(draining),
            drain,
            windows,
            edges,
            goroutines,
            is_stopped: false,
            gauges,
            exits_before: 0,
            target_handle,
        };

        let make_room = session.make_room();
        let Found { pids, since } =
            session.edges.as_mut().map(|edges| edges.begin(&make_room)).transpose()?.unwrap_or_default();
        if plan.target != Target::Command {
            session.outline.found_by = crate::process::now();
        }
        // No hook sees such targets before they are found, which can take many milliseconds on a busy machine.
        let start = since.filter(|_| matches!(plan.target, Target::Processes(_) | Target::Threads(_)));
        session.began = start.map_or(began, as_instant);
        let found = |pid| Event::Change(Change { time: Nanos(0), pid, kind: ChangeKind::Found });
        session.drain.order(Order::Emit(pids.into_iter().map(found).collect()));
        session.drain.order(Order::Begin(start));
        Ok(session)
    }

    pub fn began(&self) -> Instant {
        self.began
    }

    pub fn stacks_taken(&self) -> u64 {
        self.gauges.stacks_taken.load(Ordering::Relaxed)
    }

    /// Whether so many threads have ended in this window that it takes much memory.
    pub fn is_window_crowded(&self) -> bool {
        self.gauges.exits.load(Ordering::Relaxed) - self.exits_before >= MAX_EXITS_IN_A_WINDOW
    }

    pub fn has_target_ended(&self) -> bool {
        !self.target_handle.as_ref().is_some_and(proc::Handle::is_alive)
            && self.outline.target.as_ref().is_some_and(Target::has_ended)
    }

    /// After an error nothing more is recorded, but what there is can still be had.
    pub fn check(&self) -> Result<()> {
        self.draining.as_ref().and_then(|draining| draining.failures.try_recv().ok()).map_or(Ok(()), Err)
    }

    pub fn keeper(&self, keep: Keep) -> Keeper {
        Keeper::new(keep, self.outline.clone(), self.symbols.clone())
    }

    pub fn window_report(&self, labels: Labels) -> WindowReport {
        WindowReport::new(self.outline.clone(), self.symbols.clone(), labels)
    }

    /// Ends the recording, and gives its last window.
    pub fn finish(mut self) -> Result<Window> {
        let _ = self.drain.order(Order::Stop).recv();
        self.is_stopped = true;
        let mut window = self.take_window()?;
        let late = self.goroutines.as_ref().and_then(Goroutines::note_on_latecomers);
        late.into_iter().for_each(|note| notes::add(&mut window.notes, note));
        let draining = self.draining.take();
        drop(self);
        // Something may have failed for lack of descriptors or memory, which the outputs need too.
        if let Some(draining) = draining.filter(|_| !window.notes.is_empty()) {
            let _ = draining.thread.join();
        }
        Ok(window)
    }

    /// All that has been recorded since the last window.
    pub fn take_window(&mut self) -> Result<Window> {
        let (make_room, mut notes) =
            (self.make_room(), self.goroutines.as_ref().map(|it| it.report(self.is_stopped)).unwrap_or_default());
        if self.edges.is_some() {
            // The iterator needs the whole ring.
            let _ = self.drain.order(Order::CatchUp).recv_timeout(PATIENCE_FOR_BACKLOG);
        }
        let failure = self.edges.as_mut().and_then(|edges| edges.end_window(&make_room).err());
        let note = |error| {
            format!(
                "The totals of threads that had not exited are missing, and so is what they still waited for: {error:#}."
            )
        };
        notes.extend(failure.map(note));
        self.drain.order(Order::EndWindow(notes));
        self.exits_before = self.gauges.exits.load(Ordering::Relaxed);
        Ok(*self.windows.recv().context("the recorder has ended unexpectedly")?)
    }

    fn make_room(&self) -> MakeRoom {
        let drain = self.drain.clone();
        Arc::new(move || _ = drain.order(Order::CatchUp).recv_timeout(PATIENCE_FOR_ROOM))
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.edges = None;
        self.drain.order(Order::Quit);
    }
}

fn start_bpf(plan: &Plan, epoll: BorrowedFd) -> Result<Result<Started, Obstacle>> {
    if let Some(obstacle) = checks::obstacle_to_bpf() {
        return Ok(Err(obstacle));
    }
    // Asking waits for a process that is stuck in an exec.
    let named = plan.target.named();
    let any_is_forbidden = move |(): &mut ()| named.into_iter().any(proc::is_forbidden);
    if Worker::new("bprof-access").call(any_is_forbidden).unwrap_or(false) {
        checks::other_users().require()?;
    }
    Bpf::start(plan, epoll).map(Ok).or_else(|error| error.downcast().map(Err))
}

fn as_instant(past: Nanos) -> Instant {
    Instant::now() - Duration::from(crate::process::now() - past)
}

fn follow(target: &Target) -> Follow {
    match target {
        Target::Command => Follow::ChildrenOf(Pid::own()),
        Target::Processes(_) | Target::Threads(_) => Follow::Found,
        Target::Name(_) | Target::Cgroup { .. } | Target::Everything => Follow::Everyone,
    }
}

fn outline(plan: &Plan, title: String, notes: Vec<String>) -> Outline {
    let mut profile = Profile { mode: plan.mode, target: title, notes, ..Profile::default() };
    profile.is_partial = plan.filters.leave_out_sleeps();
    if let Some(sampling) = &plan.sampling {
        profile.period = if let Rate::Period(period) = sampling.rate { period } else { 0 };
        if !sampling.event.is_clock() {
            profile.unit = Unit::Count(sampling.event.name().to_owned());
        }
    }
    Outline { profile, target: Some(plan.target.clone()), ..Outline::default() }
}
