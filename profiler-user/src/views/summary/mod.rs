//! One screen that answers the question of the profile's mode, and says how far it can be trusted.

pub mod awaited;
pub mod calls;
pub mod functions;
pub mod groups;
mod parallelism;
mod runtimes;
pub mod stalls;
mod stuck;
pub mod threads;
pub mod waits;

use super::page::{self, Block, shorten};
use super::units;
use crate::profile::analysis::{Analysis, Frame, FunctionTotal, Quality, Shortfall, is_runtime, total};
use crate::profile::{Mode, Profile, Sample, Unit};

/// With the line that names the files, a summary fits 36.
const SCREEN_LINES: usize = 35;

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub histogram: bool,
    /// Every row, and not only those that fit a screen.
    pub whole: bool,
    pub leaves_out_stalls: bool,
    pub order: functions::Order,
    /// If there are any, a table by these keys takes the place of the mode's own.
    pub groups: Vec<groups::GroupBy>,
}

impl Options {
    fn rows(&self, on_one_screen: usize) -> usize {
        if self.whole { usize::MAX } else { on_one_screen }
    }
}

pub fn summary(analysis: &Analysis, options: &Options) -> Vec<Block> {
    let profile = analysis.profile;
    let samples = analysis.shown();
    let mut blocks = vec![Block::Title(title(profile))];
    // These go in at one place, each in the first of its forms that the screen has room for.
    let (mut place, mut extras) = (0, Vec::new());
    let empty = total(&samples) == 0 && profile.syscalls.is_empty();
    if empty {
        blocks.push(Block::Warning(why_empty(profile).into()));
    } else if !matches!(options.groups[..], [] | [groups::GroupBy::Function]) {
        let table = groups::table(analysis, &samples, &options.groups, options.rows(16));
        blocks.extend([Block::Space, Block::Table(table), Block::Space]);
    } else {
        let own_blocks = match (profile.has_waits(), profile.has_calls()) {
            (true, _) => waits::blocks,
            (_, true) => calls::blocks,
            _ => functions::blocks,
        };
        blocks.extend(own_blocks(analysis, &samples, options));
        let threads = threads::summary(analysis, options).filter(|_| profile.has_waits());
        let threads = threads.into_iter().flat_map(|table| [Block::Space, Block::Table(table)]).collect();
        let [parallelism, threads] = [parallelism::blocks(analysis, options), threads].map(|it| vec![it, Vec::new()]);
        (place, extras) = (blocks.len(), vec![stalls::forms(analysis, options), parallelism, threads]);
        if options.whole && !profile.has_only_stacks() {
            let mut functions = analysis.functions_by_site(&samples);
            let ranked_by = |it: &FunctionTotal| if options.order == functions::Order::Own { it.own } else { it.total };
            functions.retain(|function| units::percent(ranked_by(function), total(&samples)) >= 0.05);
            let functions = options.order.sorted(analysis, functions);
            blocks.extend([Block::Space, Block::Table(functions::table(analysis, &functions, total(&samples)))]);
        }
        blocks.push(Block::Space);
    }
    blocks.extend(runtimes::blocks(analysis, &samples));
    blocks.extend(profile.notes.iter().cloned().map(Block::Text));
    blocks.extend((!empty).then(|| quality(profile, &samples)));
    let lines = |blocks: &[Block]| page::render(blocks, page::WIDTH, false).lines().count();
    for mut forms in extras {
        let fits = |form: &Vec<Block>| options.whole || lines(&blocks) + lines(form) <= SCREEN_LINES;
        let form = forms.swap_remove(forms.iter().position(fits).unwrap_or(forms.len() - 1));
        place += form.len();
        blocks.splice(place - form.len()..place - form.len(), form);
    }
    blocks
}

