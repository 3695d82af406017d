//! Which row of the table of waits, or of calls, each sample is in. A page's search finds a row by its labels.

use rustc_hash::FxHashMap;

use super::summary::{calls, waits};
use crate::profile::Sample;
use crate::profile::analysis::Analysis;

#[derive(Default)]
pub struct Rows {
    /// For each row: its shortest label, and then as the table spells it.
    pub labels: Vec<[String; 2]>,
    of_sample: FxHashMap<*const Sample, usize>,
}

impl Rows {
    pub fn new(analysis: &Analysis) -> Self {
        let mut rows = Self::default();
        let mut add = |labels: [String; 2], samples: &[&Sample]| {
            rows.of_sample.extend(samples.iter().map(|sample| (std::ptr::from_ref(*sample), rows.labels.len())));
            rows.labels.push(labels);
        };
        if analysis.profile.has_waits() {
            for wait in waits::rows(analysis, &analysis.all()) {
                let idle = if wait.is_idle { " (idle)" } else { "" };
                add([analysis.activity_name(wait.activity) + idle, waits::name(analysis, &wait)], &wait.samples);
            }
        }
        for call in analysis.calls() {
            add([calls::name(&call), calls::name(&call)], &call.samples);
        }
        rows
    }

    pub fn of(&self, sample: &Sample) -> Option<usize> {
        self.of_sample.get(&std::ptr::from_ref(sample)).copied()
    }
}
