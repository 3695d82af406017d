//! Which causes belong to a part of a wait's time. A profile divides a wait among its causes only as a whole, but each
//! cause is something that another thread did, and that has times of its own.

use std::cell::{OnceCell, RefCell};

use rustc_hash::FxHashMap;

use crate::profile::{Cause, Profile, Sample, Span, SpanRange, apportion};

/// A wait with more causes times spans than this is divided as its whole is.
const MOST_PAIRS: usize = 10_000_000;
/// No cause is taken to be wholly in or out of a part, or it could not make up what the others lack.
const DOUBT: f64 = 1e-6;

pub struct Presence<'p> {
    profile: &'p Profile,
    spans: OnceCell<FxHashMap<Cause, Vec<&'p [Span]>>>,
    curves: RefCell<FxHashMap<Cause, Curve>>,
    /// How much a cause did during all of a wait.
    wholes: RefCell<FxHashMap<(Cause, SpanRange), f64>>,
}

/// The weight before each time, as its corners: a time, the weight before it, and the slope after it.
struct Curve(Vec<(u64, f64, f64)>);

impl<'p> Presence<'p> {
    pub fn new(profile: &'p Profile) -> Self {
        Self { profile, spans: OnceCell::new(), curves: RefCell::default(), wholes: RefCell::default() }
    }

    /// `wait` is one wait, split by its causes, and `kept` is a part of its spans. Gives each sample's weight in that.
    pub fn divide(&self, wait: &[Sample], kept: &[Span]) -> Vec<u64> {
        let weight = |spans: &[Span]| spans.iter().map(|span| span.weight).sum::<u64>();
        let (all, mut shares) = (self.profile.spans(&wait[0]), Vec::from_iter(wait.iter().map(|it| it.weight)));
        let whole: u64 = shares.iter().sum();
        // A filter may have taken some of its causes, and an old profile has no spans.
        let due = if all.is_empty() {
            weight(kept)
        } else {
            (u128::from(whole) * u128::from(weight(kept)) / u128::from(weight(all).max(1))) as u64
        };
        if wait.len() > 1 && (1..whole).contains(&due) && wait.len() * all.len() <= MOST_PAIRS {
            let part = |sample: &Sample| sample.cause.and_then(|cause| self.part(cause, wait[0].spans, kept));
            let parts: Vec<f64> = wait.iter().map(|it| part(it).unwrap_or(due as f64 / whole as f64)).collect();
            shares = fitted(&shares, &parts, due);
        }
        apportion(due, &shares).collect()
    }

    /// The part of what a cause did during a wait's spans that it did during `kept`, if it is seen at all.
    fn part(&self, cause: Cause, wait: SpanRange, kept: &[Span]) -> Option<f64> {
        let spans = self.spans.get_or_init(|| {
            let mut spans = FxHashMap::<_, Vec<_>>::default();
            for sample in self.profile.unsplit().map(|wait| &wait[0]) {
                let &Sample { identity, trace, state, .. } = sample;
                spans.entry(Cause { identity, trace, state }).or_default().push(self.profile.spans(sample));
            }
            spans
        });
        let (own, mut curves) = (spans.get(&cause)?, self.curves.borrow_mut());
        let curve = curves.entry(cause).or_insert_with(|| Curve::new(own.iter().copied().flatten()));
        let during = |spans: &[Span]| -> f64 {
            let during = |span: &Span| curve.before(span.end_ns) - curve.before(span.start_ns);
            spans.iter().map(|span| during(span) * span.weight as f64 / span.length_ns().max(1) as f64).sum()
        };
        let all = &self.profile.timeline.spans[wait.first as usize..][..wait.len as usize];
        Some(*self.wholes.borrow_mut().entry((cause, wait)).or_insert_with(|| during(all)))
            .filter(|all| *all >= 1.0)
            .map(|all| (during(kept) / all).clamp(0.0, 1.0))
    }
}

/// About these parts of the weights, so that they add up to `due`. All parts' odds change by one factor: so none
/// exceeds its weight, and what is left is what the rest of the time would get.
fn fitted(weights: &[u64], parts: &[f64], due: u64) -> Vec<u64> {
    let odds: Vec<f64> = parts.iter().map(|part| (part + DOUBT) / (1.0 - part + DOUBT)).collect();
    let with = |factor: f64| {
        weights.iter().zip(&odds).map(move |(weight, odds)| *weight as f64 / (1.0 + 1.0 / (odds * factor)))
    };
    let (mut low, mut high) = (1e-24_f64, 1e24_f64);
    for _ in 0..36 {
        let middle = (low * high).sqrt();
        *(if with(middle).sum::<f64>() < due as f64 { &mut low } else { &mut high }) = middle;
    }
    with(high).map(|weight| weight.ceil() as u64).collect()
}

impl Curve {
    fn new<'s>(spans: impl Iterator<Item = &'s Span>) -> Self {
        let bends = spans.flat_map(|span| {
            let length = span.length_ns().max(1);
            let slope = span.weight as f64 / length as f64;
            [(span.start_ns, slope), (span.start_ns + length, -slope)]
        });
        let mut bends: Vec<(u64, f64)> = bends.collect();
        bends.sort_by_key(|(time, _)| *time);
        let corners = bends.into_iter().scan((0, 0.0, 0.0), |corner, (time, bend)| {
            *corner = (time, corner.1 + corner.2 * (time - corner.0) as f64, corner.2 + bend);
            Some(*corner)
        });
        Self(corners.collect())
    }

    fn before(&self, time: u64) -> f64 {
        let corner = self.0[..self.0.partition_point(|corner| corner.0 <= time)].last();
        corner.map_or(0.0, |(at, before, slope)| before + slope * (time - at) as f64)
    }
}
