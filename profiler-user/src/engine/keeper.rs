//! Keeps a recording's windows: all of them, or as a flight recorder only the latest.

use std::collections::VecDeque;
use std::time::Duration;

use super::report::Outline;
use crate::profile::analysis::{Filter, StallRule, ViewOptions};
use crate::profile::{Profile, Stall};
use crate::recorder::Window;
use crate::symbols::{self, Symbolizer};
use crate::units::Nanos;

/// What is kept is dropped in so many pieces.
const PIECES: u32 = 8;
const SHORTEST_WINDOW: Duration = Duration::from_millis(500);
/// Only the end of a window lets the recorder forget anything.
pub(super) const LONGEST_WINDOW: Duration = Duration::from_secs(10);
/// A stall is held against at least this much of the time before it.
const CONTEXT: Duration = Duration::from_nanos(StallRule::CONTEXT_NS);
/// Looking for stalls takes at most one part in this many of the time, unless the windows would then get too long.
const REST: u32 = 100;

#[derive(Clone, Copy, Debug, Default)]
pub struct Keep {
    /// None for all.
    pub last: Option<Duration>,
    /// The length of a stall that ends the recording.
    pub until_stall: Option<Duration>,
}

pub struct Keeper {
    keep: Keep,
    outline: Outline,
    symbols: symbols::Options,
    /// The oldest first. Each is some windows, added up.
    pieces: VecDeque<Window>,
    /// The latest windows once more, one by one, and what names them.
    watch: Option<(VecDeque<Window>, Symbolizer)>,
    cost_of_watching: Duration,
}

impl Keeper {
    pub fn new(keep: Keep, outline: Outline, symbols: symbols::Options) -> Self {
        let watch = keep.until_stall.map(|_| (VecDeque::new(), Symbolizer::live(symbols.clone())));
        Self { keep, outline, symbols, pieces: VecDeque::new(), watch, cost_of_watching: Duration::ZERO }
    }

    /// How long the next window should be. None if it need not end.
    pub fn window_length(&self) -> Option<Duration> {
        let longest = (self.keep.last? / 4).min(LONGEST_WINDOW);
        Some(
            if self.watch.is_some() { longest.min(self.cost_of_watching * REST) } else { longest }.max(SHORTEST_WINDOW),
        )
    }

    pub fn add(&mut self, window: Window) {
        if let Some((latest, _)) = &mut self.watch {
            latest.push_back(window.clone());
        }
        let piece = self.keep.last.map_or(Duration::MAX, |last| last / PIECES);
        match self.pieces.back_mut().filter(|last| Duration::from(last.span.end - last.span.start) < piece) {
            Some(last) => last.append(&window),
            None => self.pieces.push_back(window),
        }
        if let Some(last) = self.keep.last {
            keep_last(&mut self.pieces, if self.outline.profile.has_waits() { last.max(CONTEXT) } else { last });
        }
    }

    /// Whether the stall that ends the recording has happened.
    pub fn has_stalled(&mut self) -> bool {
        let (Some((latest, symbolizer)), Some(length), Some(last)) =
            (&mut self.watch, self.keep.until_stall, self.keep.last)
        else {
            return false;
        };
        let began = std::time::Instant::now();
        let Some(sum) = sum(latest.iter().cloned()) else { return false };
        let profile = self.outline.clone().fill(sum, symbolizer, 0);
        let stalls = stalls(&profile, length);
        // The first looks are slow only because they read symbols.
        self.cost_of_watching = began.elapsed().min(self.cost_of_watching * 3 / 2 + Duration::from_millis(1));
        // One that goes on gets time to end, for as long as its start is sure to be kept.
        let is_over =
            |stall: &Stall| !profile.is_at_end(stall.end_ns) || Duration::from_nanos(stall.length_ns()) >= last / 2;
        if stalls.is_empty() {
            keep_last(latest, CONTEXT + 2 * length);
        }
        stalls.iter().any(is_over)
    }

    /// All that is kept.
    pub fn profile(&self) -> Profile {
        self.profile_of(self.pieces.iter().cloned(), false)
    }

    /// `is_whole_run` says whether the recording was of a command, from its start to its end.
    pub fn into_profile(mut self, is_whole_run: bool) -> Profile {
        let pieces = std::mem::take(&mut self.pieces);
        self.profile_of(pieces.into_iter(), is_whole_run)
    }

    pub fn is_empty(&self) -> bool {
        self.pieces.is_empty()
    }

    fn profile_of(&self, pieces: impl Iterator<Item = Window>, is_whole_run: bool) -> Profile {
        let mut profile = self.outline.clone().of_one_window(sum(pieces).unwrap_or_default(), self.symbols.clone());
        let too_much = self.keep.last.filter(|last| Duration::from_nanos(profile.duration_ns) > *last);
        profile.is_whole_run = is_whole_run && too_much.is_none();
        profile.timeline.stalls = self.keep.until_stall.map(|length| stalls(&profile, length));
        let Some(last) = too_much else { return profile };
        // The errors of system calls have no times, and a cut would lose them.
        if !profile.has_calls() {
            let time = Some(profile.duration_ns - last.as_nanos() as u64..profile.duration_ns);
            let view = ViewOptions::default();
            profile = Filter { time, ..Filter::default() }.apply(&profile, view).profile.into_owned();
        }
        profile.notes.push("Only the last part of the recording was kept (--last).".into());
        profile
    }
}

fn stalls(profile: &Profile, length: Duration) -> Vec<Stall> {
    let all = Filter::default().apply(profile, ViewOptions::default());
    all.analyse(false).find_stalls(StallRule::at_least(length.as_nanos() as u64))
}

/// Drops those that the last `length` does not need.
fn keep_last(windows: &mut VecDeque<Window>, length: Duration) {
    let from = windows.back().map_or(Nanos(0), |last| last.span.end - Nanos(length.as_nanos() as u64));
    while windows.pop_front_if(|first| first.span.end < from).is_some() {}
}

fn sum(windows: impl Iterator<Item = Window>) -> Option<Window> {
    windows.reduce(|mut sum, next| {
        sum.append(&next);
        sum
    })
}
