//! Charges each wait that a profiled thread ended to what that thread did meanwhile.
//!
//! Each thread has a timeline of its recent waits and CPU samples. A wait is explained from its waker's timeline as
//! soon as it ends, and enters its own thread's timeline with that explanation: so a chain of waiters leads to its
//! head in one step. Old parts of a timeline are merged, which bounds memory and keeps the totals.

use std::collections::VecDeque;

use profiler_common::records::Event;
use rustc_hash::FxHashMap;

use super::identities::Identities;
use super::tally::Activity;
use crate::profile::{Cause, IdentityId, State, Trace, WakerKind};

/// A timeline keeps this many spans one by one, and this many merged ones before them.
const RECENT_SPANS: usize = 128;
const MERGED_SPANS: usize = 32;
/// A wait can reach user space a little after one that its thread went on to end.
const SORTING_NS: u64 = 50_000_000;
const MAX_CHAIN: usize = 64;

#[derive(Default)]
pub struct Causes {
    arrivals: Vec<Arrival>,
    timelines: FxHashMap<u32, Timeline>,
    explained: FxHashMap<Activity, Explained>,
}

struct Arrival {
    activity: Activity,
    thread: u32,
    /// The profiled thread that ended it.
    waker: Option<Head>,
    start: u64,
    end: u64,
    weight: u64,
}

#[derive(Clone, Copy)]
struct Head {
    thread: u32,
    identity: IdentityId,
}

#[derive(Default)]
struct Timeline {
    /// What it did before this time is not known.
    since: u64,
    /// In order, without overlap. The first `merged` are merged ones.
    spans: VecDeque<Span>,
    merged: usize,
}

struct Span {
    start: u64,
    end: u64,
    /// How many like it a sampled wait stands for.
    factor: f64,
    waker: Option<Head>,
    /// They replace as much running time as they add up to.
    parts: Box<[(Part, f64)]>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Part {
    Waiting(Cause),
    /// The time between a thread's waits. Unbiased but noisy where they are sampled, so it can be negative.
    Running(IdentityId),
    /// No time of its own: it only says how the thread's running time divides.
    Sample(IdentityId, Trace),
    Unknown,
}

type Parts = FxHashMap<Part, f64>;

#[derive(Default)]
struct Explained {
    parts: Parts,
    weight: u64,
}

impl Causes {
    pub fn introduce(&mut self, thread: u32, since: u64) {
        self.timelines.entry(thread).or_insert(Timeline { since, ..Timeline::default() });
    }

    pub fn add(&mut self, activity: Activity, event: &Event, identities: &Identities) {
        let profiled =
            activity.waker.filter(|waker| waker.kind == WakerKind::Profiled).and_then(|waker| waker.identity);
        self.arrivals.push(Arrival {
            activity,
            thread: identities.thread_of(activity.identity),
            waker: profiled.map(|identity| Head { thread: identities.thread_of(identity), identity }),
            start: event.start_ns,
            end: event.end_ns,
            weight: event.count.weight,
        });
    }

    pub fn tick(&mut self, now: u64) {
        self.settle(now.saturating_sub(SORTING_NS));
    }

    /// Of a thread that has exited. The waits that it ended have their explanations with them.
    pub fn forget(&mut self, thread: u32) {
        self.timelines.remove(&thread);
    }

    pub fn catch_up(&mut self) {
        self.settle(u64::MAX);
    }

