//! Labels a wait by the one caller that tells it from the others. Its innermost frame is no use: a server waits for
//! a row lock and for its next request in the same `epoll_wait`.

use std::hash::Hash;

use rustc_hash::FxHashMap;

use super::plumbing::{self, Class};
use super::{Analysis, Author, Frame, FrameId, FrameKind, ranked, total};
use crate::profile::{Cause, Sample, State, Trace};

/// How far above a function to look for a better label.
const REACH: usize = 3;
/// A function is a shared helper if at least one part in this many of its weight is not from its main caller.
const SHARED: u64 = 50;

/// None if the stack is empty.
pub type Site = Option<FrameId>;

/// The sites of some waits or calls, and of their causes.
pub struct Sites<'a> {
    analysis: &'a Analysis<'a>,
    by_trace: FxHashMap<(Group, Trace), Site>,
}

/// Those that have to be told apart: whether they wait for work, and their state.
type Group = (bool, State);

impl Sites<'_> {
    /// None also for a CPU sample.
    pub fn of(&self, sample: &Sample) -> Site {
        *self.by_trace.get(&(self.analysis.group(sample), sample.trace))?
    }

    pub fn of_cause(&self, cause: Cause) -> Site {
        *self.by_trace.get(&(self.analysis.group_of_cause(cause), cause.trace))?
    }
}

fn plain(state: State) -> State {
    match state {
        State::Blocked { reason, .. } => State::Blocked { reason, uninterruptible: false },
        other => other,
    }
}

/// Whether it is a function of Python, Java or JavaScript.
fn is_language(frame: &Frame) -> bool {
    frame.kind == FrameKind::Jit && frame.author != Author::Unknown && frame.module != "[jit]"
}

/// The function that would label a stack, and the callers that take its place if it turns out to be a helper.
struct Candidate {
    site: Site,
    callers: Vec<FrameId>,
}

