//! Threads that have just been introduced, until their process is known well enough to ask its runtime about them.

use std::sync::Weak;

use rustc_hash::FxHashMap;

use super::address_space::AddressSpace;
use super::jobs::Job;
use crate::events::Thread;
use crate::runtimes::go::Program;
use crate::units::{Nanos, Pid};

/// A Go process whose goroutines are to be read.
pub struct GoProcess {
    /// The one that stands for them all.
    pub thread: Thread,
    pub program: Program,
    pub since: Nanos,
    /// Until the process has ended, or runs another program.
    pub is_current: Weak<()>,
}

#[derive(Default)]
pub struct Newcomers {
    /// Each with its thread pointer.
    by_process: FxHashMap<Pid, Vec<(Thread, u64)>>,
    /// None unless the recording has goroutines.
    pub go_watcher: Option<Box<dyn FnMut(GoProcess) + Send>>,
}

impl Newcomers {
    pub fn add(&mut self, thread: Thread, pointer: u64) {
        if thread.profiled_since.is_some() && !thread.is_goroutines {
            self.by_process.entry(thread.pid).or_default().push((thread, pointer));
        }
    }

    pub fn processes(&self) -> Vec<Pid> {
        self.by_process.keys().copied().collect()
    }

    pub fn forget(&mut self, pid: Pid) {
        self.by_process.remove(&pid);
    }

    /// Deals with those of this process, if it has a runtime by now.
    pub fn meet(&mut self, pid: Pid, space: &mut AddressSpace, time: Nanos) -> Option<Job> {
        (space.origin.go.is_some() || space.origin.engine.is_some() && space.origin.credentials.is_some())
            .then_some(())?;
        let threads = self.by_process.remove(&pid)?;
        if let (Some(program), Some(watch), None) = (&space.origin.go, &mut self.go_watcher, &space.is_watched) {
            let (thread, _) = threads[threads.len() - 1];
            let since = threads.iter().filter_map(|(it, _)| it.profiled_since).min().max(space.began).unwrap_or(time);
            let is_current = std::sync::Arc::downgrade(space.is_watched.insert(().into()));
            watch(GoProcess { thread: thread.for_goroutines(), program: program.clone(), since, is_current });
        }
        space.origin.engine.is_some().then(|| Job::ThreadNames(threads, space.snapshot(time)))
    }
}
