//! Keeps changing the period of the CPU clock. At a fixed one, work with the same rhythm is seen always or never.
//!
//! A perf event's period can only be changed from user space, so it stays for a block of samples. Work can be in step
//! with one block by chance, so the blocks begin short, and no block is a large part of the recording.

use profiler_common::sampling::ClockPeriod;

use crate::units::Nanos;

/// The rates are these many 64ths of the wanted one: odd, so that no two have a small common multiple, and few, so that
/// a saved profile's weights still pack well.
const LOWEST_STEP: u64 = 49;
const STEPS: u64 = 16;
const HIGHEST_STEP: u64 = LOWEST_STEP + 2 * (STEPS - 1);
/// Samples in a block.
const SHORTEST_BLOCK: u64 = 24;
const LONGEST_BLOCK: u64 = 96;
const SHORTEST_BLOCK_TIME: Nanos = Nanos::from_millis(20);

pub struct Dither {
    /// The period of the mean rate.
    middle: u64,
    step: u64,
    start: Nanos,
    pub due: Nanos,
    pub block: Nanos,
}

/// One CPU's timer.
#[derive(Default)]
pub struct Timer {
    period: u64,
    started: Nanos,
    /// The time that was cut off its periods, and that no sample stands for yet.
    owed: u64,
}

impl Dither {
    /// No period is ever below `shortest`.
    pub fn new(period: u64, shortest: u64, random: u64, now: Nanos) -> Self {
        // Up to 1% off, so that the periods differ from run to run.
        let middle = (period - period / 100 + (random >> 8) % (period / 50 + 1)).min(u64::MAX >> 8);
        let middle = middle.max(shortest * HIGHEST_STEP / 64 + 2);
        Self { middle, step: random % STEPS, start: now, due: now, block: Nanos(0) }
    }

    /// Begins the next block, and gives its period.
    pub fn next_period(&mut self, now: Nanos) -> u64 {
        // A stride without a common factor takes each step once in a round, and far from the last one.
        self.step = (self.step + 7) % STEPS;
        let block = ((now - self.start).0 / STEPS).clamp(SHORTEST_BLOCK * self.middle, LONGEST_BLOCK * self.middle);
        self.block = Nanos(block).max(SHORTEST_BLOCK_TIME);
        self.due = now + self.block;
        self.middle * 64 / (LOWEST_STEP + 2 * self.step)
    }

    /// The weights of the samples of a timer that has just been restarted with this period.
    pub fn restart(&self, timer: &mut Timer, period: u64, now: Nanos) -> ClockPeriod {
        let owed = timer.owed + (now - timer.started).0.checked_rem(timer.period).unwrap_or(0);
        let cut_ns = owed - owed % (self.middle / 8);
        *timer = Timer { period, started: now, owed: owed - cut_ns };
        ClockPeriod { period_ns: period, cut_ns, first_until_ns: now.0 + period + period / 2 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PERIOD: u64 = 1_003_009;
    const SECOND: u64 = 1_000_000_000;

    /// The time and the weight of each sample in one second, with changes that come up to 3 ms late.
    fn samples(seed: u64) -> Vec<(u64, u64)> {
        let mut random = std::iter::successors(Some(seed), |it| Some(it.wrapping_mul(6_364_136_223_846_793_005) + 1))
            .skip(2)
            .map(|it| it >> 16);
        let (mut dither, mut timer) = (Dither::new(PERIOD, 10_000, random.next().unwrap(), Nanos(0)), Timer::default());
        let (mut now, mut samples) = (0, Vec::new());
        while now < SECOND {
            let period = dither.next_period(Nanos(now));
            let clock = dither.restart(&mut timer, period, Nanos(now));
            let end = dither.due.0 + random.next().unwrap() % 3_000_000;
            samples.extend((now + period..=end.min(SECOND)).step_by(period as usize).map(|at| (at, clock.weight(at))));
            now = end;
        }
        samples
    }

    #[test]
    fn the_weights_add_up_to_the_time_and_the_rate_is_the_wanted_one() {
        for samples in (0..50).map(samples) {
            let total: u64 = samples.iter().map(|(_, weight)| weight).sum();
            assert!(total <= SECOND && SECOND - total < 3 * PERIOD, "{total}");
            assert!((950..1030).contains(&samples.len()), "{}", samples.len());
        }
    }

    #[test]
    fn no_rhythm_of_work_is_in_step_with_the_samples() {
        let near = (700_000..1_400_000).step_by(3_331);
        for rhythm in [PERIOD, PERIOD / 2, PERIOD / 7, 2 * PERIOD, 1_000_000, 10_000_000].into_iter().chain(near) {
            for seed in 0..10 {
                let is_working = |at: u64| (at + seed * rhythm / 10) % rhythm < rhythm / 5;
                let seen: u64 = samples(seed).iter().filter(|(at, _)| is_working(*at)).map(|(_, weight)| weight).sum();
                assert!(seen.abs_diff(SECOND / 5) < SECOND / 5 * 35 / 100, "{seen} at a rhythm of {rhythm}");
            }
        }
    }

    #[test]
    fn no_period_is_shorter_than_the_kernel_allows() {
        let mut dither = Dither::new(10_000, 10_000, 5, Nanos(0));
        assert!((0..STEPS).all(|_| dither.next_period(Nanos(0)) >= 10_000));
    }
}
