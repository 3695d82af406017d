//! Charges each wait that a profiled thread ended to what that thread did meanwhile.
//!
//! Each thread has a timeline of its recent waits and CPU samples. A wait is explained from its waker's timeline as
//! soon as it ends, and enters its own thread's timeline with that explanation: so a chain of waiters leads to its
//! head in one step. Old parts of a timeline are merged, which bounds memory and keeps the totals.

use std::collections::VecDeque;

use rustc_hash::{FxHashMap, FxHashSet};

use super::explained::{Explanations, Part, Parts, add_scaled};
use super::recent::Recent;
use super::tables::{Activity, Tables, Transfer};
use crate::events::{Interval, ThreadSerial};
use crate::profile::analysis::ranked;
use crate::profile::{Cause, IdentityId, State, Trace, WakerKind};
use crate::units::Nanos;

/// A timeline keeps this many spans one by one, and this many merged ones before them.
const RECENT_SPANS: usize = 128;
const MERGED_SPANS: usize = 32;
/// A wait can reach user space a little after one that its thread went on to end.
const SORTING_DELAY: Nanos = Nanos::from_millis(50);
/// How many parts of a span pass from one window to the next. The time of the others has no known cause.
const MAX_CARRIED_PARTS: usize = 4096;
/// In a convoy each wait is explained by all the threads before it, which grows with the square of their number. So once
/// the spare ones are used up, an explanation names only so many threads.
const THREADS_IN_AN_EXPLANATION: usize = 16;
const SPARE_THREADS: usize = 50_000;
const MAX_CHAIN: usize = 64;
/// How many spans of its waker a wait covers, and how many parts explain it.
const USUAL_SPANS: usize = 8;
const USUAL_PARTS: usize = 56;
/// Between two sleeps of a wait for the GIL a thread runs for a moment. If it does this much later, the wait is over.
const BETWEEN_GIL_SLEEPS: Nanos = Nanos::from_millis(2);

#[derive(Default)]
pub struct Causes {
    arrivals: Vec<Arrival>,
    timelines: Recent<ThreadSerial, Timeline>,
    /// Each thread's latest sleeps for the GIL, as one. Their holder may be in a wait that has yet to be told.
    for_gil: FxHashMap<ThreadSerial, Arrival>,
    /// By holder: the sleeps for the GIL that it did not end itself. What it did meanwhile is known once it is next heard of.
    for_holder: FxHashMap<ThreadSerial, Vec<Arrival>>,
    /// The waits that the end of the window has cut.
    unfinished: Vec<Arrival>,
    /// How many threads the explanations so far have named beyond their allowance.
    excess_threads: usize,
}

#[derive(Clone, Copy)]
struct Arrival {
    activity: Activity,
    thread: ThreadSerial,
    /// The profiled thread that ended it, or that had the CPU.
    waker: Option<Head>,
    /// Of the whole wait, if this is one sleep for the GIL.
    began: Nanos,
    start: Nanos,
    end: Nanos,
    weight: u64,
    is_unfinished: bool,
}

#[derive(Clone, Copy)]
struct Head {
    thread: ThreadSerial,
    identity: IdentityId,
}

#[derive(Default)]
struct Timeline {
    /// What it did before this time is not known.
    since: Nanos,
    /// In order, without overlap. The first `merged` are merged ones.
    spans: VecDeque<Span>,
    merged: usize,
}

struct Span {
    start: Nanos,
    end: Nanos,
    /// How many like it a sampled wait stands for.
    factor: f64,
    waker: Option<Head>,
    /// Whether its waker had yet to tell what it did.
    is_early: bool,
    /// What the span's time went to. A thread counts as running for whatever time its parts leave over.
    parts: Box<[(Part, f64)]>,
}

impl Causes {
    pub fn introduce(&mut self, thread: ThreadSerial, since: Nanos) {
        self.timelines.get_or_insert_with(thread, || Timeline { since, ..Timeline::default() });
    }

