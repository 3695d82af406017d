//! What is derived from a profile. Every result has an order that does not depend on the order of the profile's
//! tables, so that a saved profile reads the same as the live one.

mod authors;
mod awaited;
mod calls;
mod collectors;
mod filter;
mod frames;
mod functions;
mod graph;
mod idle;
mod interpreters;
mod machinery;
mod namesakes;
mod parallelism;
mod parts;
mod plumbing;
mod presence;
mod quality;
mod sites;
mod stalls;
mod thread_times;
mod tree;
mod waits;

use std::cmp::Reverse;
use std::hash::Hash;
use std::sync::OnceLock;

pub use authors::Author;
pub use awaited::{Awaited, Party, pool_name};
pub use calls::CallTotal;
pub use collectors::{Pauses, refine_reasons};
pub use filter::{Filter, Narrowed, Side};
pub use frames::{Frame, FrameId, FrameKind, Frames, ViewOptions, printable};
pub use functions::FunctionTotal;
pub use parallelism::{Parallelism, Solo};
pub use plumbing::is_runtime;
pub use quality::{Quality, Shortfall};
use rustc_hash::FxHashMap;
pub use sites::{Site, Sites};
pub use stalls::{StallAccount, StallRule};
pub use tree::{CallTree, NodeId, TreeBuilder};
pub use waits::{Activity, Causes, WaitTotal};

use self::idle::Idleness;
use self::plumbing::{Class, Classes};
use super::{IdentityId, LabelsId, Profile, Sample, Stall, ThreadTimes};

/// All is idle if work takes less than one part in this many of the recording's time, and of the time waited for work.
const IDLE_PART: u64 = 200;

/// Labels, PID and TID. Machines that are alike give out the same ids.
type ThreadKey = (Option<LabelsId>, u32, u32);

/// A profile, with what all its views need.
pub struct Analysis<'p> {
    pub profile: &'p Profile,
    /// The same with an interpreter's own frames, for saving.
    pub unabridged: &'p Profile,
    pub frames: Frames,
    classes: Classes,
    idleness: Idleness,
    identities: OnceLock<FxHashMap<ThreadKey, IdentityId>>,
    stalls: OnceLock<Vec<Stall>>,
    keeps_idle: bool,
    is_all_idle: bool,
}

impl<'p> Analysis<'p> {
    /// Waiting for work is set aside, unless `keeps_idle` or there is nothing else.
    pub fn new(profile: &'p Profile, keeps_idle: bool) -> Self {
        let frames = Frames::new(profile);
        let classes = Classes::new(&frames);
        let idleness = Idleness::of(profile, &frames, &classes);
        let mut analysis = Self {
            profile,
            unabridged: profile,
            frames,
            classes,
            idleness,
            identities: OnceLock::new(),
            stalls: OnceLock::new(),
            keeps_idle,
            is_all_idle: false,
        };
        let [work, idle] = [false, true].map(|is_idle| total(&analysis.samples(|it| analysis.is_idle(it) == is_idle)));
        // What a filter has picked is wanted, however little it is.
        let least = if analysis.is_filtered() { 0 } else { idle.min(profile.duration_ns) / IDLE_PART };
        analysis.is_all_idle = idle > 0 && work <= least;
        analysis
    }

    /// Whether it lacks some of what happened in its time.
    pub fn is_filtered(&self) -> bool {
        let has_verdicts = self.profile.samples.first().is_some_and(|sample| sample.is_idle.is_some());
        if self.profile.has_time_axis() { self.profile.timeline.is_filtered } else { has_verdicts }
    }

    fn samples(&self, is_wanted: impl Fn(&Sample) -> bool) -> Vec<&'p Sample> {
        self.profile.samples.iter().filter(|sample| is_wanted(sample)).collect()
    }

    pub fn all(&self) -> Vec<&'p Sample> {
        self.samples(|_| true)
    }

    /// The samples for summaries and pictures.
    pub fn shown(&self) -> Vec<&'p Sample> {
        self.samples(|sample| !self.is_set_aside(sample))
    }

    /// The same, but waiting for work is set aside also where there is nothing else.
    pub fn compared(&self) -> Vec<&'p Sample> {
        self.samples(|sample| self.keeps_idle || !self.is_idle(sample))
    }

    pub fn set_aside(&self) -> Vec<&'p Sample> {
        self.samples(|sample| self.is_set_aside(sample))
    }

    /// Whether one of the profile's samples waits for work.
    pub fn is_idle(&self, sample: &Sample) -> bool {
        self.profile.samples.element_offset(sample).and_then(|index| self.idleness.samples.get(index)) == Some(&true)
    }

    pub fn is_idle_thread(&self, identity: IdentityId) -> bool {
        self.idleness.threads.contains(&self.profile[identity].thread)
    }

    pub fn is_all_idle(&self) -> bool {
        self.is_all_idle
    }

    pub fn sets_idle_aside(&self) -> bool {
        !self.keeps_idle && !self.is_all_idle
    }

    pub fn is_set_aside(&self, sample: &Sample) -> bool {
        // A thread without a goroutine says nothing, even where all is idle.
        let is_left_out = || !self.keeps_idle && !self.is_filtered() && self.is_go_scheduler(sample);
        self.is_idle(sample) && (self.sets_idle_aside() || is_left_out())
    }

    pub fn is_go_scheduler(&self, sample: &Sample) -> bool {
        self.idleness.scheduler.contains(&sample.trace.stack)
    }

    fn class(&self, frame: FrameId) -> Class {
        self.classes.of(&self.frames, frame)
    }

    /// The busiest first.
    pub fn threads(&self) -> Vec<&'p ThreadTimes> {
        let mut threads: Vec<_> = self.profile.threads.iter().collect();
        threads.sort_by_key(|times| {
            (self.is_idle_thread(times.identity), Reverse(times.running_ns), self.profile[times.identity].tid)
        });
        threads
    }
}

pub fn total(samples: &[&Sample]) -> u64 {
    samples.iter().map(|sample| sample.weight).sum()
}

/// Adds up the weights of equal keys. The heaviest comes first, and ties are in the order of their keys.
pub fn ranked<K: Hash + Ord>(weights: impl IntoIterator<Item = (K, u64)>) -> Vec<(K, u64)> {
    let mut sums = FxHashMap::<K, u64>::default();
    for (key, weight) in weights {
        *sums.entry(key).or_default() += weight;
    }
    let mut sums: Vec<_> = sums.into_iter().collect();
    sums.sort_unstable_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
    sums
}
