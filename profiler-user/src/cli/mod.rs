//! Arguments become checked settings, and settings a command. Only this module prints or picks the exit status.

mod agent;
mod annotate;
mod command;
mod console;
mod destination;
mod diff;
mod doctor;
mod ending;
mod failure;
mod input;
mod list;
mod moment;
mod output;
mod plan;
mod record;
mod report;
mod several;
mod stat;
mod stat_output;
mod target;
mod terminal;
mod top;

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(name = "bprof", version, about = "Where did the time go? Flame graphs of CPU time, waits and system calls")]
enum Command {
    #[command(flatten)]
    Recording(record::Recording),
    /// The same, live, in the terminal
    Top(top::TopArgs),
    /// Record all the time, into a folder or to Pyroscope or an OTLP backend
    Agent(agent::AgentArgs),
    /// Show a saved profile again: in a terminal browser, as text, or in any format
    Report(report::ReportArgs),
    /// What changed between two profiles?
    Diff(diff::DiffArgs),
    /// Which lines and instructions of a function are hot?
    Annotate(annotate::AnnotateArgs),
    /// Count events, as `perf stat` does
    Stat(stat::StatArgs),
    /// The events that this machine has
    List(list::ListArgs),
    /// Can this machine and this user profile, and if not, what is the remedy?
    Doctor,
}

/// The commands and their options, for the man pages and the completions.
pub fn definition() -> clap::Command {
    <Command as clap::CommandFactory>::command()
}

pub fn main() -> ExitCode {
    run(Command::parse()).unwrap_or_else(failure::report)
}

fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Recording(recording) => record::run(recording),
        Command::Top(args) => top::run(args),
        Command::Agent(args) => agent::run(args),
        Command::Report(args) => report::run(args),
        Command::Diff(args) => diff::run(args),
        Command::Annotate(args) => annotate::run(args),
        Command::Stat(args) => stat::run(args),
        Command::List(args) => list::run(args),
        Command::Doctor => doctor::run(),
    }
}
