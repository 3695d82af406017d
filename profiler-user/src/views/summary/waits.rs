//! Where threads wait, on what, and what the threads that they wait for are doing meanwhile.

use super::{Options, awaited, chain, some_of, threads};
use crate::profile::analysis::{Activity, Analysis, Causes, Frame, FrameKind, WaitTotal, is_runtime, ranked, total};
use crate::profile::{Mode, Sample, State};
use crate::views::page::{Block, Table, shorten};
use crate::views::units::{self, share, time};

const HEADERS: [&str; 7] = [">share", ">waits", ">mean", ">p99", ">max", "where", "on"];
const SHARE_WIDTH: usize = " share".len();
const OTHER_PLACE: &str = "other place";
/// How many rows the screen has, and how many lines they may take beyond one each.
const ROWS: usize = 7;
const SPARE_LINES: usize = 5;

pub(super) fn blocks(analysis: &Analysis, samples: &[&Sample], options: &Options) -> Vec<Block> {
    let whole = total(samples);
    let sites = analysis.sites(samples);
    let waits = rows(analysis, samples);
    let shown = waits.iter().take(options.rows(ROWS)).take_while(|it| units::percent(it.weight, whole) >= 0.05).count();
    let mut table = Table { spare_lines: options.rows(SPARE_LINES), ..table(analysis, &waits[..shown], whole) };
    let rest: u64 = waits[shown..].iter().map(|wait| wait.weight).sum();
    if units::percent(rest, whole) >= 0.5 || options.whole && rest > 0 {
        let others = units::plural(waits.len() - shown, OTHER_PLACE);
        table.rows.push([&share(rest, whole), "", "", "", "", &others, ""].map(String::from).into());
    }
    let mut blocks = vec![Block::Text(extent(analysis, samples)), Block::Space, Block::Table(table)];
    blocks.extend(super::stuck::warning(analysis, samples).map(Block::Warning));
    blocks.extend(waits.first().and_then(|wait| why_unnamed(analysis, wait)).map(Block::Text));

    let causes = analysis.causes_of_blocking(samples, &sites);
    if causes.weight > 0 && (units::percent(causes.weight, whole) >= 1.0 || options.whole) {
        // Waits for the GIL are spread over every site that lets go of it.
        let gil: u64 = samples.iter().filter(|sample| sample.state.is_for_gil()).map(|sample| sample.weight).sum();
        let of_it = if units::percent(gil, whole) >= 1.0 {
            format!(" ({} for the GIL)", share(gil, whole))
        } else {
            String::new()
        };
        let sentence =
            format!("{} is spent waiting for other threads{of_it}, which meanwhile were", share(causes.weight, whole));
        blocks.extend([
            Block::Space,
            Block::Text(sentence),
            Block::Table(cause_table(analysis, &causes, options.rows(3))),
        ]);
    }
    blocks
}

/// The heaviest first, idle or not.
pub fn rows<'p>(analysis: &Analysis, samples: &[&'p Sample]) -> Vec<WaitTotal<'p>> {
    let mut waits = analysis.waits(samples, &analysis.sites(samples));
    waits.sort_by_key(|wait| std::cmp::Reverse(wait.weight));
    waits
}

/// For each line of a summary: its index in `rows`, if it shows one of them.
pub fn rows_of_lines(lines: &[String]) -> Vec<Option<usize>> {
    let header = lines.iter().position(|line| line.split_whitespace().take(2).eq(["share", "waits"]));
    let before = header.map_or(lines.len(), |header| header + 1);
    let table = lines[before..].iter().take_while(|line| !line.is_empty() && !line.contains(OTHER_PLACE));
    let rows = table.scan(0, |rows, line| {
        *rows += usize::from(line.get(..SHARE_WIDTH).is_some_and(|share| share.contains('%')));
        Some(rows.checked_sub(1))
    });
    vec![None; before].into_iter().chain(rows).collect()
}

