//! Which goroutines wait for work. As with a thread, that is the shallowest wait of all that begin in one function. A
//! goroutine's wait has neither an object nor a waker, so the standard library's names have to say the rest.

use std::cmp::Reverse;

use rustc_hash::{FxHashMap, FxHashSet};

use super::signs::{Sign, borrows};
use crate::profile::analysis::Author;
use crate::profile::analysis::plumbing::starts_as;
use crate::profile::{CodeKind, Function, Profile, Reason, Sample, StackId, State};

/// Each is a list of the starts of names. The first that has a function of the stack decides.
const BY_NAME: [(&str, Sign); 5] = [
    ("sync.(*Mutex). sync.(*RWMutex). internal/sync.(*Mutex). internal/poll.(*fdMutex).", Sign::Lock),
    ("internal/poll.(*FD).Accept net/http.(*connReader).backgroundRead", Sign::Idle),
    (
        "runtime.chansend internal/poll.(*FD).Write net.(*Dialer). net.(*Resolver). net/http.serverHandler.ServeHTTP \
         net/http.(*Client). net/http.(*Transport).RoundTrip database/sql.(*DB).conn. database/sql.(*DB).Query \
         database/sql.(*DB).Exec google.golang.org/grpc.(*Server).handleStream",
        Sign::Work,
    ),
    (
        "net/http.(*conn).serve net/http.(*persistConn). net/http.(*http2 google.golang.org/grpc/internal/transport.",
        Sign::Idle,
    ),
    ("runtime.block os/signal.", Sign::Idle),
];
/// A thread under one of these has no goroutine to run.
const SCHEDULER: [&str; 7] =
    ["findRunnable", "stopm", "stoplockedm", "gcstopm", "sysmon", "templateThread", "notetsleepg"];
/// How many of the program's functions a wait for work lies under at most: on a socket, in a sleep, and otherwise.
const DEEPEST_READ: usize = 2;
const DEEPEST_SLEEP: usize = 1;
const DEEPEST: usize = 3;
/// A process whose threads wake less often than this in a second stands still.
const LEAST_WAKE_UPS: u64 = 20;

/// Outermost first.
fn functions(profile: &Profile, stack: StackId) -> Vec<&Function> {
    let lines = profile.stacks.innermost_first(stack).flat_map(|location| profile[location].lines.iter().rev());
    let mut functions: Vec<_> = lines.map(|line| &profile[line.function]).collect();
    functions.reverse();
    functions
}

