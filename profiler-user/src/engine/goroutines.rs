//! The thread that reads the goroutines of Go targets. It is a second source of events, and no one waits long for it: a
//! read of a target's memory can stall.

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use super::drain::{Handle, Order};
use crate::events::{Count, Doing, Event, Hash, Observation, Position, Rest, StackName, StackRef, UserStack};
use crate::process::{self, proc};
use crate::recorder::GoProcess;
use crate::runtimes::go::{Census, Tally};
use crate::sources;
use crate::units::{Nanos, Pid};
use crate::unwind::Method;
use crate::workers;

/// The mean time between two rounds, unless they take over one part in `REST` of that.
const PERIOD: Nanos = Nanos::from_millis(10);
const REST: u64 = 60;
const LONGEST_PAUSE: Nanos = Nanos::from_millis(500);
/// At the end, for the goroutines that have not had a look yet.
const CATCHING_UP: Nanos = Nanos::from_millis(1000);
const UNSEEN: &str = "The recording ended before bprof had seen every goroutine: record for longer.";
const REPORT_PERIOD: Nanos = Nanos::from_millis(250);
const PATIENCE: Duration = Duration::from_secs(2);

enum Message {
    Watch(GoProcess),
    /// The answer has sentences on what could not be read.
    Report {
        is_last: bool,
        answer: mpsc::Sender<Vec<String>>,
    },
}

pub struct Goroutines {
    messages: mpsc::Sender<Message>,
    /// Whether a process has been found since the last report.
    has_newcomer: Arc<AtomicBool>,
}

struct Watched {
    process: GoProcess,
    census: Census,
    /// Its PID may become another process's.
    handle: Option<proc::Handle>,
    is_readable: bool,
    /// Up to when its time has been told.
    told: Nanos,
}

impl Goroutines {
    /// The thread ends when this and all its watchers are dropped.
    pub fn spawn(drain: Handle) -> std::io::Result<Self> {
        let (sender, messages) = mpsc::channel();
        workers::spawn("bprof-go", move || run(&messages, &drain))?;
        Ok(Self { messages: sender, has_newcomer: Arc::default() })
    }

    pub fn watcher(&self) -> Box<dyn FnMut(GoProcess) + Send> {
        let (sender, has_newcomer) = (self.messages.clone(), self.has_newcomer.clone());
        Box::new(move |process| {
            let _ = sender.send(Message::Watch(process));
            has_newcomer.store(true, Ordering::SeqCst);
        })
    }

    /// After the last window: a sentence, if the recorder has found a process too late for the last report.
    pub fn note_on_latecomers(&self) -> Option<&'static str> {
        self.has_newcomer.load(Ordering::SeqCst).then_some(UNSEEN)
    }

    /// Has the time so far told to the recorder. Gives sentences on what is missing.
    pub fn report(&self, is_last: bool) -> Vec<String> {
        let (answer, answered) = mpsc::channel();
        self.has_newcomer.store(false, Ordering::SeqCst);
        let _ = self.messages.send(Message::Report { is_last, answer });
        let late = |_| vec!["Reading a Go process has stalled, so some of its goroutines' time is missing.".into()];
        answered.recv_timeout(PATIENCE).unwrap_or_else(late)
    }
}

fn run(messages: &mpsc::Receiver<Message>, drain: &Handle) {
    let (mut all, mut unreadable) = (Vec::<Watched>::new(), Vec::<(Pid, String)>::new());
    let (mut next_round, mut next_report) = (Nanos(0), Nanos(0));
    loop {
        let pause = if all.is_empty() { Duration::MAX } else { (next_round - process::now()).into() };
        match messages.recv_timeout(pause) {
            Ok(Message::Watch(process)) => {
                match Census::new(process.thread.pid, process.program.clone(), process.since) {
                    Ok(census) => all.push(Watched {
                        handle: proc::Handle::of(process.thread.pid),
                        told: process.since,
                        process,
                        census,
                        is_readable: true,
                    }),
                    Err(note) => unreadable.push((process.thread.pid, note)),
                }
            }
            Ok(Message::Report { is_last, answer }) => {
                let now = process::now();
                all.retain_mut(|it| it.round(drain));
                while is_last && all.iter().any(Watched::is_behind) && process::now() < now + CATCHING_UP {
                    all.retain_mut(|it| it.round(drain));
                }
                let mut notes = BTreeSet::from_iter(unreadable.iter().map(|(_, note)| note.clone()));
                unreadable.retain(|(pid, _)| proc::exists(pid.leader()));
                notes.extend((is_last && all.iter().any(Watched::is_behind)).then(|| UNSEEN.into()));
                drain.order(Order::Emit(
                    all.iter_mut().flat_map(|it| it.events((is_last && it.is_readable).then_some(now))).collect(),
                ));
                let _ = answer.send(notes.into_iter().collect());
            }
            Err(RecvTimeoutError::Timeout) => {
                let began = cpu_time();
                all.retain_mut(|it| it.round(drain));
                let (now, rest) = (process::now(), Nanos((cpu_time() - began).0 * REST).min(LONGEST_PAUSE));
                // At a fixed period, a wait with the same rhythm would be seen always or never.
                let mean = if all.iter().any(Watched::is_behind) { 1 } else { PERIOD.max(rest).0 };
                next_round = now + Nanos(mean / 2 + sources::random() % mean);
                if now >= next_report {
                    next_report = now + REPORT_PERIOD;
                    drain.order(Order::Emit(all.iter_mut().flat_map(|it| it.events(None)).collect()));
                }
            }
            Err(RecvTimeoutError::Disconnected) => return,
        }
    }
}

fn cpu_time() -> Nanos {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime);
    Nanos(Duration::try_from(time).unwrap_or_default().as_nanos() as u64)
}

impl Watched {
    /// False once the program has ended.
    fn round(&mut self, drain: &Handle) -> bool {
        let goes_on =
            self.process.is_current.strong_count() > 0 && self.handle.as_ref().is_some_and(proc::Handle::is_alive);
        let was_readable = std::mem::replace(&mut self.is_readable, goes_on && self.census.round().is_some());
        // Its last time is told at once, while the recorder still knows its code.
        if was_readable && !self.is_readable {
            drain.order(Order::Emit(self.events(Some(process::now()))));
        }
        goes_on
    }

    fn is_behind(&self) -> bool {
        self.is_readable && self.census.has_unseen()
    }

    fn events(&mut self, end: Option<Nanos>) -> Vec<Event> {
        let (GoProcess { thread, since, .. }, tally): (_, Tally) = (&self.process, self.census.take_tally(end));
        let now = end.unwrap_or_else(process::now);
        let within = std::mem::replace(&mut self.told, now)..now;
        let mut events = vec![Event::Thread(Hash(thread.serial.0), *thread, 0)];
        for (wait, time) in tally {
            let hash = Hash(rustc_hash::FxBuildHasher.hash_one((thread.serial, since, &wait)));
            events.push(Event::UserStack(UserStack {
                name: StackName::Hashed(hash),
                pid: thread.pid,
                // A later time would have the recorder move on past stacks that are still in the kernel's buffers.
                time: *since,
                generation: 0,
                method: Method::Tables,
                frames: wait.frames.clone(),
                rest: wait.truncation.map_or(Rest::Nothing, Rest::Truncated),
                runtime: None,
            }));
            let position =
                Position { thread: Hash(thread.serial.0), user: StackRef::Hashed(hash), kernel: StackRef::None };
            let count = Count { weight: time.0, ..Count::default() };
            events.push(Event::Count(Observation::new(position, Doing::Parked(wait.state)), count, within.clone()));
        }
        events
    }
}
