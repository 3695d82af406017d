//! What a whole job costs, from the start of the recording to the graph. perf's figures leave out the drawing.

use std::time::Instant;
use std::{fs, io};

use anyhow::{Context, Result, bail};
use inferno::collapse::Collapse;
use inferno::collapse::perf::Folder;
use xshell::cmd;

use super::overhead::{ONCPU, PERF_DWARF, take_turns};
use super::spread::Spread;
use super::tool::Tool;
use super::{Bench, heading};

/// A plain `perf script` names inlined functions, as bprof always does.
const SCRIPTS: [&str; 2] = ["perf script", "perf script --no-inline"];
/// For rustc that takes it many minutes, so it is cut off.
const PATIENCE_SECONDS: u32 = 20;

struct Job {
    target_seconds: f64,
    /// With each of `SCRIPTS`, if the tool is perf.
    tool_seconds: [f64; SCRIPTS.len()],
    megabytes: f64,
    saved_bytes: f64,
}

pub fn whole_jobs(bench: &Bench) -> Result<()> {
    heading(&["job", "measure", "bprof", "perf with DWARF", "ratio"]);
    let server = bench.start_redis()?;
    let clients = bench.keep_redis_busy()?;
    let best_time = |seconds| anyhow::Ok(bench.time_redis(seconds)?.into_iter().fold(f64::MAX, f64::min));
    let requests = 10.0 / best_time(3)?;
    compare(bench, "10 s of Redis", |tool| job(bench, tool, server.pid(), || Ok(requests * best_time(10)?)))?;
    drop((clients, server));

    let source = regex_syntax(bench)?;
    let build = format!("rustc -O --edition 2021 --crate-type lib -Ccodegen-units=1 --cap-lints allow {source}");
    compare(bench, "rustc -O on regex-syntax", |tool| {
        let mut shell = bench.start(&format!("echo; read go; {build}; cut -d' ' -f16,17 /proc/$$/stat; read go"))?;
        job(bench, tool, shell.pid(), || {
            Ok(shell.go_on()?.split(' ').map(str::parse::<f64>).sum::<Result<f64, _>>()? / 100.0)
        })
    })
}

/// `work` gives the time that the target takes for a fixed job.
fn job(bench: &Bench, tool: Option<Tool>, pid: u32, work: impl FnOnce() -> Result<f64>) -> Result<Job> {
    let (target_seconds, usage) = bench.under(tool, pid, work)?;
    let size = |name| fs::metadata(bench.sh.current_dir().join(name)).map(|file| file.len() as f64);
    let mut job =
        Job { target_seconds, tool_seconds: [usage.cpu_seconds; _], megabytes: usage.peak_megabytes, saved_bytes: 0.0 };
    if tool.is_some_and(|tool| tool.name == PERF_DWARF.name) {
        job.saved_bytes = size("perf.data")?;
        for (seconds, script) in job.tool_seconds.iter_mut().zip(SCRIPTS) {
            *seconds += fold(bench, script)?;
        }
    } else if tool.is_some() {
        job.saved_bytes = size("out.pb.gz")?;
    }
    Ok(job)
}

/// Gives the CPU time from perf.data to folded stacks. inferno folds faster than the Perl script.
fn fold(bench: &Bench, script: &str) -> Result<f64> {
    let printing = bench.launch(&format!("timeout {PATIENCE_SECONDS} {script} >script"), 0)?.finish()?;
    match printing.exit_code {
        Some(0) => {}
        Some(124) => eprintln!("`{script}` was cut off after {PATIENCE_SECONDS} s: its figures are lower bounds"),
        _ => bail!("{script} failed: {}", bench.sh.read_file("errors")?),
    }
    let start = Instant::now();
    Folder::default().collapse_file(Some(bench.sh.current_dir().join("script")), io::sink())?;
    Ok(printing.cpu_seconds + start.elapsed().as_secs_f64())
}

