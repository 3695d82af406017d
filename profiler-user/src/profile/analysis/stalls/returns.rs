//! In a storm, a short wait is kept with a chance of its length in a stride, so a thread can come home unseen. This
//! tells one long turn from a row of usual ones.

use super::Seen;
use crate::profile::{Lengths, State};

/// A row of usual turns passes for one with a chance of e to the power of minus this.
const CERTAINTY: f64 = 20.0;

/// How a thread, or a pool, comes home.
#[derive(Default)]
pub struct Returns {
    away_ns: u64,
    /// CPU samples at home.
    polls: u64,
    /// Its sleeps there, with those that were not kept.
    sleeps: Lengths,
    strides: Lengths,
}

impl Returns {
    pub fn new(life_ns: u64) -> Self {
        Self { away_ns: life_ns, ..Self::default() }
    }

    pub fn add(&mut self, Seen { span, sample }: &Seen) {
        if sample.state == State::Running {
            self.polls += span.count;
        } else if let Some(length) = span.weight.checked_div(span.count) {
            self.away_ns = self.away_ns.saturating_sub(span.weight);
            self.sleeps.add(length, span.count);
            span.stride().into_iter().for_each(|stride| self.strides.add(stride, 1));
        }
    }

    /// How often it was sampled at home, and how often it slept there.
    pub fn counts(&self) -> (u64, u64) {
        (self.polls, self.sleeps.count())
    }

    pub fn merge(&mut self, other: &Self) {
        (self.away_ns, self.polls) = (self.away_ns.saturating_add(other.away_ns), self.polls + other.polls);
        self.sleeps.merge(&other.sleeps);
        self.strides.merge(&other.strides);
    }

    /// Whether usual turns could fill that time with no return being seen. `around` is what the thread did in it, and
    /// on each side. The stride changes with the storm, so theirs counts.
    pub fn could_hide_in(&self, length_ns: u64, usual_ns: u64, around: &[Seen]) -> bool {
        let sampled = around.iter().filter(|it| it.span.is_sampled && it.sample.state.is_waiting());
        let Some(stride) = sampled.map(|it| it.span.stride().unwrap_or(0)).max() else { return false };
        let stride = stride.max(self.strides.percentile_ns(50));
        let (mut missed, mut missed_ns) = (0.0, 0.0);
        for (length, count) in self.sleeps.histogram().into_iter().filter(|(length, _)| *length < stride) {
            let unseen = count as f64 * (1.0 - length as f64 / stride as f64);
            (missed, missed_ns) = (missed + unseen, missed_ns + unseen * length as f64);
        }
        if missed == 0.0 {
            return false;
        }
        // Stalls raise the mean, and unseen returns the usual turn.
        let turn_ns = usual_ns.min(self.away_ns / self.sleeps.count()).max(1) as f64;
        let turns = length_ns as f64 / (turn_ns + missed_ns / missed);
        let polls_in_turn = self.polls as f64 * turn_ns / self.away_ns.max(1) as f64;
        turns * (polls_in_turn - (missed / self.sleeps.count() as f64).ln()) < CERTAINTY
    }
}
