//! Paths of frames, merged by their common beginnings: the shape of every flame graph and call tree.
//! Nothing here recurses, because a stack may be deeper than our own.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use super::FrameId;
use crate::profile::Sample;
use crate::table::Index;

pub type NodeId = u32;

#[derive(Clone, Copy, Debug, Default)]
pub struct Node {
    pub parent: NodeId,
    /// Meaningless in the root.
    pub frame: FrameId,
    pub total: u64,
}

pub struct CallTree {
    /// A parent comes before its children.
    nodes: Vec<Node>,
    /// By node, as far as any has a mark.
    marks: Vec<u64>,
    /// All but the root, by parent and then by frame.
    children: Vec<NodeId>,
    first_child: Vec<u32>,
}

impl std::ops::Index<NodeId> for CallTree {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id as usize]
    }
}

pub struct TreeBuilder {
    nodes: Vec<Node>,
    marks: Vec<u64>,
    /// Only the nodes that do not directly follow their parent.
    ids: Index,
}

impl Default for TreeBuilder {
    fn default() -> Self {
        Self { nodes: vec![Node::default()], marks: Vec::new(), ids: Index::default() }
    }
}

impl TreeBuilder {
    /// Returns the path's last node.
    pub fn add(&mut self, path: &[FrameId], weight: u64, marked: bool) -> NodeId {
        self.add_below(CallTree::ROOT, path, weight, marked)
    }

    /// The node at the end of a path from `top`.
    pub fn descend(&mut self, top: NodeId, path: impl IntoIterator<Item = FrameId>) -> NodeId {
        path.into_iter().fold(top, |parent, frame| {
            let (new, key) = (self.nodes.len() as NodeId, |id: NodeId| {
                (self.nodes[id as usize].parent, self.nodes[id as usize].frame)
            });
            let id = self.ids.number_child((parent, frame), parent + 1, new, key);
            if id == new {
                self.nodes.push(Node { parent, frame, ..Node::default() });
            }
            id
        })
    }

    pub fn add_below(&mut self, top: NodeId, path: &[FrameId], weight: u64, marked: bool) -> NodeId {
        let leaf = self.descend(top, path.iter().copied());
        self.nodes[leaf as usize].total += weight;
        self.add_mark(leaf, if marked { weight } else { 0 });
        leaf
    }

    /// It wraps, so that a mark can be taken away before it is given.
    fn add_mark(&mut self, node: NodeId, change: u64) {
        if change != 0 {
            self.marks.resize(self.nodes.len(), 0);
            self.marks[node as usize] = self.marks[node as usize].wrapping_add(change);
        }
    }

    /// Marks only the frames of a path within `range`, or takes its mark from them.
    pub fn mark(&mut self, leaf: NodeId, (depth, range): (usize, Range<usize>), weight: u64, marked: bool) {
        // A mark passes on to all callers, so the one before the range gets the opposite.
        let change = if marked { weight } else { weight.wrapping_neg() };
        let mut node = leaf;
        for at in (range.start..=depth).rev() {
            self.add_mark(node, if at == range.end { change } else { 0 });
            self.add_mark(node, if at == range.start { change.wrapping_neg() } else { 0 });
            node = self.nodes[node as usize].parent;
        }
    }

    pub fn finish(self) -> CallTree {
        let Self { mut nodes, mut marks, ids } = self;
        drop(ids);
        let mut first_child = vec![0; nodes.len() + 1];
        for id in (1..nodes.len()).rev() {
            let Node { parent, total, .. } = nodes[id];
            nodes[parent as usize].total += total;
            if let Some(&marked) = marks.get(id) {
                marks[parent as usize] = marks[parent as usize].wrapping_add(marked);
            }
            first_child[parent as usize] += 1;
        }
        for id in 1..first_child.len() {
            first_child[id] += first_child[id - 1];
        }
        // Each parent's part is filled from its end, which leaves its start in the place of that end.
        let mut children = vec![0; nodes.len() - 1];
        for (id, node) in (0..).zip(&nodes).skip(1) {
            first_child[node.parent as usize] -= 1;
            children[first_child[node.parent as usize] as usize] = id;
        }
        for part in first_child.windows(2) {
            children[part[0] as usize..part[1] as usize].sort_unstable_by_key(|id| nodes[*id as usize].frame);
        }
        CallTree { nodes, marks, children, first_child }
    }
}

