//! Which system calls are slow or fail, from where, and on what. Calls that only wait for work would top every ranking,
//! so they are listed apart.

use std::cmp::Reverse;

use super::{Options, awaited, chain, some_of, stuck};
use crate::profile::analysis::{Analysis, CallTotal, is_runtime, ranked};
use crate::profile::{Sample, Syscall};
use crate::views::page::{Block, Table, shorten};
use crate::views::units::{self, count, share, time};

const BAR_WIDTH: u128 = 40;

pub(super) fn blocks(analysis: &Analysis, samples: &[&Sample], options: &Options) -> Vec<Block> {
    let (profile, rows) = (analysis.profile, analysis.calls());
    let (working, waiting) = rows.split_at(rows.partition_point(|row| !row.is_idle));
    let sum = |part: fn(&Syscall) -> u64| count(profile.syscalls.iter().map(part).fold(0, u64::saturating_add));
    let time_of = |rows: &[CallTotal]| time(rows.iter().map(|row| row.totals.total_ns).fold(0, u64::saturating_add));
    let mut blocks = vec![Block::Text(format!(
        "{} calls (+{} unfinished), {} failed. {} working, {} waiting for work{}.",
        sum(|call| call.calls),
        sum(|call| call.unfinished),
        sum(Syscall::errors),
        time_of(working),
        time_of(waiting),
        if analysis.is_all_idle() && !analysis.is_filtered() { ": all is idle, or stuck" } else { "" },
    ))];

    blocks.extend(stuck::warning(analysis, samples).map(Block::Warning));

    let is_quiet =
        stuck::is_nearly_idle(analysis, working.iter().map(|row| row.totals.total_ns).fold(0, u64::saturating_add));
    let [most_working, most_waiting] = if is_quiet { [4, 4] } else { [6, 2] };
    let [working, waiting] = [(working, most_working), (waiting, most_waiting)]
        .map(|(rows, most)| &rows[..rows.len().min(options.rows(most))]);
    let mut table = table(working);
    if !waiting.is_empty() {
        let mut heading = vec![String::new(); table.headers.len()];
        heading[0] = "waiting for work:".into();
        table.rows.push(heading);
        table.rows.extend(waiting.iter().map(|row| cells(row.totals.name.clone(), &row.totals)));
    }
    blocks.extend([Block::Space, Block::Table(table), Block::Space]);

    let details = working.iter().take(options.rows(3)).chain(waiting).flat_map(|row| {
        let on = Some(awaited::phrases(analysis, &row.samples).join(", ")).filter(|on| !on.is_empty());
        let label = if on.as_ref().is_some_and(|on| on.starts_with("held ") || on.starts_with("ended ")) {
            "was"
        } else {
            "on"
        };
        let lines = [("from", callers(analysis, row)), (label, on), ("slowest", slowest(analysis, &row.totals, 2))];
        let mut name = name(row);
        lines
            .into_iter()
            .take(if row.is_idle { 1 } else { 3 })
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
    for row in working.iter().chain(waiting).filter(|row| options.histogram && !row.totals.histogram.is_empty()) {
        blocks.extend([Block::Space, Block::Title(name(row)), Block::Table(histogram(&row.totals))]);
    }
    blocks
}

pub fn name(row: &CallTotal) -> String {
    format!("{}{}", row.totals.name, if row.is_idle { " (idle)" } else { "" })
}

pub fn table(rows: &[CallTotal]) -> Table {
    let rows = rows.iter().map(|row| cells(name(row), &row.totals));
    Table::new(&["call", ">total", ">calls", ">errors", ">p50", ">p90", ">p99", ">max"], rows)
}

fn cells(name: String, call: &Syscall) -> Vec<String> {
    let unfinished = if call.unfinished > 0 { format!("+{}", count(call.unfinished)) } else { String::new() };
    let errors = if call.errors() > 0 { count(call.errors()) } else { String::new() };
    let mut row = vec![name, time(call.total_ns), count(call.calls) + &unfinished, errors];
    row.extend(
        [50, 90, 99].map(|rank| if call.histogram.is_empty() { "-".into() } else { time(call.percentile_ns(rank)) }),
    );
    row.push(if call.max_ns > 0 { time(call.max_ns) } else { "-".into() });
    row
}

/// Its main callers, and their shares of its time.
fn callers(analysis: &Analysis, row: &CallTotal) -> Option<String> {
    let sites = analysis.sites(&row.samples);
    let callers = ranked(row.samples.iter().map(|sample| (sites.of(sample), sample.weight)));
    let shares = callers.iter().map(|(site, weight)| {
        format!("{} {}", shorten(analysis.site_name(*site), 40), share(*weight, row.totals.total_ns))
    });
    (!callers.is_empty()).then(|| some_of(shares, 2))
}

/// All that is known of a call beyond its row, in sentences.
pub fn details(analysis: &Analysis, row: &CallTotal) -> Vec<String> {
    let (call, awaited) = (&analysis.profile[row.id], analysis.awaited(&row.samples));
    let objects = awaited.iter().map(|it| format!("{} {}", it.name, share(it.weight, row.totals.total_ns)));
    let sentences = [
        callers(analysis, row).map(|callers| format!("Called from {callers}")),
        (!awaited.is_empty()).then(|| format!("On {}", some_of(objects, 10))),
        awaited::wakers(analysis, &row.samples, true).map(|wakers| format!("It was {wakers}")),
        slowest(analysis, &row.totals, 32)
            .map(|stack| format!("The slowest took {}, in {stack}", time(row.totals.max_ns))),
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
    Some(format!("{}: {}", analysis.profile.thread_label(slowest.identity), chain(&path, frames)))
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
