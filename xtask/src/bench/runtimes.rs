//! What it costs to profile a runtime: the target's slowdown and the profiler's own CPU time, beside its own profiler's.

use std::path::PathBuf;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use xshell::cmd;

use super::overhead::take_turns;
use super::spread::{Spread, percentile};
use super::tool::Tool;
use super::workload::Workload;
use super::{Bench, heading};
use crate::{jvm, python};

const TURN: Duration = Duration::from_secs(10);
/// py-spy's default, and bprof's.
const RATES: [&str; 2] = ["100", "997"];
const PYTHON_TOOLS: [Tool; 4] = [
    Tool { name: "bprof oncpu", script: "$B oncpu -F $RATE -o out.svg -p $1" },
    Tool { name: "py-spy", script: "$PY_SPY record -r $RATE -o out.svg -p $1" },
    Tool { name: "py-spy --nonblocking", script: "$PY_SPY record --nonblocking -r $RATE -o out.svg -p $1" },
    Tool { name: "py-spy --native", script: "$PY_SPY record --native -r $RATE -o out.svg -p $1" },
];

const JVM_TOOLS: [Tool; 2] = [
    Tool { name: "bprof oncpu", script: "$B oncpu -o out.svg -p $1" },
    Tool { name: "async-profiler", script: "sh async-profiler $1 peer.html flamegraph" },
];
const COLUMNS: [&str; 7] = ["job", "Hz", "tool", "slowdown", "its CPU", "together", "bprof's, of that"];

struct Turn {
    /// The seconds of each slice of work.
    slices: Vec<f64>,
    /// The profiler's CPU time, from its start to its graph, over the time of those slices.
    cpu_share: f64,
}

/// From some rounds, for one column.
type Figure<'a> = &'a dyn Fn(&[&Vec<Turn>], usize) -> f64;

pub fn python(bench: &Bench) -> Result<()> {
    crate::packages::install(bench.sh, python::PACKAGES)?;
    let py_spy = python::py_spy(bench.sh)?;
    heading(&COLUMNS);
    for ((title, job), rate) in python::JOBS.into_iter().flat_map(|job| RATES.map(|rate| (job, rate))) {
        let rounds = take_turns(bench.rounds, &PYTHON_TOOLS, |tool| {
            // A process that has been at work for long is slower.
            let mut driver = bench.start(&python::driver(&bench.checkout, job))?;
            let script =
                tool.map(|tool| tool.script.replace("$RATE", rate).replace("$PY_SPY", &py_spy.to_string_lossy()));
            turn(bench, &mut driver, tool.zip(script).map(|(tool, script)| Tool { script: script.leak(), ..tool }))
        })?;
        print_rows(title, rate, &PYTHON_TOOLS, &rounds);
    }
    Ok(())
}

pub fn jvm(bench: &Bench) -> Result<()> {
    jvm::prepare(bench.sh, &bench.checkout)?;
    heading(&COLUMNS);
    for (title, job) in jvm::JOBS {
        let mut driver = bench.start(&jvm::driver(job))?;
        let rounds = take_turns(bench.rounds, &JVM_TOOLS, |tool| {
            let before = seconds_of_attaching(bench, &driver.first_line)?;
            let turn = turn(bench, &mut driver, tool)?;
            let attaching = seconds_of_attaching(bench, &driver.first_line)? - before;
            let is_peer = tool.is_some_and(|it| it.name == JVM_TOOLS[1].name);
            Ok(if is_peer { Turn { cpu_share: attaching / turn.slices.iter().sum::<f64>(), ..turn } } else { turn })
        })?;
        print_rows(title, "997", &JVM_TOOLS, &rounds);
    }
    let (title, job) = jvm::CROWD;
    let crowd = bench.start(&format!("yes | ({}) | {{ head -1; cat >/dev/null; }}", jvm::driver(job)))?;
    let measured = own_cpu(bench, title, &crowd.first_line, &["oncpu", "wall"]);
    cmd!(bench.sh, "kill").arg(&crowd.first_line).quiet().run()?;
    measured
}

