//! How much a profiler slows what it watches, and what it does not watch.

use anyhow::Result;

use super::spread::{Spread, percentile};
use super::tool::Tool;
use super::{Bench, heading};

/// These turns are short, and the differences small.
const ROUNDS_FACTOR: usize = 4;
/// Of a storm, in each turn.
const SLICES: usize = 20;

const fn tool(name: &'static str, script: &'static str) -> Tool {
    Tool { name, script }
}

pub const ONCPU: Tool = tool("bprof oncpu", "$B oncpu -o out.svg -o out.pb.gz -p $1");
const OFFCPU: Tool = tool("bprof offcpu", "$B offcpu -o out.svg -p $1");
const OLDEST: Tool = tool("bprof offcpu, hooks of Linux 6.1", "env BPROF_OLDEST_HOOKS=1 $B offcpu -o out.svg -p $1");
pub const WALL: Tool = tool("bprof wall", "$B wall -o out.svg -o out.pb.gz -p $1");
const OLDEST_WALL: Tool = tool("bprof wall, hooks of Linux 6.1", "env BPROF_OLDEST_HOOKS=1 $B wall -o out.svg -p $1");
const SYSCALLS: Tool = tool("bprof syscalls", "$B syscalls -o out.svg -p $1");
const OFFCPUTIME: Tool = tool("offcputime", "offcputime -p $1");
const SYSCOUNT: Tool = tool("syscount -L", "syscount -L -p $1");
pub const PERF_DWARF: Tool = tool("perf record --call-graph dwarf", "perf record -N -F 997 --call-graph dwarf -p $1");
const PERF_SWITCHES: Tool =
    tool("perf record -e sched:sched_switch -g", "perf record -N -e sched:sched_switch -g -p $1");
const STRACE: Tool = tool("strace -c", "strace -fc -p $1");
const BPFTRACE: Tool = tool(
    "bpftrace",
    r#"bpftrace -e "t:raw_syscalls:sys_enter /pid == $1/ { @start[tid] = nsecs; }
       t:raw_syscalls:sys_exit /pid == $1/ { @ns[args->id] = hist(nsecs - @start[tid]); }""#,
);

pub fn switches(bench: &Bench) -> Result<()> {
    let tools = [OFFCPUTIME, OFFCPU, WALL, OLDEST, PERF_SWITCHES];
    storm(bench, "added to a context switch", &tools, None, |_| "switches 2000")
}

pub fn calls(bench: &Bench) -> Result<()> {
    let work = |tool: Option<Tool>| {
        if tool.is_some_and(|tool| tool.name == STRACE.name) { "calls 500" } else { "calls 20000" }
    };
    storm(bench, "added to a system call", &[SYSCOUNT, SYSCALLS, BPFTRACE, STRACE], None, work)
}

pub fn bystanders(bench: &Bench) -> Result<()> {
    let target = bench.start("echo; exec sleep 1d")?;
    let other = Some(target.pid());
    storm(bench, "added to another process's switch", &[OFFCPUTIME, OFFCPU, OLDEST], other, |_| "switches 2000")?;
    let tools = [SYSCOUNT, SYSCALLS, OLDEST_WALL];
    storm(bench, "added to another process's call", &tools, other, |_| "calls 20000")?;
    let tools = [ONCPU, OLDEST_WALL];
    storm(bench, "added to another process's mapping of code", &tools, other, |_| "mappings 2000")
}

/// The tools watch the storm, or else `other`. What they add is held against the first, if that is a peer.
fn storm(
    bench: &Bench,
    title: &str,
    tools: &[Tool],
    other: Option<u32>,
    work: impl Fn(Option<Tool>) -> &'static str,
) -> Result<()> {
    let rounds = take_turns(ROUNDS_FACTOR * bench.rounds, tools, |tool| {
        let mut storm = bench.start(&format!("exec ./storm {} {SLICES}", work(tool)))?;
        let pid = other.unwrap_or(storm.pid());
        // The first slice, in which bprof loads its rules and spends its burst, is never among the quickest.
        Ok(bench.under(tool, pid, || (0..SLICES).map(|_| Ok(storm.go_on()?.parse()?)).collect())?.0)
    })?;
    let bare = Spread::resampled(&rounds, |rounds| undisturbed(rounds, 0)).estimate();
    let has_peer = !tools[0].name.starts_with("bprof");
    let yardstick = if has_peer { format!("of {}", tools[0].name) } else { "times its bare cost".into() };
    heading(&[&format!("{title} ({bare:.0} ns bare)"), "ns", &yardstick]);
    let added = |rounds: &[&Round], column| undisturbed(rounds, column) - undisturbed(rounds, 0);
    for (column, tool) in (1..).zip(tools) {
        let nanoseconds = Spread::resampled(&rounds, |rounds| added(rounds, column));
        let ratio = Spread::resampled(&rounds, |rounds| match has_peer {
            true => added(rounds, column) / added(rounds, 1),
            false => undisturbed(rounds, column) / undisturbed(rounds, 0),
        });
        println!("| {} | {} | {} |", tool.name, nanoseconds.show(0, ""), ratio.show(2, ""));
    }
    Ok(())
}

pub fn redis(bench: &Bench) -> Result<()> {
    let server = bench.start_redis()?;
    let _clients = bench.keep_redis_busy()?;
    let tools = [WALL, SYSCOUNT, SYSCALLS];
    let measure = |tool| Ok(bench.under(tool, server.pid(), || bench.time_redis(1))?.0);
    let rounds = take_turns(ROUNDS_FACTOR * bench.rounds, &tools, measure)?;
    let bare = Spread::resampled(&rounds, |rounds| 1.0 / undisturbed(rounds, 0)).estimate();
    heading(&[&format!("Redis ({bare:.0} requests a second bare)"), "throughput lost", "over all slices"]);
    for (column, tool) in (1..).zip(tools) {
        let [quiet, all] = [undisturbed, mean].map(|time| {
            Spread::resampled(&rounds, |rounds| 100.0 * (1.0 - time(rounds, 0) / time(rounds, column))).show(1, "%")
        });
        println!("| {} | {quiet} | {all} |", tool.name);
    }
    Ok(())
}

/// For each tool, the time of one operation in each slice of its turn.
type Round = Vec<Vec<f64>>;

/// The 5th percentile. A neighbour on the host can add more than any of the cheaper tools, and most of the time.
fn undisturbed(rounds: &[&Round], column: usize) -> f64 {
    percentile(rounds.iter().flat_map(|round| &round[column]), 5)
}

fn mean(rounds: &[&Round], column: usize) -> f64 {
    let times = rounds.iter().flat_map(|round| &round[column]);
    times.clone().sum::<f64>() / times.count() as f64
}

/// Each round has the figure without a tool, and then with each. Rounds start with different tools.
pub fn take_turns<T>(
    rounds: usize,
    tools: &[Tool],
    mut measure: impl FnMut(Option<Tool>) -> Result<T>,
) -> Result<Vec<Vec<T>>> {
    let turns: Vec<Option<Tool>> = [None].into_iter().chain(tools.iter().copied().map(Some)).collect();
    let round = |number: usize| {
        let first = number % turns.len();
        let mut figures =
            turns[first..].iter().chain(&turns[..first]).map(|tool| measure(*tool)).collect::<Result<Vec<T>>>()?;
        figures.rotate_right(first);
        Ok(figures)
    };
    (0..rounds).map(round).collect()
}
