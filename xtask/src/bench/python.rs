//! What it costs to profile Python: the target's slowdown and the profiler's own CPU time, beside py-spy's.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::overhead::take_turns;
use super::spread::Spread;
use super::tool::Tool;
use super::{Bench, heading};
use crate::python;

const TURN: Duration = Duration::from_secs(10);
/// py-spy's default, and bprof's.
const RATES: [&str; 2] = ["100", "997"];
const TOOLS: [Tool; 4] = [
    Tool { name: "bprof oncpu", script: "$B oncpu -F $RATE -o out.svg -p $1" },
    Tool { name: "py-spy", script: "$PY_SPY record -r $RATE -o out.svg -p $1" },
    Tool { name: "py-spy --nonblocking", script: "$PY_SPY record --nonblocking -r $RATE -o out.svg -p $1" },
    Tool { name: "py-spy --native", script: "$PY_SPY record --native -r $RATE -o out.svg -p $1" },
];

struct Turn {
    /// The seconds of each slice of work.
    slices: Vec<f64>,
    /// The profiler's CPU time, from its start to its graph, over the time of those slices.
    cpu_share: f64,
}

/// From some rounds, for one column.
type Figure<'a> = &'a dyn Fn(&[&Vec<Turn>], usize) -> f64;

pub fn cost(bench: &Bench) -> Result<()> {
    crate::packages::install(bench.sh, python::PACKAGES)?;
    let py_spy = python::py_spy(bench.sh)?;
    heading(&["job", "Hz", "tool", "slowdown", "its CPU", "together", "bprof's, of that"]);
    for ((title, job), rate) in python::JOBS.into_iter().flat_map(|job| RATES.map(|rate| (job, rate))) {
        let rounds = take_turns(bench.rounds, &TOOLS, |tool| {
            // A process that has been at work for long is slower.
            let mut driver = bench.start(&python::driver(&bench.checkout, job))?;
            let script =
                tool.map(|tool| tool.script.replace("$RATE", rate).replace("$PY_SPY", &py_spy.to_string_lossy()));
            let tool = tool.zip(script).map(|(tool, script)| Tool { script: script.leak(), ..tool });
            let (slices, usage) = bench.under(tool, driver.first_line.parse()?, || {
                let end = Instant::now() + TURN;
                let slices = std::iter::from_fn(|| (Instant::now() < end).then(|| Ok(driver.go_on()?.parse()?)));
                slices.collect::<Result<Vec<f64>>>()
            })?;
            Ok(Turn { cpu_share: usage.cpu_seconds / slices.iter().sum::<f64>(), slices })
        })?;
        let slowdown = |rounds: &[&Vec<Turn>], column| undisturbed(rounds, column) / undisturbed(rounds, 0) - 1.0;
        let cpu =
            |rounds: &[&Vec<Turn>], column: usize| Spread::of(rounds.iter().map(|it| it[column].cpu_share)).estimate();
        let together = |rounds: &[&Vec<Turn>], column| slowdown(rounds, column) + cpu(rounds, column);
        for (column, tool) in (1..).zip(TOOLS) {
            let figures: [Figure; 3] = [&slowdown, &cpu, &together];
            let [slowdown, cpu, sum] =
                figures.map(|figure| Spread::resampled(&rounds, |it| 100.0 * figure(it, column)));
            let ratio = Spread::resampled(&rounds, |it| together(it, 1) / together(it, column));
            let ratio = if column == 1 { String::new() } else { ratio.show(2, "") };
            let (slowdown, cpu, sum) = (slowdown.show(1, "%"), cpu.estimate(), sum.estimate());
            println!("| {title} | {rate} | {} | {slowdown} | {cpu:.1}% | {sum:.1}% | {ratio} |", tool.name);
        }
    }
    Ok(())
}

/// The 10th percentile. Each slice holds many samples, and the host's other guests slow only some of the slices.
fn undisturbed(rounds: &[&Vec<Turn>], column: usize) -> f64 {
    let mut times: Vec<f64> = rounds.iter().flat_map(|round| &round[column].slices).copied().collect();
    let rank = times.len() / 10;
    *times.select_nth_unstable_by(rank, f64::total_cmp).1
}