impl CallTree {
    pub const ROOT: NodeId = 0;

    /// `fill` gives a sample's path. One that it leaves empty is left out.
    pub fn build(samples: &[&Sample], mut fill: impl FnMut(&Sample, &mut Vec<FrameId>)) -> Self {
        let mut builder = TreeBuilder::default();
        let mut path = Vec::new();
        for sample in samples.iter().filter(|sample| sample.weight > 0) {
            path.clear();
            fill(sample, &mut path);
            if !path.is_empty() {
                builder.add(&path, sample.weight, sample.state.is_waiting());
            }
        }
        builder.finish()
    }

    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// A part of the node's total: in one profile the time off the CPU, in a comparison the newer profile's.
    pub fn marked(&self, id: NodeId) -> u64 {
        self.marks.get(id as usize).copied().unwrap_or(0)
    }

    pub fn is_mostly_marked(&self, id: NodeId) -> bool {
        self.marked(id) > self[id].total / 2
    }

    /// In the order of their names.
    pub fn children(&self, id: NodeId) -> &[NodeId] {
        &self.children[self.first_child[id as usize] as usize..self.first_child[id as usize + 1] as usize]
    }

    /// The node that a path ends at.
    pub fn find(&self, path: &[FrameId]) -> Option<NodeId> {
        path.iter().try_fold(Self::ROOT, |node, frame| {
            let children = self.children(node);
            Some(children[children.binary_search_by_key(frame, |child| self[*child].frame).ok()?])
        })
    }

    /// The weight of the paths that end here.
    pub fn own(&self, id: NodeId) -> u64 {
        self[id].total - self.children(id).iter().map(|child| self[*child].total).sum::<u64>()
    }

    /// Every node with its depth, each followed by its descendants. The root is first, at depth 0.
    pub fn walk(&self) -> impl Iterator<Item = (NodeId, usize)> {
        self.walk_from(Self::ROOT)
    }

    pub fn walk_from(&self, top: NodeId) -> impl Iterator<Item = (NodeId, usize)> {
        let mut pending = vec![(top, 0)];
        std::iter::from_fn(move || {
            let (id, depth) = pending.pop()?;
            pending.extend(self.children(id).iter().rev().map(|child| (*child, depth + 1)));
            Some((id, depth))
        })
    }

    /// The longest path that carries more than half of the weight.
    pub fn pillar(&self) -> Vec<NodeId> {
        let half = self[Self::ROOT].total / 2;
        let heavy_child = |id: &NodeId| self.children(*id).iter().copied().find(|child| self[*child].total > half);
        std::iter::successors(heavy_child(&Self::ROOT), heavy_child).collect()
    }

    /// A weight at which no more than `most` nodes are that heavy.
    pub fn threshold(&self, most: usize) -> u64 {
        if self.nodes.len() <= most {
            return 1;
        }
        let totals = || self.nodes.iter().map(|node| node.total);
        // Single samples differ in weight by chance, so they all go together.
        let two_samples = totals().min().map_or(0, |lightest| lightest.saturating_mul(2));
        let mut heaviest: BinaryHeap<_> = totals().take(most + 1).map(Reverse).collect();
        for total in totals().skip(most + 1) {
            heaviest.peek_mut().filter(|least| least.0 < total).into_iter().for_each(|mut least| least.0 = total);
        }
        heaviest.peek().map_or(0, |least| least.0.saturating_add(1)).max(two_samples)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crowded_tree_leaves_out_all_single_samples_and_no_pair() {
        let mut builder = TreeBuilder::default();
        (0..50).for_each(|frame| _ = builder.add(&[FrameId(frame)], 800 + 8 * u64::from(frame), false));
        builder.add(&[FrameId(50)], 1600, false);
        let tree = builder.finish();
        let kept = |most| tree.nodes().iter().filter(|node| node.total >= tree.threshold(most)).count();
        assert_eq!([kept(52), kept(30), kept(1)], [52, 2, 1]);
    }
}
