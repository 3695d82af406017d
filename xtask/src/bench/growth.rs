//! Time and memory at ten times the size.

use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;

use super::overhead::WALL;
use super::tool::{Tool, Usage};
use super::{Bench, heading};

const COLUMNS: [&str; 6] = ["job", "size", "CPU seconds", "peak MB", "saved kB", "lost or incomplete"];
const FAULTS: Tool = Tool { name: "bprof oncpu", script: "$B oncpu -e page-faults -c 1 -o out.svg -o out.pb.gz -p $1" };
const FLIGHT: Tool = Tool {
    name: "bprof wall --last 30s --until-stall 5s",
    script: "$B wall --last 30s --until-stall 5s -o out.svg -o out.pb.gz -p $1",
};

pub fn sizes(bench: &Bench) -> Result<()> {
    heading(&COLUMNS);
    let jobs = [
        ("threads, wall", WALL, "./crowds threads $N", 1000),
        ("processes, wall", WALL, "for i in $(seq $N); do /bin/true; done", 1000),
        ("distinct stacks, oncpu", FAULTS, "./crowds faulting-paths $N", 100_000),
    ];
    for (title, tool, script, small) in jobs {
        for size in [small, 10 * small] {
            let mut shell = bench.start(&format!("N={size}; echo; read go; {script}; echo; read go"))?;
            let (_, usage) = bench.under(Some(tool), shell.pid(), || shell.go_on())?;
            row(bench, title, size, usage)?;
        }
    }
    Ok(())
}

pub fn duration(bench: &Bench) -> Result<()> {
    heading(&COLUMNS);
    let server = bench.start_redis()?;
    let _clients = bench.keep_redis_busy()?;
    for (tool, seconds) in [WALL, FLIGHT].into_iter().flat_map(|tool| [(tool, 60), (tool, 600)]) {
        let (_, usage) = bench.under(Some(tool), server.pid(), || {
            sleep(Duration::from_secs(seconds));
            Ok(())
        })?;
        row(bench, &format!("seconds of Redis, {}", tool.name), seconds, usage)?;
    }
    Ok(())
}

fn row(bench: &Bench, title: &str, size: u64, Usage { cpu_seconds, peak_megabytes, .. }: Usage) -> Result<()> {
    let saved = bench.sh.read_binary_file("out.pb.gz")?.len() / 1000;
    let bprof = &bench.bprof;
    let summary =
        xshell::cmd!(bench.sh, "{bprof} report out.pb.gz -o - --format json").quiet().ignore_stderr().read()?;
    let summary: serde_json::Value = serde_json::from_str(&summary)?;
    let number = |pointer| summary.pointer(pointer).and_then(serde_json::Value::as_f64).unwrap_or(f64::NAN);
    let flawed = 100.0 * (number("/quality/lost") + number("/quality/incomplete")) / number("/total");
    println!("| {title} | {size} | {cpu_seconds:.2} | {peak_megabytes:.0} | {saved} | {flawed:.2}% |");
    Ok(())
}
