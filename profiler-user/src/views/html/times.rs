//! Whose each sample is and when it fell, for the report's timeline. Times are in microseconds.

use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::profile::analysis::{Analysis, Awaited, Sites, pool_name, printable};
use crate::profile::{Cause, IdentityId, Sample, State, WakerKind};
use crate::views::summary::{awaited, stalls};

#[derive(Serialize)]
pub struct Times<'a> {
    /// 0 if there is no time axis.
    duration: u64,
    /// When it began by the recorded machine's clock, in milliseconds since 1970 there.
    /// It changes after each break in the recording, so each comes with the time from which it holds.
    clock: Vec<(u64, f64)>,
    /// Whether a thread runs whenever it does not wait, and whether that is sampled.
    has_waits: bool,
    has_samples: bool,
    /// Name, name of its pool, start and end.
    threads: Vec<(String, String, u64, u64)>,
    /// What waits were on, or what ended them.
    objects: Vec<String>,
    /// Six numbers for each wait: how many samples its causes split it into; how many spans it has; its thread; and one more
    /// than its object, than the thread that ended it, and than its number as a cause, or 0.
    waits: Vec<u64>,
    /// For each sample that has a cause: the number of that.
    sample_causes: Vec<u64>,
    /// Two numbers for each: its thread, or -1; and its place in `doings`.
    causes: Vec<i64>,
    doings: Vec<String>,
    /// Five numbers for each: the step from the start of the wait's span before, its length, its weight, its count, and
    /// its longest wait in nanoseconds, which is negative if it is merged.
    spans: Vec<i64>,
    /// The start, end and thread of each of its threads' stalls; and the cells of its row.
    stalls: Vec<(Vec<[u64; 3]>, [String; 5])>,
    #[serde(skip)]
    numbers: Numbers<'a>,
}

#[derive(Default)]
struct Numbers<'a> {
    threads: FxHashMap<u32, u64>,
    objects: FxHashMap<(&'a str, &'a str), u64>,
}

impl<'a> Times<'a> {
    pub fn new(analysis: &'a Analysis, sites: &Sites) -> Self {
        let profile = analysis.profile;
        let clock = |at: u64| {
            (
                at / 1000,
                (profile.clock_at(at) - i128::from(at)) as f64 / 1e6 + f64::from(profile.timeline.utc_offset_s) * 1e3,
            )
        };
        let stretches = [0].into_iter().chain(profile.timeline.breaks.iter().map(|(at, _)| *at));
        let mut times = Self {
            duration: if profile.timeline.spans.is_empty() { 0 } else { profile.duration_ns / 1000 + 1 },
            clock: stretches.filter(|_| profile.start_ns != 0).map(clock).collect(),
            has_waits: profile.has_waits(),
            has_samples: profile.samples.iter().any(|sample| !sample.state.is_waiting()),
            threads: Vec::new(),
            objects: Vec::new(),
            waits: Vec::new(),
            sample_causes: Vec::new(),
            causes: Vec::new(),
            doings: Vec::new(),
            spans: Vec::new(),
            stalls: Vec::new(),
            numbers: Numbers::default(),
        };
        for thread in analysis.threads() {
            let (number, life) = (times.thread(analysis, thread.identity), thread.life(profile.duration_ns));
            (times.threads[number as usize].2, times.threads[number as usize].3) = (life.start / 1000, life.end / 1000);
        }
        profile.samples.iter().for_each(|sample| _ = times.thread(analysis, sample.identity));

        let causes = times.add_causes(analysis, sites);
        for wait in profile.unsplit() {
            let sample @ &Sample { identity, trace, state, waker, .. } = &wait[0];
            let waker = waker.filter(|waker| waker.kind == WakerKind::Profiled).and_then(|waker| waker.identity);
            let waker = waker.and_then(|waker| times.numbers.threads.get(&profile[waker].thread).copied());
            let as_cause = causes.get(&Cause { identity, trace, state }).copied();
            let references = [times.object(analysis, sample), waker, as_cause].map(|it| it.map_or(0, |it| it + 1));
            let own = [wait.len() as u64, sample.spans.len.into(), times.thread(analysis, identity)];
            times.waits.extend(own.into_iter().chain(references));
            let mut before = 0;
            for span in profile.spans(sample) {
                let [start, end] = [span.start_ns, span.end_ns].map(|time| time as i64 / 1000);
                let longest = if span.is_merged { -(span.longest_ns as i64).max(1) } else { span.longest_ns as i64 };
                let step = start - std::mem::replace(&mut before, start);
                times.spans.extend([step, end - start, span.weight as i64, span.count as i64, longest]);
            }
        }
        for account in analysis.stall_accounts() {
            let stalls = [&account.stall].into_iter().chain(&account.others);
            let own =
                stalls.map(|it| [it.start_ns / 1000, it.end_ns / 1000, times.thread(analysis, it.identity)]).collect();
            let cells = stalls::cells(analysis, &account).map(|cell| printable(&cell).into());
            times.stalls.push((own, cells));
        }
        times
    }

