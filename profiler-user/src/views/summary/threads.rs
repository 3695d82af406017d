//! How each thread's time divides into running, runnable and blocked.

use rustc_hash::FxHashMap;

use super::Options;
use crate::profile::analysis::{Analysis, pool_name, ranked};
use crate::profile::{IdentityId, ThreadTimes};
use crate::views::page::Table;
use crate::views::units::{self, share};

const HEADERS: [&str; 5] = [">running", ">runnable", ">blocked", ">elapsed", "thread"];
const POOLS: usize = 3;

pub(super) fn summary(analysis: &Analysis, options: &Options) -> Option<Table> {
    let mut threads = analysis.threads();
    threads.retain(|times| options.whole || !(analysis.sets_idle_aside() && analysis.is_idle_thread(times.identity)));
    let table = if threads.len() <= options.rows(POOLS + 1) { table } else { pool_table };
    (!threads.is_empty()).then(|| table(analysis, &threads))
}

pub fn table(analysis: &Analysis, threads: &[&ThreadTimes]) -> Table {
    Table::new(&HEADERS, threads.iter().map(|times| split(&[times], name(analysis, times))))
}

pub(super) fn count(analysis: &Analysis, identities: impl Iterator<Item = IdentityId>) -> usize {
    let identities = identities.map(|identity| &analysis.profile[identity]).filter(|it| !it.is_goroutines);
    let counts: FxHashMap<u32, u64> = identities.map(|identity| (identity.thread, identity.count)).collect();
    counts.into_values().fold(0, u64::saturating_add) as usize
}

fn split(threads: &[&ThreadTimes], name: String) -> Vec<String> {
    let sum = |part: fn(&ThreadTimes) -> u64| threads.iter().fold(0, |sum: u64, times| sum.saturating_add(part(times)));
    let elapsed = sum(ThreadTimes::elapsed_ns);
    let parts = [sum(|times| times.running_ns), sum(|times| times.runnable_ns), sum(|times| times.blocked_ns)];
    parts.into_iter().map(|part| share(part, elapsed)).chain([units::time(elapsed), name]).collect()
}

fn name(analysis: &Analysis, times: &ThreadTimes) -> String {
    let idle = if analysis.is_idle_thread(times.identity) { " (idle)" } else { "" };
    analysis.profile.thread_label(times.identity) + idle
}

/// Too many threads for a row each: those of a pool share one.
fn pool_table(analysis: &Analysis, threads: &[&ThreadTimes]) -> Table {
    let name_of = |times: &ThreadTimes| &*analysis.profile[times.identity].thread_name;
    let pools = ranked(threads.iter().map(|times| (pool_name(name_of(times)), times.running_ns >> 20)));
    let count = |threads: &[&ThreadTimes]| count(analysis, threads.iter().map(|times| times.identity));
    let mut rest = threads.to_vec();
    let mut table = Table::new(&HEADERS, []);
    for (pool, _) in pools.iter().take(POOLS) {
        let members: Vec<_> = rest.extract_if(.., |times| pool_name(name_of(times)) == *pool).collect();
        // Where all have the same number, it is a part of the name: `cc1`.
        let shared = Some(name_of(members[0])).filter(|first| members.iter().all(|times| name_of(times) == *first));
        let name = match members[..] {
            [only] if count(&members) == 1 => name(analysis, only),
            _ => format!("{} ({} threads)", shared.unwrap_or(pool), count(&members)),
        };
        table.rows.push(split(&members, name));
    }
    table.rows.extend((!rest.is_empty()).then(|| split(&rest, units::plural(count(&rest), "other thread"))));
    table
}