pub fn table(analysis: &Analysis, waits: &[WaitTotal], whole: u64) -> Table {
    Table::new(&HEADERS, waits.iter().map(|wait| row(analysis, wait, whole)))
}

fn row(analysis: &Analysis, wait: &WaitTotal, whole: u64) -> Vec<String> {
    let texts = [name(analysis, wait), awaited::phrases(analysis, &wait.samples).join(", ")];
    let numbers = match wait.weight.checked_div(wait.count) {
        Some(mean) if wait.activity != Activity::Running => {
            let lengths = analysis.lengths(&wait.samples);
            // Where waits were sampled, their count and their total are two estimates.
            let mean = lengths.as_ref().map_or(mean, |it| mean.min(it.max_ns));
            let lengths = lengths.map(|it| [it.percentile_ns(99), it.max_ns].map(time));
            let [p99, max] = lengths.unwrap_or_else(|| ["-", "-"].map(String::from));
            [units::count(wait.count), time(mean), p99, max]
        }
        _ => Default::default(),
    };
    [share(wait.weight, whole)].into_iter().chain(numbers).chain(texts).collect()
}

pub fn name(analysis: &Analysis, wait: &WaitTotal) -> String {
    let name = analysis.activity_name(wait.activity);
    match (wait.activity == Activity::Running).then(|| analysis.main_function(&wait.samples)).flatten() {
        Some((function, part)) => {
            let extent = if part > wait.weight / 2 { "mostly".into() } else { share(part, wait.weight) };
            format!("{name}, {extent} in {}", analysis.frames[function].name)
        }
        None => {
            let caller = unnamed_site(analysis, wait).and_then(|_| analysis.named_caller(&wait.samples));
            let caller = caller.map(|caller| format!(" under {}", analysis.frames[caller].name)).unwrap_or_default();
            format!("{name}{caller}{}", if wait.is_idle { " (idle)" } else { "" })
        }
    }
}

fn unnamed_site<'a>(analysis: &'a Analysis, wait: &WaitTotal) -> Option<&'a Frame> {
    let Activity::Blocked(Some(site), _) = wait.activity else { return None };
    Some(&analysis.frames[site]).filter(|frame| !frame.named)
}

/// The quality line misses it, because a wait's innermost frames are a library's, which have names.
fn why_unnamed(analysis: &Analysis, wait: &WaitTotal) -> Option<String> {
    let frame = unnamed_site(analysis, wait)?;
    let mut modules = analysis.profile.modules.iter().filter(|module| module.file_name() == frame.module);
    Some(format!("The first site has no name, as {}.", modules.find_map(|module| module.unnamed_hint.as_ref())?))
}

fn extent(analysis: &Analysis, samples: &[&Sample]) -> String {
    let threads = units::plural(threads::count(analysis, samples.iter().map(|sample| sample.identity)), "thread");
    let (whole, profile) = (total(samples), analysis.profile);
    let has_goroutines = samples.iter().any(|sample| profile[sample.identity].is_goroutines);
    let threads = if has_goroutines { "Goroutines".into() } else { threads };
    match set_aside(analysis).filter(|_| analysis.sets_idle_aside()) {
        Some(idle) if profile.mode == Mode::OffCpu => format!("The waits that hurt took {}. {idle}", time(whole)),
        Some(idle) if super::stuck::is_nearly_idle(analysis, whole) => {
            format!("Nearly idle: work took only {}. {idle}", time(whole))
        }
        Some(idle) => format!("Work took {}. {idle}", time(whole)),
        None if analysis.is_all_idle() && analysis.is_filtered() => {
            format!("{threads}, {}. This part waits for work.", time(whole))
        }
        None if analysis.is_all_idle() => {
            format!("{threads}, {}. All is waiting for work: idle, or stuck.", time(whole))
        }
        None => format!("{threads}, {}.", time(whole)),
    }
}

