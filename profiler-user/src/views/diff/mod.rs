//! What changed between two profiles. Frames are matched by name, because everything else differs between builds.

mod graph;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};

use anyhow::{Result, ensure};
use rustc_hash::FxHashSet;
use serde::Serialize;

use super::page::{Block, Table};
use super::{summary, units};
use crate::profile::analysis::{Analysis, Frame, FrameKind, FunctionTotal, printable, total};
use crate::profile::{Sample, State, Unit};

const NOISE: &str = "noise";
/// A change within this many standard deviations of the sampling is noise.
const DEVIATIONS: f64 = 3.0;
/// Waits and calls are measured, but one part in this many of the recording comes and goes with the scheduler.
const JITTER_PART: u64 = 200;
/// `--fail-above` looks at the functions that take at least one part in this many.
const WATCHED_PART: u64 = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Normalisation {
    /// Compare per second of recording
    Duration,
    /// Compare shares of each profile's total
    Total,
    /// Compare the values as they are, as for two runs of one job
    None,
}

struct Side<'a> {
    analysis: &'a Analysis<'a>,
    samples: Vec<&'a Sample>,
    total: u64,
    /// The part of `samples` that was sampled, and the variance that each unit of its weight brings.
    sampled: Vec<&'a Sample>,
    variance: f64,
}

impl<'a> Side<'a> {
    fn new(analysis: &'a Analysis<'a>) -> Self {
        let (profile, samples) = (analysis.profile, analysis.compared());
        let sampled: Vec<_> = samples.iter().copied().filter(|sample| sample.state == State::Running).collect();
        let count: u64 = sampled.iter().map(|sample| sample.count).sum();
        let period = match &profile.unit {
            Unit::Count(name) if name == "samples" => 1.0,
            // With a period of 1, every event was counted.
            _ if profile.is_imported() => profile.period.saturating_sub(1) as f64,
            _ => (total(&sampled) as f64 / count.max(1) as f64 - 1.0).max(0.0),
        };
        Self { analysis, total: total(&samples), samples, sampled, variance: period }
    }
}

pub struct Diff<'a> {
    /// The old, then the new.
    sides: [Side<'a>; 2],
    normalisation: Normalisation,
    /// What the old weights are multiplied by.
    scale: f64,
}

#[derive(Serialize)]
struct Change {
    name: String,
    /// Scaled.
    old: u64,
    new: u64,
    /// How far sampling alone can move it.
    noise: u64,
}

impl Change {
    fn is_noise(&self) -> bool {
        self.old.abs_diff(self.new) <= self.noise
    }
}

impl<'a> Diff<'a> {
    /// Without a `normalisation`: none for two whole runs, else by duration if both profiles have one, else by total.
    pub fn new(old: &'a Analysis, new: &'a Analysis, normalisation: Option<Normalisation>) -> Result<Self> {
        let unit = |analysis: &Analysis| match &analysis.profile.unit {
            Unit::Nanoseconds => "time".to_owned(),
            Unit::Count(name) => printable(name).into(),
        };
        ensure!(
            old.profile.unit == new.profile.unit,
            "the old profile measures {} and the new one {}, and different units cannot be compared. \
             For folded stacks, --unit says what the values are",
            unit(old),
            unit(new)
        );
        let modes = [old, new].map(|analysis| analysis.profile.mode);
        ensure!(
            modes[0] == modes[1] || old.profile.is_imported() || new.profile.is_imported(),
            "the old profile is from `bprof {}` and the new one from `bprof {}`, which measure different time. \
             Record both in one mode",
            modes[0].name(),
            modes[1].name()
        );
        let sides = [old, new].map(Side::new);
        let durations = [old, new].map(|analysis| analysis.profile.duration_ns);
        let timed = !durations.contains(&0);
        let normalisation = normalisation.unwrap_or(match timed {
            _ if old.profile.is_whole_run && new.profile.is_whole_run => Normalisation::None,
            true => Normalisation::Duration,
            false => Normalisation::Total,
        });
        ensure!(timed || normalisation != Normalisation::Duration, "a profile has no duration: use --normalize total");
        let scale = match normalisation {
            Normalisation::Duration => durations[1] as f64 / durations[0] as f64,
            Normalisation::Total if sides.iter().all(|side| side.total > 0) => {
                sides[1].total as f64 / sides[0].total as f64
            }
            _ => 1.0,
        };
        Ok(Self { sides, normalisation, scale })
    }

