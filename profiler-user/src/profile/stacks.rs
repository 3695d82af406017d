//! Stacks as a tree, so that memory grows with what differs between them and not with their depth.

use super::LocationId;
use crate::table::Index;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StackId(pub u32);

impl StackId {
    pub const EMPTY: Self = Self(0);

    /// 0 for the empty stack, else one more than its place in `Stacks::nodes`.
    pub fn number(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Debug, Default)]
pub struct Stacks {
    /// The caller and the innermost frame of the stack whose id is the index plus one.
    nodes: Vec<(StackId, LocationId)>,
    /// Only the nodes that do not directly follow their caller's.
    ids: Index,
    is_shrunk: bool,
}

impl Eq for Stacks {}

impl PartialEq for Stacks {
    fn eq(&self, other: &Self) -> bool {
        self.nodes == other.nodes
    }
}

impl Stacks {
    /// Frees what only `extend` needs. That builds it again if it is called after all.
    pub fn shrink(&mut self) {
        (self.ids, self.is_shrunk) = (Index::default(), true);
    }

    /// The stack that continues `caller` with these frames, outermost first. Equal stacks get equal ids.
    pub fn extend(&mut self, caller: StackId, frames: impl IntoIterator<Item = LocationId>) -> StackId {
        if std::mem::take(&mut self.is_shrunk) {
            for (index, node) in (0..).zip(&self.nodes).filter(|(index, (caller, _))| caller.0 != *index) {
                self.ids.number(*node, index, |it| self.nodes[it as usize]);
            }
        }
        frames.into_iter().fold(caller, |caller, frame| {
            let (next, known) = (self.nodes.len() as u32, |index| self.nodes[index as usize]);
            let index = self.ids.number_child((caller, frame), caller.0, next, known);
            if index == next {
                self.nodes.push((caller, frame));
            }
            StackId(index + 1)
        })
    }

    /// The stack's caller and its innermost frame.
    pub fn split(&self, stack: StackId) -> Option<(StackId, LocationId)> {
        stack.0.checked_sub(1).map(|index| self.nodes[index as usize])
    }

    /// Every stack's caller and innermost frame. A caller comes before the stacks that continue it.
    pub fn nodes(&self) -> &[(StackId, LocationId)] {
        &self.nodes
    }

    /// By `StackId::number`: whether the stack has such a frame.
    pub fn having(&self, is_sought: impl Fn(LocationId) -> bool) -> Vec<bool> {
        let mut stacks = vec![false];
        self.nodes.iter().for_each(|(caller, frame)| stacks.push(stacks[caller.number()] || is_sought(*frame)));
        stacks
    }

    pub fn innermost_first(&self, stack: StackId) -> impl Iterator<Item = LocationId> + Clone {
        std::iter::successors(self.split(stack), |(caller, _)| self.split(*caller)).map(|(_, frame)| frame)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use rustc_hash::FxHashMap;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn equal_stacks_and_no_others_share_an_id(paths in prop::collection::vec(prop::collection::vec(0..3u32, 0..6), 0..60)) {
            let (mut stacks, mut ids) = (Stacks::default(), FxHashMap::default());
            for path in paths {
                if path.len() == 3 {
                    stacks.shrink();
                }
                let id = stacks.extend(StackId::EMPTY, path.iter().copied().map(LocationId));
                prop_assert!(stacks.innermost_first(id).map(|frame| frame.0).eq(path.iter().rev().copied()));
                prop_assert_eq!(*ids.entry(path).or_insert(id), id);
            }
        }
    }
}
