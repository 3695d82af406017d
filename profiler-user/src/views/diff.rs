//! What changed between two profiles. Frames are matched by name, because everything else differs between builds.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use anyhow::{Result, ensure};
use serde::Serialize;

use super::flame::palette::Rgb;
use super::flame::{self, Bar, Flame, Piece};
use super::page::{Block, Table};
use super::{summary, units};
use crate::profile::analysis::{Analysis, CallTree, FrameId, FrameKind, TreeBuilder, ViewOptions, printable, total};
use crate::profile::{Sample, State, Unit};

/// Scaled weights become whole numbers again as parts of this many.
const PARTS: f64 = (1u64 << 40) as f64;
const GREW: Rgb = [240, 96, 80];
const SHRANK: Rgb = [88, 148, 236];
const SAME: Rgb = [228, 226, 222];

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
}

impl<'a> Diff<'a> {
    /// Without a `normalisation`: by duration if both profiles have one, else by total.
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
        let sides = [old, new].map(|analysis| {
            let samples = analysis.shown();
            Side { analysis, total: total(&samples), samples }
        });
        let durations = [old, new].map(|analysis| analysis.profile.duration_ns);
        let timed = !durations.contains(&0);
        let normalisation = normalisation.unwrap_or(if timed { Normalisation::Duration } else { Normalisation::Total });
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

    /// The largest first.
    fn changes(&self, weights: impl Fn(&Side) -> Vec<(String, u64)>) -> Vec<Change> {
        let mut both = BTreeMap::<String, [u64; 2]>::new();
        for (index, side) in self.sides.iter().enumerate() {
            for (name, weight) in weights(side) {
                let sum = &mut both.entry(name).or_default()[index];
                *sum = sum.saturating_add(weight);
            }
        }
        let changes = both.into_iter().map(|(name, [old, new])| Change { name, old: self.scaled(old), new });
        let mut changes: Vec<_> = changes.filter(|change| change.old != change.new).collect();
        changes.sort_by_key(|change| std::cmp::Reverse(change.old.abs_diff(change.new)));
        changes
    }