    /// Of a wait that windows have cut, `interval` stands for all of it so far.
    pub fn add(&mut self, activity: Activity, interval: &Interval, tables: &Tables) {
        let profiled =
            activity.waker.filter(|waker| waker.kind == WakerKind::Profiled).and_then(|waker| waker.identity);
        // Each sleep for the GIL has a holder of its own.
        let start = if interval.observation.gil.is_some() { interval.span.start } else { interval.began };
        let list = if interval.is_on_timeline { &mut self.arrivals } else { &mut self.unfinished };
        list.push(Arrival {
            activity,
            thread: tables.thread(activity.identity).serial,
            waker: profiled.map(|identity| Head { thread: tables.thread(identity).serial, identity }),
            began: interval.began,
            start,
            end: interval.span.end,
            weight: interval.count.weight + (interval.span.start - start).0,
            is_unfinished: interval.is_unfinished,
        });
    }

    pub fn tick(&mut self, now: Nanos, explanations: &mut Explanations) {
        self.settle(now - SORTING_DELAY, explanations);
    }

    /// Of a thread that has exited. The waits that it ended have their explanations with them.
    pub fn forget(&mut self, thread: ThreadSerial, explanations: &mut Explanations) {
        self.hear_of(thread, explanations);
        self.timelines.remove(&thread);
    }

    pub fn threads(&self) -> FxHashSet<ThreadSerial> {
        self.timelines.keys().copied().collect()
    }

    pub fn len(&self) -> usize {
        self.timelines.len()
    }

    /// Explains the waits that ended up to that time.
    fn settle(&mut self, until: Nanos, explanations: &mut Explanations) {
        let mut arrivals = std::mem::take(&mut self.arrivals);
        arrivals.sort_by_key(|arrival| arrival.end);
        let due = arrivals.partition_point(|arrival| arrival.end <= until);
        arrivals.drain(..due).for_each(|arrival| self.take(arrival, explanations));
        self.arrivals = arrivals;
    }

    /// Explains all that is left.
    pub fn end_window(&mut self, explanations: &mut Explanations) {
        self.settle(Nanos::MAX, explanations);
        let mut unfinished = std::mem::take(&mut self.unfinished);
        // These are on their timelines only for the moment, and will be told again.
        unfinished.retain(|wait| {
            let Activity { identity, trace, state, .. } = wait.activity;
            let parts = [(Part::Waiting(Cause { identity, trace, state }), length(wait.start, wait.end))].into();
            let span = Span { start: wait.start, end: wait.end, factor: 1.0, waker: None, is_early: false, parts };
            let timeline = self
                .timelines
                .get(&wait.thread)
                .filter(|it| !self.for_gil.contains_key(&wait.thread) && it.is_before(wait.start));
            timeline.map(|timeline| timeline.spans.push_back(span)).is_some()
        });
        std::mem::take(&mut self.for_gil).values().for_each(|wait| self.enter(wait, true, explanations));
        Vec::from_iter(self.for_holder.keys().copied()).into_iter().for_each(|it| self.hear_of(it, explanations));
        for wait in unfinished {
            self.timelines.get(&wait.thread).and_then(|timeline| timeline.spans.pop_back());
        }
    }

    fn take(&mut self, mut arrival: Arrival, explanations: &mut Explanations) {
        // Whoever holds the GIL, or wakes another thread, has stopped waiting for it.
        let waker = arrival.waker.filter(|_| arrival.activity.state != State::Runnable);
        if let Some(wait) = waker.and_then(|waker| self.for_gil.remove(&waker.thread)) {
            self.enter(&wait, true, explanations);
        }
        if let Some(wait) = self.for_gil.remove(&arrival.thread) {
            if (wait.activity, wait.began) == (arrival.activity, arrival.began) {
                (arrival.start, arrival.weight) = (wait.start, wait.weight + arrival.weight);
            } else if arrival.activity.state == State::Runnable
                || arrival.activity.state == State::Running && arrival.start < wait.end + BETWEEN_GIL_SLEEPS
            {
                self.for_gil.insert(wait.thread, wait);
                return self.enter(&arrival, false, explanations);
            } else {
                self.enter(&wait, true, explanations);
            }
        }
        if arrival.is_unfinished {
            self.for_gil.insert(arrival.thread, arrival);
        } else {
            self.enter(&arrival, true, explanations);
        }
        self.hear_of(arrival.thread, explanations);
    }