    /// The shares of a wait's causes. `exact_weight` is the part of its weight that no sampling touched: whatever of
    /// that was never explained, because its events found no room, stays without a cause.
    pub fn of(&self, wait: &Activity, exact_weight: u64) -> Vec<(Option<Cause>, u64)> {
        let mut shares = Vec::new();
        let mut unknown = exact_weight;
        if let Some(Explained { parts, weight }) = self.explained.get(wait) {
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
        if unknown > 0 || shares.is_empty() {
            shares.push((None, unknown.max(1)));
        }
        shares
    }

    fn settle(&mut self, until: u64) {
        let mut arrivals = std::mem::take(&mut self.arrivals);
        arrivals.sort_by_key(|arrival| arrival.end);
        let due = arrivals.partition_point(|arrival| arrival.end <= until);
        arrivals.drain(..due).for_each(|arrival| self.place(&arrival));
        self.arrivals = arrivals;
    }

    fn place(&mut self, &Arrival { activity, thread, waker, start, end, weight }: &Arrival) {
        let Activity { identity, trace, state, .. } = activity;
        let length = (end - start) as f64;
        let factor = if end > start { weight as f64 / length } else { 1.0 };
        let mut parts = Parts::default();
        if let Some(waker) = waker {
            self.explain(waker, start, end, 1.0, MAX_CHAIN, &mut parts);
            let explained = self.explained.entry(activity).or_default();
            explained.weight += weight;
            add_scaled(&mut explained.parts, parts.iter().map(|(part, time)| (*part, *time)), factor);
        } else if state == State::Running {
            parts.insert(Part::Sample(identity, trace), weight as f64);
        } else {
            parts.insert(Part::Waiting(Cause { identity, trace, state }), length);
        }
        if let Some(timeline) = self.timelines.get_mut(&thread)
            && timeline.spans.back().is_none_or(|last| last.end <= start)
        {
            timeline.spans.push_back(Span { start, end, factor, waker, parts: parts.into_iter().collect() });
            timeline.compact();
        }
    }

    /// Adds `scale` times what the thread did from `start` to `end`.
    fn explain(&self, head: Head, start: u64, end: u64, scale: f64, links: usize, into: &mut Parts) {
        let timeline = self.timelines.get(&head.thread);
        let known = timeline.map_or(end, |timeline| timeline.since).clamp(start, end);
        *into.entry(Part::Unknown).or_default() += scale * (known - start) as f64;
        let mut running = (end - known) as f64;
        let spans = timeline
            .into_iter()
            .flat_map(|timeline| timeline.spans.range(timeline.spans.partition_point(|span| span.end <= known)..));
        for span in spans.take_while(|span| span.start < end) {
            let (from, to) = (span.start.max(known), span.end.min(end));
            let is_whole = (from, to) == (span.start, span.end);
            match span.waker {
                // The part that overlaps need not be like the rest.
                Some(waker) if !is_whole && links > 0 && self.timelines.contains_key(&waker.thread) => {
                    self.explain(waker, from, to, scale * span.factor, links - 1, into);
                    running -= span.factor * (to - from) as f64;
                }
                _ => {
                    let share =
                        span.factor * if is_whole { 1.0 } else { (to - from) as f64 / (span.end - span.start) as f64 };
                    add_scaled(into, span.parts.iter().copied(), scale * share);
                    running -= share * span.time();
                }
            }
        }
        *into.entry(Part::Running(head.identity)).or_default() += scale * running;
    }
}

fn add_scaled(into: &mut Parts, parts: impl Iterator<Item = (Part, f64)>, scale: f64) {
    parts.for_each(|(part, time)| *into.entry(part).or_default() += time * scale);
}

impl Span {
    fn time(&self) -> f64 {
        self.parts.iter().filter(|(part, _)| !matches!(part, Part::Sample(..))).map(|(_, time)| time).sum()
    }
}

impl Timeline {
    fn compact(&mut self) {
        if self.spans.len() - self.merged < RECENT_SPANS + MERGED_SPANS {
            return;
        }
        self.merge(self.merged..self.merged + MERGED_SPANS);
        self.merged += 1;
        if self.merged > MERGED_SPANS {
            // A span blurs the start of a wait that reaches back into it, so the older it is the longer it may be.
            let now = self.spans.back().map_or(0, |last| last.end);
            let blur = |first: &usize| {
                let (start, end) = (self.spans[*first].start, self.spans[first + 1].end);
                ((end - start) as f64 / (now - start + 1) as f64).to_bits()
            };
            let first = (0..self.merged - 1).min_by_key(blur).unwrap_or(0);
            self.merge(first..first + 2);
            self.merged -= 1;
        }
    }

    fn merge(&mut self, range: std::ops::Range<usize>) {
        let (first, start, end) = (range.start, self.spans[range.start].start, self.spans[range.end - 1].end);
        let mut parts = Parts::default();
        self.spans.drain(range).for_each(|span| add_scaled(&mut parts, span.parts.into_iter(), span.factor));
        self.spans.insert(first, Span { start, end, factor: 1.0, waker: None, parts: parts.into_iter().collect() });
    }
}
