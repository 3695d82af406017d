//! The tree of a profile's samples, as a view shows them.

use super::{Analysis, CallTree, FrameId, FrameKind, NodeId, TreeBuilder, ViewOptions};
use crate::profile::{LocationId, Sample, StackId};

/// One stack in so many is remembered. The others cost a few more steps, and no memory.
const STRIDE: usize = 4;

/// Where stacks were last put, so that the time goes with what differs between stacks and not with their depth.
struct Placed {
    /// By `StackId::number` over `STRIDE`: the node that it began below, and its last.
    nodes: Vec<(NodeId, NodeId)>,
    unplaced: Vec<(StackId, LocationId)>,
}

impl Analysis<'_> {
    /// The time off the CPU is marked. What a waker or a cause did is marked by its own state.
    pub fn tree(&self, samples: &[&Sample], view: ViewOptions) -> CallTree {
        let (profile, mut builder, mut path) = (self.profile, TreeBuilder::default(), Vec::new());
        let mut placed =
            Placed { nodes: vec![Default::default(); profile.stacks.nodes().len() / STRIDE + 1], unplaced: vec![] };
        for sample in samples.iter().filter(|sample| sample.weight > 0) {
            let mut top = CallTree::ROOT;
            path.clear();
            if view.reverse {
                self.frames.path(profile, sample, view, &mut path);
            } else {
                self.frames.before_stack(profile, sample, view, &mut path);
                top = builder.descend(top, path.drain(..));
                top = placed.below(top, sample.trace.stack, self, &mut builder);
                self.frames.after_stack(profile, sample, view, &mut path);
            }
            if top == CallTree::ROOT && path.is_empty() {
                continue;
            }
            let leaf = builder.add_below(top, &path, sample.weight, sample.state.is_waiting());
            let is_link = |frame: &FrameId| self.frames[*frame].kind == FrameKind::Link;
            let link = (view.wakers || view.causes).then(|| path.iter().position(is_link)).flatten();
            let other_waits = sample.cause.is_some_and(|cause| view.causes && cause.state.is_waiting());
            if let Some(link) = link.filter(|_| other_waits != sample.state.is_waiting()) {
                let others = if view.reverse { 0..link } else { link + 1..path.len() };
                builder.mark(leaf, (path.len(), others), sample.weight, other_waits);
            }
        }
        drop(placed);
        builder.finish()
    }
}

impl Placed {
    fn of(&mut self, stack: StackId) -> Option<&mut (NodeId, NodeId)> {
        stack.number().is_multiple_of(STRIDE).then(|| &mut self.nodes[stack.number() / STRIDE])
    }

    fn below(&mut self, top: NodeId, mut stack: StackId, analysis: &Analysis, builder: &mut TreeBuilder) -> NodeId {
        let mut node = top;
        while let Some((caller, location)) = analysis.profile.stacks.split(stack) {
            match self.of(stack).copied() {
                Some((its_top, last)) if its_top == top && last != CallTree::ROOT => {
                    node = last;
                    break;
                }
                _ => self.unplaced.push((std::mem::replace(&mut stack, caller), location)),
            }
        }
        while let Some((stack, location)) = self.unplaced.pop() {
            node = builder.descend(node, analysis.frames.of_location(analysis.profile, location));
            self.of(stack).into_iter().for_each(|place| *place = (top, node));
        }
        node
    }
}
