//! How much a profiler slows what it watches, and what it does not watch.

use anyhow::Result;

use super::spread::Spread;
use super::tool::Tool;
use super::{Bench, heading};

const fn tool(name: &'static str, script: &'static str) -> Tool {
    Tool { name, script }
}

pub const ONCPU: Tool = tool("bprof oncpu", "$B oncpu -o out.svg -o out.pb.gz -p $1");
const OFFCPU: Tool = tool("bprof offcpu", "$B offcpu -o out.svg -p $1");
const OLDEST: Tool = tool("bprof offcpu, hooks of Linux 6.1", "env BPROF_OLDEST_HOOKS=1 $B offcpu -o out.svg -p $1");
pub const WALL: Tool = tool("bprof wall", "$B wall -o out.svg -o out.pb.gz -p $1");
const SYSCALLS: Tool = tool("bprof syscalls", "$B syscalls -o out.svg -p $1");
const OFFCPUTIME: Tool = tool("offcputime", "offcputime -p $1");
const SYSCOUNT: Tool = tool("syscount -L", "syscount -L -p $1");
const PERF: Tool = tool("perf record -g", "perf record -N -F 997 -g -p $1");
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
    storm(bench, "added to a context switch", &tools, None, |_| "switches 30000")
}

pub fn calls(bench: &Bench) -> Result<()> {
    let work = |tool: Option<Tool>| {
        if tool.is_some_and(|tool| tool.name == STRACE.name) { "calls 10000" } else { "calls 500000" }
    };
    storm(bench, "added to a system call", &[SYSCOUNT, SYSCALLS, BPFTRACE, STRACE], None, work)
}

pub fn bystanders(bench: &Bench) -> Result<()> {
    let target = bench.start("echo; exec sleep 1d")?;
    let other = Some(target.pid());
    storm(bench, "added to another process's switch", &[OFFCPUTIME, OFFCPU, OLDEST], other, |_| "switches 30000")?;
    storm(bench, "added to another process's call", &[SYSCOUNT, SYSCALLS], other, |_| "calls 500000")
}

/// The first tool is the one that the others are held against. They watch the storm, or else `other`.
fn storm(
    bench: &Bench,
    title: &str,
    tools: &[Tool],
    other: Option<u32>,
    work: impl Fn(Option<Tool>) -> &'static str,
) -> Result<()> {
    let rounds = undisturbed(bench.rounds, tools, |tool| {
        let mut storm = bench.start(&format!("exec ./storm {}", work(tool)))?;
        Ok(bench.under(tool, other.unwrap_or(storm.pid()), || Ok(storm.go_on()?.parse()?))?.0)
    })?;
    let bare = Spread::of(rounds.iter().map(|round| round[0])).median();
    heading(&[&format!("{title} ({bare:.0} ns bare)"), "ns", &format!("of {}", tools[0].name)]);
    let added = |column: usize| rounds.iter().map(move |round| round[column] - bare);
    let peer = Spread::of(added(1)).median();
    for (column, tool) in (1..).zip(tools) {
        let ratio = Spread::of(added(column).map(|added| added / peer));
        println!("| {} | {} | {} |", tool.name, Spread::of(added(column)).show(0, ""), ratio.show(2, ""));
    }
    Ok(())
}

pub fn redis(bench: &Bench) -> Result<()> {
    let server = bench.start_redis()?;
    let _clients = bench.keep_redis_busy()?;
    let tools = [PERF, PERF_DWARF, ONCPU, OFFCPUTIME, OFFCPU, WALL, SYSCOUNT, SYSCALLS];
    let rounds = undisturbed(bench.rounds, &tools, |tool| {
        Ok(1.0 / bench.under(tool, server.pid(), || bench.best_redis_rate(1))?.0)
    })?;
    let bare = Spread::of(rounds.iter().map(|round| round[0])).median();
    heading(&[&format!("Redis ({:.0} requests a second bare)", 1.0 / bare), "throughput lost"]);
    for (column, tool) in (1..).zip(tools) {
        let lost = Spread::of(rounds.iter().map(|round| 100.0 * (1.0 - bare / round[column])));
        println!("| {} | {} |", tool.name, lost.show(1, "%"));
    }
    Ok(())
}

/// Rounds of times, each the least of three turns. A neighbour on the host adds more than any of the cheaper tools.
fn undisturbed(rounds: usize, tools: &[Tool], time: impl FnMut(Option<Tool>) -> Result<f64>) -> Result<Vec<Vec<f64>>> {
    let least = |turns: &[Vec<f64>], column: usize| turns.iter().map(|turn| turn[column]).fold(f64::MAX, f64::min);
    let turns = take_turns(3 * rounds, tools, time)?;
    Ok(turns.chunks(3).map(|turns| (0..=tools.len()).map(|column| least(turns, column)).collect()).collect())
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
