//! A figure from several rounds.

/// The median, and its 95% confidence interval. With fewer than six rounds it is their range, and less sure.
pub struct Spread([f64; 3]);

impl Spread {
    pub fn of(values: impl IntoIterator<Item = f64>) -> Self {
        let mut values: Vec<f64> = values.into_iter().collect();
        values.sort_by(f64::total_cmp);
        let (count, last) = (values.len() as f64, values.len() - 1);
        // How many rounds fall below the true median is binomial, whatever the noise is like.
        let outside = ((count - 1.0) / 2.0 - 0.98 * count.sqrt()).max(0.0) as usize;
        Self([values[last / 2].midpoint(values[last.div_ceil(2)]), values[outside], values[last - outside]])
    }

    pub fn median(&self) -> f64 {
        self.0[0]
    }

    pub fn show(&self, decimals: usize, unit: &str) -> String {
        let [median, low, high] = self.0;
        format!("{median:.decimals$}{unit} ({low:.decimals$} to {high:.decimals$})")
    }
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
}
