//! Labels a wait by the one caller that tells it from the others. Its innermost frame is no use: a server waits for
//! a row lock and for its next request in the same `epoll_wait`.

use std::hash::Hash;

use rustc_hash::FxHashMap;

use super::{Analysis, FrameId, FrameKind, plumbing, ranked};
use crate::profile::Trace;

/// How far above a function to look for a better label.
const REACH: usize = 3;
/// A function is a shared helper if at least one part in this many of its weight is not from its main caller.
const SHARED: u64 = 50;

/// None if the stack is empty.
pub type Site = Option<FrameId>;

#[derive(Clone, Copy, PartialEq)]
enum Class {
    Runtime,
    Primitive,
    Unnamed,
    Telling,
    Kernel,
}

/// The function that would label a stack, and the callers that take its place if it turns out to be a helper.
struct Candidate {
    site: Site,
    callers: Vec<FrameId>,
}

impl Analysis<'_> {
    /// Labels each trace, so as to tell it from the others of its group.
    pub fn sites<G: Copy + Hash + Eq>(
        &self,
        traces: impl IntoIterator<Item = (G, Trace, u64)>,
    ) -> FxHashMap<(G, Trace), Site> {
        let mut weights = FxHashMap::<_, u64>::default();
        for (group, trace, weight) in traces {
            *weights.entry((group, trace)).or_default() += weight;
        }
        let mut classes = vec![None; self.frames.all().len()];
        let mut rivals = FxHashMap::<_, Vec<_>>::default();
        for ((group, trace), weight) in weights {
            let Candidate { site, callers } = self.candidate(trace, &mut classes);
            rivals.entry((group, site)).or_default().push((trace, callers, weight));
        }
        let mut sites = FxHashMap::default();
        for ((group, site), rivals) in rivals {
            let fork = (0..REACH).find(|level| {
                let callers = ranked(rivals.iter().filter_map(|(_, up, weight)| Some((up.get(*level)?, *weight))));
                let others: u64 = callers.iter().skip(1).map(|(_, weight)| weight).sum();
                others > 0 && others >= (others + callers[0].1) / SHARED
            });
            for (trace, callers, _) in rivals {
                sites.insert((group, trace), fork.and_then(|level| callers.get(level).copied()).or(site));
            }
        }
        sites
    }

    fn classify(&self, frame: FrameId) -> Class {
        let frame = &self.frames[frame];
        match frame.kind {
            FrameKind::Kernel | FrameKind::Truncation => Class::Kernel,
            _ if plumbing::is_runtime(frame) => Class::Runtime,
            _ if !frame.named => Class::Unnamed,
            _ if plumbing::is_primitive(&frame.name) => Class::Primitive,
            _ => Class::Telling,
        }
    }

    fn candidate(&self, trace: Trace, classes: &mut [Option<Class>]) -> Candidate {
        let mut path = Vec::new();
        self.frames.trace(self.profile, trace, &mut path);
        let path: Vec<_> = (path.into_iter().rev())
            .map(|id| (self.frames.function(id), *classes[id.0 as usize].get_or_insert_with(|| self.classify(id))))
            .collect();
        let first = |class| path.iter().position(|(_, each)| *each == class);
        let is_own = |(_, class): &(FrameId, Class)| matches!(class, Class::Telling | Class::Unnamed);

        // A name is worth a few steps outwards, but `main` would merge all the waits of a stripped program.
        let named = first(Class::Telling).filter(|at| {
            let unnamed = path[..*at].iter().filter(|frame| is_own(frame)).count();
            unnamed == 0 || unnamed <= REACH && self.frames[path[*at].0].name != "main"
        });
        let Some(at) = named.or_else(|| first(Class::Unnamed)) else {
            let telling_kernel = || path.iter().position(|(id, _)| !plumbing::is_primitive(&self.frames[*id].name));
            let at = first(Class::Primitive).or_else(|| first(Class::Runtime)).or_else(telling_kernel).unwrap_or(0);
            return Candidate { site: path.get(at).map(|(id, _)| *id), callers: Vec::new() };
        };
        // Whoever calls the program's own primitives is no helper: it is what they wait for.
        let reach =
            if first(Class::Primitive).is_some_and(|primitive| primitive < at) && named.is_some() { 0 } else { REACH };
        let callers =
            path[at + 1..].iter().filter(|frame| frame.1 == Class::Telling || named.is_none() && is_own(frame));
        Candidate { site: Some(path[at].0), callers: callers.take(reach).map(|(id, _)| *id).collect() }
    }

    pub fn site_name(&self, site: Site) -> &str {
        site.map_or("[no stack]", |frame| &self.frames[frame].name)
    }
}
