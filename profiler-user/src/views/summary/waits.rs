//! Where threads wait, who ends each wait, and what the threads that they wait for are doing meanwhile.

use rustc_hash::FxHashMap;

use super::{Options, some_of};
use crate::profile::analysis::{Activity, Analysis, Causes, WaitTotal, ranked, total};
use crate::profile::{IdentityId, Reason, Sample, State, ThreadTimes};
use crate::views::page::{Block, Table, shorten};
use crate::views::units::{self, share};

pub(super) fn blocks(analysis: &Analysis, samples: &[&Sample], options: &Options) -> Vec<Block> {
    let whole = total(samples);
    let (waits, causes) = analysis.waits(samples);
    let worth_a_row = |wait: &&WaitTotal| options.whole || units::percent(wait.weight, whole) >= 0.1;
    let shown = waits.iter().take(options.rows(7)).take_while(worth_a_row).count();
    let mut sites = table(analysis, &waits[..shown], whole);
    let rest: u64 = waits[shown..].iter().map(|wait| wait.weight).sum();
    if units::percent(rest, whole) >= 0.5 {
        let others = units::plural(waits.len() - shown, "other place");
        sites.rows.push(vec![share(rest, whole), String::new(), String::new(), others, String::new()]);
    }
    let mut blocks = vec![Block::Text(extent(analysis, samples)), Block::Space, Block::Table(sites)];
    blocks.extend(cause_blocks(analysis, &causes, whole, options));

    let mut threads = analysis.threads();
    threads.retain(|times| options.whole || !analysis.is_set_aside(times.identity));
    if !threads.is_empty() {
        let table = if threads.len() <= options.rows(4) {
            thread_table(analysis, &threads)
        } else {
            pool_table(analysis, &threads)
        };
        blocks.extend([Block::Space, Block::Table(table)]);
    }
    blocks
}

pub fn table(analysis: &Analysis, waits: &[WaitTotal], whole: u64) -> Table {
    let rows = waits.iter().map(|wait| {
        let (count, mean) = match wait.weight.checked_div(wait.count) {
            Some(mean) if wait.activity != Activity::Running => (units::count(wait.count), units::time(mean)),
            _ => Default::default(),
        };
        // A second waker is named if it ended a fifth of the time.
        let wakers = wait.ended_by.iter().enumerate().take(2);
        let wakers = wakers.filter(|(rank, (_, weight))| *rank == 0 || *weight >= wait.weight / 5);
        let wakers: Vec<_> = wakers.map(|(_, (name, _))| &**name).collect();
        vec![share(wait.weight, whole), count, mean, analysis.activity_name(wait.activity), wakers.join(", ")]
    });
    Table::new(&[">share", ">waits", ">mean", "where", "ended by"], rows)
}

fn thread_count(analysis: &Analysis, identities: impl Iterator<Item = IdentityId>) -> usize {
    let identities = identities.map(|identity| &analysis.profile[identity]);
    let counts: FxHashMap<u32, u64> = identities.map(|identity| (identity.thread, identity.count)).collect();
    counts.into_values().fold(0, u64::saturating_add) as usize
}

fn extent(analysis: &Analysis, samples: &[&Sample]) -> String {
    let (threads, time) =
        (thread_count(analysis, samples.iter().map(|sample| sample.identity)), units::time(total(samples)));
    match idle_threads(analysis) {
        Some(idle) => format!("{}, {time}. {idle}", units::plural(threads, "busy thread")),
        None if samples.iter().all(|sample| analysis.is_idle(sample.identity)) => {
            format!("{}, {time}. Nothing but timers woke any: idle, or stuck.", units::plural(threads, "thread"))
        }
        None => format!("{}, {time}.", units::plural(threads, "thread")),
    }
}

