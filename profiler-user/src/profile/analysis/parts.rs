//! Keeps a part of each sample: what fell in a range of time, or its waits of some lengths.
//!
//! The samples keep their places, so that they still match those of the whole. One with nothing left has no weight and
//! no count.

use std::ops::{Range, RangeInclusive};

use super::presence::Presence;
use super::thread_times;
use crate::profile::{
    Lengths, LengthsId, Profile, Sample, Slowest, Span, Stall, State, Syscall, Truncation, apportion,
};

/// Its times then count from the start of the range.
pub fn cut(profile: &mut Profile, range: &Range<u64>) {
    let (whole, duration_ns) = (profile.clone(), profile.duration_ns);
    let (start, end) = (range.start.min(duration_ns), range.end.min(duration_ns));
    // What happened at the very end belongs to the last part.
    let range = start..if end == duration_ns { u64::MAX } else { end };
    keep(profile, &whole, &(0..=u64::MAX), |_, span, _| span.clip(&range));
    for span in &mut profile.timeline.spans {
        (span.start_ns, span.end_ns) = (span.start_ns - start, span.end_ns - start);
    }
    if let Some(stalls) = &mut profile.timeline.stalls {
        stalls.retain(|stall| stall.start_ns < end && stall.end_ns > start);
        for Stall { start_ns, end_ns, .. } in stalls {
            (*start_ns, *end_ns) = (start_ns.saturating_sub(start), end.min(*end_ns) - start);
        }
    }
    profile.threads = thread_times::within(&whole, profile, start..end);
    if (start, end) != (0, duration_ns) {
        profile.syscalls = totals_of_calls(profile);
        profile.is_whole_run = false;
    }
    if end < duration_ns {
        profile.unanswered.clear();
    }
    profile.timeline.breaks.retain(|(at, _)| start < *at && *at < end);
    profile.timeline.breaks.iter_mut().for_each(|(at, _)| *at -= start);
    let openings = whole.timeline.openings.iter().filter(|(from, to)| *from < end && *to > start);
    profile.timeline.openings = openings.map(|(from, to)| (from.saturating_sub(start), to - start)).collect();
    profile.timeline.closings.retain(|at| start < *at && *at < end);
    profile.timeline.closings.iter_mut().for_each(|at| *at -= start);
    (profile.start_ns, profile.duration_ns) = (whole.clock_at(start).try_into().unwrap_or(i64::MAX), end - start);
}

/// Running time and what was lost have no lengths, and stay.
pub fn keep_lengths(profile: &mut Profile, wanted: &RangeInclusive<u64>) {
    keep(profile, &profile.clone(), wanted, |sample, span, merged| {
        let has_no_length = sample.state == State::Running || sample.trace.truncation == Some(Truncation::Lost);
        if has_no_length || !span.is_merged {
            return (has_no_length || wanted.contains(&span.longest_ns)).then_some(*span);
        }
        // The lengths of merged waits are known only together.
        let buckets = merged.within(&(0..=span.longest_ns)).histogram();
        let part = |amount: u64, each: fn(u64) -> u64| {
            let sum = |is_wanted: bool| {
                let buckets = buckets.iter().filter(|(length, _)| !is_wanted || wanted.contains(length));
                buckets.map(|(length, count)| each(*length) as f64 * *count as f64).sum::<f64>()
            };
            (amount as f64 * sum(true) / sum(false).max(1.0)).round() as u64
        };
        let (weight, count) = (part(span.weight, |length| length), part(span.count, |_| 1));
        (weight > 0 && span.longest_ns >= *wanted.start()).then(|| Span {
            weight,
            count,
            longest_ns: span.longest_ns.min(*wanted.end()),
            ..*span
        })
    });
    profile.syscalls = totals_of_calls(profile);
}

