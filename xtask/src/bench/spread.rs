//! A figure from several rounds.

/// An estimate, and its 95% confidence interval.
pub struct Spread([f64; 3]);

impl Spread {
    /// The median. With fewer than six rounds the interval is their range, and less sure.
    pub fn of(values: impl IntoIterator<Item = f64>) -> Self {
        let mut values: Vec<f64> = values.into_iter().collect();
        values.sort_by(f64::total_cmp);
        let (count, last) = (values.len() as f64, values.len() - 1);
        // How many rounds fall below the true median is binomial, whatever the noise is like.
        let outside = ((count - 1.0) / 2.0 - 0.98 * count.sqrt()).max(0.0) as usize;
        Self([values[last / 2].midpoint(values[last.div_ceil(2)]), values[outside], values[last - outside]])
    }

    /// The bootstrap, for a figure that takes all rounds together. Each resample keeps a round's turns together.
    pub fn resampled<T>(rounds: &[T], figure: impl Fn(&[&T]) -> f64) -> Self {
        let mut random = fastrand::Rng::with_seed(0);
        let resample = |_| figure(&rounds.iter().map(|_| &rounds[random.usize(..rounds.len())]).collect::<Vec<_>>());
        let mut figures: Vec<f64> = (0..1000).map(resample).collect();
        figures.sort_by(f64::total_cmp);
        Self([figure(&rounds.iter().collect::<Vec<_>>()), figures[25], figures[974]])
    }

    pub fn estimate(&self) -> f64 {
        self.0[0]
    }

    pub fn show(&self, decimals: usize, unit: &str) -> String {
        let [estimate, low, high] = self.0;
        format!("{estimate:.decimals$}{unit} ({low:.decimals$} to {high:.decimals$})")
    }
}

pub fn percentile<'a>(values: impl Iterator<Item = &'a f64>, percent: usize) -> f64 {
    let mut values: Vec<f64> = values.copied().collect();
    let rank = values.len() * percent / 100;
    *values.select_nth_unstable_by(rank, f64::total_cmp).1
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_interval_has_the_ranks_of_the_sign_test() {
        let of_ranks = |count| Spread::of((1..=count).rev().map(f64::from)).0;
        assert_eq!(of_ranks(1), [1.0, 1.0, 1.0]);
        assert_eq!(of_ranks(6), [3.5, 1.0, 6.0]);
        assert_eq!(of_ranks(15), [8.0, 4.0, 12.0]);
        assert_eq!(of_ranks(30), [15.5, 10.0, 21.0]);
    }

    #[test]
    fn a_resampled_mean_has_the_interval_of_its_standard_error() {
        let values: Vec<f64> = (0..100).map(|index| f64::from(index % 2 * 20)).collect();
        let [mean, low, high] = Spread::resampled(&values, |values| values.iter().copied().sum::<f64>() / 100.0).0;
        assert!(mean == 10.0 && (low - 8.04).abs() < 0.3 && (high - 11.96).abs() < 0.3, "{mean} {low} {high}");
    }
}