/// Names the threads that are set aside. Those in a lock come first: that is how a deadlock looks.
pub fn idle_threads(analysis: &Analysis) -> Option<String> {
    let idle = analysis.set_aside();
    let (mut waits, _) = analysis.waits(&idle);
    // Less than half a thread's time is only the stir between two sleeps.
    let threads = thread_count(analysis, idle.iter().map(|sample| sample.identity));
    let least = (total(&idle).checked_div(threads as u64)? / 2).min(waits[0].weight);
    waits.retain(|wait| wait.weight >= least && matches!(wait.activity, Activity::Blocked(..)));
    waits.sort_by_key(|wait| !matches!(wait.activity, Activity::Blocked(_, Reason::Lock)));
    let in_calls = idle.iter().filter(|sample| matches!(sample.state, State::InCall(_)));
    let callers = analysis.sites(in_calls.clone().map(|sample| ((), sample.trace, sample.weight)));
    let callers = ranked(in_calls.map(|sample| (callers[&((), sample.trace)], sample.weight)));
    let callers = callers.iter().map(|(site, _)| analysis.site_name(*site).to_string());
    let names: Vec<String> = waits.iter().map(|wait| analysis.activity_name(wait.activity)).chain(callers).collect();
    let sites = names.iter().map(|name| shorten(name, 48));
    Some(format!("{} set aside (--idle): {}", units::plural(threads, "idle thread"), some_of(sites, 3)))
}

fn cause_blocks(analysis: &Analysis, causes: &Causes, whole: u64, options: &Options) -> Vec<Block> {
    if causes.weight == 0 || units::percent(causes.weight, whole) < 1.0 && !options.whole {
        return Vec::new();
    }
    let activities = causes.activities.iter().take(options.rows(4));
    let rows =
        activities.filter(|(_, weight)| units::percent(*weight, causes.weight) >= 1.0).map(|(activity, weight)| {
            let name = analysis.activity_name(*activity);
            let doing = match (activity, causes.running_in.first()) {
                (Activity::Blocked(..), _) => format!("in {name}"),
                (Activity::Running, Some((site, part))) if *part > weight / 2 => {
                    format!("running, mostly in {}", analysis.site_name(*site))
                }
                _ => name,
            };
            vec![format!("{:>5}", share(*weight, causes.weight)), doing]
        });
    let sentence = format!("{} is spent waiting for other threads, which meanwhile were", share(causes.weight, whole));
    vec![Block::Space, Block::Text(sentence), Block::Table(Table::new(&[">", ""], rows))]
}

fn split(threads: &[&ThreadTimes], name: String) -> Vec<String> {
    let sum = |part: fn(&ThreadTimes) -> u64| threads.iter().fold(0, |sum: u64, times| sum.saturating_add(part(times)));
    let elapsed = sum(ThreadTimes::elapsed_ns);
    let parts = [sum(|times| times.running_ns), sum(|times| times.runnable_ns), sum(|times| times.blocked_ns)];
    parts.into_iter().map(|part| share(part, elapsed)).chain([units::time(elapsed), name]).collect()
}

const THREAD_HEADERS: [&str; 5] = [">running", ">runnable", ">blocked", ">elapsed", "thread"];

fn thread_name(analysis: &Analysis, times: &ThreadTimes) -> String {
    let identity = &analysis.profile[times.identity];
    format!(
        "{}/{}{}",
        identity.thread_name,
        identity.tid,
        if analysis.is_idle(times.identity) { " (idle)" } else { "" }
    )
}

pub fn thread_table(analysis: &Analysis, threads: &[&ThreadTimes]) -> Table {
    Table::new(&THREAD_HEADERS, threads.iter().map(|times| split(&[times], thread_name(analysis, times))))
}

/// Too many threads for a row each: those whose names differ only in a final number share one.
fn pool_table(analysis: &Analysis, threads: &[&ThreadTimes]) -> Table {
    const POOLS: usize = 3;
    let pool = |times: &ThreadTimes| analysis.profile[times.identity].thread_name.trim_end_matches(char::is_numeric);
    let pools = ranked(threads.iter().map(|times| (pool(times), times.running_ns >> 20)));
    let count = |threads: &[&ThreadTimes]| thread_count(analysis, threads.iter().map(|times| times.identity));
    let mut rest = threads.to_vec();
    let mut table = Table::new(&THREAD_HEADERS, []);
    for (name, _) in pools.iter().take(POOLS) {
        let members: Vec<_> = rest.extract_if(.., |times| pool(times) == *name).collect();
        let name = match members[..] {
            [only] if count(&members) == 1 => thread_name(analysis, only),
            _ => format!("{name} ({} threads)", count(&members)),
        };
        table.rows.push(split(&members, name));
    }
    table.rows.extend((!rest.is_empty()).then(|| split(&rest, units::plural(count(&rest), "other thread"))));
    table
}
