//! Threads that have just been introduced, until their process is known well enough to ask its runtime about them.

use std::sync::{Arc, Weak};

use rustc_hash::FxHashMap;

use super::address_space::AddressSpace;
use super::address_spaces::AddressSpaces;
use super::jobs::Job;
use crate::events::Thread;
use crate::runtimes::go::Program;
use crate::units::{Nanos, Pid};

/// Between two looks at a runtime's sleeping threads passes one part in this many of the time since the first, up to a limit.
const LOOK_PART: u64 = 4;
const LONGEST_PAUSE: Nanos = Nanos::from_millis(2000);

/// A Go process whose goroutines are to be read.
pub struct GoProcess {
    /// The one that stands for them all.
    pub thread: Thread,
    pub program: Program,
    pub since: Nanos,
    /// Until its PID runs another program.
    pub is_current: Weak<()>,
}

#[derive(Default)]
pub struct Newcomers {
    /// Each with its thread pointer.
    by_process: FxHashMap<Pid, Vec<(Thread, u64)>>,
    /// Since when the goroutines of each process are read, and what keeps that going. It outlasts an address space that is
    /// only read anew.
    watched: FxHashMap<Pid, (Nanos, Arc<()>)>,
    pub looks_at_sleepers: bool,
    /// The times of the first look and of the next, for each JVM and each V8.
    looks: FxHashMap<Pid, (Nanos, Nanos)>,
    /// None unless the recording has goroutines.
    pub go_watcher: Option<Box<dyn FnMut(GoProcess) + Send>>,
}

impl Newcomers {
    pub fn add(&mut self, thread: Thread, pointer: u64) {
        if thread.profiled_since.is_some() && !thread.is_goroutines {
            self.by_process.entry(thread.pid).or_default().push((thread, pointer));
        }
    }

    /// Deals with all of them. Those whose process has no runtime are dropped, unless they came after `now`.
    pub fn tick(&mut self, spaces: &mut AddressSpaces, now: Nanos) -> Vec<Job> {
        self.watched.retain(|_, (_, is_current)| Arc::weak_count(is_current) > 0);
        let pids: Vec<Pid> = self.by_process.keys().chain(self.watched.keys()).copied().collect();
        let meet = |pid| {
            let space = spaces.latest(pid)?;
            self.unwatch_if_replaced(pid, space);
            self.meet(pid, space, now)
        };
        let mut jobs: Vec<Job> = pids.into_iter().filter_map(meet).collect();
        self.by_process.retain(|_, threads| threads.iter().any(|(thread, _)| thread.profiled_since > Some(now)));
        self.looks.retain(|pid, (first, next)| {
            let Some(space) = spaces.latest(*pid).filter(|space| space.origin.engine.is_some()) else { return false };
            if now >= *next {
                *next = now + Nanos((now - *first).0 / LOOK_PART).min(LONGEST_PAUSE);
                jobs.push(Job::Sleepers(space.snapshot(now)));
            }
            true
        });
        jobs
    }

    fn unwatch_if_replaced(&mut self, pid: Pid, space: &AddressSpace) {
        if self.watched.get(&pid).is_some_and(|(since, _)| space.began > Some(*since)) {
            self.watched.remove(&pid);
        }
    }

    /// Deals with those of this process, if it has a runtime by now.
    pub fn meet(&mut self, pid: Pid, space: &AddressSpace, time: Nanos) -> Option<Job> {
        (space.origin.go.is_some() || space.origin.engine.is_some() && space.origin.credentials.is_some())
            .then_some(())?;
        let threads = self.by_process.remove(&pid)?;
        self.unwatch_if_replaced(pid, space);
        if let (Some(program), Some(watch), false) =
            (&space.origin.go, &mut self.go_watcher, self.watched.contains_key(&pid))
        {
            let (thread, _) = threads[threads.len() - 1];
            let since = threads.iter().filter_map(|(it, _)| it.profiled_since).min().max(space.began).unwrap_or(time);
            let is_current = Arc::downgrade(&self.watched.entry(pid).or_insert((since, Arc::default())).1);
            watch(GoProcess { thread: thread.for_goroutines(), program: program.clone(), since, is_current });
        }
        if self.looks_at_sleepers && space.origin.engine.is_some() {
            self.looks.entry(pid).or_insert((time, time));
        }
        space.origin.engine.is_some().then(|| Job::ThreadNames(threads, space.snapshot(time)))
    }
}
