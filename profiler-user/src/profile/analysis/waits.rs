//! Time by wait site, and what the threads that were waited for did meanwhile.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::{Analysis, Site, Sites, ranked, total};
use crate::profile::{Cause, Reason, Sample, State, Trace};

/// All running time is one total, and so is all waiting for a CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Activity {
    Running,
    Runnable,
    Blocked(Site, Reason),
}

pub struct WaitTotal<'p> {
    pub activity: Activity,
    /// Whether it waits for work.
    pub is_idle: bool,
    /// Whether its time is that of goroutines, whose waits are not counted.
    pub is_goroutines: bool,
    pub count: u64,
    pub weight: u64,
    pub samples: Vec<&'p Sample>,
}

pub struct Causes {
    /// Of the waits that have causes.
    pub weight: u64,
    pub activities: Vec<(Activity, u64)>,
    /// The sites of the part that is `Activity::Running`, where they are known.
    pub running_in: Vec<(Site, u64)>,
}

impl Activity {
    pub(super) fn new(state: State, site: Site) -> Self {
        match state {
            State::Running | State::InCall(_) => Self::Running,
            State::Runnable => Self::Runnable,
            State::Blocked { reason, .. } => Self::Blocked(site, reason),
        }
    }
}

impl Analysis<'_> {
    /// Those that hurt come first, and of each kind the heaviest.
    pub fn waits<'p>(&self, samples: &[&'p Sample], sites: &Sites) -> Vec<WaitTotal<'p>> {
        let mut rows = BTreeMap::<_, Vec<&Sample>>::new();
        for sample in samples {
            let is_idle = self.is_idle(sample) && sample.state != State::Runnable;
            let activity = Activity::new(sample.state, sites.of(sample));
            rows.entry((is_idle, activity, self.profile[sample.identity].is_goroutines)).or_default().push(sample);
        }
        let row = |((is_idle, activity, is_goroutines), samples): (_, Vec<&'p Sample>)| {
            let count = samples.iter().map(|sample| sample.count).sum();
            WaitTotal { activity, is_idle, is_goroutines, count, weight: total(&samples), samples }
        };
        let mut waits: Vec<_> = rows.into_iter().map(row).collect();
        waits.sort_by_key(|wait| (wait.is_idle, Reverse(wait.weight)));
        waits
    }

    /// Of the blocked waits that hurt.
    pub fn causes_of_blocking(&self, samples: &[&Sample], sites: &Sites) -> Causes {
        let hurts = |sample: &&Sample| matches!(sample.state, State::Blocked { .. }) && !self.is_idle(sample);
        self.causes(&samples.iter().copied().filter(hurts).collect::<Vec<_>>(), sites)
    }

    pub fn causes(&self, samples: &[&Sample], sites: &Sites) -> Causes {
        let causes = || samples.iter().filter_map(|sample| Some((sample.cause?, sample.weight)));
        let activity = |cause: Cause| Activity::new(cause.state, sites.of_cause(cause));
        Causes {
            weight: causes().map(|(_, weight)| weight).sum(),
            activities: ranked(causes().map(|(cause, weight)| (activity(cause), weight))),
            running_in: self.running_in(samples),
        }
    }

    /// The sites at which the threads that these waited for were running.
    fn running_in(&self, samples: &[&Sample]) -> Vec<(Site, u64)> {
        let causes = samples.iter().filter_map(|sample| Some((sample.cause?, sample.weight)));
        let running = causes.filter(|(cause, _)| cause.state == State::Running && cause.trace != Trace::default());
        let sites = self.label(running.clone().map(|(cause, _)| ((), cause.trace, 0)));
        ranked(running.map(|(cause, weight)| (sites[&((), cause.trace)], weight)))
    }

    /// What each of these did, as it follows "was".
    pub fn describe_causes(&self, causes: &[Cause], sites: &Sites) -> Vec<String> {
        let is_sampled = |cause: &Cause| cause.state == State::Running && cause.trace != Trace::default();
        let running = self.label(causes.iter().filter(|it| is_sampled(it)).map(|cause| ((), cause.trace, 0)));
        let describe = |cause: &Cause| match Activity::new(cause.state, sites.of_cause(*cause)) {
            _ if is_sampled(cause) => format!("running in {}", self.site_name(running[&((), cause.trace)])),
            activity @ Activity::Blocked(..) => format!("in {}", self.activity_name(activity)),
            activity => self.activity_name(activity),
        };
        causes.iter().map(describe).collect()
    }

    pub fn activity_name(&self, activity: Activity) -> String {
        match activity {
            Activity::Running => "running".into(),
            Activity::Runnable => "waiting for a CPU".into(),
            Activity::Blocked(site, reason) => format!("{} [{}]", self.site_name(site), reason.name()),
        }
    }
}
