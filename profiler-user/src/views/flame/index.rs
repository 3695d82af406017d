//! All of a graph's frames, also those that are merged, for the search in `graph.js`.

use std::fmt::Write;

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::Piece;
use crate::profile::analysis::{CallTree, FrameId, NodeId};
use crate::views::page::shorten;

const LONGEST_NAME: usize = 2000;

#[derive(Default, Serialize)]
pub struct Index {
    /// Name, module and whole name.
    frames: Vec<[String; 3]>,
    rows: Vec<[String; 2]>,
    /// The tree, with each node before its descendants. Three numbers for each, which take least room as text:
    /// - how many levels it lies above a child of the node before it, times two, plus 1 if it is the next bar;
    /// - its frame; or -1 for none; or -2 - ROW, for the part of its parent that ends there and is in that row;
    /// - its weight, or 0 for its parent's.
    nodes: String,
    #[serde(skip)]
    weights_of_path: Vec<u64>,
    #[serde(skip)]
    numbers: FxHashMap<FrameId, i64>,
}

/// The weight that ends at each node, by its row.
pub type Ends = FxHashMap<NodeId, Vec<(usize, u64)>>;

impl Index {
    pub fn new<'n>(
        tree: &CallTree,
        pieces: &[(Piece, usize)],
        names: impl Fn(FrameId) -> [&'n str; 3],
        (rows, ends): (Vec<[String; 2]>, Ends),
    ) -> Self {
        let mut index = Self { rows, ..Self::default() };
        // The frames that lead from a merged bar to the node at hand, and how often each is among them.
        let (mut path, mut on_path) = (Vec::new(), FxHashMap::<FrameId, usize>::default());
        for (piece, depth) in pieces {
            let Piece::Merged(nodes) = piece else {
                let node = piece.nodes()[0];
                let frame = if node == CallTree::ROOT { -1 } else { index.number(tree[node].frame, &names) };
                index.add(*depth, true, frame, tree[node].total);
                index.add_ends(depth + 1, ends.get(&node));
                continue;
            };
            index.add(*depth, true, -1, nodes.iter().map(|node| tree[*node].total).sum());
            for (node, below) in nodes.iter().flat_map(|node| tree.walk_from(*node)) {
                for frame in path.drain(below..) {
                    if on_path.entry(frame).and_modify(|count| *count -= 1).or_default() == &0 {
                        on_path.remove(&frame);
                    }
                }
                // A recursive call changes no search's result, and a compiler's stacks are mostly those.
                let frame = *path.push_mut(tree[node].frame);
                if *on_path.entry(frame).and_modify(|count| *count += 1).or_insert(1) == 1 {
                    let frame = index.number(frame, &names);
                    index.add(depth + on_path.len(), false, frame, tree[node].total);
                }
                index.add_ends(depth + on_path.len() + 1, ends.get(&node));
            }
        }
        index
    }

    fn number<'n>(&mut self, frame: FrameId, names: impl Fn(FrameId) -> [&'n str; 3]) -> i64 {
        *self.numbers.entry(frame).or_insert_with(|| {
            self.frames.push(names(frame).map(|name| shorten(name, LONGEST_NAME)));
            self.frames.len() as i64 - 1
        })
    }

    fn add_ends(&mut self, depth: usize, ends: Option<&Vec<(usize, u64)>>) {
        ends.into_iter().flatten().for_each(|(row, weight)| self.add(depth, false, -2 - *row as i64, *weight));
    }

    fn add(&mut self, depth: usize, is_bar: bool, frame: i64, weight: u64) {
        let levels = self.weights_of_path.len() - depth;
        self.weights_of_path.truncate(depth);
        let saved = if self.weights_of_path.last() == Some(&weight) { 0 } else { weight };
        let _ = write!(self.nodes, "{},{frame},{saved},", 2 * levels + usize::from(is_bar));
        self.weights_of_path.push(weight);
    }
}
