//! A thread has at most one home: the wait in its outermost loop, which begins each of its turns. All its other waits
//! lie inside a turn, and hurt. This finds the homes from the shape of the stacks, and so needs no names.

use std::cmp::{Ordering, Reverse};

use rustc_hash::{FxHashMap, FxHashSet};

use super::paths::{Path, Paths, Step, call_one_routine, depth, fork, part_in_one_function};
use super::places::{Place, Places};
use crate::profile::analysis::plumbing::Class;
use crate::profile::{ObjectKind, StackId};

/// A home is held against this many others of its process, and of other processes.
const MAX_RIVALS: usize = 32;
/// A wait that is deeper in the program's own functions than this is no home.
const DEEPEST: usize = 12;
/// The same for a sleep that is seen to recur: of one thread, and of several.
const DEEPEST_NAP: usize = 4;
const DEEPEST_NAP_OF_POOL: usize = 2;
/// A process hardly runs if it does for less than one part in this many of the time.
const QUIET_PART: u64 = 20;
/// A branch does the work if it has this many CPU samples, and this many times those of the other.
const LEAST_WORK: u64 = 3;
const WORK_RATIO: u64 = 4;

/// A place, with its path.
struct Wait<'a> {
    number: usize,
    place: &'a Place,
    path: Path,
}

/// For each place: whether its waits are for work.
pub fn find(paths: &Paths, places: &Places) -> Vec<bool> {
    let wait = |number: usize| Wait { number, place: &places.all[number], path: paths.of(places.all[number].stack) };
    let mut is_in_turn = vec![false; places.all.len()];
    let mut recurs: Vec<bool> = places.all.iter().map(Place::recurs).collect();
    let mut by_process = FxHashMap::<u32, FxHashSet<usize>>::default();
    let mut judged = FxHashMap::<&[usize], Option<usize>>::default();
    for thread in places.threads.values() {
        let home = *judged.entry(&thread.places).or_insert_with(|| {
            // The comparison need not be transitive, so the order is one that a saved profile has too.
            let mut waits: Vec<Wait> = thread.places.iter().copied().map(wait).collect();
            waits.sort_by_key(|wait| Reverse(wait.place.weight));
            let home = waits.iter().reduce(|best, next| if next.outranks(best, paths) { next } else { best })?;
            for other in waits.iter().filter(|other| other.number != home.number) {
                if !other.is_twin_of(home) {
                    is_in_turn[other.number] |=
                        !other.is_runtimes() && (home.place.serves.is_some() || home.place.recurs());
                } else if other.place.shares_condition_with(home.place) || other.is_same_wait_as(home) {
                    // One wait of each form: the loop has come back to it.
                    (recurs[other.number], recurs[home.number]) = (true, true);
                }
            }
            Some(home.number)
        });
        by_process.entry(thread.pid).or_default().extend(home);
    }

    // A thread that is stuck in a turn never comes home. Its siblings show where that is.
    let foremost = |numbers: &mut dyn Iterator<Item = usize>| {
        let mut numbers: Vec<usize> = numbers.collect();
        numbers.sort_by_key(|number| {
            let place = &places.all[*number];
            Reverse((place.serves.is_some(), place.threads.len(), place.weight))
        });
        numbers.into_iter().map(wait).filter(Wait::shows_structure).take(MAX_RIVALS).collect::<Vec<_>>()
    };
    let servers = foremost(&mut (0..places.all.len()).filter(|number| places.all[*number].serves.is_some()));
    for homes in by_process.values() {
        let siblings = if homes.len() > 1 { foremost(&mut homes.iter().copied()) } else { Vec::new() };
        for home in homes.iter().copied().map(wait).filter(Wait::shows_structure) {
            // A forked child has its parent's frames too. So of other processes, only one that serves a client counts, and
            // only if it has more in common with this one than the server has that forked them.
            let nearest = servers
                .iter()
                .max_by_key(|it| (fork(&it.path, &home.path), it.place.serves == Some(ObjectKind::Listener)));
            let cousin = nearest.filter(|it| it.place.serves == Some(ObjectKind::Client));
            is_in_turn[home.number] |= siblings.iter().chain(cousin).any(|other| {
                // Helpers that each park by themselves, in one routine that two loops call, are no pool.
                let is_apart = call_one_routine(&other.path, &home.path) && other.place.is_private();
                part_in_one_function(&other.path, &home.path)
                    && other.outranks(&home, paths)
                    && !(home.is_twin_of(other) || is_apart)
            });
        }
    }

    let is_home = |number: usize| {
        let place = &places.all[number];
        place.serves.is_some() || !is_in_turn[number] && wait(number).can_be_home(recurs[number], paths, places)
    };
    let mut homes: Vec<bool> = (0..places.all.len()).map(is_home).collect();
    hung(paths, places, &homes).into_iter().for_each(|number| homes[number] = false);
    homes
}