/// `part` gives what is left of a span. It also gets the lengths of the sample's merged waits, of which it keeps
/// only the `wanted` ones.
fn keep(
    profile: &mut Profile,
    whole: &Profile,
    wanted: &RangeInclusive<u64>,
    part: impl Fn(&Sample, &Span, &Lengths) -> Option<Span>,
) {
    let (presence, has_time_axis) = (Presence::new(whole), whole.has_time_axis());
    profile.samples.clear();
    profile.lengths.clear();
    profile.timeline.spans.clear();
    for wait in whole.unsplit() {
        let (weight, count) = wait.iter().fold((0, 0), |sum, it| (sum.0 + it.weight, sum.1 + it.count));
        let lone = (wait[0].lengths.is_none() && count == 1).then(|| Lengths::of_one(weight));
        let lengths = wait[0].lengths.map_or(lone.unwrap_or_default(), |id| whole[id].clone());
        let timeless =
            [Span { count, longest_ns: lengths.max_ns, is_merged: count != 1, ..Span::spread(0..0, weight) }];
        let spans = if has_time_axis { whole.spans(&wait[0]) } else { &timeless };
        let merged = lengths.without(&lengths_of(spans, &Lengths::default()));
        let kept: Vec<Span> = spans.iter().filter_map(|span| part(&wait[0], span, &merged)).collect();

        let has_lengths = wait[0].state != State::Running && !lengths.buckets.is_empty() && !kept.is_empty();
        let lengths = has_lengths.then(|| {
            profile.lengths.push(match kept == spans {
                true => lengths,
                false if wait[0].state.is_for_gil() => lengths_for_gil(&kept, weight, &lengths.within(wanted)),
                false => lengths_of(&kept, &merged.within(wanted)),
            });
            LengthsId(profile.lengths.len() as u32 - 1)
        });
        let weights = presence.divide(wait, &kept);
        let counts: Vec<u64> = match kept == spans {
            true => wait.iter().map(|sample| sample.count).collect(),
            false => apportion(kept.iter().map(|span| span.count).sum(), &weights).collect(),
        };
        let spans = profile.timeline.add(kept.into_iter().filter(|_| has_time_axis));
        let parts = wait.iter().zip(weights.into_iter().zip(counts));
        profile.samples.extend(parts.map(|(it, (weight, count))| Sample { weight, count, lengths, spans, ..*it }));
    }
}

/// Those in merged spans are taken to be like `merged`.
fn lengths_of(spans: &[Span], merged: &Lengths) -> Lengths {
    let mut lengths = Lengths::default();
    for span in spans.iter().filter(|span| !span.is_merged && span.longest_ns > 0 && span.count > 0) {
        lengths.add(span.longest_ns, span.count);
    }
    let rest = spans.iter().filter(|span| span.is_merged);
    let (count, longest) = rest.fold((0, 0), |(count, longest), it| (count + it.count, it.longest_ns.max(longest)));
    lengths.merge(&merged.within(&(0..=longest)).scaled_to(count));
    lengths
}

/// Its spans are single sleeps, whose longest is that of the wait so far. So they are taken to be like `all`, which has this weight.
fn lengths_for_gil(spans: &[Span], weight: u64, all: &Lengths) -> Lengths {
    let (kept, longest) = spans.iter().fold((0, 0), |(sum, longest), it| (sum + it.weight, it.longest_ns.max(longest)));
    let count = (u128::from(all.count()) * u128::from(kept)).div_ceil(weight.max(1).into());
    all.within(&(0..=longest)).scaled_to(count as u64)
}

/// Errors have no times or lengths, and are left out.
fn totals_of_calls(part: &Profile) -> Vec<Syscall> {
    let blank = |call: &Syscall| (Syscall { name: call.name.clone(), ..Syscall::default() }, Lengths::default());
    let mut calls: Vec<_> = part.syscalls.iter().map(blank).collect();
    for samples in part.unsplit() {
        let Sample { state: State::InCall(id), identity, trace, lengths, .. } = samples[0] else { continue };
        let (call, all) = &mut calls[id.0 as usize];
        call.calls += samples.iter().map(|sample| sample.count).sum::<u64>();
        call.total_ns += samples.iter().map(|sample| sample.weight).sum::<u64>();
        if let Some(lengths) = lengths.map(|id| &part[id]) {
            call.slowest = if lengths.max_ns > all.max_ns { Some(Slowest { identity, trace }) } else { call.slowest };
            all.merge(lengths);
        }
    }
    calls.into_iter().map(|(call, all)| Syscall { max_ns: all.max_ns, histogram: all.histogram(), ..call }).collect()
}
