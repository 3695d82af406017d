//! The differential flame graph.

use std::collections::BTreeSet;
use std::io::{self, Write};

use super::{Diff, NOISE, relative};
use crate::profile::Sample;
use crate::profile::analysis::{CallTree, FrameId, FrameKind, TreeBuilder, ViewOptions};
use crate::views::flame::index::Index;
use crate::views::flame::palette::Rgb;
use crate::views::flame::{self, Bar, Flame};
use crate::views::units;

/// Scaled weights become whole numbers again as parts of this many.
const PARTS: f64 = (1u64 << 40) as f64;
const GREW: Rgb = [240, 96, 80];
const SHRANK: Rgb = [88, 148, 236];
const SAME: Rgb = [228, 226, 222];

impl Diff<'_> {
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
        let pieces = flame::svg_pieces(&tree);
        let index = Index::new(&tree, &pieces, |frame| [names[frame.0 as usize], "", ""], Default::default());
        let bars = pieces.into_iter().map(|(piece, depth)| {
            let add = |(total, new), node: &_| (total + tree[*node].total, new + tree.marked(*node));
            let (weight, new): (u64, u64) = piece.nodes().iter().fold((0, 0), add);
            let name = piece.name(|node| names[tree[node].frame.0 as usize].into());
            let [old, new] =
                [weight - new, new].map(|parts| (parts as f64 / PARTS * self.whole() as f64).round() as u64);
            let (before, after) = (units::amount(old, self.unit()), units::weight(new, self.unit()));
            let is_sampled = self.sides.iter().all(|side| side.analysis.profile.has_only_stacks());
            let is_noise = is_sampled && old != new && old.abs_diff(new) <= self.noise([old, new]);
            let size = format!("{before} to {after}, {}", if is_noise { NOISE.into() } else { relative(old, new) });
            Bar {
                depth,
                weight,
                name,
                size,
                detail: String::new(),
                colour: if is_noise { SAME } else { colour(old, new) },
            }
        });
        let [old, new] = self.sides.each_ref().map(|side| &side.analysis.profile.target);
        let flame = Flame {
            title: format!("From {old} to {new}"),
            subtitle: format!("Widths are the mean of both profiles. {}", self.method()),
            legend: vec![
                ("vanished", SHRANK),
                ("halved", colour(2, 1)),
                ("same, or noise", SAME),
                ("doubled", colour(1, 2)),
                ("appeared", GREW),
            ],
            bars: bars.collect(),
            index,
        };
        flame::svg::write(&flame, out)
    }
}

fn colour(old: u64, new: u64) -> Rgb {
    let (end, strength) =
        (if new > old { GREW } else { SHRANK }, old.abs_diff(new) as f64 / old.max(new).max(1) as f64);
    [0, 1, 2].map(|channel| (f64::from(SAME[channel]) * (1.0 - strength) + f64::from(end[channel]) * strength) as u8)
}
