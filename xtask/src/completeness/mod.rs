//! How many stacks reach their thread's entry, on real programs, beside `perf record --call-graph dwarf`.

mod engines;
mod python;

use std::path::Path;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use xshell::{Shell, cmd};

/// Shell commands, run in an empty folder with `$P` at the tests' programs. Those in the third column prepare them.
const WORKLOADS: [(&str, &str, &str); 8] = [
    ("g++", "g++ -O2 -c $P/templates.cc", ""),
    ("rustc", "for i in 1 2 3; do rustc -O $P/generics.rs; done", ""),
    ("shell pipeline", "for i in $(seq 150); do ls -l /usr/bin | grep -v z | sort -k5 | gzip | wc -c; done", ""),
    (
        "Redis",
        "redis-server --port 0 --unixsocket redis --save '' & until [ -S redis ]; do sleep 0.1; done; \
         redis-benchmark -s redis -q -n 50000 -t set,get,lpush,zadd; redis-cli -s redis shutdown; wait",
        "",
    ),
    ("CPython", "python3 $P/spin.py", ""),
    ("Node", "node $P/spin.js", ""),
    ("JVM", "java Spin", "javac -d . $P/Spin.java"),
    ("Go, stripped", "./spin", "go build -ldflags='-s -w' $P/spin.go"),
];

/// perf does not say whether a stack is complete, so any stack that gets as far as one of these counts for it.
const NEAR_ENTRY: [&str; 6] = ["_start", "__libc_start", "_dl_start", "start_thread", "clone", "__clone"];

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Table {
    Native,
    Python,
    /// The JVM and Node
    Engines,
}

pub fn run(sh: &Shell, tables: &[Table]) -> Result<()> {
    let bprof = crate::release_binary(sh)?;
    for table in Table::value_variants().iter().filter(|table| tables.is_empty() || tables.contains(table)) {
        match table {
            Table::Native => native(sh, &bprof),
            Table::Python => python::run(sh, &bprof),
            Table::Engines => engines::run(sh, &bprof),
        }?;
    }
    Ok(())
}

fn native(sh: &Shell, bprof: &Path) -> Result<()> {
    crate::packages::install(sh, "default-jdk-headless g++ golang-go libc6-dbg linux-perf redis-server redis-tools")?;
    let _programs = sh.push_env("P", sh.current_dir().join("profiler-user/tests/programs"));
    println!("| program | bprof | perf |\n| --- | --- | --- |");
    for (name, script, preparation) in WORKLOADS {
        let folder = tempfile::tempdir()?;
        let _folder = sh.push_dir(folder.path());
        cmd!(sh, "sh -ec {preparation}").quiet().run()?;
        let ours =
            with_bprof(sh, bprof, script).with_context(|| format!("bprof could not profile {name}; it needs root"))?;
        let theirs = with_perf(sh, script).with_context(|| format!("perf could not profile {name}"))?;
        println!("| {name} | {:.2}% | {:.1}% |", 100.0 * ours, 100.0 * theirs);
    }
    Ok(())
}

fn with_bprof(sh: &Shell, bprof: &Path, script: &str) -> Result<f64> {
    cmd!(sh, "{bprof} oncpu -o out.folded -- sh -ec {script}").quiet().ignore_stdout().ignore_stderr().run()?;
    let folded = sh.read_file("out.folded")?;
    let is_whole = |stack: &str| !stack.contains(";[incomplete]") && !stack.contains(";[lost]");
    share(stacks(&folded).map(|(stack, weight)| (is_whole(stack), weight)))
}

/// A line without a weight is left out: a name that py-spy has misread can hold any bytes.
fn stacks(folded: &str) -> impl Iterator<Item = (&str, f64)> {
    let parts = folded.lines().filter_map(|line| line.rsplit_once(' '));
    parts.filter_map(|(stack, weight)| Some((stack, weight.parse().ok()?)))
}

fn with_perf(sh: &Shell, script: &str) -> Result<f64> {
    let record = cmd!(sh, "perf record -N -F 997 --call-graph dwarf -- sh -ec {script}");
    record.quiet().ignore_stdout().ignore_stderr().run()?;
    let samples = cmd!(sh, "perf script --no-inline --max-stack 1280 -F ip,sym").quiet().ignore_stderr().read()?;
    share(samples.split("\n\n").map(|sample| {
        let frames = sample.lines().filter_map(|line| line.trim().split_once(' '));
        let is_kernel = |address: &str| address.len() == 16 && address.starts_with("ffff") && address != "f".repeat(16);
        let user: Vec<_> = frames.filter(|(address, _)| !is_kernel(address)).collect();
        let reaches_entry = user.iter().any(|(_, name)| NEAR_ENTRY.iter().any(|entry| name.starts_with(entry)));
        (user.is_empty() || reaches_entry, 1.0)
    }))
}

/// The weight of the complete stacks, over that of all.
fn share(stacks: impl Iterator<Item = (bool, f64)>) -> Result<f64> {
    let (mut complete, mut all) = (0.0, 0.0);
    for (is_complete, weight) in stacks {
        complete += if is_complete { weight } else { 0.0 };
        all += weight;
    }
    ensure!(all > 0.0, "it took no samples");
    Ok(complete / all)
}