/// async-profiler starts, and writes its graph, on this thread of the JVM. What its script takes is only jcmd's start.
fn seconds_of_attaching(bench: &Bench, pid: &str) -> Result<f64> {
    let is_listener =
        |thread: &&PathBuf| bench.sh.read_file(thread.join("comm")).is_ok_and(|it| it == "Attach Listener\n");
    let threads = bench.sh.read_dir(format!("/proc/{pid}/task"))?;
    let Some(listener) = threads.iter().find(is_listener) else { return Ok(0.0) };
    Ok(bench.sh.read_file(listener.join("schedstat"))?.split(' ').next().unwrap_or_default().parse::<f64>()? / 1e9)
}

pub fn go(bench: &Bench) -> Result<()> {
    cmd!(bench.sh, "go build").arg(bench.checkout.join("profiler-user/tests/programs/orders.go")).quiet().run()?;
    let crowd = bench.start("exec ./orders crowd")?;
    own_cpu(bench, "100,000 goroutines", &crowd.pid().to_string(), &["offcpu", "wall"])
}

/// The first seconds, in which it meets the target's code, count only in the whole.
fn own_cpu(bench: &Bench, title: &str, pid: &str, modes: &[&str]) -> Result<()> {
    const FIRST: Duration = Duration::from_secs(5);
    const REST: Duration = Duration::from_secs(20);
    heading(&[title, "CPUs while it records", "CPU seconds for 25 s, from its start to its graph", "incomplete"]);
    for mode in modes {
        let running = bench.launch(&format!("$B {mode} -d 25 -o out.svg -o out.json -p $1"), pid.parse()?)?;
        let after = |time| (sleep(time), running.cpu_seconds()).1;
        let (at_first, at_last) = (after(FIRST)?, after(REST)?);
        let (steady, whole) = ((at_last - at_first) / REST.as_secs_f64(), running.finish()?.cpu_seconds);
        let json: serde_json::Value = serde_json::from_str(&bench.sh.read_file("out.json")?)?;
        let incomplete =
            json["quality"]["incomplete"].as_f64().zip(json["total"].as_f64()).context("it has no total")?;
        println!("| {mode} | {steady:.3} | {whole:.2} | {:.3}% |", 100.0 * incomplete.0 / incomplete.1);
    }
    Ok(())
}

fn turn(bench: &Bench, driver: &mut Workload, tool: Option<Tool>) -> Result<Turn> {
    let (slices, usage) = bench.under(tool, driver.first_line.parse()?, || {
        let end = Instant::now() + TURN;
        let slices = std::iter::from_fn(|| (Instant::now() < end).then(|| Ok(driver.go_on()?.parse()?)));
        slices.collect::<Result<Vec<f64>>>()
    })?;
    Ok(Turn { cpu_share: usage.cpu_seconds / slices.iter().sum::<f64>(), slices })
}

fn print_rows(title: &str, rate: &str, tools: &[Tool], rounds: &[Vec<Turn>]) {
    let slowdown = |rounds: &[&Vec<Turn>], column| undisturbed(rounds, column) / undisturbed(rounds, 0) - 1.0;
    let cpu =
        |rounds: &[&Vec<Turn>], column: usize| Spread::of(rounds.iter().map(|it| it[column].cpu_share)).estimate();
    let together = |rounds: &[&Vec<Turn>], column| slowdown(rounds, column) + cpu(rounds, column);
    for (column, tool) in (1..).zip(tools) {
        let figures: [Figure; 3] = [&slowdown, &cpu, &together];
        let [slowdown, cpu, sum] = figures.map(|figure| Spread::resampled(rounds, |it| 100.0 * figure(it, column)));
        let ratio = Spread::resampled(rounds, |it| together(it, 1) / together(it, column));
        let ratio = if column == 1 { String::new() } else { ratio.show(2, "") };
        let (slowdown, cpu, sum) = (slowdown.show(1, "%"), cpu.estimate(), sum.estimate());
        println!("| {title} | {rate} | {} | {slowdown} | {cpu:.1}% | {sum:.1}% | {ratio} |", tool.name);
    }
}

/// The 10th percentile. Each slice holds many samples, and the host's other guests slow only some of the slices.
fn undisturbed(rounds: &[&Vec<Turn>], column: usize) -> f64 {
    percentile(rounds.iter().flat_map(|round| &round[column].slices), 10)
}
