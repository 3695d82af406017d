//! Which threads had nothing to do. Two hundred parked workers would otherwise hide the one that matters.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::profile::{Profile, Reason, State, Syscall, WakerKind};

const IDLE_SHARE: f64 = 0.99;
/// On a loaded machine even an idle thread queues after each timer. Up to one part in this many, that is not work.
const QUEUE_PART: u64 = 20;

/// For each identity: whether its thread spent nearly all its time in sleeps that no work ended.
pub fn idle_identities(profile: &Profile) -> Vec<bool> {
    let waits_for_work: Vec<bool> = profile.syscalls.iter().map(Syscall::waits_for_work).collect();
    let mut dozing = FxHashMap::<u32, u64>::default();
    for sample in &profile.samples {
        let is_dozing = match sample.state {
            State::Blocked { uninterruptible: false, reason } => {
                reason != Reason::Stopped
                    && sample.waker.is_none_or(|waker| matches!(waker.kind, WakerKind::Timer | WakerKind::Exit))
            }
            State::InCall(call) => waits_for_work[call.0 as usize],
            _ => false,
        };
        if is_dozing {
            *dozing.entry(profile[sample.identity].thread).or_default() += sample.weight;
        }
    }
    let idle: FxHashSet<u32> = (profile.threads.iter())
        .map(|times| {
            (
                profile[times.identity].thread,
                (times.elapsed_ns() - times.runnable_ns.min(times.elapsed_ns() / QUEUE_PART)) as f64,
            )
        })
        // A recording of calls has no totals of threads.
        .chain(
            (profile.identities.iter().filter(|_| profile.has_calls()))
                .map(|identity| (identity.thread, profile.duration_ns as f64 * identity.count as f64)),
        )
        .filter(|(thread, elapsed)| dozing.get(thread).is_some_and(|dozed| *dozed as f64 >= IDLE_SHARE * elapsed))
        .map(|(thread, _)| thread)
        .collect();
    profile.identities.iter().map(|identity| idle.contains(&identity.thread)).collect()
}
