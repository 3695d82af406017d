//! The waits that may be for work, added up by their place in the program, and the threads that wait there. Threads
//! that share a place share what is learned of it.

use rustc_hash::{FxHashMap, FxHashSet};

use super::paths::{Paths, distance};
use super::signs::{Manner, Sign};
use crate::profile::{Awaits, CallKind, Object, ObjectKind, Profile, Sample, StackId, State, Waker, WakerKind};

#[derive(Default)]
pub struct Places {
    pub all: Vec<Place>,
    pub of_sample: Vec<Option<usize>>,
    pub threads: FxHashMap<u32, Thread>,
}

#[derive(Default)]
pub struct Place {
    /// Up to the program's innermost function.
    pub stack: StackId,
    pub is_truncated: bool,
    pub is_nap: bool,
    pub is_condition: bool,
    /// The condition variables that it waits on.
    conditions: FxHashSet<(String, u64)>,
    /// Whether it waits on a pipe, a socket or a device, from which a reply can come as well as work.
    pub is_on_stream: bool,
    /// What requests come in on here, if any do.
    pub serves: Option<ObjectKind>,
    /// How often each thread waited here.
    pub threads: FxHashMap<u32, u64>,
    /// Whether any wait was ended before the recording was.
    pub is_woken: bool,
    pub weight: u64,
    /// The parts of it that a timer ended; that a profiled thread did; that one did which the waiter also wakes; and in
    /// which a process's first thread waited while its others ran.
    pub by_timer: u64,
    pub by_profiled: u64,
    pub in_round_trips: u64,
    pub for_own_threads: u64,
    /// How many calls no thread is known to have ended. A recording of calls does not see timers.
    unexplained_calls: u64,
    /// The part that lasted to the end.
    pub to_the_end: u64,
    /// The part that a thread ended from next to this very place, as the holder of a lock does. In Python and Java, from anywhere.
    pub in_handovers: u64,
    /// The time that others spent in waits that hurt because of it.
    pub holds_up: u64,
}

#[derive(Default)]
pub struct Thread {
    pub pid: u32,
    pub is_main: bool,
    pub places: Vec<usize>,
    /// Where it was more than once: running, waiting, or waking another.
    pub haunts: FxHashSet<StackId>,
    /// Whether it keeps waking other profiled threads.
    pub dispatches: bool,
    /// The time in which it did not wait for a CPU.
    pub active_ns: u64,
    /// In a recording of calls, its time in those that did not sleep.
    pub running_ns: u64,
}

impl Place {
    /// Whether a loop comes back to it, for all that can be seen.
    pub fn recurs(&self) -> bool {
        self.is_mostly(self.to_the_end) || self.threads.values().any(|waits| *waits > 1)
    }

    pub fn times_out(&self) -> bool {
        // One call of each thread may only be unfinished.
        self.is_mostly(self.by_timer) || self.unexplained_calls > self.threads.len() as u64
    }

    pub fn shares_condition_with(&self, other: &Self) -> bool {
        !self.conditions.is_disjoint(&other.conditions)
    }

    /// Whether each of its threads has a condition variable to itself, where a pool has one queue.
    pub fn is_private(&self) -> bool {
        self.conditions.len() >= self.threads.len()
    }

    pub fn is_mostly(&self, part: u64) -> bool {
        part > self.weight / 2
    }

    fn add(&mut self, profile: &Profile, sample: &Sample, wakes: &FxHashSet<(u32, u32)>) {
        let identity = &profile[sample.identity];
        let waits = self.threads.entry(identity.thread).or_default();
        *waits = waits.saturating_add(sample.count);
        self.weight += sample.weight;
        if let Some(object) = sample.object.map(|object| &profile[object]) {
            self.conditions.extend(condition_of(object));
            self.is_on_stream |= !matches!(object.kind, ObjectKind::Condition | ObjectKind::Mutex | ObjectKind::Event);
        }
        self.is_woken |= match sample.state {
            State::InCall(_) => sample.count > 1,
            _ => sample.waker.is_some_and(|waker| waker.kind != WakerKind::Exit),
        };
        if let (State::InCall(call), Some(Waker { identity: None, .. })) = (sample.state, sample.waker)
            && CallKind::of(&profile[call].name).awaits != Awaits::File
        {
            self.unexplained_calls = self.unexplained_calls.saturating_add(sample.count);
        }
        match (sample.state, sample.waker.map(|waker| (waker.kind, waker.identity.map(|it| &profile[it])))) {
            (State::InCall(call), _) if profile[call].unfinished > 0 && sample.weight > profile.duration_ns / 2 => {
                self.to_the_end += sample.weight
            }
            (State::InCall(_), _) => {}
            (_, None | Some((WakerKind::Exit, _))) => self.to_the_end += sample.weight,
            (_, Some((WakerKind::Timer, _))) => self.by_timer += sample.weight,
            (_, Some((WakerKind::Profiled, Some(waker)))) => {
                self.by_profiled += sample.weight;
                if wakes.contains(&(identity.thread, waker.thread)) {
                    self.in_round_trips += sample.weight;
                }
                let is_blocked = sample.cause.is_some_and(|cause| matches!(cause.state, State::Blocked { .. }));
                if identity.tid == identity.pid && waker.pid == identity.pid && !is_blocked {
                    self.for_own_threads += sample.weight;
                }
            }
            _ => {}
        }
    }
}

