//! How many CPUs were in use over time, and which work ran alone.

use std::cmp::Reverse;
use std::ops::{Range, RangeInclusive};

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Analysis, FrameId, printable};
use crate::profile::{Mode, Sample, Span, State, Unit};

const STEPS: u64 = 240;
/// A step has to hold a good number of CPU samples.
const SHORTEST_STEP_NS: u64 = 10_000_000;
const SAMPLES_IN_STEP: u64 = 10;
/// With so many threads running or ready on average, one is at work and no other.
const ALONE: RangeInclusive<f64> = 0.5..=1.3;

pub struct Parallelism {
    pub step_ns: u64,
    /// For each step: how many were in use.
    pub cpus: Vec<f64>,
    /// How many threads ran at all.
    pub threads: usize,
    /// The longest first.
    pub alone: Vec<Solo>,
}

/// The processes of one name, while nothing else ran.
pub struct Solo {
    pub process: String,
    pub function: Option<FrameId>,
    pub total_ns: u64,
    pub longest: Range<u64>,
}

impl Parallelism {
    pub fn mean(&self) -> f64 {
        self.cpus.iter().sum::<f64>() / self.cpus.len() as f64
    }

    /// Of all but the few busiest steps, which are so by chance.
    pub fn peak(&self) -> f64 {
        let mut cpus = self.cpus.clone();
        cpus.sort_by(f64::total_cmp);
        cpus[cpus.len() - 1 - cpus.len() / 50]
    }

    pub fn alone_ns(&self) -> u64 {
        self.alone.iter().map(|solo| solo.total_ns).sum()
    }
}

impl Analysis<'_> {
    /// The weight of the wanted samples in each of so many equal steps of the recording.
    pub fn over_time(&self, steps: usize, is_wanted: impl Fn(&Sample) -> bool) -> Vec<u64> {
        let mut weights = vec![0; steps];
        self.each_step(steps, is_wanted, |_, step, weight| weights[step] += weight);
        weights
    }

    fn each_step<'a>(
        &'a self,
        steps: usize,
        is_wanted: impl Fn(&Sample) -> bool,
        mut visit: impl FnMut(&'a Sample, usize, u64),
    ) {
        let step_ns = self.profile.duration_ns / steps.max(1) as u64 + 1;
        for sample in self.profile.unsplit().map(|wait| &wait[0]).filter(|sample| steps > 0 && is_wanted(sample)) {
            for span @ Span { start_ns, end_ns, .. } in self.profile.spans(sample) {
                for step in start_ns / step_ns..=end_ns / step_ns {
                    visit(sample, step as usize, span.part(span.weight, &(step * step_ns..(step + 1) * step_ns)));
                }
            }
        }
    }

    /// None unless it has all the CPU time, with a time axis that is long enough.
    pub fn parallelism(&self) -> Option<Parallelism> {
        let profile = self.profile;
        let shortest = SHORTEST_STEP_NS.max(profile.period.saturating_mul(SAMPLES_IN_STEP));
        let steps = STEPS.min(profile.duration_ns / shortest.max(profile.timeline.grain_ns)) as usize;
        let has_cpu_time = matches!(profile.mode, Mode::OnCpu | Mode::Wall) && profile.unit == Unit::Nanoseconds;
        (has_cpu_time && !self.is_filtered() && steps > 1 && !profile.timeline.spans.is_empty()).then_some(())?;
        let step_ns = profile.duration_ns / steps as u64;
        let is_running = |sample: &Sample| sample.state == State::Running;
        let running = self.over_time(steps, is_running);
        let queueing = self.over_time(steps, |sample| sample.state == State::Runnable && !self.is_idle(sample));
        let is_alone = |step: usize| ALONE.contains(&((running[step] + queueing[step]) as f64 / step_ns as f64));

        // By process: its time alone in each step, and what it ran then.
        let (mut solos, mut threads) = (FxHashMap::<&str, (Vec<u64>, Vec<Sample>)>::default(), FxHashSet::default());
        self.each_step(steps, is_running, |sample, step, weight| {
            threads.insert(profile[sample.identity].thread);
            if weight > 0 && is_alone(step) {
                let blank = || (vec![0; steps], Vec::new());
                let (times, samples) = solos.entry(&profile[sample.identity].process_name).or_insert_with(blank);
                times[step] += (u128::from(step_ns) * u128::from(weight) / u128::from(running[step])) as u64;
                match samples.last_mut().filter(|last| last.spans == sample.spans) {
                    Some(last) => last.weight += weight,
                    None => samples.push(Sample { weight, ..*sample }),
                }
            }
        });
        let solo = |(process, (times, samples)): (&str, (Vec<u64>, Vec<Sample>))| {
            let (steps, half) = (Vec::from_iter(0..steps as u64), step_ns / 2);
            let has_it = |step: &u64| times[*step as usize] > half;
            let stretches = steps.chunk_by(|one, next| has_it(one) == has_it(next)).filter(|it| has_it(&it[0]));
            let longest =
                stretches.min_by_key(|it| Reverse(it.len())).map_or(0..0, |it| it[0]..it[0] + it.len() as u64);
            Solo {
                process: printable(process).into(),
                function: self.main_function(&samples.iter().collect::<Vec<_>>()).map(|(function, _)| function),
                total_ns: times.iter().sum(),
                longest: longest.start * step_ns..longest.end * step_ns,
            }
        };
        let mut alone: Vec<Solo> = solos.into_iter().map(solo).collect();
        alone.sort_by(|one, other| other.total_ns.cmp(&one.total_ns).then_with(|| one.process.cmp(&other.process)));
        let cpus = running.iter().map(|time| *time as f64 / step_ns as f64).collect();
        Some(Parallelism { step_ns, cpus, threads: threads.len(), alone })
    }
}
