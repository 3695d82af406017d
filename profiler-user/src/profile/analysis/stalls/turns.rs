//! A turn runs from leaving a thread's home to coming back. This finds those that took far longer than usual.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::branches::{self, Branch, Branches, Run};
use super::returns::Returns;
use super::{Seen, StallRule};
use crate::profile::analysis::{Analysis, FrameId, ranked};
use crate::profile::{Lengths, Mode, Reason, Stall, State, ThreadIdentity, Trace, Truncation};

/// A stretch in which one branch comes up this often is several turns.
const RECURS: usize = 4;
/// Runs vary by chance, so a stall among them has to stand out further, and against more of them.
const RUN_FACTOR: u64 = 20;
const FEWEST_RUNS: u64 = 8;
/// The same for a thread that seldom or never sleeps at home, and so may be no loop at all.
const FEWEST_RUNS_WITHOUT_REST: u64 = 20;
/// Where only some of a thread's returns are seen, the stretches between them vary by chance too.
const USUAL_OF_SAMPLED: u8 = 90;

/// One thread's time, taken apart.
struct Turns<'a> {
    seen: &'a [Seen<'a>],
    life: Range<u64>,
    /// Threads with the same one are a pool, and have the same usual turn.
    pool: (&'a str, Vec<FrameId>),
    has_home: bool,
    /// Whether it sleeps there often enough for that to divide its turns.
    rests: bool,
    lengths: Lengths,
    is_sampled: bool,
    returns: Returns,
    /// The long stretches away from home that seem to be one turn each; and the parts of those that are several.
    long: Vec<Range<u64>>,
    runs: Vec<Run>,
}

pub fn long_turns(analysis: &Analysis, threads: &[Vec<Seen>], rule: StallRule) -> Vec<Stall> {
    let profile = analysis.profile;
    let lives = profile.threads.iter().map(|times| (&profile[times.identity], times.life(profile.duration_ns)));
    let lives: FxHashMap<u32, _> = lives.map(|(last, life)| (last.thread, (life, &*last.process_name))).collect();
    let is_earlier = |it: &&ThreadIdentity| lives.get(&it.thread).is_some_and(|(_, last)| *last != it.process_name);
    let execed = FxHashSet::from_iter(profile.identities.iter().filter(is_earlier).map(|it| it.thread));
    // A thread of Go runs one goroutine after another, and is at home only when there is none.
    let go = FxHashSet::from_iter(profile.identities.iter().filter(|it| it.is_goroutines).map(|it| it.pid));
    let is_polling = branches::polling(analysis);
    let threads = threads.iter().filter_map(|seen| {
        let identity = &profile[seen[0].sample.identity];
        let (mut life, last) = lives.get(&identity.thread).cloned()?;
        // Each program that it ran has only a part of its life.
        if execed.contains(&identity.thread) {
            life.start = seen[0].span.start_ns;
        }
        if last != identity.process_name {
            life.end = seen.iter().map(|it| it.span.end_ns).max()?;
        }
        let is_long_enough = life.end >= life.start + rule.shortest_ns;
        (is_long_enough && !go.contains(&identity.pid)).then(|| Turns::new(analysis, seen, life, &is_polling, rule))
    });
    let threads: Vec<Turns> = threads.collect();
    let mut pools = FxHashMap::<_, (Lengths, Returns)>::default();
    for turns in &threads {
        let (lengths, returns) = pools.entry(&turns.pool).or_default();
        lengths.merge(&turns.lengths);
        returns.merge(&turns.returns);
    }
    threads.iter().flat_map(|turns| turns.stalls(analysis, &pools[&turns.pool], rule)).collect()
}

