//! What is derived from a profile. Every result has an order that does not depend on the order of the profile's
//! tables, so that a saved profile reads the same as the live one.

mod filter;
mod frames;
mod functions;
mod idle;
mod interpreters;
mod plumbing;
mod quality;
mod sites;
mod tree;
mod waits;

use std::cmp::Reverse;
use std::hash::Hash;

pub use filter::{Filter, Side};
pub use frames::{Frame, FrameId, FrameKind, Frames, ViewOptions, printable};
pub use functions::FunctionTotal;
pub use plumbing::is_runtime;
pub use quality::{Quality, Shortfall};
use rustc_hash::FxHashMap;
pub use sites::Site;
pub use tree::{CallTree, Node, NodeId, TreeBuilder};
pub use waits::{Activity, Causes, WaitTotal};

use super::{IdentityId, Profile, Sample, SyscallId, ThreadTimes};

/// A profile, with what all its views need.
pub struct Analysis<'p> {
    pub profile: &'p Profile,
    pub frames: Frames,
    /// By identity.
    idle: Vec<bool>,
    idle_set_aside: bool,
}

impl<'p> Analysis<'p> {
    /// Unless `keep_idle`, idle threads are set aside when others are busy.
    pub fn new(profile: &'p Profile, keep_idle: bool) -> Self {
        let idle = idle::idle_identities(profile);
        let any_busy = profile.samples.iter().any(|sample| !idle[sample.identity.0 as usize]);
        Self { profile, frames: Frames::new(profile), idle, idle_set_aside: any_busy && !keep_idle }
    }

    pub fn all(&self) -> Vec<&'p Sample> {
        self.profile.samples.iter().collect()
    }

    /// The samples for summaries and pictures.
    pub fn shown(&self) -> Vec<&'p Sample> {
        self.profile.samples.iter().filter(|sample| !self.is_set_aside(sample.identity)).collect()
    }

    pub fn set_aside(&self) -> Vec<&'p Sample> {
        self.profile.samples.iter().filter(|sample| self.is_set_aside(sample.identity)).collect()
    }

    pub fn is_idle(&self, identity: IdentityId) -> bool {
        self.idle[identity.0 as usize]
    }

    pub fn is_set_aside(&self, identity: IdentityId) -> bool {
        self.idle_set_aside && self.is_idle(identity)
    }

    /// The busiest first.
    pub fn threads(&self) -> Vec<&'p ThreadTimes> {
        let mut threads: Vec<_> = self.profile.threads.iter().collect();
        threads.sort_by_key(|times| {
            (self.is_idle(times.identity), Reverse(times.running_ns), self.profile[times.identity].tid)
        });
        threads
    }

    /// The system calls, by their total time.
    pub fn calls(&self) -> Vec<SyscallId> {
        let mut calls: Vec<_> = (0..self.profile.syscalls.len() as u32).map(SyscallId).collect();
        calls.sort_by_key(|call| (Reverse(self.profile[*call].total_ns), &self.profile[*call].name));
        calls
    }

    pub fn tree(&self, samples: &[&Sample], view: ViewOptions) -> CallTree {
        CallTree::build(samples, |sample, path| self.frames.path(self.profile, sample, view, path))
    }
}

pub fn total(samples: &[&Sample]) -> u64 {
    samples.iter().map(|sample| sample.weight).sum()
}

/// Adds up the weights of equal keys. The heaviest comes first, and ties are in the order of their keys.
pub fn ranked<K: Hash + Ord>(weights: impl IntoIterator<Item = (K, u64)>) -> Vec<(K, u64)> {
    let mut sums = FxHashMap::<K, u64>::default();
    for (key, weight) in weights {
        *sums.entry(key).or_default() += weight;
    }
    let mut sums: Vec<_> = sums.into_iter().collect();
    sums.sort_unstable_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
    sums
}
