//! Which waits are for work, and so do not hurt. Two hundred parked workers would otherwise hide the one that matters.
//!
//! `signs` judges a wait by itself, where the kernel's objects leave no doubt. `homes` judges the rest by their place in
//! their thread's loop. To hide a lock or a slow reply would hide the answer, so in doubt a wait hurts.

mod homes;
mod paths;
mod places;
mod signs;

use rustc_hash::{FxHashMap, FxHashSet};

use self::paths::Paths;
use self::places::Places;
use self::signs::{Sign, Signs};
use super::Frames;
use super::plumbing::Classes;
use crate::profile::{Profile, Sample, ThreadTimes, Trace};

const IDLE_SHARE: f64 = 0.99;
/// On a loaded machine even an idle thread queues after each timer. Up to one part in this many, that is not work.
const QUEUE_PART: u64 = 20;

#[derive(Default)]
pub struct Idleness {
    /// By sample. It is empty if none can be idle.
    pub samples: Vec<bool>,
    /// Those with a wait that is a mutex's.
    pub locks: FxHashSet<Trace>,
    /// Those that have an idle sample.
    pub traces: FxHashSet<Trace>,
    /// Those that spent nearly all their time waiting for work.
    pub threads: FxHashSet<u32>,
}

impl Idleness {
    pub fn of(profile: &Profile, frames: &Frames, classes: &Classes) -> Self {
        if profile.has_only_stacks() {
            return Self::default();
        }
        let samples: Vec<&Sample> = profile.samples.iter().collect();
        let (paths, mut reader) = (Paths::new(profile, frames, classes, &samples), Signs::new(profile, &samples));
        let signs: Vec<Sign> = samples.iter().map(|sample| reader.of(sample)).collect();
        let places = Places::gather(&paths, &samples, &signs);
        let homes = homes::find(&paths, &places);

        let (mut idleness, mut idle_time) = (Self::default(), FxHashMap::<u32, u64>::default());
        for ((sample, sign), place) in samples.iter().zip(signs).zip(&places.of_sample) {
            let is_idle = match sign {
                Sign::Work | Sign::Lock | Sign::Doubt => false,
                Sign::Idle | Sign::Request(_) => true,
                Sign::Open(_) => place.is_some_and(|place| homes[place]),
            };
            let is_idle = sample.is_idle.unwrap_or(is_idle);
            idleness.samples.push(is_idle);
            idleness.locks.extend((sign == Sign::Lock).then_some(sample.trace));
            if is_idle {
                idleness.traces.insert(sample.trace);
                *idle_time.entry(profile[sample.identity].thread).or_default() += sample.weight;
            }
        }
        let is_idle = |times: &&ThreadTimes| {
            let elapsed = times.elapsed_ns() - times.runnable_ns.min(times.elapsed_ns() / QUEUE_PART);
            idle_time.get(&profile[times.identity].thread).is_some_and(|it| *it as f64 >= IDLE_SHARE * elapsed as f64)
        };
        idleness.threads = profile.threads.iter().filter(is_idle).map(|times| profile[times.identity].thread).collect();
        idleness
    }
}
