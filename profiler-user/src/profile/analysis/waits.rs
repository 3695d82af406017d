//! Time by wait site, who ended each kind of wait, and what the threads that were waited for did meanwhile.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::{Analysis, Site, printable, ranked};
use crate::profile::{Reason, Sample, State, Trace, WakerKind};

/// All running time is one total, and so is all waiting for a CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Activity {
    Running,
    Runnable,
    Blocked(Site, Reason),
}

pub struct WaitTotal {
    pub activity: Activity,
    pub count: u64,
    pub weight: u64,
    /// The heaviest first. Empty unless blocked.
    pub ended_by: Vec<(String, u64)>,
}

pub struct Causes {
    /// Of the waits that profiled threads ended.
    pub weight: u64,
    pub activities: Vec<(Activity, u64)>,
    /// The sites of the part that is `Activity::Running`, where they are known.
    pub running_in: Vec<(Site, u64)>,
}

impl Analysis<'_> {
    /// The heaviest first; and the causes, under the same labels.
    pub fn waits(&self, samples: &[&Sample]) -> (Vec<WaitTotal>, Causes) {
        let own = samples.iter().map(|sample| (sample.identity, sample.trace, sample.state, sample.weight));
        let causes = || samples.iter().filter_map(|sample| Some((sample.cause?, sample.weight)));
        // Causes get labels too, but no say in them: their time is already there as their own threads' waits.
        let all = own.chain(causes().map(|(cause, _)| (cause.identity, cause.trace, cause.state, 0)));
        let sites = self.sites(all.filter_map(|(identity, trace, state, weight)| match state {
            State::Blocked { reason, .. } => Some(((self.is_idle(identity), reason), trace, weight)),
            _ => None,
        }));
        let activity = |identity, trace, state| match state {
            State::Running | State::InCall(_) => Activity::Running,
            State::Runnable => Activity::Runnable,
            State::Blocked { reason, .. } => {
                Activity::Blocked(sites[&((self.is_idle(identity), reason), trace)], reason)
            }
        };

        let mut totals = BTreeMap::<Activity, (u64, u64, FxHashMap<_, u64>)>::new();
        for sample in samples {
            let (count, weight, wakers) =
                totals.entry(activity(sample.identity, sample.trace, sample.state)).or_default();
            *count += sample.count;
            *weight += sample.weight;
            if matches!(sample.state, State::Blocked { .. }) {
                *wakers.entry(sample.waker.map(|waker| (waker.kind, waker.identity))).or_default() += sample.weight;
            }
        }
        let mut waits: Vec<_> = (totals.into_iter())
            .map(|(activity, (count, weight, wakers))| {
                let ended_by = ranked(wakers.into_iter().map(|(waker, weight)| (self.waker_name(waker), weight)));
                WaitTotal { activity, count, weight, ended_by }
            })
            .collect();
        waits.sort_by_key(|wait| Reverse(wait.weight));

        let running = causes().filter(|(cause, _)| cause.state == State::Running && cause.trace != Trace::default());
        let running_sites = self.sites(running.clone().map(|(cause, _)| ((), cause.trace, 0)));
        let causes = Causes {
            weight: causes().map(|(_, weight)| weight).sum(),
            activities: ranked(
                causes().map(|(cause, weight)| (activity(cause.identity, cause.trace, cause.state), weight)),
            ),
            running_in: ranked(running.map(|(cause, weight)| (running_sites[&((), cause.trace)], weight))),
        };
        (waits, causes)
    }

    fn waker_name(&self, waker: Option<(WakerKind, Option<crate::profile::IdentityId>)>) -> String {
        let Some((kind, identity)) = waker else { return "still waiting".into() };
        let name = printable(identity.map_or("a thread", |identity| &self.profile[identity].thread_name));
        match kind {
            WakerKind::Profiled => name.into(),
            WakerKind::NotProfiled => format!("{name} (not profiled)"),
            WakerKind::Exit => "exit".into(),
            WakerKind::Timer => "timer".into(),
            WakerKind::Interrupt => "interrupt".into(),
        }
    }

    pub fn activity_name(&self, activity: Activity) -> String {
        match activity {
            Activity::Running => "running".into(),
            Activity::Runnable => "waiting for a CPU".into(),
            Activity::Blocked(site, reason) => format!("{} [{}]", self.site_name(site), reason.name()),
        }
    }
}
