//! The recorder, given a list of events. No kernel and no clock take part, so every answer is exact.

mod address_spaces;
mod causes;
mod gil;
mod objects;
mod reasons;
mod tables;
mod thinning;
mod totals;
mod windows;

use std::ops::Range;
use std::sync::{Arc, Mutex};

use bprof::engine::Outline;
use bprof::events::*;
use bprof::process::{Change, ChangeKind, FileId, Region};
use bprof::profile::{IdentityId, LocationId, Mode, Profile, Sample, State, Trace};
use bprof::recorder::{Answer, Follow, Job, JobRunner, Loader, Recorder, Window};
use bprof::symbols::{KernelSymbol, Options};
use bprof::units::{FileOffset, Nanos, Pid, Tid, VirtualAddress};
use bprof::unwind::Method;
use profiler_common::sampling::Ledger;

use crate::made::MS;

/// The parent of the recorded command. Like all PIDs here, it is above any that a kernel gives out.
const BPROF_PID: Pid = Pid(5_000_000);

/// Times are in milliseconds.
struct Replay {
    recorder: Recorder,
    runner: JobRunner,
    /// Answers a job in place of the runner, if it wants to.
    world: fn(&Job) -> Option<Answer>,
    kernel: Functions,
    threads: Vec<(Hash, Thread)>,
    windows: Vec<Window>,
    edge: u64,
    last_hash: u64,
}

/// Each takes 16 addresses.
#[derive(Clone, Default)]
struct Functions(Arc<Mutex<Vec<String>>>);

impl KernelNames for Functions {
    fn symbol_at(&mut self, address: VirtualAddress) -> Option<KernelSymbol> {
        Some(KernelSymbol { name: self.0.lock().unwrap()[address.0 as usize / 16].clone(), module: None })
    }
}

impl Replay {
    fn new() -> Self {
        Self::with_loader(None)
    }

    fn with_loader(loader: Option<Loader>) -> Self {
        let kernel = Functions::default();
        let recorder = Recorder::new(Follow::ChildrenOf(BPROF_PID), Box::new(kernel.clone()), loader);
        let (runner, threads) = (JobRunner::new(false), Vec::new());
        Self { recorder, runner, world: |_| None, threads, kernel, windows: Vec::new(), edge: 0, last_hash: 0 }
    }

    fn push(&mut self, event: Event) {
        self.recorder.push(event);
        self.windows.extend(self.recorder.run(|job| (self.world)(&job).unwrap_or_else(|| self.runner.run(job))));
    }

    fn next_hash(&mut self) -> Hash {
        self.last_hash += 1;
        Hash(self.last_hash)
    }

    /// The only thread of a new process.
    fn thread(&mut self, name: &str) -> Hash {
        self.thread_since(name, Some(0))
    }

    fn thread_since(&mut self, name: &str, since: Option<u64>) -> Hash {
        let (hash, name) = (self.next_hash(), Comm::new(name.as_bytes()));
        let (serial, pid, profiled_since) = (ThreadSerial(hash.0), pid_of(hash), since.map(Nanos::from_millis));
        let thread = Thread {
            serial,
            pid,
            tid: pid.leader(),
            process_name: name,
            thread_name: name,
            profiled_since,
            ..Thread::default()
        };
        self.threads.push((hash, thread));
        self.push(Event::Thread(hash, thread, 0));
        hash
    }

    /// As a source does in each window.
    fn send_threads_again(&mut self) {
        self.threads.clone().into_iter().for_each(|(hash, thread)| self.push(Event::Thread(hash, thread, 0)));
    }

    /// In these kernel functions, outermost first.
    fn at(&mut self, thread: Hash, functions: &str) -> Position {
        let address = |name: &str| {
            let mut known = self.kernel.0.lock().unwrap();
            known.push(name.into());
            VirtualAddress(known.len() as u64 * 16 - 8)
        };
        let addresses = functions.split_whitespace().rev().map(address).collect();
        let hash = self.next_hash();
        self.push(Event::KernelStack(hash, addresses));
        Position { thread, user: StackRef::None, kernel: StackRef::Hashed(hash) }
    }

    fn wait(&mut self, thread: Hash, site: &str, time: Range<u64>, waker: Option<Hash>) {
        let wait = self.blocked(thread, site, time, waker);
        self.push(Event::Interval(wait));
    }

    fn blocked(&mut self, thread: Hash, site: &str, time: Range<u64>, waker: Option<Hash>) -> Interval {
        let waker = waker.map(|waker| self.at(waker, "wake"));
        let mut wait = interval(self.at(thread, site), Doing::Blocked(Sleep::default()), time);
        wait.observation.waker = waker;
        wait
    }

    /// A CPU sample that stands for `weight`.
    fn sample(&mut self, thread: Hash, site: &str, time: u64, weight: u64) {
        let sample = interval(self.at(thread, site), Doing::Running, time..time);
        self.push(Event::Interval(Interval { count: count(weight), ..sample }));
    }

    /// Running, runnable and blocked since the start, all of it with stacks of its own.
    fn totals(&mut self, thread: Hash, times: [u64; 3]) {
        let ledgers = times.map(|time| Ledger { total_ns: time * MS, ..Ledger::default() });
        self.ledgers(thread, ledgers, false);
    }

