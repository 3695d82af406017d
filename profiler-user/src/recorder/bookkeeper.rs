//! Enters weights into the present window, and keeps the threads and stacks that they refer to from one to the next.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use profiler_common::records::MAX_SENT;

use super::causes::Causes;
use super::gil::GilWaits;
use super::kernel_stacks::{KernelStacks, KernelTrace};
use super::mapping::Mapping;
use super::monitors::{MonitorWaits, Release};
use super::objects::RawObject;
use super::reason;
use super::recent::Recent;
use super::tables::{Activity, Tables, Transfer};
use super::totals::Totals;
use super::unsampled::Unsampled;
use super::window::{self, Window};
use crate::events::{
    CallSummary, Count, Doing, Hash, Interval, KernelNames, Observation, Position, Role, StackName, StackRef, Thread,
    ThreadSerial, ThreadTotals, WindowEnd,
};
use crate::profile::{LocationId, Object, Reason, Slowest, StackId, State, Trace, Truncation, Waker, WakerKind};
use crate::units::{Nanos, Pid, VirtualAddress};

/// How long an exited thread is remembered: a wait that it ended is reported only when the waiter runs.
const AFTERLIFE: Nanos = Nanos::from_millis(3000);
/// Far more than the kernel remembers: its counts come two ticks late, and a waker's stack is used only when the waiter runs.
const STACKS_KEPT: usize = 12 * MAX_SENT;
const LOST: Trace = Trace { stack: StackId::EMPTY, truncation: Some(Truncation::Lost) };

pub struct Bookkeeper {
    window: Window,
    threads: Recent<Hash, Thread>,
    user: Recent<StackName, Trace>,
    /// Those that the kernel programs send again once they have forgotten them.
    resent: Recent<Hash, Trace>,
    resent_received: usize,
    objects: Recent<Hash, RawObject>,
    objects_received: usize,
    pub kernel: KernelStacks,
    causes: Causes,
    gil: GilWaits,
    monitors: MonitorWaits,
    totals: Totals,
    unsampled: Unsampled,
    /// Threads that have exited, with the time of the tick before.
    exited: VecDeque<(Nanos, ThreadSerial)>,
    last_tick: Nanos,
    pub stacks_taken: u64,
    pub exits: u64,
}

impl Bookkeeper {
    pub fn new(names: Box<dyn KernelNames>) -> Self {
        Self {
            window: Window::default(),
            threads: Recent::default(),
            user: Recent::default(),
            resent: Recent::default(),
            resent_received: 0,
            objects: Recent::default(),
            objects_received: 0,
            kernel: KernelStacks::new(names),
            causes: Causes::default(),
            gil: GilWaits::default(),
            monitors: MonitorWaits::default(),
            totals: Totals::default(),
            unsampled: Unsampled::default(),
            exited: VecDeque::new(),
            last_tick: Nanos(0),
            stacks_taken: 0,
            exits: 0,
        }
    }

    pub fn thread(&mut self, hash: Hash, thread: Thread, pointer: u64) {
        self.threads.insert(hash, thread);
        self.gil.introduce(thread, pointer);
        if let Some(since) = thread.profiled_since {
            self.causes.introduce(thread.serial, since);
        }
    }

    pub fn name_threads(&mut self, names: Vec<(Thread, Arc<str>)>) {
        self.window
            .thread_names
            .extend(names.into_iter().map(|(thread, name)| ((thread.serial, thread.thread_name), name)));
    }

    pub fn kernel_stack(&mut self, hash: Hash, addresses: &[VirtualAddress]) {
        self.kernel.add(hash, addresses, &mut self.window.tables);
    }

    pub fn user_stack(&mut self, name: StackName, is_resent: bool, trace: impl FnOnce(&mut Tables) -> Trace) {
        let trace = trace(&mut self.window.tables);
        let (StackName::Hashed(hash), true) = (name, is_resent) else { return self.user.insert(name, trace) };
        self.resent.insert(hash, trace);
        self.resent_received += 1;
        if self.resent_received.is_multiple_of(STACKS_KEPT) {
            self.resent.age(|_| {});
        }
    }

    /// `variable` is a futex's address, if that lies in the data of this mapping's file.
    pub fn object(&mut self, hash: Hash, object: Object, variable: Option<(VirtualAddress, &Mapping)>) {
        let variable = variable.map(|(address, mapping)| self.window.tables.native_frame_id(address, Some(mapping)));
        self.objects.insert(hash, RawObject { object: object.into(), variable });
        // The kernel remembers no more than so many, and sends the others again.
        self.objects_received += 1;
        if self.objects_received.is_multiple_of(MAX_SENT) {
            self.objects.age(|_| {});
        }
    }

    pub fn count(&mut self, observation: &Observation, count: &Count, time: Range<Nanos>) {
        if let Some(activity) = self.activity(observation) {
            self.window.tally.add_within(activity, observation.is_sampled, count, time);
            self.note_stacks(observation, count);
        }
    }

