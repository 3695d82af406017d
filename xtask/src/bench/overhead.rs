//! How much a profiler slows what it watches, and what it does not watch.

use anyhow::Result;

use super::spread::Spread;
use super::tool::Tool;
use super::{Bench, heading};

/// How often each tool runs in a round.
const TURNS: usize = 4;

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
    let turns = take_turns(TURNS * bench.rounds, tools, |tool| {
        let mut storm = bench.start(&format!("exec ./storm {}", work(tool)))?;
        Ok(bench.under(tool, other.unwrap_or(storm.pid()), || Ok(storm.go_on()?.parse::<f64>()?))?.0)
    })?;
    let rounds = undisturbed(&turns, |nanoseconds| *nanoseconds);
    let figure = |of_round: &dyn Fn(&Vec<f64>) -> f64| Spread::of(rounds.iter().map(of_round));
    let bare = figure(&|round| round[0]).median();
    heading(&[&format!("{title} ({bare:.0} ns bare)"), "ns", &format!("of {}", tools[0].name)]);
    for (column, tool) in (1..).zip(tools) {
        let added = figure(&|round| round[column] - round[0]);
        let ratio = figure(&|round| (round[column] - round[0]) / (round[1] - round[0]));
        println!("| {} | {} | {} |", tool.name, added.show(0, ""), ratio.show(2, ""));
    }
    Ok(())
}

pub fn redis(bench: &Bench) -> Result<()> {
    let server = bench.start_redis()?;
    let _clients = bench.keep_redis_busy()?;
    let tools = [PERF, PERF_DWARF, ONCPU, OFFCPUTIME, OFFCPU, WALL, SYSCOUNT, SYSCALLS];
    let measure = |tool| Ok(bench.under(tool, server.pid(), || bench.redis_rates(1))?.0);
    let turns = take_turns(TURNS * bench.rounds, &tools, measure)?;
    let spans = [undisturbed(&turns, |rates| 1.0 / rates.best_tenth), undisturbed(&turns, |rates| 1.0 / rates.mean)];
    let bare = Spread::of(spans[0].iter().map(|round| 1.0 / round[0])).median();
    heading(&[&format!("Redis ({bare:.0} requests a second bare)"), "lost in the best 0.1 s", "in the best second"]);
    for (column, tool) in (1..).zip(tools) {
        let lost = |round: &Vec<f64>| 100.0 * (1.0 - round[0] / round[column]);
        let [tenth, second] = spans.each_ref().map(|rounds| Spread::of(rounds.iter().map(lost)).show(1, "%"));
        println!("| {} | {tenth} | {second} |", tool.name);
    }
    Ok(())
}

/// Rounds of times, each the least of its turns. A neighbour on the host adds more than any of the cheaper tools.
fn undisturbed<T>(turns: &[Vec<T>], time: impl Fn(&T) -> f64) -> Vec<Vec<f64>> {
    let round = |turns: &[Vec<T>]| {
        let least = |column: usize| turns.iter().map(|turn| time(&turn[column])).fold(f64::MAX, f64::min);
        (0..turns[0].len()).map(least).collect()
    };
    turns.chunks(TURNS).map(round).collect()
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
