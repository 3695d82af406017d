//! What some waits or calls were for, and who held it or ended them, in a few words.

use crate::profile::analysis::{Activity, Analysis, Awaited, Causes, Party, ranked, total};
use crate::profile::{ObjectKind, Sample, State, WakerKind};
use crate::views::page::shorten;
use crate::views::units::{self, share};

/// A second name is given if it has one part in this many.
const SECOND_PART: u64 = 5;
const NAME_WIDTH: usize = 56;

/// The objects, and then the threads. Either may be missing.
pub fn phrases(analysis: &Analysis, samples: &[&Sample]) -> Vec<String> {
    let Some(state) = samples.first().map(|sample| sample.state) else { return Vec::new() };
    let (whole, mut awaited) = (total(samples), analysis.awaited(samples));
    if analysis.profile[samples[0].identity].is_goroutines {
        return vec![goroutines(whole, analysis.profile.duration_ns)];
    }
    awaited.retain(|it| is_telling(it.kind, &it.name));
    let objects = objects(&awaited, whole);
    let threads = match state {
        // A lone pool says nothing that the table of threads does not.
        State::Running => Some(analysis.owners(samples))
            .filter(|owners| owners.len() > 1 || owners[0].tid.is_some())
            .and_then(|owners| threads(&owners, whole)),
        State::Runnable => None,
        _ if state.is_for_gil() => gil_holder(analysis, samples),
        State::Blocked { .. } | State::InCall(_) => wakers(analysis, samples, objects.is_some()),
    };
    objects.into_iter().chain(threads).collect()
}

/// How many waited there, on average.
fn goroutines(weight: u64, duration_ns: u64) -> String {
    match weight as f64 / duration_ns.max(1) as f64 {
        mean @ 0.95.. => units::plural(mean.round() as usize, "goroutine"),
        _ => format!("a goroutine, {} of the time", share(weight, duration_ns)),
    }
}

/// The function that the holder was in. Without CPU samples that may not be known, and the thread has to do.
fn gil_holder(analysis: &Analysis, samples: &[&Sample]) -> Option<String> {
    let whole = total(samples);
    let Causes { activities, running_in, .. } = analysis.causes(samples, &analysis.sites(samples));
    let blocked = activities.into_iter().filter_map(|(activity, weight)| match activity {
        Activity::Blocked(site, _) => Some((site, weight)),
        _ => None,
    });
    match ranked(blocked.chain(running_in)).first().filter(|(_, weight)| *weight >= whole / SECOND_PART) {
        Some((site, weight)) if *weight > whole / 2 => Some(format!("held by {}", analysis.site_name(*site))),
        Some((site, weight)) => Some(format!("held by {} {}", analysis.site_name(*site), share(*weight, whole))),
        None => wakers(analysis, samples, false),
    }
}

/// The address of a condition variable, or the word "eventfd", says less than who ended the wait.
pub fn is_telling(kind: Option<ObjectKind>, name: &str) -> bool {
    match kind {
        Some(ObjectKind::Event) => false,
        Some(ObjectKind::Condition) => !name.starts_with(['0', '[']),
        _ => true,
    }
}

fn objects(awaited: &[Awaited], whole: u64) -> Option<String> {
    let first = awaited.first().filter(|_| awaited.iter().map(|it| it.weight).sum::<u64>() >= whole / SECOND_PART)?;
    let name = |awaited: &Awaited| match shorten(&awaited.name, NAME_WIDTH) {
        name if awaited.kind.is_some() => name,
        name if name == Awaited::IDLE_CPU => format!("{name} waking up"),
        name if awaited.name == first.name || first.name == Awaited::IDLE_CPU => format!("taken by {name}"),
        name => name,
    };
    let with_share = |awaited: &Awaited| format!("{} {}", name(awaited), share(awaited.weight, whole));
    Some(match awaited.get(1) {
        _ if units::percent(first.weight, whole) >= 90.0 => name(first),
        Some(second) if second.weight >= whole / SECOND_PART => {
            format!("{}, {}", with_share(first), with_share(second))
        }
        Some(_) if first.weight <= whole / 2 => format!("{} and {} more", with_share(first), awaited.len() - 1),
        _ => with_share(first),
    })
}

pub fn wakers(analysis: &Analysis, samples: &[&Sample], has_object: bool) -> Option<String> {
    let mut parties = analysis.wakers(samples);
    let is_call = matches!(samples.first()?.state, State::InCall(_));
    parties.retain(|party| match party.kind {
        Some(WakerKind::Profiled | WakerKind::NotProfiled) => true,
        Some(WakerKind::Unknown) => false,
        Some(WakerKind::Interrupt) => !has_object,
        _ => !is_call,
    });
    let whole = total(samples);
    let first = parties.first().filter(|first| first.weight >= whole / SECOND_PART)?;
    // Waiters hand a lock on to each other, so the thread that they all wait for need not be the one that wakes them.
    let is_shared = first.kind == Some(WakerKind::Profiled) && first.tid.is_none();
    let culprits = if is_shared { analysis.culprits(samples) } else { Vec::new() };
    if let Some(culprit) = culprits.first().filter(|it| it.tid.is_some() && it.weight > whole / 2) {
        return Some(format!("held up by {}", culprit.label()));
    }
    let verb = match first.kind {
        None if let Some(second) = parties.get(1).filter(|second| second.weight >= whole / SECOND_PART) => {
            return Some(format!("{}, or ended by {}", first.label(), second.label()));
        }
        None => "",
        Some(WakerKind::Profiled | WakerKind::NotProfiled) if analysis.is_for_lock(samples) => "held by ",
        Some(_) => "ended by ",
    };
    Some(format!("{verb}{}", threads(&parties, whole)?))
}

fn threads(parties: &[Party], whole: u64) -> Option<String> {
    let (first, second) = (parties.first()?, parties.get(1).filter(|second| second.weight >= whole / SECOND_PART));
    Some(match second {
        Some(second) => format!("{}, {}", first.label(), second.label()),
        None if first.weight <= whole / 2 => format!("{} and others", first.label()),
        None => first.label(),
    })
}