    pub fn interval(&mut self, interval: &Interval) {
        let Some(activity) = self.activity(&interval.observation) else { return };
        if interval.is_on_timeline || interval.is_unfinished {
            let missed = self.unsampled.before(self.window.tables.thread(activity.identity), interval);
            if missed > 0 {
                self.window.tally.add_missed(activity, missed);
            }
        }
        match self.monitors.add(activity, interval, &self.window.tables) {
            Release::Itself => self.enter(activity, interval),
            Release::Held(due, length) => {
                due.iter().for_each(|(activity, interval)| self.enter(*activity, interval));
                length.into_iter().for_each(|it| self.window.tally.add_length(activity, it, interval.count.intervals));
            }
        }
    }

    fn enter(&mut self, activity: Activity, interval: &Interval) {
        let is_part = interval.is_unfinished || interval.began != interval.span.start;
        let (thread, tally) = (self.window.tables.thread(activity.identity).serial, &mut self.window.tally);
        if activity.state.is_for_gil() {
            self.gil.add(thread, activity, interval, tally);
        } else if is_part {
            if interval.is_counted {
                tally.add_part(thread, activity, interval);
            }
        } else {
            if interval.is_wanted {
                tally.add_length(activity, interval.span.end - interval.span.start, interval.count.intervals);
            }
            if interval.is_counted {
                tally.add(activity, interval, &interval.count);
            }
        }
        if interval.is_counted {
            self.note_stacks(&interval.observation, &interval.count);
        }
        if interval.is_on_timeline || interval.is_unfinished {
            self.causes.add(activity, interval, &self.window.tables);
        }
        if let (Doing::InCall(call), true) = (interval.observation.doing, interval.is_slowest) {
            let slowest = Slowest { identity: activity.identity, trace: activity.trace };
            window::offer_slowest(&mut self.window.slowest, call, (interval.span.end - interval.span.start).0, slowest);
        }
    }

    pub fn thread_totals(&mut self, totals: &ThreadTotals) {
        let thread = self.thread_by(totals.thread);
        self.totals.add_thread(thread, totals, &mut self.window);
        if totals.is_exiting {
            self.exits += 1;
            self.exited.push_back((self.last_tick.max(thread.profiled_since.unwrap_or_default()), thread.serial));
        }
    }

    pub fn call_totals(&mut self, summary: CallSummary) {
        self.totals.add_calls(summary, &mut self.window);
    }

    pub fn unanswered(&mut self, pid: Pid, count: u64) {
        self.window.unanswered.insert(pid.0, count);
    }

    pub fn lost(&mut self, weight: u64) {
        let identity = self.window.tables.identity(window::unknown_thread());
        let activity = Activity { identity, trace: LOST, state: State::Running, waker: None, object: None };
        self.window.tally.add_weight(activity, false, &Count { weight, ..Count::default() });
    }

    pub fn tick(&mut self, now: Nanos) {
        self.causes.tick(now, &mut self.window.explanations);
        self.last_tick = now;
        while let Some((_, serial)) = self.exited.pop_front_if(|(time, _)| *time + AFTERLIFE < now) {
            self.causes.forget(serial, &mut self.window.explanations);
            for role in [Role::Sample, Role::Wait, Role::Waker] {
                self.user.remove(&StackName::Latest(serial, role));
            }
        }
    }

    /// Takes the window, and starts afresh with only what that one used.
    pub fn end_window(&mut self, WindowEnd { span, is_last, notes }: WindowEnd) -> Window {
        self.monitors.end_window().iter().for_each(|(activity, interval)| self.enter(*activity, interval));
        self.causes.end_window(&mut self.window.explanations);
        self.unsampled.end_window();
        self.gil.end_window(is_last, &mut self.window.tally);
        let mut ended = Window { span, notes, ..std::mem::take(&mut self.window) };
        self.totals.end_window(&mut ended);
        if !is_last {
            // A shell's timeline would otherwise name every child that it has ever waited for.
            let present = self.causes.threads();
            let rename = |thread: Thread| match present.contains(&thread.serial) {
                true => thread,
                false => thread.merged(),
            };
            let transfer = &mut Transfer::new(&ended.tables, &mut self.window.tables, &rename);
            self.threads.age(|_| {});
            self.user.age(|trace| *trace = transfer.trace(*trace));
            self.resent.age(|trace| *trace = transfer.trace(*trace));
            self.resent_received = 0;
            self.objects.age(|object| *object = transfer.object(object));
            self.kernel.age(transfer);
            self.causes.age(transfer);
        }
        ended
    }

    pub fn cached(&self) -> usize {
        self.threads.len()
            + self.user.len()
            + self.resent.len()
            + self.objects.len()
            + self.kernel.len()
            + self.causes.len()
            + self.totals.len()
            + self.unsampled.len()
    }

    fn note_stacks(&mut self, observation: &Observation, count: &Count) {
        self.stacks_taken += count.stacks;
        match observation.position.user {
            StackRef::None | StackRef::Lost => {}
            StackRef::Latest | StackRef::HashedCopy(_) => self.window.unwinding.in_user_space += count.stacks,
            StackRef::Hashed(_) => self.window.unwinding.in_kernel += count.stacks,
        }
    }