pub fn title(profile: &Profile) -> String {
    let measure = match (profile.mode, &profile.unit) {
        (_, Unit::Count(name)) => name,
        (Mode::OnCpu, _) => "on CPU",
        (Mode::OffCpu, _) => "off CPU",
        (Mode::Wall, _) => "wall clock",
        (Mode::Syscalls, _) => "system calls",
        (Mode::Imported, _) => "time",
    };
    let duration = if profile.duration_ns > 0 { units::time(profile.duration_ns) } else { String::new() };
    let duration = match profile.timeline.breaks.len() {
        0 => duration,
        breaks => format!("{duration} with {}", units::plural(breaks, "break")),
    };
    let target = match Vec::from_iter(profile.hosts())[..] {
        [] => profile.target.clone(),
        [host] => format!("{} on {host}", profile.target),
        ref hosts => format!("{} on {} machines", profile.target, hosts.len()),
    };
    let parts: Vec<_> = [&target, measure, &duration].into_iter().filter(|part| !part.is_empty()).collect();
    if profile.runtimes.is_empty() {
        parts.join(", ")
    } else {
        format!("{}. {}", parts.join(", "), profile.runtimes.join(", "))
    }
}

pub fn why_empty(profile: &Profile) -> &'static str {
    match profile.mode {
        _ if !profile.notes.is_empty() => "There are no samples.",
        Mode::OnCpu => "There are no samples: the target hardly ran. `bprof wall` shows where it waits.",
        Mode::OffCpu => "There are no samples: the target never waited. `bprof oncpu` shows where it runs.",
        Mode::Wall => "There are no samples: no thread of the target existed during the recording.",
        Mode::Syscalls => {
            "There are no samples: no system call of the target has ended. `bprof wall` shows what it does."
        }
        Mode::Imported => "There are no samples in this file.",
    }
}

/// A warning once any shortfall reaches 1%, and only then with its remedy.
pub fn quality(profile: &Profile, samples: &[&Sample]) -> Block {
    let Quality { lost, incomplete, unnamed, interpreted } = Quality::of(profile, samples);
    let whole = total(samples);
    let matters = |shortfall: &Shortfall| units::percent(shortfall.weight, whole) >= 1.0;
    let mut parts = vec![("lost", &lost), ("incomplete", &incomplete), ("unnamed", &unnamed)];
    parts.extend(matters(&interpreted).then_some(("interpreted", &interpreted)));
    let line = parts.iter().map(|(name, shortfall)| {
        let advice = shortfall.advice.as_ref().filter(|_| matters(shortfall));
        let advice = advice.map(|advice| format!(" ({advice})")).unwrap_or_default();
        format!("{name} {}{advice}", units::share(shortfall.weight, whole))
    });
    let block = if parts.iter().any(|(_, shortfall)| matters(shortfall)) { Block::Warning } else { Block::Text };
    block(line.collect::<Vec<_>>().join(", "))
}

/// "a, b, c and 4 more".
pub fn some_of(items: impl ExactSizeIterator<Item = String>, most: usize) -> String {
    let rest = items.len().saturating_sub(most);
    let listed = items.take(most).collect::<Vec<_>>().join(", ");
    if rest == 0 { listed } else { format!("{listed} and {rest} more") }
}

/// The last `most` names of a path, outermost first: "… > a > … > b". Frames without a name give way to those with one.
fn chain(frames: &[&Frame], most: usize) -> String {
    const ELLIPSIS: &str = "…";
    let any_named = frames.iter().any(|frame| frame.named && frame.name != "main" && !is_runtime(frame));
    let mut names: Vec<_> =
        frames.iter().map(|frame| if frame.named || !any_named { &*frame.name } else { ELLIPSIS }).collect();
    names.dedup();
    names.pop_if(|last| *last == ELLIPSIS);
    let kept = (0..names.len()).rev().filter(|at| names[*at] != ELLIPSIS).nth(most - 1).unwrap_or(0);
    let names = (kept > 0).then_some(ELLIPSIS).into_iter().chain(names[kept..].iter().copied());
    names.map(|name| shorten(name, 40)).collect::<Vec<_>>().join(" > ")
}
