//! The worst moments. `turns` finds the turns that took far longer than their thread's usual, this adds the single
//! waits that did, and `account` says where the time of each went.

mod account;
mod branches;
mod returns;
mod turns;

use std::cmp::Reverse;

pub use account::StallAccount;
pub(super) use account::samples_in;
use rustc_hash::FxHashMap;

use super::Analysis;
use crate::profile::{Line, Reason, Sample, Span, Stall, State, Trace};

/// No noise looks like a runtime's pause, so shorter ones count.
const SHORTEST_PAUSE_NS: u64 = 10_000_000;
/// A thread is a runtime's if its work is outside the program's functions by this many to one.
const RUNTIMES_PART: u64 = 20;
/// A wait is held against at least so many at its stack, and against this percentile of them.
const FEWEST_WAITS: u64 = 10;
const USUAL_WAIT: u8 = 90;

/// What counts as a stall.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StallRule {
    shortest_ns: u64,
    /// It takes this many times the usual, which is known from at least so many turns.
    factor: u64,
    fewest_turns: u64,
    /// Whether long turns count even if they are most of what a thread does.
    is_eager: bool,
}

impl StallRule {
    /// On a busy machine, any thread loses some tens of milliseconds now and then.
    pub const DEFAULT: Self = Self { shortest_ns: 50_000_000, factor: 10, fewest_turns: 5, is_eager: false };

    /// A thread that has too few turns in this much time has no usual one.
    pub const CONTEXT_NS: u64 = 5_000_000_000;

    /// For a user who has said what is too long. A thread without a usual turn is held to that alone.
    pub fn at_least(shortest_ns: u64) -> Self {
        Self { shortest_ns, factor: 2, fewest_turns: 2, is_eager: true }
    }

    fn bar(self, usual_ns: u64) -> u64 {
        self.shortest_ns.max(usual_ns.saturating_mul(self.factor))
    }
}

/// A shell or a `make` waits for children and their output, and each of those takes as long as it takes.
fn only_launches(seen: &[Seen]) -> bool {
    let mut reasons = seen.iter().filter_map(|it| match it.sample.state {
        State::Blocked { reason, .. } => Some(reason),
        _ => None,
    });
    reasons.clone().any(|reason| reason == Reason::Child)
        && reasons.all(|reason| !matches!(reason, Reason::Poll | Reason::Network | Reason::Lock | Reason::Sleep))
}

/// One span of a thread, with the first of its samples.
#[derive(Clone, Copy)]
struct Seen<'p> {
    span: &'p Span,
    sample: &'p Sample,
}

impl<'p> Analysis<'p> {
    /// Each thread's own, the longest first.
    pub fn stalls(&self) -> &[Stall] {
        let found = || &**self.stalls.get_or_init(|| self.find_stalls(StallRule::DEFAULT));
        self.profile.timeline.stalls.as_deref().unwrap_or_else(found)
    }

    pub fn find_stalls(&self, rule: StallRule) -> Vec<Stall> {
        if !self.profile.can_have_stalls() {
            return Vec::new();
        }
        let threads = self.programs_threads();
        let mut stalls = turns::long_turns(self, &threads, rule);
        stalls.extend(self.long_waits(&threads, rule));
        // A long wait is mostly a part of a long turn.
        stalls.sort_by_key(|stall| (self.profile[stall.identity].thread, stall.start_ns, Reverse(stall.end_ns)));
        stalls.dedup_by(|next, kept| {
            let overlaps =
                self.profile[next.identity].thread == self.profile[kept.identity].thread && next.start_ns < kept.end_ns;
            kept.end_ns = if overlaps { kept.end_ns.max(next.end_ns) } else { kept.end_ns };
            overlaps
        });
        stalls.sort_by_key(|stall| (Reverse(stall.length_ns()), stall.start_ns, self.profile[stall.identity].tid));
        stalls.truncate(Stall::MOST);
        stalls
    }

    /// What each thread did in each program, in the order of time. A runtime's own threads hold up nothing by being slow.
    fn programs_threads(&self) -> Vec<Vec<Seen<'p>>> {
        let profile = self.profile;
        let is_own = |line: &Line| self.class(self.frames.of_function(line.function, false)).is_own();
        let has_own = profile.stacks.having(|location| profile[location].lines.iter().any(is_own));
        // Each with its work in the program's own functions, and outside them.
        let mut threads = FxHashMap::<(u32, &str), ([u64; 2], Vec<Seen>)>::default();
        for sample in profile.unsplit().map(|wait| &wait[0]) {
            let identity = &profile[sample.identity];
            if !identity.is_goroutines && identity.count == 1 {
                let (work, seen) = threads.entry((identity.thread, &identity.process_name)).or_default();
                if !self.is_idle(sample) && sample.state != State::Runnable && sample.trace != Trace::default() {
                    work[usize::from(!has_own[sample.trace.stack.number()])] += sample.weight;
                }
                seen.extend(profile.spans(sample).iter().map(|span| Seen { span, sample }));
            }
        }
        let is_first = |sample: &Sample| profile[sample.identity].tid == profile[sample.identity].pid;
        // Without CPU samples, a thread that only runs and waits for work shows no work at all.
        let is_programs = |[own, other]: [u64; 2], seen: &[Seen]| match own + other {
            0 => seen.iter().any(|it| has_own[it.sample.trace.stack.number()] || is_first(it.sample)),
            _ => own > other / RUNTIMES_PART || is_first(seen[0].sample),
        };
        let threads = threads
            .into_values()
            .filter(|(work, seen)| !seen.is_empty() && is_programs(*work, seen) && !only_launches(seen));
        let mut threads: Vec<_> = threads.map(|(_, seen)| seen).collect();
        threads.iter_mut().for_each(|seen| seen.sort_by_key(|it| (it.span.start_ns, it.span.end_ns)));
        threads
    }

    fn long_waits(&self, threads: &[Vec<Seen>], rule: StallRule) -> Vec<Stall> {
        let hurts = |sample: &Sample| matches!(sample.state, State::Blocked { .. }) && !self.is_idle(sample);
        let mut by_trace = FxHashMap::<Trace, Vec<&Sample>>::default();
        self.samples(hurts).into_iter().for_each(|sample| by_trace.entry(sample.trace).or_default().push(sample));
        let bar = |(trace, samples): (Trace, Vec<&Sample>)| {
            let lengths = self.lengths(&samples).filter(|lengths| lengths.count() >= FEWEST_WAITS)?;
            Some((trace, rule.bar(lengths.percentile_ns(USUAL_WAIT))))
        };
        let bars: FxHashMap<Trace, u64> = by_trace.into_iter().filter_map(bar).collect();
        let shortest_pause = if rule.is_eager { rule.shortest_ns } else { SHORTEST_PAUSE_NS };
        let is_long = |Seen { span, sample }: &&Seen| match sample.state {
            _ if span.is_merged || !hurts(sample) => false,
            State::Blocked { reason: Reason::Pause, .. } => span.length_ns() >= shortest_pause,
            _ => bars.get(&sample.trace).is_some_and(|bar| span.length_ns() >= *bar),
        };
        let stall =
            |it: &Seen| Stall { identity: it.sample.identity, start_ns: it.span.start_ns, end_ns: it.span.end_ns };
        threads.iter().flatten().filter(is_long).map(stall).collect()
    }
}