    fn unit(&self) -> &Unit {
        &self.sides[1].analysis.profile.unit
    }

    fn scaled(&self, old: u64) -> u64 {
        (old as f64 * self.scale).round() as u64
    }

    /// What changes are a percentage of.
    fn whole(&self) -> u64 {
        self.scaled(self.sides[0].total).max(self.sides[1].total)
    }

    fn method(&self) -> String {
        let how = match self.normalisation {
            Normalisation::Duration => "duration",
            Normalisation::Total => "total",
            Normalisation::None => return "Not normalised: the values are compared as they are.".into(),
        };
        format!("Normalised to the new profile's {how}: old values are multiplied by {:.3} (--normalize).", self.scale)
    }

    /// Of two sampled weights, the old one scaled. The number of samples varies as a Poisson count does.
    fn noise(&self, [old, new]: [u64; 2]) -> u64 {
        let variance = old as f64 * self.scale * self.sides[0].variance + new as f64 * self.sides[1].variance;
        (DEVIATIONS * variance.sqrt()) as u64
    }

    /// The largest first, and noise last. `weights` names the parts of some of a side's samples.
    fn changes(&self, is_sampled: bool, weights: impl Fn(&Analysis, &[&Sample]) -> Vec<(String, u64)>) -> Vec<Change> {
        let mut both = BTreeMap::<String, [[u64; 2]; 2]>::new();
        for (index, side) in self.sides.iter().enumerate() {
            for (part, samples) in
                [&side.samples, &side.sampled].into_iter().enumerate().take(1 + usize::from(is_sampled))
            {
                for (name, weight) in weights(side.analysis, samples) {
                    let sum = &mut both.entry(name).or_default()[part][index];
                    *sum = sum.saturating_add(weight);
                }
            }
        }
        let profile = self.sides[1].analysis.profile;
        let jitter = if profile.has_only_stacks() { 0 } else { profile.duration_ns / JITTER_PART };
        let changes = both.into_iter().map(|(name, [[old, new], [sampled_old, sampled_new]])| Change {
            name,
            old: self.scaled(old),
            new,
            noise: self.noise([self.scaled(sampled_old), sampled_new]) + jitter,
        });
        let mut changes: Vec<_> = changes.filter(|change| change.old != change.new).collect();
        changes.sort_by_key(|change| (change.is_noise(), Reverse(change.old.abs_diff(change.new))));
        changes
    }

    /// With `is_for_gate`, without the marks and the addresses, which differ between builds; and without the waits for a CPU,
    /// which fall on whatever happens to run and come with the kernel's frames of preemption.
    fn functions(&self, weight: fn(&FunctionTotal) -> u64, is_for_gate: bool) -> Vec<Change> {
        self.changes(true, |analysis, samples| {
            let samples =
                Vec::from_iter(samples.iter().copied().filter(|it| !is_for_gate || it.state != State::Runnable));
            let functions =
                analysis.functions_by_site(&samples).into_iter().map(|it| (&analysis.frames[it.frame], weight(&it)));
            let wanted =
                functions.filter(|(frame, _)| !is_for_gate || frame.named && frame.kind != FrameKind::Truncation);
            // The C library has a `futex_wait` too, in the same stacks.
            let others =
                analysis.frames.all().iter().filter(|frame| frame.kind.is_code() && frame.kind != FrameKind::Kernel);
            let others = FxHashSet::from_iter(others.map(|frame| &frame.name));
            let suffix = |frame: &Frame| {
                if frame.kind == FrameKind::Kernel && others.contains(&frame.name) { " [kernel]" } else { "" }
            };
            wanted.map(|(frame, weight)| (frame.name.clone() + suffix(frame), weight)).collect()
        })
    }

    /// Where threads have totals, those are exact.
    fn total(&self) -> Option<Change> {
        let is_sampled = self.sides.iter().all(|side| side.analysis.profile.has_only_stacks());
        self.changes(is_sampled, |_, samples| vec![("the total".into(), total(samples))]).pop()
    }

