//! How long each of a set of waits or calls took.

use std::ops::RangeInclusive;

use super::{apportion, table_id};

table_id!(LengthsId, Lengths, lengths);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Lengths {
    pub max_ns: u64,
    /// Ascending: a bucket, and how many are in it. There are 8 to each doubling, so a middle is within 6% of its members.
    pub buckets: Vec<(u32, u64)>,
}

impl Lengths {
    pub const BUCKETS: u32 = 8 * 61;

    pub fn of_one(length: u64) -> Self {
        let mut lengths = Self::default();
        lengths.add(length, 1);
        lengths
    }

    pub fn add(&mut self, length: u64, count: u64) {
        self.add_to_bucket(bucket_of(length), count);
        self.max_ns = self.max_ns.max(length);
    }

    pub fn merge(&mut self, other: &Self) {
        other.buckets.iter().for_each(|(bucket, count)| self.add_to_bucket(*bucket, *count));
        self.max_ns = self.max_ns.max(other.max_ns);
    }

    fn add_to_bucket(&mut self, bucket: u32, count: u64) {
        let bucket = bucket.min(Self::BUCKETS - 1);
        match self.buckets.binary_search_by_key(&bucket, |(bucket, _)| *bucket) {
            Ok(index) => self.buckets[index].1 = self.buckets[index].1.saturating_add(count),
            Err(index) => self.buckets.insert(index, (bucket, count)),
        }
    }

    /// Each bucket's middle in nanoseconds, and its count.
    pub fn histogram(&self) -> Vec<(u64, u64)> {
        self.buckets.iter().map(|(bucket, count)| (middle_of(*bucket), *count)).collect()
    }

    pub fn count(&self) -> u64 {
        self.buckets.iter().fold(0, |sum, (_, count)| sum.saturating_add(*count))
    }

    /// The buckets that reach into the range.
    pub fn within(&self, range: &RangeInclusive<u64>) -> Self {
        let wanted = bucket_of(*range.start())..=bucket_of(*range.end());
        let buckets = self.buckets.iter().copied().filter(|(bucket, _)| wanted.contains(bucket)).collect();
        Self { max_ns: self.max_ns.min(*range.end()), buckets }
    }

    pub fn without(&self, other: &Self) -> Self {
        let taken = |bucket: u32| other.buckets.iter().find(|it| it.0 == bucket).map_or(0, |it| it.1);
        self.with_counts(self.buckets.iter().map(|(bucket, count)| count.saturating_sub(taken(*bucket))))
    }

    /// As many as `count`, in the same proportions.
    pub fn scaled_to(&self, count: u64) -> Self {
        self.with_counts(apportion(count, &Vec::from_iter(self.buckets.iter().map(|(_, count)| *count))))
    }

    fn with_counts(&self, counts: impl Iterator<Item = u64>) -> Self {
        let buckets = self.buckets.iter().map(|(bucket, _)| *bucket).zip(counts).filter(|(_, count)| *count > 0);
        let buckets: Vec<_> = buckets.collect();
        Self { max_ns: if buckets.is_empty() { 0 } else { self.max_ns }, buckets }
    }

    pub fn percentile_ns(&self, percent: u8) -> u64 {
        percentile(&self.histogram(), percent, self.max_ns)
    }
}

fn bucket_of(length: u64) -> u32 {
    let doublings = (length | 8).ilog2() - 3;
    8 * doublings + (length >> doublings) as u32
}

fn middle_of(bucket: u32) -> u64 {
    let bucket = bucket.min(Lengths::BUCKETS - 1);
    let doublings = (bucket / 8).saturating_sub(1);
    (u64::from(bucket - 8 * doublings) << doublings) + (1 << doublings) / 2
}

/// The length that this percentage did not exceed; 0 if there are none. The longest is known exactly.
pub(super) fn percentile(histogram: &[(u64, u64)], percent: u8, max_ns: u64) -> u64 {
    let all: u128 = histogram.iter().map(|(_, count)| u128::from(*count)).sum();
    let rank = (all * u128::from(percent)).div_ceil(100);
    let mut seen = 0;
    let bucket = histogram.iter().find(|(_, count)| {
        seen += u128::from(*count);
        seen >= rank
    });
    bucket.map_or(0, |(middle, _)| if rank == all { max_ns } else { max_ns.min(*middle) })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_percentile_of_merged_lengths_is_near_the_true_one(
            lengths in prop::collection::vec((1..1u64 << 40, 0..30), 1..400),
            percent in 1..=100u8,
        ) {
            let mut lengths: Vec<u64> = lengths.into_iter().map(|(bits, shift)| bits >> shift).collect();
            let mut halves = [Lengths::default(), Lengths::default()];
            lengths.iter().enumerate().for_each(|(index, length)| halves[index % 2].add(*length, 1));
            let [mut all, other] = halves;
            all.merge(&other);
            lengths.sort_unstable();
            let truth = lengths[(lengths.len() * usize::from(percent)).div_ceil(100) - 1];
            prop_assert!(all.percentile_ns(percent).abs_diff(truth) * 16 <= truth);
            prop_assert_eq!(Some(&all.max_ns), lengths.last());
        }
    }
}