    /// All of this thread's waits so far are on its timeline.
    fn hear_of(&mut self, holder: ThreadSerial, explanations: &mut Explanations) {
        for wait in self.for_holder.remove(&holder).unwrap_or_default() {
            let parts = wait.waker.map(|holder| self.explanation(holder, &wait)).unwrap_or_default();
            explanations.add(wait.activity, wait.weight, parts.into_iter(), wait.factor());
        }
    }

    fn explanation(&mut self, waker: Head, wait: &Arrival) -> Parts {
        let mut parts = Parts::with_capacity_and_hasher(USUAL_PARTS, Default::default());
        self.explain(waker, wait.start, wait.end, 1.0, MAX_CHAIN, &mut parts);
        self.limit_threads(&mut parts);
        parts
    }

    /// After all arrivals have been settled.
    pub fn age(&mut self, transfer: &mut Transfer) {
        self.timelines.age(|timeline| {
            for span in &mut timeline.spans {
                span.waker.iter_mut().for_each(|waker| waker.identity = transfer.identity(waker.identity));
                span.keep_heaviest();
                let mut parts = Parts::default();
                add_scaled(&mut parts, span.parts.iter().map(|(part, time)| (part.transferred(transfer), *time)), 1.0);
                span.parts = parts.into_iter().collect();
            }
        });
    }

    fn enter(&mut self, arrival: &Arrival, is_on_timeline: bool, explanations: &mut Explanations) {
        let &Arrival { activity, thread, waker, start, end, weight, .. } = arrival;
        let Activity { identity, trace, state, .. } = activity;
        let factor = arrival.factor();
        if let Some(rival) = waker.filter(|_| state == State::Runnable) {
            let samples = self.samples(rival, start, end);
            explanations.add(
                activity,
                weight,
                samples.chain([(Part::Running(rival.identity), length(start, end))]),
                factor,
            );
        }
        // To whoever waits for this thread, its wait for a CPU is a cause in itself.
        let waker = waker.filter(|_| state != State::Runnable);
        // A holder stands in for the timer that ended the sleep, and so has no stack as a waker.
        let is_early = state.is_for_gil() && activity.waker.is_some_and(|holder| holder.trace == Trace::default());
        let parts: Box<[(Part, f64)]> = if let Some(waker) = waker {
            let parts: Box<[_]> = self.explanation(waker, arrival).into_iter().collect();
            match is_early {
                true => self.for_holder.entry(waker.thread).or_default().push(*arrival),
                false => explanations.add(activity, weight, parts.iter().copied(), factor),
            }
            parts
        } else if state == State::Running {
            [(Part::Sample(identity, trace), weight as f64)].into()
        } else {
            [(Part::Waiting(Cause { identity, trace, state }), length(start, end))].into()
        };
        if let Some(timeline) = self.timelines.get(&thread).filter(|it| is_on_timeline && it.is_before(start)) {
            timeline.spans.push_back(Span { start, end, factor, waker, is_early, parts });
            timeline.compact();
        }
    }

    /// The CPU samples that the thread had at that time.
    fn samples(&self, head: Head, start: Nanos, end: Nanos) -> impl Iterator<Item = (Part, f64)> {
        let spans = self.timelines.peek(&head.thread).into_iter().flat_map(move |timeline| timeline.after(start));
        let parts = spans.take_while(move |span| span.start < end).flat_map(|span| span.parts.iter().copied());
        parts.filter(move |(part, _)| matches!(part, Part::Sample(identity, _) if *identity == head.identity))
    }

    /// The time of the threads that do not fit has no known cause.
    fn limit_threads(&mut self, parts: &mut Parts) {
        let threads = parts.keys().filter(|part| matches!(part, Part::Running(_))).count();
        let excess = (self.excess_threads + threads).saturating_sub(THREADS_IN_AN_EXPLANATION);
        if excess <= SPARE_THREADS {
            self.excess_threads = excess;
            return;
        }
        let times = parts.iter().filter_map(|(part, time)| Some((part.thread()?, *time as u64)));
        let kept: Vec<IdentityId> = ranked(times).iter().take(THREADS_IN_AN_EXPLANATION).map(|it| it.0).collect();
        let cut = parts.extract_if(|part, _| part.thread().is_some_and(|thread| !kept.contains(&thread)));
        let time: f64 = cut.filter(|(part, _)| !matches!(part, Part::Sample(..))).map(|(_, time)| time).sum();
        *parts.entry(Part::Unknown).or_default() += time;
    }

