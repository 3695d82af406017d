//! Which waits are for work, and so do not hurt. Two hundred parked workers would otherwise hide the one that matters.
//!
//! `signs` judges a wait by itself, where the kernel's objects leave no doubt. `homes` judges the rest by their place in
//! their thread's loop. To hide a lock or a slow reply would hide the answer, so in doubt a wait hurts.

mod go;
mod homes;
mod java;
mod paths;
mod places;
mod python;
mod signs;
mod turnstiles;

use rustc_hash::{FxHashMap, FxHashSet};

use self::paths::Paths;
use self::places::Places;
use self::signs::{Sign, Signs};
use super::Frames;
use super::plumbing::Classes;
use crate::profile::{Profile, Sample, StackId, State, ThreadTimes, Trace, WakerKind};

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
    /// Where the threads of a Go process wait for a goroutine to run.
    pub scheduler: FxHashSet<StackId>,
}

impl Idleness {
    pub fn of(profile: &Profile, frames: &Frames, classes: &Classes) -> Self {
        if profile.has_only_stacks() {
            return Self::default();
        }
        let samples: Vec<&Sample> = profile.samples.iter().collect();
        let (paths, mut reader) = (Paths::new(profile, frames, classes, &samples), Signs::new(profile, &samples));
        let mut signs: Vec<Sign> = samples.iter().map(|sample| reader.of(sample)).collect();
        let scheduler = go::mark(profile, &samples, &mut signs);
        let mut verdicts = judge(&paths, &samples, &signs);
        // What seemed to hold up a lock may then be harmless.
        if turnstiles::mark(&paths, &samples, &mut signs, &verdicts) {
            verdicts = judge(&paths, &samples, &signs);
        }

        let (mut idleness, mut idle_time) = (Self { scheduler, ..Self::default() }, FxHashMap::<u32, u64>::default());
        for ((sample, sign), is_idle) in samples.iter().zip(signs).zip(verdicts) {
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
        idleness.add_queueing(profile);
        idleness
    }

    /// A thread that only its timers wake, to do next to nothing, holds up no work by waiting for a CPU.
    fn add_queueing(&mut self, profile: &Profile) {
        let is_woken = |sample: &&Sample| {
            sample.state != State::Runnable
                && sample.waker.is_some_and(|it| !matches!(it.kind, WakerKind::Timer | WakerKind::Exit))
        };
        let woken = FxHashSet::from_iter(profile.samples.iter().filter(is_woken).map(|it| profile[it.identity].thread));
        for (sample, is_idle) in profile.samples.iter().zip(&mut self.samples) {
            let thread = profile[sample.identity].thread;
            if sample.state == State::Runnable && sample.is_idle.is_none() {
                *is_idle = self.threads.contains(&thread) && !woken.contains(&thread);
            }
        }
    }
}

/// For each sample: whether it waits for work.
fn judge(paths: &Paths, samples: &[&Sample], signs: &[Sign]) -> Vec<bool> {
    let places = Places::gather(paths, samples, signs);
    let homes = homes::find(paths, &places);
    let verdict = |(sign, place): (&Sign, &Option<usize>)| match sign {
        Sign::Work | Sign::Lock | Sign::Doubt => false,
        Sign::Idle | Sign::Request(_) => true,
        Sign::Open(_) => place.is_some_and(|place| homes[place]),
    };
    signs.iter().zip(&places.of_sample).map(verdict).collect()
}