    fn thread_by(&mut self, hash: Hash) -> Thread {
        self.threads.get(&hash).map_or_else(window::unknown_thread, |thread| *thread)
    }

    /// `latest` is what `StackRef::Latest` means.
    fn user_trace(&mut self, stack: StackRef, latest: StackName) -> Trace {
        let name = match stack {
            StackRef::None => return Trace::default(),
            StackRef::Lost => return LOST,
            StackRef::Hashed(hash) if let Some(trace) = self.resent.get(&hash) => return *trace,
            StackRef::Hashed(hash) | StackRef::HashedCopy(hash) => StackName::Hashed(hash),
            StackRef::Latest => latest,
        };
        self.user.get(&name).map_or(LOST, |trace| *trace)
    }

    /// None for a sample of a CPU that had nothing to do.
    fn activity(&mut self, &Observation { position, doing, waker, object, gil, .. }: &Observation) -> Option<Activity> {
        let (thread, is_running) = (self.thread_by(position.thread), matches!(doing, Doing::Running));
        let role = if is_running { Role::Sample } else { Role::Wait };
        let user = self.user_trace(position.user, StackName::Latest(thread.serial, role));
        let (kernel, tables) = (self.kernel.get(position.kernel), &mut self.window.tables);
        if thread.profiled_since.is_none() && !kernel.facts.serves_interrupt {
            return None;
        }
        let state = match doing {
            Doing::Running => State::Running,
            Doing::Runnable => State::Runnable,
            Doing::Blocked(_) if gil.is_some() => State::Blocked { reason: Reason::Gil, uninterruptible: false },
            Doing::Blocked(sleep) => reason::blocked(&sleep, &kernel.facts),
            Doing::InCall(call) => State::InCall(tables.call_id(call)),
            Doing::Parked(state) => state,
        };
        let trace = join(tables, user, kernel, if is_running { kernel.frames() } else { kernel.frames_of_wait() });
        let identity = tables.identity(thread);
        let object = match (gil, doing) {
            (Some(_), Doing::InCall(_)) => Some(RawObject { object: Object::gil().into(), variable: None }),
            _ => object.and_then(|hash| self.objects.get(&hash).cloned()),
        };
        let object = object.map(|object| tables.objects.id(object, trace.stack));
        let is_exiting = matches!(doing, Doing::Blocked(sleep) if sleep.is_exiting);
        let waker = waker.map(|waker| self.waker(waker, thread.serial, is_exiting));
        let waker =
            gil.filter(|_| state.is_waiting()).and_then(|pointer| self.gil_holder(thread, pointer, waker)).or(waker);
        Some(Activity { identity, trace, state, waker, object })
    }

    /// It takes the place of the timer that ends most sleeps for the GIL. None if the holder itself ended this one.
    fn gil_holder(&mut self, waiter: Thread, pointer: u64, waker: Option<Waker>) -> Option<Waker> {
        if waker.is_some_and(|waker| matches!(waker.kind, WakerKind::Profiled | WakerKind::NotProfiled)) {
            return None;
        }
        let holder = self.gil.holder(waiter.pid, pointer).filter(|holder| holder.serial != waiter.serial);
        let kind = if holder.is_some() { WakerKind::Profiled } else { WakerKind::Unknown };
        Some(Waker { kind, identity: holder.map(|it| self.window.tables.identity(it)), trace: Trace::default() })
    }

    fn waker(&mut self, position: Position, waiter: ThreadSerial, is_exiting: bool) -> Waker {
        let Some(&mut thread) = self.threads.get(&position.thread) else {
            return Waker { kind: WakerKind::Unknown, identity: None, trace: Trace::default() };
        };
        let user = self.user_trace(position.user, StackName::Latest(waiter, Role::Waker));
        let (kernel, tables) = (self.kernel.get(position.kernel), &mut self.window.tables);
        if kernel.facts.serves_interrupt && !is_exiting {
            // The task that the interrupt happened to land on has no part in it.
            let kind = if kernel.facts.runs_timer { WakerKind::Timer } else { WakerKind::Interrupt };
            let trace = join(tables, Trace::default(), kernel, kernel.frames_of_interrupt());
            return Waker { kind, identity: None, trace };
        }
        let kind = match (is_exiting, thread.profiled_since) {
            (true, _) => WakerKind::Exit,
            (false, Some(_)) => WakerKind::Profiled,
            (false, None) => WakerKind::NotProfiled,
        };
        Waker { kind, identity: Some(tables.identity(thread)), trace: join(tables, user, kernel, kernel.frames()) }
    }
}

/// Half a stack would look like a whole one, so if either half is lost, all of it is.
fn join(tables: &mut Tables, user: Trace, kernel: &KernelTrace, frames: &[LocationId]) -> Trace {
    if kernel.truncation == Some(Truncation::Lost) || user == LOST {
        return LOST;
    }
    let outer =
        if kernel.truncation.is_some() { Trace { stack: StackId::EMPTY, truncation: kernel.truncation } } else { user };
    Trace { stack: tables.stacks.extend(outer.stack, frames.iter().copied()), ..outer }
}