/// Names the sites that are set aside.
pub fn set_aside(analysis: &Analysis) -> Option<String> {
    let mut idle = analysis.set_aside();
    idle.retain(|sample| !analysis.is_go_scheduler(sample));
    let sites = analysis.sites(&idle);
    let name = |sample: &Sample| Some((sites.of(sample), analysis.frames.of_state(sample.state)?));
    let places = ranked(
        idle.iter().filter(|it| it.state != State::Runnable).filter_map(|sample| Some((name(sample)?, sample.weight))),
    );
    let names = places.iter().map(|((site, state), _)| {
        format!("{} {}", shorten(analysis.site_name(*site), 32), analysis.frames[*state].name)
    });
    let whole = total(&idle);
    let worth_naming = places.iter().filter(|(_, weight)| units::percent(*weight, whole) >= 0.1).count();
    let names = some_of(names, worth_naming.clamp(1, 3));
    let sentence = format!("Waiting for work, {}, is set aside (--idle): {names}", time(whole));
    (!places.is_empty()).then_some(sentence)
}

fn cause_table(analysis: &Analysis, causes: &Causes, most: usize) -> Table {
    let activities = causes.activities.iter().take(most);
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
    Table::new(&[">", ""], rows)
}

/// All that is known of one row: its objects, its threads, its causes and its stacks.
pub fn details(analysis: &Analysis, wait: &WaitTotal) -> Vec<Block> {
    const MOST: usize = 20;
    let mut blocks = vec![Block::Title(name(analysis, wait))];
    let mut list = |heading: &str, items: Vec<(String, u64)>| {
        let rows =
            items.into_iter().take(MOST).map(|(name, weight)| vec![share(weight, wait.weight), time(weight), name]);
        let table = Table::new(&[">share", ">time", heading], rows);
        blocks.extend((!table.rows.is_empty()).then_some([Block::Space, Block::Table(table)]).into_iter().flatten());
    };
    list("on", analysis.awaited(&wait.samples).into_iter().map(|it| (it.name, it.weight)).collect());
    let (heading, parties) = match wait.samples[0].state {
        State::Blocked { .. } if analysis.is_for_lock(&wait.samples) => ("held by", analysis.wakers(&wait.samples)),
        State::Blocked { .. } => ("ended by", analysis.wakers(&wait.samples)),
        _ => ("thread", analysis.owners(&wait.samples)),
    };
    list(heading, parties.iter().map(|party| (party.label(), party.weight)).collect());

    let causes = analysis.causes(&wait.samples, &analysis.sites(&analysis.shown()));
    let running = causes.running_in.iter().map(|(site, it)| (format!("running in {}", analysis.site_name(*site)), *it));
    let sampled = causes.running_in.iter().map(|(_, weight)| weight).sum::<u64>();
    let activities = causes.activities.iter().map(|(activity, weight)| {
        (analysis.activity_name(*activity), weight - if *activity == Activity::Running { sampled } else { 0 })
    });
    list("meanwhile the other thread was", ranked(running.chain(activities).filter(|(_, weight)| *weight > 0)));

    let stacks = ranked(wait.samples.iter().map(|sample| {
        let mut path = Vec::new();
        analysis.frames.code(analysis.profile, sample, &mut path);
        (path, sample.weight)
    }));
    let stacks = ranked(stacks.into_iter().map(|(path, weight)| {
        let mut path: Vec<_> = path.iter().map(|frame| &analysis.frames[*frame]).collect();
        let last_own = path.iter().rposition(|frame| frame.kind != FrameKind::Kernel && !is_runtime(frame));
        path.truncate(last_own.map_or(path.len(), |last| last + 2));
        (chain(&path, 64), weight)
    }));
    blocks.extend([Block::Space, Block::Title("Stacks".into())]);
    let line = |(stack, weight)| Block::Text(format!("{}  {stack}", share(weight, wait.weight)));
    blocks.extend(stacks.into_iter().take(MOST).map(line));
    blocks
}
