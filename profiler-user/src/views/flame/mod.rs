//! Flame graphs. What is too thin to draw is merged into a frame that says so, so that every width stays true.

pub mod index;
pub mod palette;
pub mod svg;

use std::io::{self, Write};

use index::{Ends, Index};
use palette::{Rgb, Tint};

use super::page::Block;
use super::rows::Rows;
use super::{summary, units};
use crate::profile::Sample;
use crate::profile::analysis::{Analysis, CallTree, FrameId, NodeId, ViewOptions};

/// The most frames that an SVG keeps apart: browsers slow down beyond it.
const MOST_FRAMES: usize = 12_000;
/// No frame is drawn below this part of the whole.
const THINNEST: u64 = 20_000;
const DEEPEST: usize = 2_000;

/// A picture, ready to draw.
pub struct Flame {
    pub title: String,
    pub subtitle: String,
    pub legend: Vec<(&'static str, Rgb)>,
    /// The first is the root, and each is followed by its descendants.
    pub bars: Vec<Bar>,
    pub index: Index,
}

pub struct Bar {
    pub depth: usize,
    pub weight: u64,
    pub name: String,
    /// Shown on hover, after the name: its size, and then any further line.
    pub size: String,
    pub detail: String,
    pub colour: Rgb,
}

/// A node that is wide enough to draw, or several siblings that are not.
pub enum Piece {
    Node(NodeId),
    Merged(Vec<NodeId>),
}

impl Piece {
    pub fn nodes(&self) -> &[NodeId] {
        match self {
            Self::Node(node) => std::slice::from_ref(node),
            Self::Merged(nodes) => nodes,
        }
    }

    /// One frame that is merged with what it calls keeps its name.
    pub fn name(&self, name_of: impl Fn(NodeId) -> String) -> String {
        match self {
            Self::Node(CallTree::ROOT) => "all".into(),
            Self::Node(node) => name_of(*node),
            Self::Merged(nodes) if let [only] = nodes[..] => format!("[{} and its callees, merged]", name_of(only)),
            Self::Merged(nodes) => format!("[{} frames merged]", nodes.len()),
        }
    }
}

/// The pieces of a tree with their depths, each followed by its descendants. None is lighter than `least`.
pub fn pieces(tree: &CallTree, least: u64) -> Vec<(Piece, usize)> {
    let mut pieces = Vec::new();
    let mut pending = vec![(Piece::Node(CallTree::ROOT), 0)];
    while let Some((piece, depth)) = pending.pop() {
        if let Piece::Node(node) = piece {
            let (wide, thin): (Vec<_>, Vec<_>) =
                tree.children(node).iter().partition(|child| tree[**child].total >= least && depth < DEEPEST);
            pending.extend(match thin[..] {
                [] => None,
                [only] if tree.children(only).is_empty() => Some((Piece::Node(only), depth + 1)),
                _ => Some((Piece::Merged(thin), depth + 1)),
            });
            pending.extend(wide.into_iter().rev().map(|child| (Piece::Node(child), depth + 1)));
        }
        pieces.push((piece, depth));
    }
    pieces
}

pub fn svg_pieces(tree: &CallTree) -> Vec<(Piece, usize)> {
    pieces(tree, tree.threshold(MOST_FRAMES).max(tree[CallTree::ROOT].total / THINNEST))
}

pub fn write(analysis: &Analysis, view: ViewOptions, out: &mut dyn Write) -> io::Result<()> {
    let profile = analysis.profile;
    let samples = analysis.shown();
    let tree = analysis.tree(&samples, view);
    let whole = tree[CallTree::ROOT].total;
    let mut tints = Vec::new();
    let pieces = svg_pieces(&tree);
    let names = |frame: FrameId| {
        let frame = &analysis.frames[frame];
        [&*frame.name, &frame.module, &frame.full_name]
    };
    let index = Index::new(&tree, &pieces, names, rows(analysis, &samples, &tree, view));
    let bars = pieces.into_iter().map(|(piece, depth)| {
        let weight = piece.nodes().iter().map(|node| tree[*node].total).sum();
        let name = piece.name(|node| analysis.frames[tree[node].frame].name.clone());
        let (detail, tint) = match piece {
            Piece::Node(CallTree::ROOT) => (String::new(), Tint::Owner),
            Piece::Node(node) => {
                let frame = &analysis.frames[tree[node].frame];
                let module = if frame.module.is_empty() { String::new() } else { format!("in {}", frame.module) };
                let detail = format!("{} {module}", frame.full_name).trim().to_owned();
                (detail, Tint::of(frame.kind, tree.is_mostly_marked(node)))
            }
            Piece::Merged(_) => ("too thin or too deep to draw: use --focus".into(), Tint::Unknown),
        };
        tints.push(tint);
        let size = format!("{}, {:.2}%", units::weight(weight, &profile.unit), units::percent(weight, whole));
        Bar { depth, weight, colour: tint.colour(&name), name, size, detail }
    });
    let bars = bars.collect();
    drop(tree);

    let mut subtitle = Vec::new();
    if whole == 0 {
        subtitle.push(summary::why_empty(profile).to_owned());
    } else if let Block::Text(line) | Block::Warning(line) = summary::quality(profile, &samples) {
        subtitle.extend([line].into_iter().chain(summary::waits::set_aside(analysis)));
    }
    subtitle.extend(profile.notes.iter().cloned());
    tints.sort_unstable();
    tints.dedup();
    let legend = tints.iter().filter(|tint| **tint != Tint::Owner).map(|tint| (tint.name(), tint.base())).collect();
    svg::write(&Flame { title: summary::title(profile), subtitle: subtitle.join(" | "), legend, bars, index }, out)
}

/// The labels of the table's rows, and where each has its weight.
fn rows(analysis: &Analysis, samples: &[&Sample], tree: &CallTree, view: ViewOptions) -> (Vec<[String; 2]>, Ends) {
    let (rows, mut ends, mut path) = (Rows::new(analysis), Ends::default(), Vec::new());
    for (sample, row) in samples.iter().filter(|it| it.weight > 0).filter_map(|it| Some((it, rows.of(it)?))) {
        path.clear();
        analysis.frames.path(analysis.profile, sample, view, &mut path);
        let Some(end) = tree.find(&path).map(|node| ends.entry(node).or_default()) else { continue };
        match end.iter_mut().find(|(other, _)| *other == row) {
            Some((_, weight)) => *weight += sample.weight,
            None => end.push((row, sample.weight)),
        }
    }
    (rows.labels, ends)
}