    fn ledgers(&mut self, thread: Hash, ledgers: [Ledger; 3], is_exiting: bool) {
        let elapsed = ledgers.map(|ledger| Nanos(ledger.total_ns));
        self.push(Event::ThreadTotals(Box::new(ThreadTotals { thread, is_exiting, elapsed, ledgers })));
    }

    fn change(&mut self, process: Hash, time: u64, kind: ChangeKind) {
        self.push(Event::Change(Change { time: Nanos::from_millis(time), pid: pid_of(process), kind }));
    }

    /// A process that bprof started.
    fn command(&mut self, name: &str, time: u64) -> Hash {
        let process = self.thread(name);
        self.change(process, time, ChangeKind::Forked { parent: BPROF_PID });
        self.change(process, time, ChangeKind::Executed);
        process
    }

    /// A CPU sample of 1 ms in user code.
    fn user_sample(&mut self, process: Hash, time: u64, frames: &[u64], rest: Rest) {
        let (hash, frames) = (self.next_hash(), frames.iter().copied().map(VirtualAddress).collect());
        let (name, pid, time) = (StackName::Hashed(hash), pid_of(process), Nanos::from_millis(time));
        self.push(Event::UserStack(UserStack {
            name,
            pid,
            time,
            generation: 1,
            method: Method::Tables,
            frames,
            rest,
            runtime: None,
        }));
        let position = Position { thread: process, user: StackRef::Hashed(hash), kernel: StackRef::None };
        self.push(Event::Count(Observation::new(position, Doing::Running), count(1), time..time));
    }

    fn end_window(&mut self, time: u64) -> Window {
        let span = Nanos::from_millis(std::mem::replace(&mut self.edge, time))..Nanos::from_millis(time);
        self.push(Event::Tick(span.end));
        self.push(Event::WindowEnd(WindowEnd { span, is_last: false, notes: Vec::new() }));
        self.windows.pop().unwrap()
    }

    /// Ends a window, and describes its samples.
    fn finish(&mut self, mode: Mode, time: u64) -> Vec<String> {
        lines(&outline(mode).of_one_window(self.end_window(time), Options::default()))
    }
}

fn outline(mode: Mode) -> Outline {
    Outline { profile: Profile { mode, ..Profile::default() }, ..Outline::default() }
}

fn pid_of(thread: Hash) -> Pid {
    Pid(BPROF_PID.0 + thread.0 as u32)
}

fn count(weight: u64) -> Count {
    Count { weight: weight * MS, intervals: Count::ONE, stacks: 1, max_ns: weight * MS }
}

fn interval(position: Position, doing: Doing, time: Range<u64>) -> Interval {
    let span = Nanos::from_millis(time.start)..Nanos::from_millis(time.end);
    Interval {
        observation: Observation::new(position, doing),
        count: count(time.end - time.start),
        began: span.start,
        span,
        is_unfinished: false,
        is_counted: true,
        is_wanted: !matches!(doing, Doing::Running),
        is_on_timeline: true,
        is_slowest: false,
    }
}

/// Of a file that is not there, so that its frames read `FILE+0xOFFSET`.
fn region(name: &str, addresses: Range<u64>) -> Region {
    Region {
        tid: Tid(BPROF_PID.0),
        start: VirtualAddress(addresses.start),
        length: addresses.end - addresses.start,
        offset: FileOffset(0),
        path: format!("/nowhere/{name}").into(),
        file: FileId::Inode { device: rustix::fs::makedev(8, 0), inode: 0 },
        neighbours: Vec::new(),
    }
}

/// Each sample as `THREAD FRAMES [STATE] by WAKER, while CAUSE: WEIGHT ms`, sorted.
fn lines(profile: &Profile) -> Vec<String> {
    let frames = |trace: Trace| {
        let name = |frame: LocationId| &profile[profile[frame].lines[0].function].name;
        let mut names: Vec<_> =
            profile.stacks.innermost_first(trace.stack).map(|frame| format!(" {}", name(frame))).collect();
        names.extend(trace.truncation.map(|truncation| format!(" {truncation:?}")));
        names.into_iter().rev().collect::<String>()
    };
    let activity = |identity: IdentityId, trace, state| {
        let state = match state {
            State::Running => String::new(),
            State::Runnable => " [runnable]".into(),
            State::Blocked { reason, .. } => format!(" [{}]", reason.name()),
            State::InCall(call) => format!(" [{}]", profile[call].name),
        };
        format!("{}{}{state}", profile[identity].thread_name, frames(trace))
    };
    let line = |sample: &Sample| {
        let waker = sample.waker.map(|waker| match waker.identity {
            Some(identity) => format!(" by {}", profile[identity].thread_name),
            None => format!(" by {:?}{}", waker.kind, frames(waker.trace)),
        });
        let cause = sample.cause.map(|it| format!(", while {}", activity(it.identity, it.trace, it.state)));
        let own = activity(sample.identity, sample.trace, sample.state);
        let weight = sample.weight as f64 / MS as f64;
        format!("{own}{}{}: {weight} ms", waker.unwrap_or_default(), cause.unwrap_or_default())
    };
    let mut lines: Vec<String> = profile.samples.iter().map(line).collect();
    lines.sort();
    lines
}

fn starting<'a>(lines: &'a [String], prefix: &str) -> Vec<&'a str> {
    lines.iter().filter_map(|line| line.strip_prefix(prefix)).collect()
}
