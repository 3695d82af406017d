//! Where the CPU time goes: functions by their own time, and the shapes that an expert looks for in a flame graph.

use std::cmp::Reverse;

use super::{Options, chain, some_of};
use crate::profile::analysis::{
    Analysis, CallTree, FrameKind, FunctionTotal, Side, ViewOptions, is_runtime, ranked, total,
};
use crate::profile::{Sample, Unit};
use crate::views::page::{Block, Table, shorten};
use crate::views::units;

/// A function is a plateau from this percentage of its own.
const PLATEAU: f64 = 10.0;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Order {
    #[default]
    Own,
    Total,
    Name,
    Module,
}

impl Order {
    pub fn sorted(self, analysis: &Analysis, mut functions: Vec<FunctionTotal>) -> Vec<FunctionTotal> {
        match self {
            Self::Own => functions.sort_by_key(|function| Reverse((function.own, function.total))),
            Self::Total => functions.sort_by_key(|function| Reverse((function.total, function.own))),
            Self::Name => functions.sort_by_key(|function| function.frame),
            Self::Module => functions.sort_by_key(|function| &analysis.frames[function.frame].module),
        }
        functions
    }
}

pub fn table(analysis: &Analysis, functions: &[FunctionTotal], whole: u64) -> Table {
    let unit = &analysis.profile.unit;
    let rows = functions.iter().map(|function| {
        let frame = &analysis.frames[function.frame];
        let [own, total] = [function.own, function.total].map(|part| format!("{:.1}%", units::percent(part, whole)));
        vec![own, units::amount(function.own, unit), total, frame.name.clone(), frame.module.clone()]
    });
    let amount = if *unit == Unit::Nanoseconds { ">time" } else { ">count" };
    Table::new(&[">self", amount, ">total", "function", "module"], rows)
}

pub(super) fn blocks(analysis: &Analysis, samples: &[&Sample], options: &Options) -> Vec<Block> {
    let whole = total(samples);
    let functions = analysis.functions(samples);
    let help = reading_help(analysis, samples, &functions);
    let mut functions = options.order.sorted(analysis, functions);
    functions.truncate(options.rows(12));
    let mut blocks = vec![Block::Text(extent(analysis, samples)), Block::Space];
    blocks.push(Block::Table(table(analysis, &functions, whole)));
    blocks.push(Block::Space);
    blocks.extend(help);
    blocks
}

/// How much was measured, and in which processes.
fn extent(analysis: &Analysis, samples: &[&Sample]) -> String {
    let profile = analysis.profile;
    let whole = total(samples);
    let mut text = units::weight(whole, &profile.unit);
    if profile.is_imported() {
        return format!("{text} in {}", units::plural(samples.len(), "stack"));
    }
    text += &format!(" in {} samples", units::count(samples.iter().map(|sample| sample.count).sum()));
    if profile.unit == Unit::Nanoseconds && profile.duration_ns > 0 {
        text += &format!(", {:.2} CPUs busy", whole as f64 / profile.duration_ns as f64);
    }
    let in_kernel = samples.iter().filter(|sample| Side::of(profile, sample) == Some(Side::Kernel));
    text += &format!(", {} in the kernel", units::share(in_kernel.map(|sample| sample.weight).sum(), whole));
    let processes = ranked(samples.iter().map(|sample| (&profile[sample.identity].process_name, sample.weight)));
    if processes.len() > 1 {
        let shares = processes.iter().map(|(name, weight)| format!("{name} {}", units::share(*weight, whole)));
        text += &format!(": {}", some_of(shares, 3));
    }
    text
}

/// Points out plateaus and the pillar. `functions` are by their own weight.
fn reading_help(analysis: &Analysis, samples: &[&Sample], functions: &[FunctionTotal]) -> Vec<Block> {
    let whole = total(samples);
    let plateaus: Vec<_> = (functions.iter())
        .take_while(|function| units::percent(function.own, whole) >= PLATEAU)
        .map(|function| (&analysis.frames[function.frame], function.own))
        .filter(|(frame, _)| frame.kind != FrameKind::Truncation)
        .map(|(frame, own)| format!("{} {}", shorten(&frame.name, 40), units::share(own, whole)))
        .collect();
    let plateaus = if plateaus.is_empty() {
        format!("No plateau: no function takes {PLATEAU}% by itself, so look for a wide caller.")
    } else {
        format!("Plateaus (hot in their own code): {}", some_of(plateaus.into_iter(), 3))
    };
    let mut blocks = vec![Block::Text(plateaus)];
    blocks.extend(pillar(analysis, &analysis.tree(samples, ViewOptions::default())).map(Block::Text));
    blocks
}

pub fn pillar(analysis: &Analysis, tree: &CallTree) -> Option<String> {
    let frame = |node: &u32| &analysis.frames[tree[*node].frame];
    let mut path = tree.pillar();
    // The program's own last frames say more than the kernel's.
    if let Some(last) =
        path.iter().rposition(|node| frame(node).kind.is_code() && frame(node).kind != FrameKind::Kernel)
    {
        path.truncate(last + 1);
    }
    let frames: Vec<_> = path.iter().map(frame).filter(|frame| frame.kind.is_code()).collect();
    let share = units::share(tree[*path.last()?].total, tree[CallTree::ROOT].total);
    frames
        .iter()
        .skip(1)
        .any(|frame| !is_runtime(frame))
        .then(|| format!("Pillar (one path carries {share}): {}", chain(&frames, 3)))
}
