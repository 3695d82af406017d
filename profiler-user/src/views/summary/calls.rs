//! Which system calls are slow or fail, and from where. Calls that only wait for work would top every ranking,
//! so they are listed apart.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::{Options, chain, some_of};
use crate::profile::analysis::{Analysis, is_runtime, ranked};
use crate::profile::{Sample, State, Syscall, SyscallId};
use crate::views::page::{Block, Table, shorten};
use crate::views::units::{self, count, share, time};

const BAR_WIDTH: u128 = 40;

pub(super) fn blocks(analysis: &Analysis, samples: &[&Sample], options: &Options) -> Vec<Block> {
    let profile = analysis.profile;
    let (waiting, working): (Vec<_>, Vec<_>) =
        analysis.calls().into_iter().partition(|id| profile[*id].waits_for_work());
    let sum = |calls: &[SyscallId], part: fn(&Syscall) -> u64| {
        calls.iter().fold(0, |sum: u64, id| sum.saturating_add(part(&profile[*id])))
    };
    let all = analysis.calls();
    let mut blocks = vec![Block::Text(format!(
        "{} calls (+{} unfinished), {} failed. {} working, {} waiting for work.",
        count(sum(&all, |call| call.calls)),
        count(sum(&all, |call| call.unfinished)),
        count(sum(&all, Syscall::errors)),
        time(sum(&working, |call| call.total_ns)),
        time(sum(&waiting, |call| call.total_ns)),
    ))];

    blocks.extend(super::waits::idle_threads(analysis).map(Block::Text));

    let mut table = table(analysis, &[]);
    let mut top = Vec::<SyscallId>::new();
    for (calls, rows, heading) in [(&working, 6, None), (&waiting, 2, Some("waiting for work:"))] {
        let calls = &calls[..calls.len().min(options.rows(rows))];
        if let Some(heading) = heading.filter(|_| !calls.is_empty()) {
            let mut row = vec![String::new(); table.headers.len()];
            row[0] = heading.into();
            table.rows.push(row);
        }
        table.rows.extend(self::table(analysis, calls).rows);
        top.extend(calls);
    }
    blocks.extend([Block::Space, Block::Table(table), Block::Space]);

    let callers = callers(analysis, samples);
    // A server may wait for a lock in the same call as for work, so the first of those has its callers shown too.
    let details = working.iter().take(options.rows(2)).chain(waiting.iter().take(options.rows(1))).flat_map(|id| {
        let rows = [("from", callers.get(id).cloned()), ("slowest", slowest(analysis, &profile[*id], 2))];
        let mut name = profile[*id].name.clone();
        rows.into_iter()
            .filter_map(move |(what, text)| Some((what, text?)))
            .map(move |(what, text)| vec![std::mem::take(&mut name), what.into(), text])
    });
    blocks.push(Block::Table(Table::new(&["", "", ""], details)));

    let mut failing: Vec<_> = profile.syscalls.iter().filter(|call| call.errors() > 0).collect();
    failing.sort_by_key(|call| (Reverse(call.errors()), &call.name));
    if !failing.is_empty() {
        let failures = failing.iter().map(|call| format!("{} ({})", call.name, errnos(call, options.rows(3))));
        blocks.push(Block::Text(format!("Errors: {}", some_of(failures, options.rows(4)))));
    }
    for call in top.iter().map(|id| &profile[*id]).filter(|call| options.histogram && call.calls > 0) {
        blocks.extend([Block::Space, Block::Title(call.name.clone()), Block::Table(histogram(call))]);
    }
    blocks
}

pub fn table(analysis: &Analysis, calls: &[SyscallId]) -> Table {
    let rows = calls.iter().map(|id| {
        let call = &analysis.profile[*id];
        let unfinished = if call.unfinished > 0 { format!("+{}", count(call.unfinished)) } else { String::new() };
        let errors = if call.errors() > 0 { count(call.errors()) } else { String::new() };
        let mut row = vec![call.name.clone(), time(call.total_ns), count(call.calls) + &unfinished, errors];
        row.extend([50, 90, 99].map(|rank| if call.calls > 0 { time(call.percentile_ns(rank)) } else { "-".into() }));
        row.push(if call.max_ns > 0 { time(call.max_ns) } else { "-".into() });
        row
    });
    Table::new(&["call", ">total", ">calls", ">errors", ">p50", ">p90", ">p99", ">max"], rows)
}

