//! Names for JIT code. They belong to a process and a time: runtimes put new code where old code was.
//!
//! While recording, the samples at an address are kept apart wherever its code may have changed between them. Each such
//! `JitSite` is named at the end, by all that the runtime has listed by then.

mod files;
mod jitdump;
mod listing;
mod perf_map;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use self::files::{Files, Found, now};
use self::listing::{Entry, Listing, Unnamed};
use super::catalog::Frame;
use crate::demangle::Name;
use crate::process::{Region, Root, proc};
use crate::runtimes::Runtime;
use crate::units::{Nanos, Pid, VirtualAddress};

/// Between two looks for a file that is not there.
const PAUSE_WITHOUT_FILE: Nanos = Nanos::from_millis(500);
/// Reading one site's code takes about a 400th of this.
const PAUSE_FOR_EACH_SITE: u64 = 400_000;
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
    pub state: State,
}

#[derive(Clone, Default)]
pub struct Birth {
    /// Of its exec or its fork, on the monotonic clock.
    pub time: Option<i128>,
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
    listing: Listing,
    found: Found,
    last_look: Nanos,
    last_sweep: Nanos,
    map_written: Nanos,
    /// The latest at each address.
    sites: BTreeMap<u64, OpenSite>,
}

struct OpenSite {
    site: Arc<JitSite>,
    /// The times whose samples may join it. None when new entries may have changed that.
    stretch: Option<Range<Nanos>>,
    /// The code there, and the look at which it was read.
    code: Option<(Code, Nanos)>,
}

type Code = [u8; 32];

/// An address, over a time in which nothing suggests that its code has changed.
pub struct JitSite {
    address: u64,
    first: Nanos,
    last: AtomicU64,
    was_replaced: AtomicBool,
}

impl RuntimeProcess {
    /// The site of a frame. `times` are those of the samples that its stack may come to stand for.
    pub fn site(&self, VirtualAddress(address): VirtualAddress, times: [Nanos; 2]) -> Arc<JitSite> {
        let [time, until] = times;
        let is_due = |known: &Known| {
            time > known.last_look + if known.found == Found::Nothing { PAUSE_WITHOUT_FILE } else { Nanos(0) }
        };
        let (needs_look, look) = {
            let known = self.known();
            (known.last_look == Nanos(0) || self.is_live && is_due(&known), known.last_look)
        };
        if needs_look {
            self.look();
        }
        // A jitdump is often buffered, so new code shows in memory long before it does in the file.
        let watches_code = self.is_live && (self.jitdump.get().is_some() || self.lists_all_at_once());
        let last_read = self.known().sites.get(&address).map(|open| open.code.map_or(Nanos::MAX, |(_, look)| look));
        let is_read_due = last_read.is_none_or(|read| self.jitdump.get().is_some() && (needs_look || read < look));
        let code = (watches_code && is_read_due).then(|| self.code_at(address)).flatten();

        let Known { listing, sites, last_look, .. } = &mut *self.known();
        let mut has_changed = false;
        if let Some(open) = sites.get_mut(&address) {
            has_changed = open.code.zip(code).is_some_and(|((old, _), new)| differs(&old, &new));
            let stretch = open.stretch.get_or_insert_with(|| listing.stretch(address, open.site.first));
            // Stacks from different CPUs come a little out of order.
            if !has_changed && stretch.contains(&time) && (time == until || open.site.last.load(Relaxed) == until.0) {
                open.code = code.map(|code| (code, *last_look)).or(open.code);
                open.site.last.fetch_max(until.0, Relaxed);
                return open.site.clone();
            }
        }
        let site = Arc::new(JitSite { address, first: time, last: until.0.into(), was_replaced: false.into() });
        // The change may have come after some of the samples that are still on their way.
        let stretch = has_changed.then_some(time..*last_look);
        let code = code.map(|code| (code, *last_look)).or(sites.get(&address).and_then(|open| open.code));
        sites.insert(address, OpenSite { site: site.clone(), stretch, code });
        site
    }

    /// Reads what the runtime has listed since the last time. It can stall.
    pub fn look(&self) {
        let Some(mut files) = self.state.files.try_lock().ok().filter(|_| !self.state.is_closed.load(Relaxed)) else {
            return;
        };
        let entries = files.read(self, self.birth().time);
        if self.is_live && self.lists_all_at_once() {
            self.find_replaced_code(!entries.is_empty());
        }
        let known = &mut *self.known();
        (known.found, known.last_look, known.map_written) = (files.found, files.last_look, files.written);
        for entry in entries {
            for (_, open) in known.sites.range_mut(entry.addresses.clone()) {
                open.stretch = None;
            }
            known.listing.add(entry);
        }
    }

    /// From now on its PID, and so its files, may be another's.
    pub fn close(&self) {
        self.state.is_closed.store(true, Relaxed);
    }

