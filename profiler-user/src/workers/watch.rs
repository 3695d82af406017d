//! Tells a worker that is stuck from one that is busy. The length of a job cannot: parsing a large file takes a
//! minute, and on a full machine anything can. A stuck worker is asleep, and is never woken.

use std::cell::{Cell, OnceCell};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use procfs::FromRead;
use procfs::process::Status;

use super::stalls::{self, Resource};

/// How often `Watchdog::give_up_if_stuck` is to be called. It counts calls, so time that bprof spent stopped is free.
pub const POLL: Duration = Duration::from_millis(100);
/// How many polls one sleep may last. Once something has stalled, its neighbours probably have too.
const POLLS_ASLEEP: u32 = 20;
const POLLS_ASLEEP_AFTER_A_STALL: u32 = 3;
/// How many polls may find one job asleep in all. This ends a read that only trickles.
const POLLS_ASLEEP_IN_ALL: u32 = 300;

thread_local! {
    static OWN_WATCH: OnceCell<Watch> = const { OnceCell::new() };
    /// A copy of `State::touching`, which spares most calls of `touch` the lock.
    static TOUCHING: Cell<Option<Resource>> = const { Cell::new(None) };
}

/// What a worker and its watchdog share.
#[derive(Clone, Default)]
pub struct Watch(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// The folder in `/proc` of the task that does the work.
    task: PathBuf,
    jobs_begun: u64,
    is_watched: bool,
    touching: Option<Resource>,
    /// What it was touching when it was given up.
    given_up_on: Option<Option<Resource>>,
}

impl Watch {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs a job on the calling thread, which has this one watch for life. None if it was given up meanwhile.
    pub fn run<T>(&self, job: impl FnOnce() -> T) -> Option<T> {
        OWN_WATCH.with(|own| {
            own.get_or_init(|| {
                self.state().task = own_task();
                self.clone()
            });
        });
        TOUCHING.set(None);
        let mut state = self.state();
        (state.jobs_begun, state.is_watched, state.touching) = (state.jobs_begun + 1, true, None);
        drop(state);

        let outcome = job();
        let mut state = self.state();
        state.is_watched = false;
        state.given_up_on.map(stalls::remove).is_none().then_some(outcome)
    }
}

fn own_task() -> PathBuf {
    Path::new("/proc").join(std::fs::read_link("/proc/thread-self").unwrap_or_default())
}

/// Does nothing on a thread that is no worker.
fn update<T>(change: impl FnOnce(&mut State) -> T) -> Option<T> {
    OWN_WATCH.with(|own| own.get().map(|watch| change(&mut watch.state())))
}

/// Says what the calling worker is about to read, and so what is to blame if it gets stuck.
pub fn touch(resource: Resource) {
    if TOUCHING.replace(Some(resource)) != Some(resource) {
        update(|state| state.touching = Some(resource));
    }
}

/// The same, unless a worker is stuck on it already.
pub fn approach(resource: Resource) -> Option<()> {
    (!resource.is_stalled()).then(|| touch(resource))
}

/// Whether the calling worker has been replaced. It should then do no more.
pub fn is_given_up() -> bool {
    update(|state| state.given_up_on.is_some()) == Some(true)
}

/// For a wait that has a time limit of its own, such as a download.
pub fn unwatched<T>(wait: impl FnOnce() -> T) -> T {
    let was_watched = update(|state| std::mem::take(&mut state.is_watched));
    let outcome = wait();
    update(|state| state.is_watched = was_watched == Some(true));
    outcome
}

/// Has the watchdog look at the calling task, which shares the worker's thread-local storage, during `work`.
pub(super) fn standing_in<T>(work: impl FnOnce() -> T) -> T {
    let task = own_task();
    let worker = update(|state| std::mem::replace(&mut state.task, task));
    let outcome = work();
    update(|state| state.task = worker.unwrap_or_default());
    outcome
}

#[derive(Default)]
pub struct Watchdog {
    watch: Watch,
    job: u64,
    /// The worker's count of context switches at the last poll.
    switches: Option<u64>,
    polls_asleep: u32,
    polls_asleep_in_all: u32,
}

impl Watchdog {
    pub fn watch(&self) -> Watch {
        self.watch.clone()
    }

    /// True if it has given the worker up. A worker that takes its place needs a new watchdog.
    pub fn give_up_if_stuck(&mut self) -> bool {
        let mut state = self.watch.state();
        if !state.is_watched || self.job != state.jobs_begun {
            (self.job, self.switches, self.polls_asleep, self.polls_asleep_in_all) = (state.jobs_begun, None, 0, 0);
            return false;
        }
        let asleep = Status::from_file(state.task.join("status")).ok().filter(|status| !status.state.starts_with('R'));
        let switches = asleep.and_then(|status| status.voluntary_ctxt_switches);
        let is_same_sleep = std::mem::replace(&mut self.switches, switches) == switches && switches.is_some();
        self.polls_asleep = if is_same_sleep { self.polls_asleep + 1 } else { 0 };
        self.polls_asleep_in_all += u32::from(switches.is_some());

        let patience =
            if state.touching.is_some_and(Resource::is_suspect) { POLLS_ASLEEP_AFTER_A_STALL } else { POLLS_ASLEEP };
        let is_stuck = self.polls_asleep >= patience || self.polls_asleep_in_all >= POLLS_ASLEEP_IN_ALL;
        if is_stuck {
            state.given_up_on = Some(state.touching);
            stalls::add(state.touching);
        }
        is_stuck
    }
}
