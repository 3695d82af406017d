//! Names for JIT code. They belong to a process and a time: runtimes put new code where old code was.
//!
//! While recording, the samples at an address are kept apart wherever its code may have changed between them. Each such
//! `JitSite` is named at the end, by all that the runtime has listed by then.

mod files;
mod jitdump;
mod listing;
mod names;
mod perf_map;
mod sites;

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use self::files::{Files, Found};
use self::listing::Listing;
pub use self::sites::JitSite;
use self::sites::OpenSite;
use crate::process::{Region, Root, proc};
use crate::runtimes::Runtime;
use crate::units::{Nanos, Pid};

/// How many forks a name is followed through.
const MAX_ANCESTORS: usize = 8;

/// A process with JIT code, between two execs.
#[derive(Default)]
pub struct RuntimeProcess {
    pub runtime: Option<&'static dyn Runtime>,
    pub root: Option<Arc<Root>>,
    pub pid: Pid,
    /// Its PID as it sees it itself.
    pub own_pid: u32,
    pub uid: u32,
    /// False in another tool's recording.
    pub is_live: bool,
    /// Unless it is set, `/proc` is asked.
    pub birth: OnceLock<Birth>,
    /// The mapping by which it has announced the file.
    pub jitdump: OnceLock<Region>,
    /// Once it is set, no better names will come.
    pub has_ended: AtomicBool,
    /// Whether its runtime itself names most of its code.
    pub is_read: AtomicBool,
    pub state: State,
}

#[derive(Clone, Default)]
pub struct Birth {
    /// Of its exec or its fork, on the monotonic clock. It is negative if the machine has slept since.
    pub time: Option<i128>,
    /// Else the time is rounded, and the parent may have adopted it.
    pub was_seen: bool,
    /// The process whose memory it began with.
    pub parent: Option<Arc<RuntimeProcess>>,
}

/// A worker can get stuck with `files`, so nothing waits for that lock.
#[derive(Default)]
pub struct State {
    files: Mutex<Files>,
    known: Mutex<Known>,
    /// Its files may be another process's by now.
    is_closed: AtomicBool,
}

#[derive(Default)]
struct Known {
    /// That of the jitdump, which is asked first, and that of the perf map. Neither need have all the code.
    listings: [Listing; 2],
    found: Found,
    last_look: Nanos,
    last_sweep: Nanos,
    map_written: Nanos,
    /// The latest at each address.
    sites: BTreeMap<u64, OpenSite>,
}

impl RuntimeProcess {
    /// Reads what the runtime has listed since the last time. It can stall.
    pub fn look(&self) {
        let Some(mut files) = self.state.files.try_lock().ok().filter(|_| !self.is_closed()) else {
            return;
        };
        let entries = files.read(self, self.birth());
        if entries.iter().any(|entries| !entries.is_empty()) && self.has_lost_its_pid() {
            return self.close();
        }
        self.reconsider_sites(entries.iter().flatten().map(|entry| entry.addresses.clone()).collect());
        let known = &mut *self.known();
        (known.found, known.last_look, known.map_written) = (files.found, files.last_look, files.written);
        for (listing, entries) in known.listings.iter_mut().zip(entries) {
            entries.into_iter().for_each(|entry| listing.add(entry));
        }
    }

    /// From now on its PID, and so its files, may be another's.
    pub fn close(&self) {
        self.state.is_closed.store(true, Relaxed);
    }

    /// To a process that the recorder has yet to hear of.
    fn has_lost_its_pid(&self) -> bool {
        const ROUNDING_NS: i128 = 20_000_000;
        let began = self.birth().time.filter(|_| self.is_live);
        began.is_some_and(|began| proc::start(self.pid).is_some_and(|now| now.time > began + ROUNDING_NS))
    }

    fn is_closed(&self) -> bool {
        self.state.is_closed.load(Relaxed)
    }

    fn birth(&self) -> &Birth {
        self.birth.get_or_init(|| {
            let Some(start) = self.is_live.then(|| proc::start(self.pid)).flatten() else { return Birth::default() };
            let parent =
                start.forked_from.and_then(|pid| Some((pid, proc::status(pid.leader())?))).map(|(pid, status)| {
                    let (runtime, root) = (self.runtime, self.root.clone());
                    Arc::new(Self {
                        runtime,
                        root,
                        pid,
                        own_pid: status.own_pid,
                        uid: status.uid,
                        is_live: true,
                        ..Self::default()
                    })
                });
            Birth { time: Some(start.time), was_seen: false, parent }
        })
    }

    /// Those whose memory it began with, each with the time of the fork.
    fn ancestors(&self) -> impl Iterator<Item = (&Self, Nanos)> {
        fn parent(child: &RuntimeProcess) -> Option<(&RuntimeProcess, Nanos)> {
            let Birth { time, parent, .. } = child.birth.get()?;
            Some((parent.as_deref()?, Nanos((*time)?.max(0) as u64)))
        }
        std::iter::successors(parent(self), |(child, _)| parent(child)).take(MAX_ANCESTORS)
    }

    /// Before its sites are named. It can stall.
    pub(super) fn catch_up(&self) {
        self.look();
        self.ancestors().for_each(|(ancestor, _)| ancestor.look());
    }

    fn map_path(&self) -> String {
        format!("/tmp/perf-{}.map", self.own_pid)
    }

    fn lists_all_at_once(&self) -> bool {
        self.runtime.is_some_and(|runtime| runtime.lists_all_at_once())
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        self.state.known.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