    /// Adds `scale` times what the thread did from `start` to `end`.
    fn explain(&self, head: Head, start: Nanos, end: Nanos, scale: f64, links: usize, into: &mut Parts) {
        let timeline = self.timelines.peek(&head.thread);
        let known = timeline.map_or(end, |timeline| timeline.since).clamp(start, end);
        *into.entry(Part::Unknown).or_default() += scale * length(start, known);
        let mut running = length(known, end);
        let spans = timeline.into_iter().flat_map(|timeline| timeline.after(known));
        for span in spans.take_while(|span| span.start < end) {
            let (from, to) = (span.start.max(known), span.end.min(end));
            let is_whole = (from, to) == (span.start, span.end);
            match span.waker {
                // Only a part of this wait is asked about, and its waker may have done other things in the rest.
                Some(waker)
                    if (!is_whole || span.is_early) && links > 0 && self.timelines.peek(&waker.thread).is_some() =>
                {
                    self.explain(waker, from, to, scale * span.factor, links - 1, into);
                    running -= span.factor * length(from, to);
                }
                _ => {
                    let share =
                        span.factor * if is_whole { 1.0 } else { length(from, to) / length(span.start, span.end) };
                    add_scaled(into, span.parts.iter().copied(), scale * share);
                    running -= share * span.time();
                }
            }
        }
        *into.entry(Part::Running(head.identity)).or_default() += scale * running;
    }
}

fn length(start: Nanos, end: Nanos) -> f64 {
    (end - start).0 as f64
}

impl Arrival {
    fn factor(&self) -> f64 {
        if self.end > self.start { self.weight as f64 / length(self.start, self.end) } else { 1.0 }
    }
}

impl Span {
    fn keep_heaviest(&mut self) {
        if self.parts.len() > MAX_CARRIED_PARTS {
            let (whole, mut parts) = (self.time(), self.parts.to_vec());
            parts.sort_unstable_by(|one, other| other.1.abs().total_cmp(&one.1.abs()));
            self.parts = parts[..MAX_CARRIED_PARTS - 1].into();
            self.parts = self.parts.iter().copied().chain([(Part::Unknown, whole - self.time())]).collect();
        }
    }

    fn time(&self) -> f64 {
        self.parts.iter().filter(|(part, _)| !matches!(part, Part::Sample(..))).map(|(_, time)| time).sum()
    }
}

impl Timeline {
    fn is_before(&self, time: Nanos) -> bool {
        self.spans.back().is_none_or(|last| last.end <= time)
    }

    /// The spans that end after this time. Those are mostly the last few, and older ones have left the CPU's caches.
    fn after(&self, time: Nanos) -> impl Iterator<Item = &Span> {
        let is_over = |span: &Span| span.end <= time;
        let recent = self.spans.iter().rev().take(USUAL_SPANS).position(is_over);
        self.spans.range(recent.map_or_else(|| self.spans.partition_point(is_over), |it| self.spans.len() - it)..)
    }

    fn compact(&mut self) {
        if self.spans.len() - self.merged < RECENT_SPANS + MERGED_SPANS {
            return;
        }
        self.merge(self.merged..self.merged + MERGED_SPANS);
        self.merged += 1;
        if self.merged > MERGED_SPANS {
            // A span blurs the start of a wait that reaches back into it, so the older it is the longer it may be.
            let now = self.spans.back().map_or(Nanos(0), |last| last.end);
            let blur = |first: &usize| {
                let (start, end) = (self.spans[*first].start, self.spans[first + 1].end);
                (length(start, end) / (length(start, now) + 1.0)).to_bits()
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
        self.spans.insert(
            first,
            Span { start, end, factor: 1.0, waker: None, is_early: false, parts: parts.into_iter().collect() },
        );
    }
}