impl<'a> Turns<'a> {
    fn new(
        analysis: &'a Analysis<'a>,
        seen: &'a [Seen<'a>],
        life: Range<u64>,
        is_polling: &dyn Fn(Trace) -> bool,
        rule: StallRule,
    ) -> Self {
        let (profile, mut branches) = (analysis.profile, Branches::new(analysis, seen, is_polling));
        let was_there = profile.is_at_start(life.start) && !rule.is_eager;
        let (mut lengths, mut stretches, mut left_home) = (Lengths::default(), Vec::new(), None);
        let (mut is_sampled, mut is_in_loop) = (false, !branches.has_home);
        let (mut only_polls, mut returns) = (true, Returns::new(life.end - life.start));
        for it @ Seen { span, sample } in seen {
            if !branches.is_at_home(sample) {
                continue;
            }
            returns.add(it);
            let is_poll = sample.state == State::Running;
            is_sampled |= span.is_sampled;
            only_polls &= is_poll || matches!(sample.state, State::Blocked { reason: Reason::Poll, .. });
            if span.is_merged && span.count > 1 && !is_poll {
                lengths.add(span.length_ns().saturating_sub(span.weight) / (span.count - 1), span.count - 1);
            }
            match left_home {
                // What a thread does before it first comes to its loop is its start, and no turn.
                Some(left) if left < span.start_ns && is_in_loop => {
                    lengths.add(span.start_ns - left, 1);
                    stretches.push(left..span.start_ns);
                }
                None if was_there => stretches.push(life.start..span.start_ns),
                _ => {}
            }
            left_home = left_home.max(Some(span.end_ns));
            is_in_loop |= branches.of(sample.trace) == Some(Branch::Home);
        }
        let is_cut_off = !profile.is_whole_run && profile.is_at_end(life.end);
        match left_home {
            Some(left) => stretches.extend((is_cut_off && left < life.end).then_some(left..life.end)),
            None => stretches.push(life.clone()),
        }

        let (stretches, brief): (Vec<_>, Vec<_>) =
            stretches.into_iter().partition(|it| it.end.saturating_sub(it.start) >= rule.shortest_ns);
        let in_brief = brief.iter().flat_map(|stretch| within(seen, stretch)).filter(|_| !stretches.is_empty());
        let usual = FxHashSet::from_iter(in_brief.filter_map(|it| branches.of(it.sample.trace)));
        // One request can loop too, but over functions of its own.
        let shows_loop = |branch: &Branch| {
            left_home.is_none() || usual.contains(branch) || matches!(branch, Branch::Plumbing(Some(_)))
        };
        let (mut long, mut runs) = (Vec::new(), Vec::new());
        for stretch in stretches {
            let parts = branches.runs(within(seen, &stretch), &stretch);
            let mut counts = FxHashMap::<Branch, usize>::default();
            parts.iter().for_each(|run| *counts.entry(run.branch).or_default() += 1);
            if counts.iter().any(|(branch, count)| *count >= RECURS && shows_loop(branch)) {
                runs.extend(parts);
            } else if left_home.is_some() {
                long.push(stretch);
            }
        }
        let (polls, sleeps) = returns.counts();
        // A busy event loop is seldom seen at home, and goes on between, before and after those times.
        // Only CPU samples show that.
        let is_busy_loop = profile.mode == Mode::Wall && branches.has_home && only_polls && sleeps < rule.fewest_turns;
        if is_busy_loop {
            runs = branches.runs(seen, &life);
            let in_loop = in_loop(&runs).unwrap_or_default();
            runs.truncate(if is_cut_off { runs.len() } else { in_loop.end });
            runs.drain(..if was_there && !profile.is_whole_run { 0 } else { in_loop.start });
            runs.retain(|run| !within(seen, &run.time).iter().any(|it| branches.is_at_home(it.sample)));
        }
        let (has_home, is_sampled) = (branches.has_home, is_sampled || polls > sleeps);
        let pool = (&*profile[seen[0].sample.identity].process_name, branches.anchor);
        let rests = has_home && !is_busy_loop;
        Self { seen, life, pool, has_home, rests, lengths, is_sampled, returns, long, runs }
    }

    fn stalls(&self, analysis: &Analysis, (of_pool, returns): &(Lengths, Returns), rule: StallRule) -> Vec<Stall> {
        let lengths = [&self.lengths, of_pool].into_iter().find(|lengths| lengths.count() >= rule.fewest_turns);
        let usual = lengths.map(|it| it.percentile_ns(if self.is_sampled { USUAL_OF_SAMPLED } else { 50 }));
        let is_quiet = rule.is_eager && self.has_home && analysis.profile.duration_ns >= StallRule::CONTEXT_NS;
        let bar = usual.map(|usual| rule.bar(usual)).or(is_quiet.then_some(rule.shortest_ns));
        let run_bar = self.usual_run().map(|usual| rule.shortest_ns.max(usual.saturating_mul(RUN_FACTOR)));
        // A wait whose stack was lost may have been at home.
        let is_lost = |it: &&Seen| it.sample.state.is_waiting() && it.sample.trace.truncation == Some(Truncation::Lost);
        let lost: u64 = self.seen.iter().filter(is_lost).map(|it| it.span.weight).sum();
        let passes = |time: &Range<u64>, bar: Option<u64>| {
            bar.is_some_and(|bar| time.end.saturating_sub(time.start).saturating_sub(lost) >= bar)
        };
        // Without a home, only an interruption shows that the work goes on in a loop.
        let runs = if self.has_home { &self.runs } else { self.runs.get(1..self.runs.len().max(2) - 1).unwrap_or(&[]) };
        let runs = runs.iter().filter(|run| run.branch != Branch::Outside).map(|run| &run.time);
        let turns = Vec::from_iter(self.long.iter().filter(|time| passes(time, bar)));
        let is_in_turn = |run: &Range<u64>| {
            turns.get(turns.partition_point(|turn| turn.end <= run.start)).is_some_and(|turn| turn.start < run.end)
        };
        let runs = runs.filter(|time| passes(time, run_bar.or(bar.filter(|_| self.rests))) && !is_in_turn(time));
        let runs = Vec::from_iter(runs);
        if !rule.is_eager && self.are_its_job(analysis, &turns, &runs) {
            return Vec::new();
        }
        // Of what may be a row of usual turns, only a single long wait is certain.
        let certain = |time: &Range<u64>| {
            let is_row = |usual| returns.could_hide_in(time.end - time.start, usual, around(self.seen, time));
            if !usual.is_some_and(is_row) {
                return vec![time.clone()];
            }
            let waits = within(self.seen, time).iter().filter(|it| !it.span.is_merged);
            waits.map(|it| it.span.start_ns..it.span.end_ns).filter(|wait| passes(wait, bar)).collect()
        };
        // A run that stands out among other runs is no such row.
        let runs = runs.into_iter().flat_map(|run| if run_bar.is_some() { vec![run.clone()] } else { certain(run) });
        let stall = |time: Range<u64>| {
            let identity = within(self.seen, &time).last().unwrap_or(&self.seen[0]).sample.identity;
            Stall { identity, start_ns: time.start, end_ns: time.end }
        };
        turns.into_iter().flat_map(certain).chain(runs).map(stall).collect()
    }

    /// A server is stalled however much of its time they take, unless they may be load that it never rested from.
    fn are_its_job(&self, analysis: &Analysis, turns: &[&Range<u64>], runs: &[&Range<u64>]) -> bool {
        let serves = |it: &Seen| {
            matches!(it.sample.state, State::Blocked { reason: Reason::Poll | Reason::Network, .. })
                && analysis.is_idle(it.sample)
        };
        let (life, in_turns) = (self.life.end - self.life.start, self.busy_ns(analysis, turns));
        match self.seen.iter().any(serves) {
            true => in_turns > life / 10 * 9,
            false => in_turns + self.busy_ns(analysis, runs) > life / 2,
        }
    }

    /// Of the branch that the loop keeps coming back to. Where two take turns, of the slower.
    fn usual_run(&self) -> Option<u64> {
        let mut lengths = FxHashMap::<Branch, Lengths>::default();
        for run in &self.runs {
            lengths.entry(run.branch).or_default().add(run.time.end.saturating_sub(run.time.start), 1);
        }
        let most = lengths.values().map(Lengths::count).max()?;
        let usual = lengths.values().filter(|it| it.count() >= most / 2).map(|it| it.percentile_ns(50)).max();
        usual.filter(|_| most >= if self.rests { FEWEST_RUNS } else { FEWEST_RUNS_WITHOUT_REST })
    }

    /// How much of these times the thread was not blocked for.
    fn busy_ns(&self, analysis: &Analysis, times: &[&Range<u64>]) -> u64 {
        let is_stuck = |it: &&Seen| matches!(it.sample.state, State::Blocked { .. }) && !analysis.is_idle(it.sample);
        let busy = times.iter().map(|time| {
            let waited: u64 = within(self.seen, time).iter().filter(is_stuck).map(|it| it.span.weight).sum();
            (time.end - time.start).saturating_sub(waited)
        });
        busy.sum()
    }
}

/// From the first run of the commonest branch to its last. The others are a program's start and its end.
fn in_loop(runs: &[Run]) -> Option<Range<usize>> {
    let (commonest, _) = *ranked(runs.iter().map(|run| (run.branch, 1))).first()?;
    let is_it = |run: &Run| run.branch == commonest;
    Some(runs.iter().position(is_it)?..runs.iter().rposition(is_it)? + 1)
}

/// Those within that time, from the last that ends before it to the first that begins after it.
fn around<'s, 'p>(seen: &'s [Seen<'p>], time: &Range<u64>) -> &'s [Seen<'p>] {
    let [first, end] = [time.start, time.end + 1].map(|time| seen.partition_point(|it| it.span.start_ns < time));
    &seen[seen[..first].iter().rposition(|it| it.span.end_ns <= time.start).unwrap_or(0)..end]
}

/// Those that begin within that time.
fn within<'s, 'p>(seen: &'s [Seen<'p>], time: &Range<u64>) -> &'s [Seen<'p>] {
    let from = |time: u64| seen.partition_point(|it| it.span.start_ns < time);
    &seen[from(time.start)..from(time.end.max(time.start))]
}