    /// By what the mode's summary ranks, under its heading; and by function with all that it calls.
    fn rankings(&self) -> [(&'static str, Vec<Change>); 2] {
        let functions = |own: bool| {
            self.changes(|side| {
                let functions = side.analysis.functions(&side.samples).into_iter();
                let name = |frame: FrameId| side.analysis.frames[frame].name.clone();
                functions.map(|each| (name(each.frame), if own { each.own } else { each.total })).collect()
            })
        };
        let waits = |side: &Side| {
            let waits = side.analysis.waits(&side.samples).0.into_iter();
            waits.map(|wait| (side.analysis.activity_name(wait.activity), wait.weight)).collect()
        };
        let calls = |side: &Side| {
            let in_call = |sample: &&Sample| match sample.state {
                State::InCall(call) => Some((side.analysis.profile[call].name.clone(), sample.weight)),
                _ => None,
            };
            side.samples.iter().filter_map(in_call).collect()
        };
        let first = match self.sides.each_ref().map(|side| side.analysis.profile) {
            [old, new] if old.has_waits() && new.has_waits() => ("where", self.changes(waits)),
            [old, new] if old.has_calls() && new.has_calls() => ("call", self.changes(calls)),
            _ => ("function, by itself", functions(true)),
        };
        [first, ("function, with all it calls", functions(false))]
    }

    pub fn summary(&self) -> Vec<Block> {
        let mut blocks = Vec::new();
        for (side, name) in self.sides.iter().zip(["old", "new"]) {
            let (title, total) = (summary::title(side.analysis.profile), units::weight(side.total, self.unit()));
            blocks.push(Block::Title(format!("{name}: {title}: {total}")));
            blocks.extend(summary::waits::idle_threads(side.analysis).map(Block::Text));
            blocks.extend(side.analysis.profile.notes.iter().cloned().map(Block::Text));
            let quality = summary::quality(side.analysis.profile, &side.samples);
            blocks.extend(matches!(quality, Block::Warning(_)).then_some(quality));
        }
        blocks.push(Block::Text(self.method()));
        let rankings = self.rankings();
        if rankings.iter().all(|(_, changes)| changes.is_empty()) {
            blocks.push(Block::Text("Nothing changed.".into()));
        }
        for ((heading, changes), most) in rankings.iter().zip([10, 6]).filter(|(ranking, _)| !ranking.1.is_empty()) {
            let rows = changes.iter().take(most).map(|Change { name, old, new }| {
                let points = 100.0 * (*new as f64 - *old as f64) / self.whole().max(1) as f64;
                let [before, after] = [old, new].map(|weight| units::amount(*weight, self.unit()));
                vec![format!("{points:+.1}%"), before, after, relative(*old, *new), name.clone()]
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

    /// Both profiles in one tree, whose frames index the names. The new profile's part is marked.
    fn tree(&self, view: ViewOptions) -> (CallTree, Vec<&str>) {
        let frames = self.sides.iter().flat_map(|side| side.analysis.frames.all());
        let names: Vec<_> = frames.map(|frame| &*frame.name).collect::<BTreeSet<_>>().into_iter().collect();
        // Two builds of a program are often told apart by their names.
        let one_process_each = self.sides.iter().all(|side| {
            let process = |sample: &&Sample| &side.analysis.profile[sample.identity].process_name;
            !side.analysis.profile.is_imported()
                && side.samples.windows(2).all(|two| process(&two[0]) == process(&two[1]))
        });
        let (mut builder, mut path) = (TreeBuilder::default(), Vec::new());
        for (side, is_new) in self.sides.iter().zip([false, true]) {
            let frames = &side.analysis.frames;
            let shared: Vec<_> = frames
                .all()
                .iter()
                .map(|frame| FrameId(names.partition_point(|name| *name < &*frame.name) as u32))
                .collect();
            let factor = if is_new { 1.0 } else { self.scale } * PARTS / self.whole().max(1) as f64;
            for sample in side.samples.iter().filter(|sample| sample.weight > 0) {
                path.clear();
                frames.path(side.analysis.profile, sample, view, &mut path);
                if path.len() > 1 && one_process_each {
                    path.retain(|frame| frames[*frame].kind != FrameKind::Owner);
                }
                path.iter_mut().for_each(|frame| *frame = shared[frame.0 as usize]);
                builder.add(&path, (sample.weight as f64 * factor).round() as u64, is_new);
            }
        }
        (builder.finish(), names)
    }

    /// A frame is as wide as the mean of both profiles, so that what vanished shows as much as what appeared.
    pub fn write_svg(&self, view: ViewOptions, out: &mut dyn Write) -> io::Result<()> {
        let (tree, names) = self.tree(view);
        let bars = flame::svg_pieces(&tree).into_iter().map(|(piece, depth)| {
            let nodes = piece.nodes().iter().map(|node| &tree[*node]);
            let (weight, new) = nodes.fold((0, 0), |(total, new), node| (total + node.total, new + node.marked));
            let name = match piece {
                Piece::Node(CallTree::ROOT) => "all".into(),
                Piece::Node(node) => names[tree[node].frame.0 as usize].into(),
                Piece::Merged(_) => piece.merged_name(),
            };
            let [old, new] =
                [weight - new, new].map(|parts| (parts as f64 / PARTS * self.whole() as f64).round() as u64);
            let (before, after) = (units::amount(old, self.unit()), units::weight(new, self.unit()));
            let size = format!("{before} to {after}, {}", relative(old, new));
            Bar { depth, weight, name, size, detail: String::new(), colour: colour(old, new) }
        });
        let [old, new] = self.sides.each_ref().map(|side| &side.analysis.profile.target);
        let flame = Flame {
            title: format!("From {old} to {new}"),
            subtitle: format!("Widths are the mean of both profiles. {}", self.method()),
            legend: vec![
                ("vanished", SHRANK),
                ("halved", colour(2, 1)),
                ("same", SAME),
                ("doubled", colour(1, 2)),
                ("appeared", GREW),
            ],
            bars: bars.collect(),
        };
        flame::svg::write(&flame, out)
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

fn colour(old: u64, new: u64) -> Rgb {
    let (end, strength) =
        (if new > old { GREW } else { SHRANK }, old.abs_diff(new) as f64 / old.max(new).max(1) as f64);
    [0, 1, 2].map(|channel| (f64::from(SAME[channel]) * (1.0 - strength) + f64::from(end[channel]) * strength) as u8)
}
