//! For a build or a batch job: how many CPUs were in use over time, and which work ran alone.

use super::{Options, some_of};
use crate::profile::analysis::{Analysis, Solo};
use crate::views::page::{Block, shorten};
use crate::views::units::{self, share, time};

const STRIP_WIDTH: usize = 40;
/// From so many CPUs on, a job is parallel at times.
const PARALLEL: f64 = 1.5;
/// A job is worth the lines if it takes this long, and keeps this much of a CPU busy.
const SHORTEST_NS: u64 = 500_000_000;
const BUSY: f64 = 0.5;

pub(super) fn blocks(analysis: &Analysis, options: &Options) -> Vec<Block> {
    let (profile, whole) = (analysis.profile, analysis.profile.duration_ns);
    let Some(found) = analysis.parallelism().filter(|it| it.threads > 1 && whole >= SHORTEST_NS) else {
        return Vec::new();
    };
    // A server is alone now and then by chance, and a job for a phase.
    let has_phase = found.alone.iter().any(|solo| solo.longest.end - solo.longest.start >= whole / 5);
    let is_job = match found.peak() >= PARALLEL {
        true => profile.is_whole_run || has_phase || options.whole,
        false => profile.is_whole_run && found.alone.len() > 1 && found.mean() >= BUSY,
    };
    if !is_job {
        return Vec::new();
    }
    let (steps, width) = (found.cpus.len(), STRIP_WIDTH.min(found.cpus.len()));
    let columns = (0..width).map(|column| &found.cpus[column * steps / width..(column + 1) * steps / width]);
    let strip = units::strip(columns.map(|it| it.iter().sum::<f64>() / it.len() as f64), found.peak().round().max(1.0));
    let usage = format!("CPUs in use │{strip}│ mean {:.1}, peak {:.1}", found.mean(), found.peak());

    let solos: Vec<&Solo> = found.alone.iter().filter(|solo| units::percent(solo.total_ns, whole) >= 2.0).collect();
    let solos = solos.iter().enumerate().map(|(rank, solo)| {
        let function = solo.function.filter(|_| rank == 0).map(|it| &analysis.frames[it]).filter(|it| it.named);
        let function = function.map(|it| format!(" in {}", shorten(&it.name, 30))).unwrap_or_default();
        let is_one_stretch = solo.longest.end - solo.longest.start > solo.total_ns / 2;
        let when = if is_one_stretch { format!(" from {}", units::offset(solo.longest.start)) } else { String::new() };
        format!("{}{function} {}{when}", solo.process, time(solo.total_ns))
    });
    let alone = (solos.len() > 0).then(|| {
        let all = found.alone_ns();
        format!("Ran alone for {} ({}): {}", time(all), share(all, whole), some_of(solos, options.rows(2).min(10)))
    });
    [Block::Space, Block::Text(usage)].into_iter().chain(alone.map(Block::Text)).collect()
}
