//! When the weights fell. Times count from the start of the recording.

use std::ops::Range;

use super::{IdentityId, Profile, Sample};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Timeline {
    /// Empty if the profile has no time axis. Each sample's lie together, in the order of their starts.
    pub spans: Vec<Span>,
    /// Spans were merged over stretches of up to this length; 0 if none were.
    pub grain_ns: u64,
    /// Ascending and apart: from when to when a recording was finding the threads that ran already. A sum has several.
    pub openings: Vec<(u64, u64)>,
    /// Ascending: where one recording of a sum ended before the last did.
    pub closings: Vec<u64>,
    /// Of the clock on the machine that was recorded.
    pub utc_offset_s: i32,
    /// Where they were found before a filter took the evidence away.
    pub stalls: Option<Vec<Stall>>,
    /// Whether a filter has taken away some of what happened in its time.
    pub is_filtered: bool,
    /// Ascending. Each is a time, and for how long nothing was recorded just before it: the axis leaves that out.
    pub breaks: Vec<(u64, u64)>,
}

/// One CPU sample, which has no length; one wait or call; or several of one kind, merged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    pub start_ns: u64,
    pub end_ns: u64,
    pub weight: u64,
    pub count: u64,
    /// Of its waits or calls.
    pub longest_ns: u64,
    pub is_merged: bool,
    /// Whether it stands for short ones too, whose times are not known.
    pub is_sampled: bool,
    /// Whether it is a part of a wait that the start of the profile has cut, or its end.
    pub began_before: bool,
    pub goes_on: bool,
}

/// A part of `Timeline::spans`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct SpanRange {
    pub first: u32,
    pub len: u32,
}

/// A turn or a wait that took far longer than its thread's usual.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stall {
    pub identity: IdentityId,
    pub start_ns: u64,
    pub end_ns: u64,
}

impl Span {
    /// A weight of which it is only known that it fell within that time.
    pub fn spread(time: Range<u64>, weight: u64) -> Self {
        Self { start_ns: time.start, end_ns: time.end.max(time.start), weight, is_merged: true, ..Self::default() }
    }

    pub fn length_ns(&self) -> u64 {
        self.end_ns - self.start_ns
    }

    /// The time for which one short wait was kept, which is its weight. Merged ones do not say how many they are.
    pub fn stride(&self) -> Option<u64> {
        (self.is_sampled && !self.is_merged).then_some(self.weight)
    }

    /// How much of `amount` falls in the range, if it is spread evenly. Adjoining ranges add up exactly.
    pub fn part(&self, amount: u64, range: &Range<u64>) -> u64 {
        let before = |time: u64| match time {
            _ if time <= self.start_ns => 0,
            _ if time >= self.end_ns => amount,
            _ => (u128::from(amount) * u128::from(time - self.start_ns) / u128::from(self.length_ns())) as u64,
        };
        before(range.end).saturating_sub(before(range.start))
    }

    /// The part of it that lies in the range. A wait that an edge cuts is a shorter wait on each side.
    pub fn clip(&self, range: &Range<u64>) -> Option<Span> {
        let (start_ns, end_ns) = (self.start_ns.max(range.start), self.end_ns.min(range.end));
        let weight = self.part(self.weight, range);
        let is_inside = if self.length_ns() == 0 { range.contains(&self.start_ns) } else { start_ns < end_ns };
        is_inside.then(|| Span {
            start_ns,
            end_ns,
            weight,
            count: if self.is_merged || self.count > 1 { self.part(self.count, range) } else { self.count },
            longest_ns: if self.length_ns() > end_ns - start_ns {
                self.longest_ns.min(end_ns - start_ns)
            } else {
                self.longest_ns
            },
            ..*self
        })
    }

    pub fn absorb(&mut self, other: &Self) {
        (self.start_ns, self.end_ns) = (self.start_ns.min(other.start_ns), self.end_ns.max(other.end_ns));
        self.weight = self.weight.saturating_add(other.weight);
        self.count = self.count.saturating_add(other.count);
        self.longest_ns = self.longest_ns.max(other.longest_ns);
        (self.is_merged, self.is_sampled) = (true, self.is_sampled || other.is_sampled);
    }
}

impl Timeline {
    pub fn add(&mut self, spans: impl IntoIterator<Item = Span>) -> SpanRange {
        let first = self.spans.len();
        self.spans.extend(spans);
        match self.spans.len() - first {
            0 => SpanRange::default(),
            len => SpanRange { first: first as u32, len: len as u32 },
        }
    }
}

impl Stall {
    /// How many a profile has, the longest first.
    pub const MOST: usize = 1000;

    pub fn time(&self) -> Range<u64> {
        self.start_ns..self.end_ns
    }

    pub fn length_ns(&self) -> u64 {
        self.end_ns - self.start_ns
    }
}

impl Profile {
    /// One without samples has as good a time axis as it can.
    pub fn has_time_axis(&self) -> bool {
        !self.timeline.spans.is_empty() || self.samples.is_empty() && !self.is_imported()
    }

    /// Whether what began at this time may have been under way before its recording.
    pub fn is_at_start(&self, time_ns: u64) -> bool {
        let openings = &self.timeline.openings;
        let next = openings.get(openings.partition_point(|(_, end)| *end < time_ns));
        time_ns == 0 || next.is_some_and(|(start, _)| *start <= time_ns)
    }

    /// Whether what ended at this time may have gone on. A window ends a little after its threads have reported.
    pub fn is_at_end(&self, time_ns: u64) -> bool {
        let closings = &self.timeline.closings;
        let end = closings.get(closings.partition_point(|end| *end < time_ns)).unwrap_or(&self.duration_ns);
        time_ns.saturating_add(5_000_000) >= *end
    }

    /// Without all of a thread's waits, nothing is known of its turns.
    pub fn can_have_stalls(&self) -> bool {
        self.has_waits() && self.has_time_axis() && (!self.is_partial || self.timeline.stalls.is_some())
    }

    /// Since the Unix epoch.
    pub fn clock_at(&self, offset_ns: u64) -> i128 {
        let breaks = self.timeline.breaks.iter().take_while(|(at, _)| *at <= offset_ns);
        i128::from(self.start_ns) + i128::from(offset_ns) + breaks.map(|(_, it)| i128::from(*it)).sum::<i128>()
    }

    /// The inverse. It lies outside the profile if the time does.
    pub fn offset_at(&self, clock_ns: i128) -> i128 {
        let skip =
            |offset: i128, (at, length): &(u64, u64)| offset - (offset - i128::from(*at)).clamp(0, (*length).into());
        self.timeline.breaks.iter().fold(clock_ns - i128::from(self.start_ns), skip)
    }

    pub fn spans(&self, sample: &Sample) -> &[Span] {
        &self.timeline.spans[sample.spans.first as usize..][..sample.spans.len as usize]
    }

    /// The samples, with those that are one wait, split by its causes, together.
    pub fn unsplit(&self) -> impl Iterator<Item = &[Sample]> {
        self.samples.chunk_by(|one, next| {
            one.spans == next.spans && one.lengths == next.lengths && (one.spans.len > 0 || one.lengths.is_some())
        })
    }
}

/// Splits `total` in proportion to `shares`. The parts add up to it exactly, unless all shares are 0.
pub fn apportion(total: u64, shares: &[u64]) -> impl Iterator<Item = u64> {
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