/// Where clients wait for a process that hardly runs: the one seeming home at which just as many threads never wake.
fn hung(paths: &Paths, places: &Places, homes: &[bool]) -> Vec<usize> {
    let (mut running, mut suspects) = (FxHashMap::<u32, u64>::default(), FxHashMap::<u32, Vec<usize>>::default());
    for thread in places.threads.values() {
        let sum = running.entry(thread.pid).or_default();
        *sum = sum.saturating_add(thread.running_ns);
    }
    for (number, place) in places.all.iter().enumerate().filter(|(number, _)| homes[*number]) {
        let Some(thread) = place.threads.keys().min().map(|thread| &places.threads[thread]) else { continue };
        if !(place.is_woken || place.serves.is_some() || place.stack == StackId::EMPTY || thread.is_main)
            && running[&thread.pid] < paths.profile.duration_ns / QUIET_PART
            && paths.profile.unanswered.get(&thread.pid) == Some(&(place.threads.len() as u64))
        {
            suspects.entry(thread.pid).or_default().push(number);
        }
    }
    suspects.into_values().filter(|suspects| suspects.len() == 1).flatten().collect()
}

impl Wait<'_> {
    /// Whether the thread is the kernel's or a runtime's: none of its functions is the program's.
    fn is_runtimes(&self) -> bool {
        self.place.stack == StackId::EMPTY && !self.place.is_truncated
    }

    fn shows_structure(&self) -> bool {
        !self.place.is_truncated && !self.path.iter().any(|step| step.is_interpreted)
    }

    /// Which of two waits of one loop is the likelier home. Each sign counts only where those before it tie.
    fn outranks(&self, other: &Self, paths: &Paths) -> bool {
        let at = fork(&self.path, &other.path);
        let [own, others] = [self, other].map(|wait| paths.work_in_branch(&wait.path, at));
        let by_work = match own.max(others) >= LEAST_WORK.max(WORK_RATIO.saturating_mul(own.min(others))) {
            true => others.cmp(&own),
            false => Ordering::Equal,
        };
        let [own, others] = [self, other].map(|Wait { place, path, .. }| {
            let certain = (place.serves.is_some(), place.recurs(), !place.is_nap, !place.is_truncated);
            // Who wakes a thread and then waits for it has asked it for something.
            let wakers = (!place.is_mostly(place.in_round_trips), place.by_timer < place.weight, place.by_profiled > 0);
            (certain, (Reverse(depth(path)), wakers, place.threads.len(), place.weight))
        });
        own.0.cmp(&others.0).then(by_work).then(own.1.cmp(&others.1)).is_gt()
    }

    /// Whether it is only another form of the same wait.
    fn is_twin_of(&self, home: &Self) -> bool {
        let (place, other) = (self.place, home.place);
        let at = fork(&self.path, &home.path);
        let [below, below_home] = [self, home].map(|wait| wait.path.get(at + 1..).unwrap_or_default());
        let is_in_one_function = part_in_one_function(&self.path, &home.path) && !place.is_nap;
        // With a time-out, and without.
        let is_variant = depth(below) + depth(below_home) == 0
            && place.is_condition == other.is_condition
            && place.is_mostly(place.in_round_trips) <= other.is_mostly(other.in_round_trips);
        // One thread of a pool polls for all, and the others park beside it.
        let is_follower = place.is_condition
            && !other.is_condition
            && place.threads.len().max(other.threads.len()) > 1
            && depth(below) <= 1
            && below.iter().all(|step| step.class != Class::Telling);
        // The phases of a parallel job.
        let is_phase = place.is_mostly(place.for_own_threads) && other.is_mostly(other.for_own_threads);
        is_in_one_function && (is_variant || is_follower) || is_phase || self.is_same_wait_as(home)
    }

    /// Whether one function waits for one thing from two calls, and at least one of them times out.
    fn is_same_wait_as(&self, home: &Self) -> bool {
        let (place, other) = (self.place, home.place);
        let is_on_same = match (place.is_condition, other.is_condition) {
            (true, true) => place.shares_condition_with(other),
            (false, false) => [place, other].iter().all(|it| !it.is_nap && !it.is_on_stream),
            _ => false,
        };
        is_on_same && call_one_routine(&self.path, &home.path) && (place.times_out() || other.times_out())
    }

    /// Given that no other wait has outranked it.
    fn can_be_home(&self, recurs: bool, paths: &Paths, places: &Places) -> bool {
        let place = self.place;
        // A command is over when its first thread is, so that thread's wait for the world outside is the command's time.
        let is_alone = paths.profile.is_whole_run || place.is_nap && places.threads.len() == 1;
        let keeps_command = is_alone
            && !place.is_condition
            && place.by_profiled == 0
            && place.threads.keys().all(|it| places.threads[it].is_main && !places.threads[it].dispatches);
        if self.is_runtimes() || keeps_command {
            return !keeps_command;
        }
        if place.is_nap {
            return recurs && self.is_tick(paths, places);
        }
        // Work comes from outside. What threads only hand to each other, and never park elsewhere, is a lock.
        let is_only_place = place.threads.keys().all(|thread| places.threads[thread].places.len() == 1);
        // So is a language's queue that they take from and give back to, such as a pool of connections.
        let is_lock = (is_only_place || paths.has_language(place.stack)) && place.in_handovers > place.weight / 10 * 9;
        // The true home may not have been recorded.
        let is_parked = place.is_mostly(place.by_timer) || place.threads.len() > 1 && !place.is_woken;
        if is_lock || paths.profile.is_partial && is_only_place && !is_parked {
            return false;
        }
        let own = self.path.iter().filter(|step| step.class.is_own());
        let is_shallow = FxHashSet::from_iter(own.map(|step| step.function)).len() <= DEEPEST
            || self.path.iter().any(|step| step.is_interpreted);
        // The work of a profiled thread that ends it is on the screen, so a mistake costs little.
        let is_threads_life = place.is_mostly(place.by_profiled) && place.weight > self.active_ns(places) / 10 * 9;
        place.is_mostly(place.for_own_threads) || is_shallow && (recurs || is_threads_life)
    }

    /// Of the threads that wait here.
    fn active_ns(&self, places: &Places) -> u64 {
        self.place.threads.keys().fold(0, |sum, thread| sum.saturating_add(places.threads[thread].active_ns))
    }

    /// Whether a sleep is what sets the pace of a thread that has next to nothing to do.
    fn is_tick(&self, paths: &Paths, places: &Places) -> bool {
        let threads = || self.place.threads.keys().map(|thread| &places.threads[thread]);
        let is_pool = self.place.threads.len() > 1;
        let deepest = match is_pool {
            _ if !self.place.is_woken => 1,
            true => DEEPEST_NAP_OF_POOL,
            false => DEEPEST_NAP,
        };
        // A thread for each request sleeps for most of its life too, but that is short.
        let lives = (paths.profile.duration_ns / 2).saturating_mul(self.place.threads.len() as u64);
        if self.place.weight < self.active_ns(places).max(lives) / 10 * 9
            || self.place.is_mostly(self.place.holds_up)
            || depth(&self.path) > deepest
        {
            return false;
        }
        // The loop is in the outermost function from which its threads also go elsewhere.
        let haunts = FxHashSet::from_iter(threads().flat_map(|thread| &thread.haunts));
        let others = haunts.into_iter().map(|stack| paths.of(*stack));
        let forks =
            others.filter(|other| part_in_one_function(other, &self.path)).map(|other| fork(&other, &self.path));
        let below_loop: &[Step] = forks.min().map_or(&[], |at| &self.path[at + 1..]);
        depth(below_loop) <= usize::from(!is_pool)
    }
}
