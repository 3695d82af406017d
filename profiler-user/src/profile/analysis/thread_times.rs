//! How much each thread ran and waited in a range of time. The kernel counted only the whole.

use std::ops::Range;

use profiler_common::sampling::RateLimiter;
use rustc_hash::FxHashMap;

use crate::profile::{Profile, Span, State, ThreadTimes, apportion};

/// A difference of this many standard errors is no chance.
const SURE: u64 = 3;

/// One thread's. Waits are runnable, and then blocked.
#[derive(Clone, Copy, Default)]
struct Weights {
    running: u64,
    waits: [u64; 2],
    /// The part of those that was sampled in a storm, and the most that one kept wait stands for.
    sampled: [u64; 2],
    stride: u64,
}

fn by_thread(profile: &Profile) -> FxHashMap<u32, Weights> {
    let mut threads = FxHashMap::<u32, Weights>::default();
    for samples in profile.unsplit() {
        let (state, weight) = (samples[0].state, samples.iter().map(|it| it.weight).sum::<u64>());
        let sums = threads.entry(profile[samples[0].identity].thread).or_default();
        if !state.is_waiting() {
            sums.running += weight;
            continue;
        }
        let kind = usize::from(state != State::Runnable);
        sums.waits[kind] += weight;
        for span in profile.spans(&samples[0]).iter().filter(|span| span.is_sampled) {
            sums.sampled[kind] += span.weight;
            sums.stride = sums.stride.max(span.stride().unwrap_or(0));
        }
    }
    threads
}

/// A thread's waits shrink as its samples have, and it ran for the rest of its time in the range.
pub fn within(whole: &Profile, part: &Profile, range: Range<u64>) -> Vec<ThreadTimes> {
    let (wholes, parts) = (by_thread(whole), by_thread(part));
    let has_storm = parts.values().any(|it| it.sampled != [0; 2]);
    let cut = |times: &ThreadTimes| {
        let identity = &whole[times.identity];
        // Threads that are added up may have been there at any time.
        let life = if identity.count > 1 { 0..whole.duration_ns } else { times.life(whole.duration_ns) };
        let life = Span::spread(life, times.elapsed_ns());
        let left = life.clip(&range)?;
        let [before, after] = [&wholes, &parts].map(|it| it.get(&identity.thread).copied().unwrap_or_default());
        // What the recording's filters left out has no times.
        let share = |total: u64, before: u64, after: u64| after + life.part(total.saturating_sub(before), &range);
        let totals = [times.runnable_ns, times.blocked_ns];
        let mut waits = [0, 1].map(|kind| share(totals[kind], before.waits[kind], after.waits[kind]));
        let is_one_thread = identity.count == 1 && !identity.is_goroutines;
        // In a storm, that rest would be mostly the error of the sampled waits.
        if has_storm && is_one_thread && before.sampled != [0; 2] && left.weight < life.weight {
            waits = [0, 1].map(|kind| waits[kind].saturating_sub(after.sampled[kind]));
            let unknown = left.weight.saturating_sub(waits.iter().sum());
            let running = share(times.running_ns, before.running, after.running);
            waits.iter_mut().zip(short_waits(unknown, running, &before, &after)).for_each(|(wait, it)| *wait += it);
        }
        let [runnable_ns, blocked_ns] = waits;
        let running_ns = left.weight.saturating_sub(runnable_ns.saturating_add(blocked_ns));
        Some(ThreadTimes { start_ns: left.start_ns - range.start, running_ns, runnable_ns, blocked_ns, ..*times })
    };
    whole.threads.iter().filter_map(cut).collect()
}

/// How much of the `unknown` time in a range went to each kind of wait that a storm had sampled. `running` is by the
/// thread's CPU samples, or else by its usual share.
fn short_waits(unknown: u64, running: u64, whole: &Weights, part: &Weights) -> Vec<u64> {
    let (rest, seen) = (unknown.saturating_sub(running), part.sampled.iter().sum());
    let stride = if part.stride > 0 { part.stride } else { whole.stride };
    // Waits that are kept densely say more than that rest.
    let is_refuted = rest.abs_diff(seen) / SURE > rest.max(seen).isqrt() * stride.isqrt();
    // The range may have too few of them to show which kind they are.
    let usual = apportion(RateLimiter::MAX_THRESHOLD_NS, &whole.sampled);
    let kinds = Vec::from_iter(usual.zip(part.sampled).map(|(usual, seen)| usual + seen));
    apportion(if is_refuted { seen.min(unknown) } else { rest }, &kinds).collect()
}
