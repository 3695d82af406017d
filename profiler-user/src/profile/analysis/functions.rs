//! Weight by function: in it, and in it or anything it calls.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::plumbing::Class;
use super::{Analysis, CallTree, FrameId, Site, ranked, total};
use crate::profile::Sample;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FunctionTotal {
    pub frame: FrameId,
    pub own: u64,
    /// A stack counts once, however often the function is on it.
    pub total: u64,
}

impl Analysis<'_> {
    /// What a function calls, from its outermost frame on each stack; or its callers, from its innermost.
    /// The function itself is the root's only child.
    pub fn relatives(&self, samples: &[&Sample], function: FrameId, callers: bool) -> CallTree {
        CallTree::build(samples, |sample, path| {
            self.frames.code(self.profile, sample, path);
            path.iter_mut().for_each(|frame| *frame = self.frames.function(*frame));
            if callers {
                path.reverse();
            } else {
                path.extend(self.frames.of_state(sample.state));
            }
            path.drain(..path.iter().position(|frame| *frame == function).unwrap_or(path.len()));
        })
    }

    /// The innermost function that has most of the weight below it; or else the heaviest site. With that weight.
    pub fn main_function(&self, samples: &[&Sample]) -> Option<(FrameId, u64)> {
        self.innermost_with(samples, total(samples) / 2, &|_| true).or_else(|| {
            let sites = self.label(samples.iter().map(|sample| ((), sample.trace, 0)));
            ranked(samples.iter().filter_map(|sample| Some((sites[&((), sample.trace)]?, sample.weight))))
                .first()
                .copied()
        })
    }

    /// The innermost of the program's functions that has more than `least` below it, with that weight.
    pub(super) fn innermost_with(
        &self,
        samples: &[&Sample],
        least: u64,
        is_wanted: &dyn Fn(FrameId) -> bool,
    ) -> Option<(FrameId, u64)> {
        let is_telling = |frame| self.class(frame) == Class::Telling && self.frames[frame].name != "main";
        let mut wide: Vec<_> = self
            .functions(samples)
            .into_iter()
            .filter(|it| it.total > least && is_telling(it.frame) && is_wanted(it.frame))
            .map(|it| (it, 0.0))
            .collect();
        let mut path = Vec::new();
        for sample in samples.iter().filter(|_| !wide.is_empty()).collect::<Vec<_>>() {
            path.clear();
            self.frames.code(self.profile, sample, &mut path);
            for (function, depths) in &mut wide {
                let depth = path.iter().position(|frame| self.frames.function(*frame) == function.frame);
                *depths += depth.unwrap_or(0) as f64 * sample.weight as f64 / function.total as f64;
            }
        }
        let innermost = wide.into_iter().max_by(|one, other| one.1.total_cmp(&other.1));
        innermost.map(|(function, _)| (function.frame, function.total))
    }

    /// By own weight, then by total. A sample is its innermost function's own.
    pub fn functions(&self, samples: &[&Sample]) -> Vec<FunctionTotal> {
        self.functions_with(samples, |_| None)
    }

    /// The same, but a wait or a call is its site's own: they all end in the same few functions of the kernel.
    pub fn functions_by_site(&self, samples: &[&Sample]) -> Vec<FunctionTotal> {
        let sites = self.sites(samples);
        self.functions_with(samples, |sample| sites.of(sample))
    }

    fn functions_with(&self, samples: &[&Sample], site: impl Fn(&Sample) -> Site) -> Vec<FunctionTotal> {
        // Each with the last sample that counted for it.
        let mut totals = FxHashMap::<FrameId, (FunctionTotal, usize)>::default();
        let blank = |frame: &FrameId| (FunctionTotal { frame: *frame, own: 0, total: 0 }, usize::MAX);
        let mut path = Vec::new();
        for (index, sample) in samples.iter().enumerate() {
            path.clear();
            self.frames.code(self.profile, sample, &mut path);
            let functions = path.iter().map(|frame| self.frames.function(*frame));
            if let Some(owner) = site(sample).or_else(|| functions.clone().next_back()) {
                totals.entry(owner).or_insert_with_key(blank).0.own += sample.weight;
            }
            for function in functions {
                let (function, last_counted) = totals.entry(function).or_insert_with_key(blank);
                if std::mem::replace(last_counted, index) != index {
                    function.total += sample.weight;
                }
            }
        }
        let mut totals: Vec<_> = totals.into_values().map(|(it, _)| it).filter(|it| it.total > 0).collect();
        totals.sort_unstable_by_key(|function| (Reverse((function.own, function.total)), function.frame));
        totals
    }
}
