//! Makes weights meet their exact total: samples are scaled, and what is missing becomes `[lost]`.

use profiler_common::sampling::Ledger;

use super::explained::Explanations;
use super::tables::Activity;
use super::tally::{Row, Weight};
use crate::events::Count;
use crate::profile::{IdentityId, Lengths, LengthsId, Profile, Sample, StackId, State, Trace, Truncation};

/// `rows` are all that `ledger` accounts for. What they lack gets a row of this state, and of the thread `owner`.
pub fn balance(rows: &mut Vec<Row>, ledger: &Ledger, state: State, owner: impl FnOnce() -> IdentityId) {
    let is_running = state == State::Running;
    if is_running {
        // A CPU sample is one sample, whatever time it is found to stand for.
        rows.iter_mut().for_each(|row| row.sampled.weight = std::mem::take(&mut row.exact.weight));
    }
    let weights: Vec<u64> = rows.iter().map(|row| row.sampled.weight).chain([ledger.dropped_short]).collect();
    let intervals: Vec<u64> = rows.iter().map(|row| row.sampled.intervals).collect();
    let scaled = apportion(ledger.short_ns, &weights).zip(apportion(ledger.short_count, &intervals));
    for (row, (weight, count)) in rows.iter_mut().zip(scaled) {
        row.sampled = Weight { weight, intervals: count * Count::ONE };
    }
    let accounted: u64 = rows.iter().map(|row| row.exact.weight + row.sampled.weight).sum();
    if let missing @ 1.. = ledger.total_ns.saturating_sub(accounted) {
        // A thread that ran for less than the sampling period may have no sample, and has lost none.
        let truncation = (!is_running || ledger.dropped_short > 0).then_some(Truncation::Lost);
        let trace = Trace { stack: StackId::EMPTY, truncation };
        let activity = Activity { identity: owner(), trace, state, waker: None, object: None };
        rows.push(Row::new(activity, Weight { weight: missing, intervals: 0 }));
    }
}

/// A sample for each of the row's causes.
pub fn split_by_cause(row: &Row, explanations: &Explanations, profile: &mut Profile) {
    let Activity { identity, trace, state, waker, object } = row.activity;
    let weight = row.exact.weight + row.sampled.weight;
    let count = (row.exact.intervals + row.sampled.intervals) / Count::ONE;
    let (causes, shares): (Vec<_>, Vec<_>) = explanations.shares(&row.activity, row.exact.weight).into_iter().unzip();
    let is_lone = count == 1 && causes == [None] && row.lengths.max_ns == weight;
    let lengths = (row.lengths.max_ns > 0 && !is_lone).then(|| {
        let whole = row.lengths.buckets.iter().map(|(bucket, count)| (*bucket, (count + Count::ONE / 2) / Count::ONE));
        profile.lengths.push(Lengths { max_ns: row.lengths.max_ns, buckets: whole.collect() });
        LengthsId(profile.lengths.len() as u32 - 1)
    });
    for (cause, (weight, count)) in causes.into_iter().zip(apportion(weight, &shares).zip(apportion(count, &shares))) {
        if weight > 0 || count > 0 {
            profile.samples.push(Sample {
                identity,
                trace,
                state,
                waker,
                object,
                lengths,
                cause,
                is_idle: None,
                weight,
                count,
            });
        }
    }
}

/// Splits `total` in proportion to `shares`. The parts add up to it exactly, unless all shares are 0.
fn apportion(total: u64, shares: &[u64]) -> impl Iterator<Item = u64> {
    let whole = shares.iter().map(|share| u128::from(*share)).sum::<u128>().max(1);
    shares.iter().scan((0, 0), move |(so_far, given), share| {
        *so_far += u128::from(*share);
        let due = ((u128::from(total) * *so_far + whole / 2) / whole) as u64;
        Some(due - std::mem::replace(given, due))
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn parts_add_up_and_keep_their_proportions(total in 0..1u64 << 50, shares in prop::collection::vec(1..1u64 << 40, 1..50)) {
            let parts: Vec<u64> = apportion(total, &shares).collect();
            prop_assert_eq!(parts.iter().sum::<u64>(), total);
            let whole: u64 = shares.iter().sum();
            for (part, share) in parts.iter().zip(&shares) {
                let exact = u128::from(total) * u128::from(*share) / u128::from(whole);
                prop_assert!(u128::from(*part).abs_diff(exact) <= 1);
            }
        }
    }
}
