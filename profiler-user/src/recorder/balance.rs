//! Makes weights meet their exact total: samples are scaled, and what is missing becomes `[lost]`.

use std::ops::Range;

use profiler_common::sampling::Ledger;

use super::explained::Explanations;
use super::tables::Activity;
use super::tally::{Row, Weight};
use crate::events::Count;
use crate::profile::{
    IdentityId, Lengths, LengthsId, Profile, Sample, Span, StackId, State, Trace, Truncation, apportion,
};

/// `rows` are all that `ledger` accounts for. What they lack gets a row of this state, and of the thread `owner`.
pub fn balance(rows: &mut Vec<Row>, ledger: &Ledger, state: State, owner: impl FnOnce() -> IdentityId) {
    let is_running = state == State::Running;
    if is_running {
        // A CPU sample is one sample, whatever time it is found to stand for.
        rows.iter_mut().for_each(|row| row.sampled.weight = std::mem::take(&mut row.exact.weight));
        let sampled = rows.iter().map(|row| row.sampled.weight).sum::<u64>() + ledger.dropped_short;
        let missed: Vec<u64> = rows.iter().map(|row| row.missed_ns).collect();
        // What the samples lack goes first to where they were missed.
        let parts = apportion(ledger.short_ns.saturating_sub(sampled).min(missed.iter().sum()), &missed);
        rows.iter_mut().zip(parts).for_each(|(row, part)| row.sampled.weight += part);
    }
    let weights: Vec<u64> = rows.iter().map(|row| row.sampled.weight).chain([ledger.dropped_short]).collect();
    let intervals: Vec<u64> = rows.iter().map(|row| row.sampled.intervals).collect();
    let scaled = apportion(ledger.short_ns, &weights).zip(apportion(ledger.short_count, &intervals));
    for (row, (weight, count)) in rows.iter_mut().zip(scaled) {
        row.sampled = Weight { weight, intervals: count * Count::ONE };
    }
    let accounted: u64 = rows.iter().map(|row| row.exact.weight + row.sampled.weight).sum();
    if let missing @ 1.. = ledger.total_ns.saturating_sub(accounted) {
        // A thread that ran for less than the sampling period may have no sample, and has lost none.
        let truncation = (!is_running || ledger.dropped_short > 0).then_some(Truncation::Lost);
        let trace = Trace { stack: StackId::EMPTY, truncation };
        let activity = Activity { identity: owner(), trace, state, waker: None, object: None };
        rows.push(Row::new(activity, Weight { weight: missing, intervals: 0 }));
    }
}

/// Makes a balanced row's spans add up to it. Weight of which no time is known is spread over `life`.
pub fn fit_spans(row: &Row, mut spans: Vec<Span>, life: Range<u64>) -> Vec<Span> {
    let (weight, count) = row.totals();
    let is_exact = |span: &Span| !span.is_sampled && row.activity.state != State::Running;
    let exact = spans.iter().filter(|span| is_exact(span)).fold(0, |sum: u64, span| sum.saturating_add(span.weight));
    if exact < weight && spans.iter().all(|span| is_exact(span) || span.weight == 0) {
        spans.insert(0, Span { is_sampled: true, ..Span::spread(life, 1) });
    }
    let is_scaled = |span: &Span| !is_exact(span) || exact > weight;
    let shares: Vec<u64> = spans.iter().map(|span| if is_scaled(span) { span.weight } else { 0 }).collect();
    let counts: Vec<u64> = spans.iter().map(|span| span.count).collect();
    let scaled = apportion(weight.checked_sub(exact).unwrap_or(weight), &shares).zip(apportion(count, &counts));
    for (span, (weight, count)) in spans.iter_mut().zip(scaled) {
        (span.weight, span.count) = (if is_scaled(span) { weight } else { span.weight }, count);
    }
    spans.sort_by_key(|span| span.start_ns);
    spans
}

/// A sample for each of the row's causes.
pub fn split_by_cause(row: &Row, spans: Vec<Span>, explanations: &Explanations, profile: &mut Profile) {
    let Activity { identity, trace, state, waker, object } = row.activity;
    let (weight, count) = row.totals();
    if weight == 0 && count == 0 {
        return;
    }
    let spans = profile.timeline.add(spans);
    let (causes, shares): (Vec<_>, Vec<_>) = explanations.shares(&row.activity, row.exact.weight).into_iter().unzip();
    let is_lone = |lengths: &Lengths| count == 1 && causes == [None] && lengths.max_ns == weight;
    let lengths = row.lengths.as_deref().filter(|it| it.max_ns > 0 && !is_lone(it)).map(|lengths| {
        let whole = lengths.buckets.iter().map(|(bucket, count)| (*bucket, (count + Count::ONE / 2) / Count::ONE));
        profile.lengths.push(Lengths { max_ns: lengths.max_ns, buckets: whole.collect() });
        LengthsId(profile.lengths.len() as u32 - 1)
    });
    for (cause, (weight, count)) in causes.into_iter().zip(apportion(weight, &shares).zip(apportion(count, &shares))) {
        if weight > 0 || count > 0 {
            profile.samples.push(Sample {
                identity,
                trace,
                state,
                waker,
                object,
                lengths,
                spans,
                cause,
                is_idle: None,
                weight,
                count,
            });
        }
    }
}