    /// Gives their numbers.
    fn add_causes(&mut self, analysis: &Analysis, sites: &Sites) -> FxHashMap<Cause, u64> {
        let (profile, mut numbers, mut all) = (analysis.profile, FxHashMap::default(), Vec::new());
        for cause in profile.samples.iter().filter_map(|sample| sample.cause) {
            self.sample_causes.push(*numbers.entry(cause).or_insert_with(|| {
                all.push(cause);
                all.len() as u64 - 1
            }));
        }
        let mut places = FxHashMap::default();
        for (cause, doing) in all.iter().zip(analysis.describe_causes(&all, sites)) {
            let place = *places.entry(doing).or_insert_with_key(|doing| {
                self.doings.push(doing.clone());
                self.doings.len() as i64 - 1
            });
            let thread = self.numbers.threads.get(&profile[cause.identity].thread);
            self.causes.extend([thread.map_or(-1, |thread| *thread as i64), place]);
        }
        numbers
    }

    fn thread(&mut self, analysis: &Analysis, identity: IdentityId) -> u64 {
        let identity = &analysis.profile[identity];
        *self.numbers.threads.entry(identity.thread).or_insert_with(|| {
            let name = if identity.thread_name.is_empty() { &identity.process_name } else { &identity.thread_name };
            let whole = if identity.tid == 0 { name.clone() } else { format!("{name}/{}", identity.tid) };
            // Where a program's name ends in a number, as `cc1` does, that is no member's.
            let pool = if *name == identity.process_name { name } else { pool_name(name) };
            self.threads.push((printable(&whole).into(), printable(pool).into(), 0, self.duration));
            self.threads.len() as u64 - 1
        })
    }

    fn object(&mut self, analysis: &'a Analysis, sample: &Sample) -> Option<u64> {
        let profile = analysis.profile;
        let verb = if sample.state == State::Runnable { "taken by " } else { "ended by " };
        let key = match (sample.object.map(|object| &profile[object]), sample.waker) {
            (Some(object), _) if awaited::is_telling(Some(object.kind), &object.name) => {
                (object.prefix(), &*object.name)
            }
            (_, Some(waker)) => match (waker.kind, waker.identity) {
                (WakerKind::Timer, _) => (verb, "timer"),
                (WakerKind::Interrupt, _) => (verb, "interrupt"),
                (_, Some(it)) if profile[it].is_idle_task() => ("", Awaited::IDLE_CPU),
                (_, identity) if sample.state == State::Runnable => (verb, &*profile[identity?].process_name),
                (_, identity) => (verb, pool_name(&profile[identity?].thread_name)),
            },
            (_, None) => return None,
        };
        Some(*self.numbers.objects.entry(key).or_insert_with(|| {
            self.objects.push(printable(&[key.0, key.1].concat()).into());
            self.objects.len() as u64 - 1
        }))
    }
}
