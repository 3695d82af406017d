//! Names a window's frames, and makes a `Profile` of it: of one window, or of all so far.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::process::{self, proc};
use crate::profile::analysis::refine_reasons;
use crate::profile::{Mode, Profile};
use crate::recorder::{History, Window};
use crate::sources::Target;
use crate::symbols::{self, Symbolizer};
use crate::units::Nanos;

/// What a recording is, apart from what it has found.
#[derive(Clone, Default)]
pub struct Outline {
    pub profile: Profile,
    /// None for another tool's recording.
    pub target: Option<Target>,
    /// When the last of the threads that ran already had been found.
    pub found_by: Nanos,
}

impl Outline {
    pub fn of_one_window(self, window: Window, options: symbols::Options) -> Profile {
        self.fill(window, &mut Symbolizer::new(options), 0)
    }

    /// `merged_processes` are those that the window no longer has a PID of.
    pub(super) fn fill(self, window: Window, symbolizer: &mut Symbolizer, merged_processes: usize) -> Profile {
        let mut outline = self.profile;
        outline.locations = symbolizer.name(window.frames()).into_iter().map(|naming| naming.location).collect();
        symbolizer.describe(&mut outline);
        let finding = self.found_by - window.span.start;
        outline.timeline.openings.extend((finding.0 > 0).then_some((0, finding.0)));
        if self.target.is_some() {
            // Both clocks are read now, as the one on the wall may have been set during a long recording.
            let start = jiff::Timestamp::now() - Duration::from(process::now() - window.span.start);
            outline.start_ns = start.as_nanosecond() as i64;
            outline.timeline.utc_offset_s = jiff::tz::TimeZone::system().to_offset(start).seconds();
        }
        let has_samples = outline.mode == Mode::Wall;
        let mut profile = window.into_profile(outline, has_samples);
        refine_reasons(&mut profile);

        let mut pids: BTreeSet<u32> = profile.samples.iter().map(|sample| profile[sample.identity].pid).collect();
        pids.remove(&0);
        let children = match &self.target {
            Some(Target::Command) => pids.len().saturating_sub(1),
            Some(Target::Processes(named)) => {
                pids.iter().filter(|pid| !named.iter().any(|it| it.0 == **pid)).count() + merged_processes
            }
            _ => 0,
        };
        match children {
            0 => {}
            1 => profile.target += " and 1 child",
            _ => profile.target += &format!(" and {children} children"),
        }
        profile
    }
}

/// All windows so far.
pub struct RunningReport {
    outline: Outline,
    history: History,
    symbolizer: Symbolizer,
}

impl RunningReport {
    pub fn new(outline: Outline, options: symbols::Options) -> Self {
        Self { outline, history: History::default(), symbolizer: Symbolizer::live(options) }
    }

    pub fn add(&mut self, mut window: Window) {
        settle_frames(&mut window, &mut self.symbolizer);
        // The title counts the children apart from the processes that were named, so those are never merged.
        let named = self.outline.target.as_ref().map(Target::named).unwrap_or_default();
        self.history
            .add(&window, |thread| !named.contains(&thread.tid) && !thread.is_goroutines && !proc::exists(thread.tid));
        settle_frames(self.history.sum(), &mut self.symbolizer);
    }

    pub fn profile(&mut self) -> Profile {
        let sum = self.history.sum().clone();
        let mut profile = self.outline.clone().fill(sum, &mut self.symbolizer, self.history.merged_processes());
        profile.notes.extend(self.history.note());
        profile
    }
}

fn settle_frames(window: &mut Window, symbolizer: &mut Symbolizer) {
    for (index, naming) in symbolizer.name(window.frames()).into_iter().enumerate() {
        if naming.is_final {
            window.settle_frame(index, naming.location);
        }
    }
}
