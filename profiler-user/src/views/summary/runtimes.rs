//! What a language's runtime adds to a summary: its pauses, its collector, and what it does not say.

use crate::profile::analysis::{Analysis, Pauses, ranked, total};
use crate::profile::{CodeKind, Location, Sample, State};
use crate::views::page::Block;
use crate::views::units::{percent, share, time};

/// A smaller percentage is not worth a line.
const LEAST: f64 = 1.0;
const LEAST_PAUSE_NS: u64 = 10_000_000;
const LEAST_WITHOUT_INLINED: f64 = 10.0;

pub(super) fn blocks(analysis: &Analysis, samples: &[&Sample]) -> Vec<Block> {
    let profile = analysis.profile;
    let running: Vec<&Sample> = samples.iter().copied().filter(|sample| sample.state == State::Running).collect();
    let matters = |it: &Pauses| percent(it.total_ns, profile.duration_ns) >= LEAST || it.longest_ns >= LEAST_PAUSE_NS;
    let pauses = analysis.pauses().filter(matters).map(|pauses| {
        let (all, longest) = (pauses.total_ns, time(pauses.longest_ns));
        // A concurrent collector holds up the threads that allocate, and lets the others run.
        let which = if pauses.longest_ns > all { "a thread's longest wait for the collector" } else { "the longest" };
        format!(
            "Pauses stopped the JVM for {}, {} of the time; {which} took {longest}.",
            time(all),
            share(all, profile.duration_ns)
        )
    });
    let collecting = Some(analysis.collecting(&running)).filter(|weight| percent(*weight, total(samples)) >= LEAST);
    let collecting =
        collecting.map(|it| format!("Garbage collection takes {} of the running time.", share(it, total(&running))));
    let collector = pauses.into_iter().chain(collecting).collect::<Vec<_>>().join(" ");

    let without_inlined = |sample: &&Sample| {
        let innermost =
            profile.stacks.innermost_first(sample.trace.stack).find(|it| profile.kind_of(*it).is_language())?;
        let is_java = profile.kind_of(innermost) == CodeKind::Java;
        (profile[innermost].address == Location::HIDES_INLINED).then_some((is_java, sample.weight))
    };
    let has_language = profile.modules.iter().any(|module| module.kind.is_language());
    let hidden = ranked(running.iter().filter(|_| has_language).filter_map(without_inlined));
    let hidden = hidden.first().filter(|(_, weight)| percent(*weight, total(samples)) >= LEAST_WITHOUT_INLINED);
    let hidden = hidden.map(|(is_java, weight)| {
        let remedy = if *is_java {
            "java with -XX:+UnlockDiagnosticVMOptions -XX:+DebugNonSafepoints"
        } else {
            "node with --no-maglev"
        };
        let share = share(*weight, total(samples));
        format!(
            "For {share}, a function's own time includes what is inlined into it. To tell those apart, start {remedy}."
        )
    });
    Some(collector).filter(|text| !text.is_empty()).into_iter().chain(hidden).map(Block::Text).collect()
}
