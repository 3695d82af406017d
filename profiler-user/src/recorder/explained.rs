//! What the waits of each kind were found to be caused by, added up.

use rustc_hash::FxHashMap;

use super::tables::{Activity, Transfer};
use crate::profile::{Cause, IdentityId, State, Trace};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Part {
    Waiting(Cause),
    /// The time between a thread's waits. Unbiased but noisy where they are sampled, so it can be negative.
    Running(IdentityId),
    /// No time of its own: it only says how the thread's running time divides.
    Sample(IdentityId, Trace),
    Unknown,
}

pub type Parts = FxHashMap<Part, f64>;

#[derive(Clone, Default)]
pub struct Explanations(FxHashMap<Activity, Explained>);

#[derive(Clone, Default)]
struct Explained {
    parts: Parts,
    weight: u64,
}

impl Part {
    pub fn thread(&self) -> Option<IdentityId> {
        match *self {
            Self::Waiting(Cause { identity, .. }) | Self::Running(identity) | Self::Sample(identity, _) => {
                Some(identity)
            }
            Self::Unknown => None,
        }
    }

    pub fn transferred(self, transfer: &mut Transfer) -> Self {
        match self {
            Self::Waiting(cause) => Self::Waiting(transfer.cause(cause)),
            Self::Running(identity) => Self::Running(transfer.identity(identity)),
            Self::Sample(identity, trace) => Self::Sample(transfer.identity(identity), transfer.trace(trace)),
            Self::Unknown => Self::Unknown,
        }
    }
}

impl Explanations {
    pub fn add(&mut self, wait: Activity, weight: u64, parts: impl Iterator<Item = (Part, f64)>, scale: f64) {
        let explained = self.0.entry(wait).or_default();
        explained.weight += weight;
        add_scaled(&mut explained.parts, parts, scale);
    }

    pub fn merge(&mut self, other: &Self, transfer: &mut Transfer) {
        for (wait, Explained { parts, weight }) in &other.0 {
            let wait = transfer.activity(*wait);
            self.add(wait, *weight, parts.iter().map(|(part, time)| (part.transferred(transfer), *time)), 1.0);
        }
    }

    /// The shares of a wait's causes. `exact_weight` is the part of its weight that no sampling touched: whatever of
    /// that was never explained, because its intervals found no room, stays without a cause.
    pub fn shares(&self, wait: &Activity, exact_weight: u64) -> Vec<(Option<Cause>, u64)> {
        let mut shares = Vec::new();
        let mut unknown = exact_weight;
        if let Some(Explained { parts, weight }) = self.0.get(wait) {
            unknown = unknown.saturating_sub(*weight) + parts.get(&Part::Unknown).map_or(0, |time| *time as u64);
            let mut sampled: FxHashMap<IdentityId, f64> = FxHashMap::default();
            for (part, weight) in parts {
                if let Part::Sample(identity, _) = part {
                    *sampled.entry(*identity).or_default() += weight;
                }
            }
            let running = |identity, trace| Some(Cause { identity, trace, state: State::Running });
            shares.extend(parts.iter().filter_map(|(part, &time)| match *part {
                Part::Waiting(cause) => Some((Some(cause), time as u64)),
                Part::Running(identity) if !sampled.contains_key(&identity) => {
                    Some((running(identity, Trace::default()), time as u64))
                }
                Part::Sample(identity, trace) => Some((
                    running(identity, trace),
                    (parts.get(&Part::Running(identity))? * time / sampled[&identity]) as u64,
                )),
                _ => None,
            }));
        }
        shares.retain(|(_, share)| *share > 0);
        // In the order in which their stacks came, which packs best.
        shares.sort_by_key(|(cause, _)| cause.map(|cause| (cause.identity, cause.trace.stack)));
        if unknown > 0 || shares.is_empty() {
            shares.push((None, unknown.max(1)));
        }
        shares
    }
}

pub fn add_scaled(into: &mut Parts, parts: impl Iterator<Item = (Part, f64)>, scale: f64) {
    parts.for_each(|(part, time)| *into.entry(part).or_default() += time * scale);
}
