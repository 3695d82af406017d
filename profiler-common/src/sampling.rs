//! Which waits and calls get a stack. All are counted; at ordinary rates all get a stack too. In a storm, those
//! shorter than a threshold are kept with a chance in proportion to their length, which leaves no bias.

use bytemuck::{Pod, Zeroable};

/// Holds the rate of stacks on one CPU down, by raising the threshold while it is in debt.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct RateLimiter {
    /// The time at which the stacks taken so far will have been paid for.
    paid_until: u64,
}

impl RateLimiter {
    /// 1,000 stacks a second on each CPU.
    const STACK_COST_NS: u64 = 1_000_000;
    /// A burst of 1,000 stacks is free.
    const CREDIT_NS: u64 = 1000 * Self::STACK_COST_NS;
    const DEBT_PER_DOUBLING_NS: u64 = 1 << 23;
    /// Whatever takes this long is always kept, and so is measured exactly.
    pub const MAX_THRESHOLD_NS: u64 = 1 << 25;

    /// It follows from past stacks alone, so it says nothing about the interval that it is applied to.
    #[inline(always)]
    pub fn threshold(&self, now: u64) -> u64 {
        let debt = self.paid_until.saturating_sub(now + Self::CREDIT_NS);
        if debt == 0 { 0 } else { Self::MAX_THRESHOLD_NS >> 16u64.saturating_sub(debt / Self::DEBT_PER_DOUBLING_NS) }
    }

    /// Stacks come faster than user space takes them, so the credit is withdrawn.
    #[inline(always)]
    pub fn brake(&mut self, now: u64) {
        self.paid_until = self.paid_until.max(now + Self::CREDIT_NS + 13 * Self::DEBT_PER_DOUBLING_NS);
    }

    #[inline(always)]
    pub fn charge(&mut self, now: u64) {
        // Long waits are kept whatever the debt. Unbounded, it would outlast the storm.
        let most = now + Self::CREDIT_NS + 17 * Self::DEBT_PER_DOUBLING_NS;
        self.paid_until = (self.paid_until.max(now) + Self::STACK_COST_NS).min(most);
    }
}

/// Samples an event that the program sees every hit of. perf's own period would run through the hits of all tasks on
/// the CPU, and give the target the weight of others'. The stride varies, so that no loop stays in step with it.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct Hits {
    /// 0 if this CPU's hits are not counted here.
    pub period: u64,
    /// If set, the period adapts until samples are this far apart.
    pub spacing_ns: u64,
    count: u64,
    last_sample_ns: u64,
    /// Drawn anew after each sample.
    random: u64,
}

impl Hits {
    pub fn new(period: u64, spacing_ns: u64) -> Self {
        Self { period, spacing_ns, ..Self::default() }
    }

    /// The weight of the sample that is due, if one is.
    #[inline(always)]
    pub fn count(&mut self, now: impl FnOnce() -> u64) -> Option<u64> {
        self.count += 1;
        let reach = (self.period + 2) / 4;
        if self.count < self.period - reach + (self.random >> 32) % (2 * reach + 1) {
            return None;
        }
        self.random = self.random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        if self.spacing_ns != 0 {
            let now = now();
            let spacing = now - core::mem::replace(&mut self.last_sample_ns, now);
            // It grows slowly, so that little is left uncounted when a burst ends.
            let longest = self.period + self.period / 16 + 1;
            self.period = (self.count * self.spacing_ns / spacing.max(1)).min(longest).max(1);
        }
        Some(core::mem::take(&mut self.count))
    }
}

/// The weight of the CPU clock's samples on one CPU. User space keeps changing the period, so that no work stays in
/// step with it. Each change restarts the timer, so the first sample after it also stands for the period that was cut.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct ClockPeriod {
    /// 0 if the sampled event is no clock.
    pub period_ns: u64,
    pub cut_ns: u64,
    /// A sample before this time is the first.
    pub first_until_ns: u64,
}

impl ClockPeriod {
    #[inline(always)]
    pub fn weight(&self, now: u64) -> u64 {
        self.period_ns + if now < self.first_until_ns { self.cut_ns } else { 0 }
    }
}

/// The exact totals that a set of stacks has to add up to.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Ledger {
    pub total_ns: u64,
    /// The part that was under the threshold, and so is represented by samples.
    pub short_ns: u64,
    pub short_count: u64,
    /// The weight of those samples that found no room on their way to user space.
    pub dropped_short: u64,
}

/// An interval that gets a stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kept {
    pub weight: u64,
    /// Whether it stands for others too.
    pub sampled: bool,
}

/// True with a chance of `length` in `stride`, and then also for any greater length.
#[inline(always)]
pub fn is_drawn(length: u64, stride: u64, random: u32) -> bool {
    (u64::from(random) * stride) >> 32 < length
}