    /// A map that is written later names the code that is there then.
    fn find_replaced_code(&self, has_new_entries: bool) {
        let mut known = self.known();
        if !has_new_entries && now() < known.last_sweep + Nanos(PAUSE_FOR_EACH_SITE * known.sites.len() as u64) {
            return;
        }
        known.last_sweep = now();
        let sites: Vec<_> = known.sites.iter().filter_map(|(address, open)| Some((*address, open.code?.0))).collect();
        drop(known);
        for (address, _) in
            sites.iter().filter(|(address, old)| self.code_at(*address).is_some_and(|new| differs(old, &new)))
        {
            self.known().sites.remove(address).into_iter().for_each(|open| open.site.was_replaced.store(true, Relaxed));
        }
    }

    fn code_at(&self, address: u64) -> Option<Code> {
        let mut code = Code::default();
        (proc::read_memory(self.pid, VirtualAddress(address), &mut code) == code.len()).then_some(code)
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
            Birth { time: Some(start.time), parent }
        })
    }

    /// Those whose memory it began with, each with the time of the fork.
    fn ancestors(&self) -> impl Iterator<Item = (&Self, Nanos)> {
        fn parent(child: &RuntimeProcess) -> Option<(&RuntimeProcess, Nanos)> {
            let Birth { time, parent } = child.birth.get()?;
            Some((parent.as_deref()?, Nanos((*time)?.max(0) as u64)))
        }
        std::iter::successors(parent(self), |(child, _)| parent(child)).take(MAX_ANCESTORS)
    }

    /// Before its sites are named. It can stall.
    pub(super) fn catch_up(&self) {
        self.look();
        self.ancestors().for_each(|(ancestor, _)| ancestor.look());
    }

    /// Else the cause and the remedy.
    pub(super) fn name(&self, site: &JitSite) -> Result<Frame, String> {
        let (times, has_stayed) = ([site.first, Nanos(site.last.load(Relaxed))], !site.was_replaced.load(Relaxed));
        let frame = |entry: &Entry| {
            let rows = entry.lines.partition_point(|(offset, ..)| *offset <= site.address - entry.addresses.start);
            let (file, line) = entry
                .lines
                .get(rows.saturating_sub(1))
                .map(|(_, file, line)| (file.to_string(), *line))
                .unwrap_or_default();
            Frame { file, line, ..Frame::named(Name::of_jit_entry(&entry.name)) }
        };
        let mut named = self.known().listing.owner(site.address, times, has_stayed).map(frame);
        for (ancestor, fork) in self.ancestors() {
            if named == Err(Unnamed::Unlisted) {
                let lists_later = ancestor.lists_all_at_once();
                named = ancestor
                    .known()
                    .listing
                    .owner(site.address, [fork; 2], lists_later)
                    .map(frame)
                    .map_err(|_| Unnamed::Unlisted);
            }
        }
        named.map_err(|why| self.why_unnamed(why))
    }

    fn why_unnamed(&self, why: Unnamed) -> String {
        let path = self.map_path();
        match (why, self.known().found) {
            (Unnamed::Ambiguous, _) => {
                "other JIT code took the same address, and it is not known which of them ran".into()
            }
            (_, Found::MapOfAnotherUser) => format!("{path} belongs to another user than the process: remove it"),
            (_, Found::MapOfAnEarlierProcess) => {
                format!("{path} is from an earlier process with the same PID: remove it")
            }
            (_, Found::MapTooLarge) => format!("{path} is larger than 1 GiB: restart the process"),
            (_, found @ (Found::Map | Found::Dump)) => {
                let remedy = self.runtime.and_then(|runtime| runtime.remedy_for_unlisted_code(self.pid));
                let file = if found == Found::Map { &path } else { "the jitdump" };
                format!(
                    "{file} does not list all JIT code{}",
                    remedy.map(|remedy| format!(": {remedy}")).unwrap_or_default()
                )
            }
            (_, Found::Nothing) => {
                let remedy = self
                    .runtime
                    .map_or("have the runtime write one".into(), |runtime| runtime.remedy_for_no_map(self.pid));
                format!("JIT code has no names, as there is no {path} and no jitdump: {remedy}")
            }
        }
    }

    /// A sentence, where names rest on a map that nothing ties to the time of this site.
    pub(super) fn caveat(&self, site: &JitSite) -> Option<String> {
        let (known, path) = (self.known(), self.map_path());
        match known.found {
            Found::Map if !self.is_live => Some(format!(
                "JIT names are from {path} as it is now, which a later process with that PID may have written."
            )),
            Found::Map if self.lists_all_at_once() && known.map_written < site.first => Some(format!(
                "{path} is older than some samples, so code that was compiled since may have the name of what it replaced. Have it written at the end."
            )),
            _ => None,
        }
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

/// Runtimes patch a few bytes of code that stays, such as the target of a call.
fn differs(old: &Code, new: &Code) -> bool {
    old.iter().zip(new).filter(|(old, new)| old != new).count() > old.len() / 2
}