/// For each call, its main callers and their shares of its time.
pub fn callers(analysis: &Analysis, samples: &[&Sample]) -> FxHashMap<SyscallId, String> {
    let calls = samples.iter().filter_map(|sample| match sample.state {
        State::InCall(call) => Some((call, sample.trace, sample.weight)),
        _ => None,
    });
    let sites = analysis.sites(calls.clone());
    let mut by_call = FxHashMap::<_, Vec<_>>::default();
    for ((call, site), weight) in ranked(calls.map(|(call, trace, weight)| ((call, sites[&(call, trace)]), weight))) {
        by_call.entry(call).or_default().push((site, weight));
    }
    let describe = |(call, sites): (SyscallId, Vec<_>)| {
        let whole = sites.iter().map(|(_, weight)| weight).sum();
        let shares = (sites.iter())
            .map(|(site, weight)| format!("{} {}", shorten(analysis.site_name(*site), 40), share(*weight, whole)));
        (call, some_of(shares, 2))
    };
    by_call.into_iter().map(describe).collect()
}

/// All that is known of a call beyond its row, in sentences.
pub fn details(analysis: &Analysis, id: SyscallId, callers: &FxHashMap<SyscallId, String>) -> Vec<String> {
    let call = &analysis.profile[id];
    let sentences = [
        callers.get(&id).map(|callers| format!("Called from {callers}")),
        slowest(analysis, call, 32).map(|stack| format!("The slowest took {}, in {stack}", time(call.max_ns))),
        (call.errors() > 0).then(|| format!("Errors: {}", errnos(call, usize::MAX))),
        (call.interrupted > 0).then(|| format!("{} interrupted by a signal", count(call.interrupted))),
        (call.unfinished > 0).then(|| format!("{} under way at the start or the end", count(call.unfinished))),
    ];
    sentences.into_iter().flatten().collect()
}

/// The thread that made the slowest call, and its innermost `frames`.
fn slowest(analysis: &Analysis, call: &Syscall, frames: usize) -> Option<String> {
    let slowest = call.slowest?;
    let mut path = Vec::new();
    analysis.frames.trace(analysis.profile, slowest.trace, &mut path);
    let mut path: Vec<_> = path.iter().map(|frame| &analysis.frames[*frame]).collect();
    path.truncate(path.iter().rposition(|frame| !is_runtime(frame)).map_or(path.len(), |last| last + 1));
    let identity = &analysis.profile[slowest.identity];
    Some(format!("{}/{}: {}", identity.thread_name, identity.tid, chain(&path, frames)))
}

fn errnos(call: &Syscall, most: usize) -> String {
    let errnos = ranked(call.errnos.iter().map(|(name, count)| (name, *count)));
    some_of(errnos.into_iter().map(|(name, failures)| format!("{} {name}", count(failures))), most)
}

/// The calls in each power of two of nanoseconds, from the fastest to the slowest: where it starts, and how many.
fn octaves(call: &Syscall) -> Vec<(u64, u64)> {
    let mut counts = [0u64; 64];
    for (middle, calls) in &call.histogram {
        let octave = &mut counts[middle.max(&1).ilog2() as usize];
        *octave = octave.saturating_add(*calls);
    }
    let end = counts.iter().rposition(|calls| *calls > 0).map_or(0, |last| last + 1);
    (0..end).map(|octave| (1 << octave, counts[octave])).skip_while(|(_, calls)| *calls == 0).collect()
}

pub fn histogram(call: &Syscall) -> Table {
    let octaves = octaves(call);
    let most = octaves.iter().map(|(_, calls)| u128::from(*calls)).max().unwrap_or(1);
    let rows = octaves.iter().map(|(start, calls)| {
        let bar = "█".repeat((u128::from(*calls) * BAR_WIDTH).div_ceil(most) as usize);
        vec![time(*start), time(start.saturating_mul(2)), units::count(*calls), bar]
    });
    Table::new(&[">from", ">below", ">calls", ""], rows)
}
