//! Where a thread's loop sends it. A busy loop need not sleep between its turns, but its samples still change from one
//! branch to another; during a stall they stay below one call.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::Seen;
use crate::profile::analysis::collectors::Under;
use crate::profile::analysis::plumbing::Class;
use crate::profile::analysis::{Analysis, CallTree, FrameId, TreeBuilder, ranked};
use crate::profile::{Reason, Sample, State, Trace};

/// The functions by which a loop asks for events without sleeping.
const POLLS: &str = "epoll_wait epoll_pwait do_epoll_wait do_sys_poll core_sys_select";
/// A function that has all but one part in this many of a thread's time is its loop, or a caller of that.
const OUTSIDE_LOOP: u64 = 10;
const FEWEST_BEATS: u64 = 10;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Branch {
    /// In the loop's own call for more work.
    Home,
    /// How deep its first function of the program's lies, and which that is.
    Below(usize, FrameId),
    /// It has none, and is the work of the loop itself or of its library: with the function that it starts at.
    Plumbing(Option<FrameId>),
    /// Not in the loop at all.
    Outside,
}

pub struct Branches<'a> {
    analysis: &'a Analysis<'a>,
    /// The user functions that lead to the thread's home; or, if it has none, to its loop.
    pub anchor: Vec<FrameId>,
    pub has_home: bool,
    /// Whether its home is a wait that is not set aside, as that of a command's first thread is not.
    has_beat: bool,
    known: FxHashMap<Trace, Branch>,
}

/// A stretch of time in which all that is seen of a thread is in one branch.
pub struct Run {
    pub branch: Branch,
    pub time: Range<u64>,
}

impl<'a> Branches<'a> {
    pub fn new(analysis: &'a Analysis<'a>, seen: &[Seen], is_polling: &dyn Fn(Trace) -> bool) -> Self {
        let commonest = |is_wanted: &dyn Fn(&Sample) -> bool| {
            let wanted = seen.iter().filter(|it| it.sample.trace.truncation.is_none() && is_wanted(it.sample));
            let stacks = ranked(wanted.map(|it| (it.sample.trace.stack, it.span.count)));
            stacks.first().map(|(stack, _)| user_path(analysis, Trace { stack: *stack, truncation: None }))
        };
        let idle = commonest(&|sample| analysis.is_idle(sample) && sample.state != State::Runnable);
        let beat = beat(analysis, seen);
        let has_beat = beat.is_some();
        let polls = || commonest(&|sample| sample.state == State::Running && is_polling(sample.trace));
        let home = beat.or(idle).or_else(polls).filter(|path| !path.is_empty());
        let (has_home, known) = (home.is_some(), FxHashMap::default());
        Self { analysis, anchor: home.unwrap_or_else(|| trunk(analysis, seen)), has_home, has_beat, known }
    }

    /// A wait for a CPU has the stack of the sleep before it, and yet is a part of the next turn.
    pub fn is_at_home(&mut self, sample: &Sample) -> bool {
        let may_be = sample.state == State::Running || self.has_beat && sample.state != State::Runnable;
        self.analysis.is_idle(sample) || may_be && self.has_home && self.of(sample.trace) == Some(Branch::Home)
    }

    /// None if its stack does not say.
    pub fn of(&mut self, trace: Trace) -> Option<Branch> {
        if trace.truncation.is_some() || trace == Trace::default() {
            return None;
        }
        let Self { analysis, anchor, has_home, known, .. } = self;
        Some(*known.entry(trace).or_insert_with(|| {
            let path = user_path(analysis, trace);
            let fork = path.iter().zip(&*anchor).take_while(|(one, other)| one == other).count();
            match (*has_home, fork == anchor.len()) {
                (true, true) => Branch::Home,
                (false, false) => Branch::Outside,
                _ => match (fork..path.len()).find(|depth| analysis.class(path[*depth]) > Class::Runtime) {
                    Some(depth) => Branch::Below(depth, path[depth]),
                    None => Branch::Plumbing(path.get(fork).copied()),
                },
            }
        }))
    }