impl Analysis<'_> {
    pub fn sites(&self, samples: &[&Sample]) -> Sites<'_> {
        let own = samples.iter().map(|sample| (self.group(sample), sample.trace, sample.weight));
        // Causes get labels too, but no say in them: their time is already there as their own threads' waits.
        let causes = samples.iter().filter_map(|sample| sample.cause).map(|it| (self.group_of_cause(it), it.trace, 0));
        let by_trace = self.label(own.chain(causes).filter(|((_, state), ..)| *state != State::Running));
        Sites { analysis: self, by_trace }
    }

    fn group(&self, sample: &Sample) -> Group {
        (self.is_idle(sample), plain(sample.state))
    }

    fn group_of_cause(&self, cause: Cause) -> Group {
        (self.idleness.traces.contains(&cause.trace), plain(cause.state))
    }

    /// Labels each trace, so as to tell it from the others of its group.
    pub(super) fn label<G: Copy + Hash + Eq>(
        &self,
        traces: impl IntoIterator<Item = (G, Trace, u64)>,
    ) -> FxHashMap<(G, Trace), Site> {
        let mut weights = FxHashMap::<_, u64>::default();
        for (group, trace, weight) in traces {
            *weights.entry((group, trace)).or_default() += weight;
        }
        let mut rivals = FxHashMap::<_, Vec<_>>::default();
        for ((group, trace), weight) in weights {
            let Candidate { site, callers } = self.candidate(trace);
            rivals.entry((group, site)).or_default().push((trace, callers, weight));
        }
        let mut sites = FxHashMap::default();
        for ((group, site), rivals) in rivals {
            let fork = (0..REACH).find(|level| {
                let callers = ranked(rivals.iter().filter_map(|(_, up, weight)| Some((up.get(*level)?, *weight))));
                let others: u64 = callers.iter().skip(1).map(|(_, weight)| weight).sum();
                others > 0 && others >= (others + callers[0].1) / SHARED
            });
            for (trace, callers, _) in rivals {
                sites.insert((group, trace), fork.and_then(|level| callers.get(level).copied()).or(site));
            }
        }
        sites
    }

    fn candidate(&self, trace: Trace) -> Candidate {
        let mut path = Vec::new();
        self.frames.trace(self.profile, trace, &mut path);
        let mut path: Vec<_> = path.into_iter().rev().map(|id| (self.frames.function(id), self.class(id))).collect();
        self.demote_libraries(&mut path);
        self.promote_sleep(&mut path);
        let first = |class| path.iter().position(|(_, each)| *each == class);
        let is_own = |(_, class): &(FrameId, Class)| class.is_own();

        // A name is worth a few steps outwards, but `main` would merge all the waits of a stripped program.
        let named = first(Class::Telling).filter(|at| {
            let unnamed = path[..*at].iter().filter(|frame| is_own(frame)).count();
            unnamed == 0 || unnamed <= REACH && self.frames[path[*at].0].name != "main"
        });
        let Some(at) = named.or_else(|| first(Class::Unnamed)) else {
            let telling_kernel = || path.iter().position(|(id, _)| !plumbing::is_primitive(&self.frames[*id].name));
            let first_that = |holds: &dyn Fn(&Frame) -> bool| path.iter().position(|(id, _)| holds(&self.frames[*id]));
            let is_library = |frame: &Frame| {
                plumbing::is_runtime(frame)
                    && frame.kind != FrameKind::Kernel
                    && !plumbing::is_runtime_module(&frame.module)
            };
            // The system call that Go's scheduler makes says less than that it is the scheduler.
            let at = first_that(&|frame| matches!(&*frame.name, "runtime.schedule" | "runtime.sysmon"))
                .or_else(|| first(Class::Primitive))
                .or_else(|| first_that(&plumbing::is_scheduler))
                .or_else(|| {
                    // What the thread's own function called, where that has been inlined and has left no name.
                    let entry = first_that(&|frame| plumbing::wraps_threads_entry(&frame.name));
                    entry.and_then(|entry| path[..entry].iter().rposition(|(id, _)| is_library(&self.frames[*id])))
                })
                .or_else(|| path.iter().rposition(|(id, _)| plumbing::is_goroutines_purpose(&self.frames[*id])))
                .or_else(|| first_that(&|frame| is_language(frame) && !plumbing::is_javas_way(&frame.name)))
                .or_else(|| first_that(&plumbing::is_engines_purpose))
                .or_else(|| first_that(&is_library))
                .or_else(|| first(Class::Runtime))
                .or_else(telling_kernel)
                .unwrap_or(0);
            return Candidate { site: path.get(at).map(|(id, _)| *id), callers: Vec::new() };
        };
        // Whoever takes a mutex, or calls the program's own primitives, is no helper: it is what they wait for.
        let calls_primitive = first(Class::Primitive).is_some_and(|primitive| primitive < at);
        let reach =
            if named.is_some() && (calls_primitive || self.idleness.locks.contains(&trace)) { 0 } else { REACH };
        let callers =
            path[at + 1..].iter().filter(|frame| frame.1 == Class::Telling || named.is_none() && is_own(frame));
        Candidate { site: Some(path[at].0), callers: callers.take(reach).map(|(id, _)| *id).collect() }
    }

    /// To a program in Python, Java or JavaScript, all native code is a way of waiting. So are the packages that it calls.
    fn demote_libraries(&self, path: &mut [(FrameId, Class)]) {
        let author = |(frame, _): &(FrameId, Class)| self.frames[*frame].author;
        let is_language = |step: &(FrameId, Class)| is_language(&self.frames[step.0]);
        let Some(outermost) = path.iter().rposition(is_language) else { return };
        // A process that `multiprocessing` has forked has its parent's frames too.
        let forked =
            path.iter().position(|step| self.frames[step.0].full_name.ends_with("/multiprocessing/process.py"));
        let outermost = forked.unwrap_or(outermost);
        // The outermost may be a mere launcher, as `gunicorn` and `pytest` are.
        let has_program = path[..outermost].iter().any(|step| author(step) == Author::Program);
        for (index, step) in path.iter_mut().enumerate() {
            if !is_language(step) || index > outermost || has_program && author(step) == Author::Package {
                step.1 = step.1.min(Class::Runtime);
            }
        }
    }

    /// A sleep that the program builds on another of its primitives is a purpose: `pg_sleep` waits on a latch.
    fn promote_sleep(&self, path: &mut [(FrameId, Class)]) {
        let end = path.iter().position(|(_, class)| *class == Class::Telling).unwrap_or(path.len());
        let mut primitives = path[..end].iter_mut().filter(|(_, class)| *class == Class::Primitive);
        let is_sleep = |frame: FrameId| plumbing::is_sleep(&self.frames[frame].name);
        if let Some((outermost, class)) = primitives.next_back()
            && is_sleep(*outermost)
            && primitives.any(|(inner, _)| !is_sleep(*inner))
        {
            *class = Class::Telling;
        }
    }

    /// For a site without a name: the innermost function with one that most of these samples are under.
    pub fn named_caller(&self, samples: &[&Sample]) -> Site {
        let mut path = Vec::new();
        let callers = ranked(samples.iter().map(|sample| {
            path.clear();
            self.frames.trace(self.profile, sample.trace, &mut path);
            let is_named = |id: &&FrameId| self.class(**id) == Class::Telling && self.frames[**id].name != "main";
            (path.iter().rfind(is_named).map(|id| self.frames.function(*id)), sample.weight)
        }));
        callers.first().filter(|(_, weight)| *weight > total(samples) / 2)?.0
    }

    pub fn site_name(&self, site: Site) -> &str {
        site.map_or("[no stack]", |frame| &self.frames[frame].name)
    }
}