/// Gives the signs of goroutines' waits, and makes `Sign::Idle` of their scheduler's. The latter's stacks are the result.
pub fn mark(profile: &Profile, samples: &[&Sample], signs: &mut [Sign]) -> FxHashSet<StackId> {
    let pid = |sample: &Sample| profile[sample.identity].pid;
    let is_goroutines = |sample: &Sample| profile[sample.identity].is_goroutines;
    let mut wake_ups = FxHashMap::from_iter(samples.iter().filter(|it| is_goroutines(it)).map(|it| (pid(it), 0u64)));
    let (mut scheduler, mut by_entry) = (FxHashSet::default(), FxHashMap::<_, Vec<_>>::default());
    let (mut joining, mut locked) = (FxHashSet::default(), FxHashMap::<_, u64>::default());
    for (index, (sample, sign)) in samples.iter().zip(signs.iter_mut()).enumerate() {
        let (Some(wake_ups), State::Blocked { reason, .. }) = (wake_ups.get_mut(&pid(sample)), sample.state) else {
            continue;
        };
        let functions = functions(profile, sample.trace.stack);
        if !is_goroutines(sample) {
            *wake_ups = wake_ups.saturating_add(sample.count);
            if functions.iter().any(|it| it.name.strip_prefix("runtime.").is_some_and(|name| SCHEDULER.contains(&name)))
            {
                *sign = Sign::Idle;
                scheduler.insert(sample.trace.stack);
            }
            continue;
        }
        let has = |starts: &str| functions.iter().any(|it| starts_as(starts, &it.name));
        let named = BY_NAME.iter().find(|(starts, _)| has(starts)).map(|(_, sign)| *sign);
        let site = site(&functions);
        if named == Some(Sign::Lock) {
            *locked.entry((pid(sample), site)).or_default() += sample.weight;
        }
        let is_borrowing = site.and_then(|it| it.rsplit('/').next()).is_some_and(borrows);
        let named = named.or(is_borrowing.then_some(Sign::Work));
        *sign = named.unwrap_or(Sign::Work);
        if has("sync.(*WaitGroup).Wait") && has("runtime.main") && sample.weight > profile.duration_ns / 2 {
            joining.insert(pid(sample));
        }
        if named.is_none() && sample.trace.truncation.is_none() && reason != Reason::Pause {
            let (entry, depth, can_be_home) = place(&functions, reason);
            by_entry.entry((pid(sample), entry)).or_default().push((depth, can_be_home, index));
        }
    }

    for ((pid, entry), waits) in &by_entry {
        let rank = |(depth, _, index): &&(_, bool, usize)| {
            (Reverse(*depth), !is_asleep(samples[*index]), samples[*index].weight)
        };
        let Some(&(_, true, home)) = waits.iter().max_by_key(rank) else { continue };
        // Where others wait as long for a mutex in the same function, the sleeper probably holds it.
        let for_lock = locked.get(&(*pid, site(&functions(profile, samples[home].trace.stack))));
        if is_asleep(samples[home]) && for_lock >= Some(&samples[home].weight) {
            continue;
        }
        // A command is over when its first goroutine is, and that may be waiting for all the others.
        let keeps_command = profile.is_whole_run && (*entry == Some("main.main") || joining.contains(pid));
        if !keeps_command
            || !matches!(samples[home].state, State::Blocked { reason: Reason::Network | Reason::Sleep, .. })
        {
            signs[home] = Sign::Idle;
        }
    }
    // In a deadlock, any wait may be the one that the others are behind.
    let is_stuck = |(sample, sign): (&&Sample, &Sign)| {
        let stands_still =
            || wake_ups[&pid(sample)] < LEAST_WAKE_UPS.saturating_mul(profile.duration_ns) / 1_000_000_000;
        (is_goroutines(sample) && *sign != Sign::Idle && sample.weight > profile.duration_ns / 10 * 9 && stands_still())
            .then(|| pid(sample))
    };
    let stuck = FxHashSet::from_iter(samples.iter().zip(signs.iter()).filter_map(is_stuck));
    for (sample, sign) in samples.iter().zip(signs).filter(|(it, _)| is_goroutines(it) && stuck.contains(&pid(it))) {
        *sign = if *sign == Sign::Idle && sample.weight > 0 { Sign::Work } else { *sign };
    }
    scheduler
}

/// The innermost function that is not the standard library's.
fn site<'p>(functions: &[&'p Function]) -> Option<&'p str> {
    functions.iter().rfind(|it| Author::of(it, CodeKind::Native) >= Author::Package).map(|it| &*it.name)
}

fn is_asleep(sample: &Sample) -> bool {
    matches!(sample.state, State::Blocked { reason: Reason::Sleep, .. })
}

/// The function that the goroutine began in; under how many of the program's functions it waits, and of all that are not
/// the standard library's; and whether that is shallow enough for a home.
fn place<'p>(functions: &[&'p Function], reason: Reason) -> (Option<&'p str>, [usize; 2], bool) {
    // The compiler wraps the call of a `go` statement that has arguments.
    let real = functions.iter().enumerate().filter(|(index, it)| !(*index == 1 && is_wrapper(it, functions.get(2))));
    let authors: Vec<_> = real.map(|(_, it)| (&*it.name, Author::of(it, CodeKind::Native))).collect();
    let count = |least: Author| authors.iter().filter(|(_, author)| *author >= least).count();
    let (own, all) = (count(Author::Program), count(Author::Package));
    let entry = authors.iter().find(|(_, author)| *author >= Author::Package).or(authors.get(1)).map(|(name, _)| *name);
    let can_be_home = match reason {
        Reason::Network => all <= DEEPEST_READ,
        Reason::Sleep => own <= DEEPEST_SLEEP,
        _ => own <= DEEPEST,
    };
    (entry, [own, all], can_be_home)
}

/// Before Go 1.22 it is named like a closure, and only calls.
fn is_wrapper(function: &Function, callee: Option<&&Function>) -> bool {
    let last = function.name.rsplit('.').next().unwrap_or_default();
    last.starts_with("gowrap")
        || last.starts_with("func") && callee.is_some_and(|it| Author::of(it, CodeKind::Native) >= Author::Package)
}