    /// `seen` is all that began within `time`.
    pub fn runs(&mut self, seen: &[Seen], time: &Range<u64>) -> Vec<Run> {
        let (mut runs, mut reached) = (Vec::<Run>::new(), time.start);
        for it in seen {
            let Some(branch) = self.of(it.sample.trace) else { continue };
            let Range { start, end } = it.span.start_ns..it.span.end_ns.min(time.end);
            if runs.last().is_none_or(|run| run.branch != branch) {
                // Merged spans overlap, and then neither branch had that time to itself.
                runs.last_mut().into_iter().for_each(|run| run.time.end = start.max(run.time.start));
                runs.push(Run {
                    branch,
                    time: if runs.is_empty() { time.start } else { start.max(reached) }..time.end,
                });
            }
            reached = reached.max(end);
        }
        runs
    }
}

pub fn polling(analysis: &Analysis) -> impl Fn(Trace) -> bool + use<> {
    let under = Under::new(analysis.profile, POLLS);
    move |trace| under.has(trace)
}

/// The wait for a timer or for the outside that a thread keeps coming back to, if it does not go home in between.
fn beat(analysis: &Analysis, seen: &[Seen]) -> Option<Vec<FrameId>> {
    let sets_pace = |it: &&Seen| {
        matches!(it.sample.state, State::Blocked { reason: Reason::Poll | Reason::Sleep | Reason::Network, .. })
            && it.sample.trace.truncation.is_none()
            && !analysis.is_idle(it.sample)
    };
    let stacks = ranked(seen.iter().filter(sets_pace).map(|it| (it.sample.trace.stack, it.span.count)));
    // One wait gets another stack each time that a JIT compiles its callers.
    let path_of = |stack| user_path(analysis, Trace { stack, truncation: None });
    let paths = FxHashMap::from_iter(stacks.iter().map(|(stack, _)| (*stack, path_of(*stack))));
    let counts = ranked(stacks.iter().map(|(stack, count)| (&paths[stack], *count)));
    let path = counts.first().filter(|(_, count)| *count >= FEWEST_BEATS)?.0;
    let is_it = |it: &Seen| paths.get(&it.sample.trace.stack) == Some(path);
    let (first, last) = (seen.iter().position(is_it)?, seen.iter().rposition(is_it)?);
    let is_home = |it: &Seen| analysis.is_idle(it.sample) && it.sample.state != State::Runnable;
    let length = |seen: &[Seen]| seen[seen.len() - 1].span.end_ns.saturating_sub(seen[0].span.start_ns);
    // Else it may be one request with many queries.
    let is_its_life = length(&seen[first..=last]) > length(seen) / 2 && !seen[first..=last].iter().any(is_home);
    (is_its_life || !seen.iter().any(is_home)).then(|| path.clone())
}

fn user_path(analysis: &Analysis, trace: Trace) -> Vec<FrameId> {
    let mut path = Vec::new();
    analysis.frames.trace(analysis.profile, trace, &mut path);
    path.retain(|frame| analysis.class(*frame) != Class::Kernel);
    path.into_iter().map(|frame| analysis.frames.function(frame)).collect()
}

/// The longest path that nearly all of the thread's time is below.
fn trunk(analysis: &Analysis, seen: &[Seen]) -> Vec<FrameId> {
    let whole = seen.iter().filter(|it| it.sample.trace.truncation.is_none() && it.sample.trace != Trace::default());
    let mut builder = TreeBuilder::default();
    for (stack, weight) in ranked(whole.map(|it| (it.sample.trace.stack, it.span.weight))) {
        builder.add(&user_path(analysis, Trace { stack, truncation: None }), weight, false);
    }
    let tree = builder.finish();
    let least = tree[CallTree::ROOT].total - tree[CallTree::ROOT].total / OUTSIDE_LOOP;
    tree.pillar().into_iter().take_while(|node| tree[*node].total >= least).map(|node| tree[node].frame).collect()
}