impl Ledger {
    #[inline(always)]
    pub fn admit(&mut self, length: u64, threshold: u64, random: impl FnOnce() -> u32) -> Option<Kept> {
        self.total_ns += length;
        if length >= threshold {
            return (length > 0).then_some(Kept { weight: length, sampled: false });
        }
        let stride = self.stride(threshold);
        self.short_ns += length;
        self.short_count += 1;
        is_drawn(length, stride, random()).then_some(Kept { weight: length.max(stride), sampled: true })
    }

    /// The time for which one short interval is kept. A young ledger samples more densely, so that even a brief thread
    /// or a rare call has stacks of its own.
    #[inline(always)]
    pub fn stride(&self, threshold: u64) -> u64 {
        threshold.min(self.short_ns / 4)
    }

    pub fn add(&mut self, other: &Self) {
        self.total_ns += other.total_ns;
        self.short_ns += other.short_ns;
        self.short_count += other.short_count;
        self.dropped_short += other.dropped_short;
    }

    /// What has been added since it stood at `earlier`.
    pub fn since(&self, earlier: &Self) -> Self {
        Self {
            total_ns: self.total_ns.saturating_sub(earlier.total_ns),
            short_ns: self.short_ns.saturating_sub(earlier.short_ns),
            short_count: self.short_count.saturating_sub(earlier.short_count),
            dropped_short: self.dropped_short.saturating_sub(earlier.dropped_short),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs a rhythm of (site, length) for some seconds. Gives each site's true and kept weight, and the stacks taken.
    fn storm(seed: u64, rhythm: &[(usize, u64)], seconds: u64) -> ([u64; 2], [u64; 2], u64) {
        let (mut limiter, mut ledger, mut state) = (RateLimiter::default(), Ledger::default(), seed);
        let (mut truth, mut kept, mut stacks, mut now) = ([0; 2], [0; 2], 0, 0);
        for &(site, length) in rhythm.iter().cycle() {
            now += length;
            if now > seconds * 1_000_000_000 {
                break;
            }
            truth[site] += length;
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            if let Some(Kept { weight, .. }) = ledger.admit(length, limiter.threshold(now), || (state >> 32) as u32) {
                limiter.charge(now);
                kept[site] += weight;
                stacks += 1;
            }
        }
        assert_eq!(ledger.total_ns, truth[0] + truth[1]);
        (truth, kept, stacks)
    }

    #[test]
    fn ordinary_rates_keep_everything() {
        let (truth, kept, _) = storm(1, &[(0, 2_500_000), (1, 300)], 20);
        assert_eq!(truth, kept);
    }

    #[test]
    fn a_storm_is_sampled_without_bias_at_a_bounded_rate() {
        for seed in 0..5 {
            let (truth, kept, stacks) = storm(seed, &[(0, 2_000), (0, 2_000), (1, 9_000)], 20);
            for site in 0..2 {
                assert!(truth[site].abs_diff(kept[site]) < truth[site] / 20, "{truth:?} {kept:?}");
            }
            assert!((15_000..23_000).contains(&stacks), "{stacks}");
        }
    }

    #[test]
    fn hits_keep_their_sum_and_settle_at_the_rate() {
        let mut hits = Hits::new(1, 1_000_000);
        let weights = (1..=1_000_000).filter_map(|microsecond| hits.count(|| microsecond * 1000));
        let (samples, sum) = weights.fold((0, 0), |(samples, sum), weight| (samples + 1, sum + weight));
        assert!((999_000..=1_000_000).contains(&sum) && (1000..1100).contains(&samples), "{sum} in {samples}");
    }

    #[test]
    fn no_loop_stays_in_step_with_a_stride() {
        for period in [2, 3, 10, 100, 1000] {
            // The first fifth of each round, which is as long as the period, is at one site.
            let (mut hits, site) = (Hits::new(period, 0), period.div_ceil(5));
            let at_site = |hit: u64| hits.count(|| 0).filter(|_| hit % period < site);
            let weight: u64 = (0..5000 * period).filter_map(at_site).sum();
            assert!(weight.abs_diff(5000 * site) < 500 * site, "{weight} with a period of {period}");
        }
    }

    #[test]
    fn long_waits_are_exact_however_deep_the_debt() {
        let mut limiter = RateLimiter::default();
        (0..1_000_000).for_each(|_| limiter.charge(0));
        assert_eq!(limiter.threshold(0), RateLimiter::MAX_THRESHOLD_NS);
        let kept = Ledger::default().admit(100_000_000, limiter.threshold(0), || u32::MAX);
        assert_eq!(kept, Some(Kept { weight: 100_000_000, sampled: false }));
        assert_eq!(limiter.threshold(200_000_000), 0);
    }
}