fn compare(bench: &Bench, title: &str, measure: impl FnMut(Option<Tool>) -> Result<Job>) -> Result<()> {
    let rounds = take_turns(bench.rounds * 2 / 3, &[ONCPU, PERF_DWARF], measure)?;
    type Measure = fn(&Job, &Job) -> f64;
    let measures: [(&str, usize, Measure); 5] = [
        ("CPU seconds of the profiler", 2, |job, _| job.tool_seconds[0]),
        ("with the target's slowdown", 2, |job, bare| job.tool_seconds[0] + job.target_seconds - bare.target_seconds),
        ("of the profiler, with perf's --no-inline", 2, |job, _| job.tool_seconds[1]),
        ("saved kB", 0, |job, _| job.saved_bytes / 1000.0),
        ("peak MB of the recorder", 0, |job, _| job.megabytes),
    ];
    for (name, decimals, figure) in measures {
        let pairs = rounds.iter().map(|round| [1, 2].map(|column| figure(&round[column], &round[0])));
        let [ours, theirs] = [0, 1].map(|side| Spread::of(pairs.clone().map(|pair| pair[side])).show(decimals, ""));
        let ratio = Spread::of(pairs.map(|[ours, theirs]| ours / theirs));
        let ratio = ratio.show(if ratio.estimate() < 0.01 { 4 } else { 2 }, "");
        println!("| {title} | {name} | {ours} | {theirs} | {ratio} |");
    }
    Ok(())
}

/// A real crate without dependencies, which building bprof has already fetched.
fn regex_syntax(bench: &Bench) -> Result<String> {
    let _checkout = bench.sh.push_dir(&bench.checkout);
    let listing =
        cmd!(bench.sh, "cargo metadata --locked --format-version 1 --filter-platform host-tuple").quiet().read()?;
    let listing: serde_json::Value = serde_json::from_str(&listing)?;
    let package =
        listing["packages"].as_array().into_iter().flatten().find(|package| package["name"] == "regex-syntax");
    let source = package
        .and_then(|package| package["targets"][0]["src_path"].as_str())
        .context("regex-syntax is not fetched")?;
    Ok(format!("'{source}'"))
}

pub fn startup(bench: &Bench) -> Result<()> {
    let seconds = |script: &str| -> Result<f64> {
        let start = Instant::now();
        cmd!(bench.sh, "sh -c {script}").env("B", &bench.bprof).quiet().ignore_stdout().ignore_stderr().run()?;
        Ok(start.elapsed().as_secs_f64())
    };
    let record = "perf record -N -F 997 --call-graph dwarf ./cpu";
    let [_, script] = SCRIPTS;
    let pairs = [
        (
            "a 10 ms command, to its graph",
            "$B oncpu -o out.svg ./cpu brief".to_owned(),
            format!("{record} brief && {script}"),
        ),
        (
            "perf.data of a rustc build, to its graph",
            "$B report rustc.data -o out.svg".to_owned(),
            format!("{script} -i rustc.data"),
        ),
    ];
    let source = regex_syntax(bench)?;
    seconds(&format!(
        "perf record -N -F 997 --call-graph dwarf -o rustc.data rustc -O --edition 2021 --crate-type lib --cap-lints allow {source}"
    ))?;
    heading(&["wait for", "bprof, s", "perf, s", "ratio"]);
    for (title, ours, theirs) in pairs {
        let rounds = (0..bench.rounds).map(|_| Ok([seconds(&ours)?, seconds(&theirs)?])).collect::<Result<Vec<_>>>()?;
        let column = |figure: fn(&[f64; 2]) -> f64| Spread::of(rounds.iter().map(figure)).show(2, "");
        println!(
            "| {title} | {} | {} | {} |",
            column(|pair| pair[0]),
            column(|pair| pair[1]),
            column(|pair| pair[0] / pair[1])
        );
    }
    Ok(())
}