/// Its symbol, if any, and its offset in pairs of words: glibc waits on the two of a pair by turns.
fn condition_of(object: &Object) -> Option<(String, u64)> {
    // One that happens to hold the value of a contended mutex is recorded as a mutex.
    let name = matches!(object.kind, ObjectKind::Condition | ObjectKind::Mutex).then_some(&object.name)?;
    let (symbol, offset) = name.rsplit_once("0x").unwrap_or((name, "0"));
    Some((symbol.trim_end_matches('+').into(), u64::from_str_radix(offset, 16).ok()? / 8))
}

impl Places {
    pub fn gather(paths: &Paths, samples: &[&Sample], signs: &[Sign]) -> Self {
        let (profile, mut places) = (paths.profile, Self::default());
        let wakes = places.note_threads(paths, samples);
        let mut numbers = FxHashMap::default();
        for (sample, sign) in samples.iter().zip(signs) {
            if !matches!(sign, Sign::Request(_) | Sign::Open(_) | Sign::Doubt) {
                places.of_sample.push(None);
                continue;
            }
            let (stack, is_truncated) = (paths.own_part(sample.trace.stack), sample.trace.truncation.is_some());
            let is_nap = *sign == Sign::Open(Manner::Nap);
            let number = *numbers.entry((stack, is_truncated, is_nap)).or_insert_with(|| {
                places.all.push(Place { stack, is_truncated, is_nap, is_condition: true, ..Place::default() });
                places.all.len() - 1
            });
            let (place, thread) = (&mut places.all[number], profile[sample.identity].thread);
            if !place.threads.contains_key(&thread) {
                places.threads.entry(thread).or_default().places.push(number);
            }
            place.add(profile, sample, &wakes);
            place.is_condition &= *sign == Sign::Open(Manner::Condition);
            // One that has a listener stands for the whole server.
            if let (Sign::Request(kind), None | Some(ObjectKind::Client)) = (sign, place.serves) {
                place.serves = Some(*kind);
            }
            places.of_sample.push(Some(number));
        }
        // A wait has a sample for each of its causes, and a pool one for each thread.
        let mut known = FxHashMap::default();
        let mut are_beside = |one: StackId, other: StackId| {
            let judge = || distance(&paths.of(one), &paths.of(paths.own_part(other))).is_some_and(|it| it <= 1);
            *known.entry((one, other)).or_insert_with(judge)
        };
        for (sample, number) in samples.iter().zip(&places.of_sample) {
            if let Some(place) = number.map(|number| &mut places.all[number]).filter(|place| place.is_condition)
                && let Some(Waker { identity: Some(waker), trace, .. }) = sample.waker
                && place.threads.contains_key(&profile[waker].thread)
                && (paths.has_language(place.stack) || are_beside(place.stack, trace.stack))
            {
                place.in_handovers += sample.weight;
            }
        }
        for (sample, _) in samples
            .iter()
            .zip(signs)
            .filter(|(it, sign)| matches!(sign, Sign::Lock | Sign::Work) && it.state != State::Runnable)
        {
            let key = sample.cause.map(|it| (paths.own_part(it.trace.stack), it.trace.truncation.is_some(), true));
            if let Some(nap) = key.and_then(|key| numbers.get(&key)) {
                places.all[*nap].holds_up += sample.weight;
            }
        }
        places
    }

    /// Gives each pair of a thread and one that it woke.
    fn note_threads(&mut self, paths: &Paths, samples: &[&Sample]) -> FxHashSet<(u32, u32)> {
        let (profile, mut wakes, mut visits) = (paths.profile, FxHashSet::default(), FxHashMap::<_, u64>::default());
        let mut visit = |thread: u32, stack: StackId, count: u64| {
            let visits = visits.entry((thread, paths.own_part(stack))).or_default();
            *visits = visits.saturating_add(count);
        };
        for sample in samples {
            let identity = &profile[sample.identity];
            let thread = self.threads.entry(identity.thread).or_default();
            (thread.pid, thread.is_main) = (identity.pid, identity.tid == identity.pid);
            thread.active_ns = profile.duration_ns.saturating_mul(identity.count);
            if matches!(sample.state, State::InCall(_)) && sample.waker.is_none() {
                thread.running_ns += sample.weight;
            }
            if sample.trace.truncation.is_none() {
                visit(identity.thread, sample.trace.stack, sample.count);
            }
            if let Some(waker) = sample.waker.filter(|it| {
                it.kind == WakerKind::Profiled && sample.state != State::Runnable && !sample.state.is_for_gil()
            }) && let Some(waking) = waker.identity.map(|it| profile[it].thread)
            {
                wakes.insert((waking, identity.thread));
                self.threads.entry(waking).or_default().dispatches |= sample.count > 1;
                visit(waking, waker.trace.stack, sample.count);
            }
        }
        for ((thread, stack), _) in
            visits.into_iter().filter(|((_, stack), count)| *count > 1 && *stack != StackId::EMPTY)
        {
            self.threads.entry(thread).or_default().haunts.insert(stack);
        }
        for times in &profile.threads {
            let thread = self.threads.entry(profile[times.identity].thread).or_default();
            (thread.active_ns, thread.running_ns) = (times.elapsed_ns() - times.runnable_ns, times.running_ns);
        }
        wakes
    }
}
