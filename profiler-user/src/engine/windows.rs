//! Makes a profile of each window by itself, for a recording that never ends. Nothing here grows with time.

use super::labeller::Labeller;
use super::report::Outline;
use crate::process::proc;
use crate::profile::{Labels, Profile};
use crate::recorder::Window;
use crate::symbols::{self, Symbolizer};

/// A window that begins further than this from the end of the last one shows that the clock has been set.
const CLOCK_STEP_NS: u64 = 100_000_000;

pub struct WindowReport {
    outline: Outline,
    symbolizer: Symbolizer,
    labeller: Labeller,
    /// The start of the next window, where that has been taken in parts.
    so_far: Option<Window>,
    /// Of the last window, since the Unix epoch.
    end_ns: i64,
}

impl WindowReport {
    /// Each thread gets these labels, beside those that are found for it.
    pub fn new(outline: Outline, options: symbols::Options, labels: Labels) -> Self {
        Self {
            outline,
            symbolizer: Symbolizer::for_windows(options),
            labeller: Labeller::new(labels),
            so_far: None,
            end_ns: 0,
        }
    }

    /// It becomes a part of the next profile. Its brief threads take less memory from now on.
    pub fn add_part(&mut self, part: Window) {
        self.so_far = Some(self.sum_with(part));
    }

    fn sum_with(&mut self, part: Window) -> Window {
        let shrunk = |window: Window| window.with_brief_threads_merged(|thread| !proc::exists(thread.tid));
        let Some(mut sum) = self.so_far.take() else { return shrunk(part) };
        sum.append(&shrunk(part));
        shrunk(sum)
    }

    pub fn profile(&mut self, last_part: Window) -> Profile {
        let window = self.sum_with(last_part);
        let cgroups = Vec::from_iter(window.identities().iter().map(|thread| thread.cgroup));
        let mut profile = self.outline.clone().fill(window, &mut self.symbolizer, 0);
        // Only windows that meet exactly are known to have no break between them.
        if profile.start_ns.abs_diff(self.end_ns) < CLOCK_STEP_NS {
            profile.start_ns = self.end_ns;
        }
        self.end_ns = profile.start_ns + profile.duration_ns as i64;
        self.labeller.label(&mut profile, &cgroups);
        profile
    }
}