    /// By what the mode's summary ranks, under its heading; and by function with all that it calls.
    fn rankings(&self) -> [(&'static str, Vec<Change>); 2] {
        let waits = |analysis: &Analysis, samples: &[&Sample]| {
            let waits = analysis.waits(samples, &analysis.sites(samples)).into_iter();
            waits.map(|wait| (analysis.activity_name(wait.activity), wait.weight)).collect()
        };
        let calls = |analysis: &Analysis, samples: &[&Sample]| {
            let in_call = |sample: &&Sample| match sample.state {
                State::InCall(call) => Some((analysis.profile[call].name.clone(), sample.weight)),
                _ => None,
            };
            samples.iter().filter_map(in_call).collect()
        };
        let first = match self.sides.each_ref().map(|side| side.analysis.profile) {
            [old, new] if old.has_waits() && new.has_waits() => ("where", self.changes(false, waits)),
            [old, new] if old.has_calls() && new.has_calls() => ("call", self.changes(false, calls)),
            _ => ("function, by itself", self.functions(|function| function.own, false)),
        };
        [first, ("function, with all it calls", self.functions(|function| function.total, false))]
    }

    /// A sentence on what has grown by more than this percentage and beyond the noise, if anything has.
    pub fn regression(&self, percent: f64) -> Option<String> {
        let parts: [fn(&FunctionTotal) -> u64; 2] = [|function| function.own, |function| function.total];
        let functions = parts.into_iter().flat_map(|part| self.functions(part, true));
        let mut grown: Vec<Change> = Vec::new();
        for change in self.total().into_iter().chain(functions) {
            if change.new as f64 > change.old as f64 * (1.0 + percent / 100.0)
                && !change.is_noise()
                && change.new >= self.sides[1].total / WATCHED_PART
                && grown.iter().all(|known| known.name != change.name)
            {
                grown.push(change);
            }
        }
        let names = grown.iter().map(|change| format!("{} ({})", change.name, relative(change.old, change.new)));
        (!grown.is_empty()).then(|| format!("Grown by more than {percent}%: {}", summary::some_of(names, 4)))
    }

    pub fn summary(&self) -> Vec<Block> {
        let mut blocks = Vec::new();
        for (side, name) in self.sides.iter().zip(["old", "new"]) {
            let (title, total) = (summary::title(side.analysis.profile), units::weight(side.total, self.unit()));
            blocks.push(Block::Title(format!("{name}: {title}: {total}")));
            blocks.extend(summary::waits::set_aside(side.analysis).map(Block::Text));
            blocks.extend(side.analysis.profile.notes.iter().cloned().map(Block::Text));
            let quality = summary::quality(side.analysis.profile, &side.samples);
            blocks.extend(matches!(quality, Block::Warning(_)).then_some(quality));
        }
        blocks.push(Block::Text(self.method()));
        let rankings = self.rankings();
        if rankings.iter().all(|(_, changes)| changes.is_empty()) {
            blocks.push(Block::Text("Nothing changed.".into()));
        } else if rankings.iter().flat_map(|(_, changes)| changes).all(Change::is_noise) {
            blocks.push(Block::Text("Every change is within the sampling's noise.".into()));
        }
        for ((heading, changes), most) in rankings.iter().zip([10, 6]).filter(|(ranking, _)| !ranking.1.is_empty()) {
            let rows = changes.iter().take(most).map(|change @ Change { name, old, new, .. }| {
                let points = 100.0 * (*new as f64 - *old as f64) / self.whole().max(1) as f64;
                let [before, after] = [old, new].map(|weight| units::amount(*weight, self.unit()));
                vec![
                    format!("{points:+.1}%"),
                    before,
                    after,
                    if change.is_noise() { NOISE.into() } else { relative(*old, *new) },
                    name.clone(),
                ]
            });
            blocks.extend([
                Block::Space,
                Block::Table(Table::new(&[">of all", ">old", ">new", ">change", heading], rows)),
            ]);
        }
        blocks
    }

    pub fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        let [(_, changes), (_, functions)] = self.rankings();
        let unit = match self.unit() {
            Unit::Nanoseconds => "ns",
            Unit::Count(name) => name,
        };
        let json = serde_json::json!({
            "unit": unit, "normalize": self.normalisation, "scale": self.scale,
            "old_total": self.scaled(self.sides[0].total), "new_total": self.sides[1].total,
            "changes": changes, "functions": functions,
        });
        writeln!(out, "{json:#}")
    }
}

fn relative(old: u64, new: u64) -> String {
    match (old, new) {
        _ if old == new => "same".into(),
        (0, _) => "appeared".into(),
        (_, 0) => "vanished".into(),
        _ => format!("{:+.0}%", units::percent(new, old) - 100.0),
    }
}
