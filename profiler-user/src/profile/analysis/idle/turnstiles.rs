//! Some pools let one thread at a time wait for work, and the others queue behind it on a mutex: `Arc<Mutex<Receiver>>` is
//! one. That is the only wait for a lock that does not hurt.

use rustc_hash::{FxHashMap, FxHashSet};

use super::paths::{Paths, distance};
use super::signs::Sign;
use crate::profile::{Sample, StackId, State, WakerKind};

/// A process with more stacks that wait for work than this is not searched.
const MAX_HOMES: usize = 64;

#[derive(Default)]
struct Home {
    /// How many threads were there at the end.
    parked: u64,
    /// Where a chain of waiters that passes through it ends.
    heads: FxHashSet<StackId>,
}

/// Makes `Sign::Idle` of each wait for a mutex whose holder waits for work, in the very function that took it. True if
/// there is one.
pub fn mark(paths: &Paths, samples: &[&Sample], signs: &mut [Sign], is_idle: &[bool]) -> bool {
    let pid = |sample: &Sample| paths.profile[sample.identity].pid;
    let lasts_to_the_end = |sample: &Sample| match sample.state {
        State::InCall(_) => sample.count == 1 && sample.weight > paths.profile.duration_ns / 2,
        _ => sample.waker.is_none_or(|waker| waker.kind == WakerKind::Exit),
    };
    let head =
        |sample: &Sample| sample.cause.filter(|it| matches!(it.state, State::Blocked { .. })).map(|it| it.trace.stack);
    let mut homes = FxHashMap::<u32, FxHashMap<StackId, Home>>::default();
    for (sample, _) in
        samples.iter().zip(is_idle).filter(|(it, is_idle)| **is_idle && !paths.profile[it.identity].is_goroutines)
    {
        let home = homes.entry(pid(sample)).or_default().entry(sample.trace.stack).or_default();
        home.parked += u64::from(lasts_to_the_end(sample));
        home.heads.extend(head(sample).into_iter().chain([sample.trace.stack]));
    }
    let (mut neighbours, mut has_any) = (FxHashMap::default(), false);
    for (sample, sign) in
        samples.iter().zip(signs).filter(|(it, sign)| **sign == Sign::Lock && !paths.profile[it.identity].is_goroutines)
    {
        let Some(homes) = homes.get(&pid(sample)).filter(|homes| homes.len() <= MAX_HOMES) else { continue };
        let beside: &Vec<&Home> = neighbours.entry((pid(sample), sample.trace.stack)).or_insert_with(|| {
            let lock = paths.of(sample.trace.stack);
            homes.iter().filter(|(home, _)| distance(&lock, &paths.of(**home)) == Some(0)).map(|(_, it)| it).collect()
        });
        let is_turnstile = match head(sample) {
            Some(head) => beside.iter().any(|home| home.heads.contains(&head)),
            None => lasts_to_the_end(sample) && beside.iter().map(|home| home.parked).sum::<u64>() == 1,
        };
        if is_turnstile {
            (*sign, has_any) = (Sign::Idle, true);
        }
    }
    has_any
}
