//! The options that say how to record, and their way to a checked `Plan`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};

use super::failure::Failure;
use super::target::{self, TargetArgs};
use crate::engine::Request;
use crate::events::Call;
use crate::profile::{Mode, WaitKind};
use crate::sources::event::Event;
use crate::sources::{Filters, Plan, Rate, Sampling, Target, Unwind, most_hertz};
use crate::symbols;

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Sampling")]
pub struct RateArgs {
    /// Samples a second on each CPU [default: 997, or 99 for the whole system]
    #[arg(short = 'F', long, value_name = "HZ", value_parser = clap::value_parser!(u64).range(1..))]
    pub freq: Option<u64>,
}

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Sampling")]
pub struct EventArgs {
    /// Sample this event and not the CPU clock; see `bprof list`
    #[arg(short, long)]
    pub event: Option<String>,
    /// Take a sample every so many events
    #[arg(short, long, value_name = "PERIOD", conflicts_with = "freq", value_parser = clap::value_parser!(u64).range(1..1 << 63))]
    pub count: Option<u64>,
    /// Sample only these CPUs, as in 0,2-3
    #[arg(short = 'C', long, value_name = "CPUS")]
    pub cpu: Option<String>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Stacks")]
pub struct StackArgs {
    /// Accepted as in perf; stacks are always taken
    #[arg(short = 'g')]
    _with_stacks: bool,
    /// dwarf, which needs no frame pointers, or fp. lbr is taken as dwarf
    #[arg(long, value_name = "METHOD", default_value = "dwarf", value_parser = parse_call_graph)]
    call_graph: CallGraph,
    /// Where to unwind. `user` gives the same stacks at a higher cost
    #[arg(long, value_name = "WHERE", default_value = "kernel", value_parser = ["kernel", "user"])]
    unwind: String,
    /// Another folder with debug files
    #[arg(long, value_name = "DIR")]
    debug_dir: Vec<PathBuf>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct LengthArgs {
    /// Leave out what took less than this, as in 10ms
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    min: Option<Duration>,
    /// Leave out what took longer than this
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    max: Option<Duration>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct WaitArgs {
    /// Only waits of these kinds
    #[arg(long, value_delimiter = ',')]
    pub state: Vec<WaitKind>,
    #[command(flatten)]
    pub length: LengthArgs,
}

impl LengthArgs {
    pub fn check(&self) -> Result<(Option<Duration>, Option<Duration>)> {
        if self.min.zip(self.max).is_some_and(|(min, max)| min > max) {
            bail!(Failure::Usage("--min is more than --max, so nothing would be left".to_owned()));
        }
        Ok((self.min, self.max))
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct CallArgs {
    /// Only these system calls
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    syscall: Vec<String>,
    /// Only calls that failed
    #[arg(long)]
    errors: bool,
    #[command(flatten)]
    length: LengthArgs,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum CallGraph {
    Dwarf,
    FramePointers,
    Branches,
}

/// A request in the making, with the notes that its reader needs.
pub struct Draft(Request);

impl Draft {
    pub fn new(mode: Mode, target: &TargetArgs, stacks: &StackArgs) -> Result<Self> {
        let unwind = match stacks.call_graph {
            CallGraph::FramePointers if crate::arch::FRAME_POINTERS_SUFFICE => Unwind::FramePointers,
            _ if stacks.unwind == "user" => Unwind::InUserSpace,
            _ => Unwind::InKernel,
        };
        let (follows_children, filters) = (!target.no_inherit, Filters::default());
        let plan =
            Plan { mode, target: target.check()?, follows_children, sampling: None, unwind, filters, rate_halvings: 0 };
        let symbols = symbol_options(&stacks.debug_dir, true)?;
        let title = target::title(&plan.target, &target.command);
        let note = "In place of lbr, bprof's own unwinder is used, which is not limited to 32 frames.";
        let notes = (stacks.call_graph == CallGraph::Branches).then(|| note.to_owned()).into_iter().collect();
        Ok(Self(Request { plan, symbols, title, notes }))
    }

    pub fn finish(self) -> Request {
        self.0
    }

    pub fn sample(mut self, rate: &RateArgs, choice: &EventArgs) -> Result<Self> {
        if choice.event.as_ref().is_some_and(|event| event.contains(',') && !event.contains('/')) {
            bail!(Failure::Usage("a recording samples one event at a time. `bprof stat` counts several".to_owned()));
        }
        let (event, fallback) = choice.event.as_deref().map_or(Ok(Event::cpu_clock()), Event::parse)?.or_fallback()?;
        self.0.notes.extend(fallback);
        let most = most_hertz();
        if let Some(hertz) = rate.freq.filter(|hertz| *hertz > most) {
            bail!(Failure::Usage(format!(
                "-F {hertz}: this kernel takes at most {most} (kernel.perf_event_max_sample_rate)"
            )));
        }
        let hertz = rate.freq.unwrap_or(if self.0.plan.target == Target::Everything { 99 } else { 997 }).min(most);
        let rate = match choice.count {
            // The kernel would take a longer period without saying so, and every weight would be false.
            Some(period) if event.is_clock() && period < 1_000_000_000 / most.min(100_000) => {
                bail!(Failure::Usage(format!(
                    "-c {period}: a clock counts nanoseconds, and that is too few. Use -F HZ"
                )))
            }
            Some(period) => Rate::Period(period),
            None if event.is_clock() => Rate::Period(1_000_000_000 / hertz.min(100_000)),
            None if event.is_tracepoint() => Rate::Period(1),
            None => Rate::Hertz(hertz),
        };
        let cpus = choice.cpu.as_deref().map(target::parse_cpus).transpose()?;
        self.0.notes.extend(choice.cpu.iter().map(|list| format!("Only CPUs {list} were sampled.")));
        if let Some(cpu) = crate::sources::online_cpus()?.into_iter().find(|cpu| !event.exists_on(*cpu as usize)) {
            self.0.notes.push(format!(
                "Only cores of one kind have {}: CPU {cpu} and its like were not sampled.",
                event.name()
            ));
        }
        self.0.plan.sampling = Some(Sampling { event, rate, cpus });
        Ok(self)
    }

    pub fn filter_waits(mut self, args: &WaitArgs) -> Result<Self> {
        if !args.state.is_empty() {
            let kinds: Vec<String> = args.state.iter().map(|kind| format!("{kind:?}").to_lowercase()).collect();
            self.0.notes.push(format!("Only {} waits are shown.", kinds.join(" and ")));
        }
        self.0.plan.filters.waits = args.state.clone();
        self.filter_lengths(&args.length, "waits")
    }

    pub fn filter_calls(mut self, args: &CallArgs) -> Result<Self> {
        for name in &args.syscall {
            let known = self.0.plan.filters.calls.len();
            self.0.plan.filters.calls.extend(Call::named(name));
            if let Some(newer) = crate::arch::calls::successor(name) {
                self.0.plan.filters.calls.extend(Call::named(newer));
                self.0.notes.push(format!(
                    "On this machine programs make {newer} in the place of {name}, so that is shown too."
                ));
            }
            if self.0.plan.filters.calls.len() == known {
                bail!(Failure::Usage(format!(
                    "--syscall {name}: there is no such system call. `man syscalls` lists them"
                )));
            }
        }
        if !args.syscall.is_empty() {
            self.0.notes.push(format!("Only calls of {} are shown.", args.syscall.join(", ")));
        }
        self.0.notes.extend(args.errors.then(|| "Only calls that failed are shown.".to_owned()));
        self.0.plan.filters.only_errors = args.errors;
        self.filter_lengths(&args.length, "calls")
    }

    fn filter_lengths(mut self, args: &LengthArgs, what: &str) -> Result<Self> {
        let (min, max) = args.check()?;
        self.0.notes.extend(min.map(|min| format!("Only {what} of at least {min:?} are shown.")));
        self.0.notes.extend(max.map(|max| format!("Only {what} of at most {max:?} are shown.")));
        (self.0.plan.filters.min, self.0.plan.filters.max) = (min, max);
        Ok(self)
    }
}

/// A progress bar would draw over a view that has the whole screen.
pub fn symbol_options(debug_dirs: &[PathBuf], show_progress: bool) -> Result<symbols::Options> {
    if let Some(folder) = debug_dirs.iter().find(|folder| !folder.is_dir()) {
        bail!("--debug-dir {}: there is no such folder", folder.display());
    }
    let debuginfod = symbols::Debuginfod::from_environment(show_progress);
    Ok(symbols::Options { debug_dirs: debug_dirs.to_vec(), debuginfod })
}

/// A bare number is seconds.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    const LONGEST: Duration = Duration::from_secs(10 * 365 * 24 * 3600);
    let duration = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    duration.filter(|duration| *duration <= LONGEST).ok_or("a duration looks like 30, 1.5, 500ms or 2m".to_owned())
}

/// perf's size of the copy is accepted and not needed: as much is copied as there is.
fn parse_call_graph(text: &str) -> Result<CallGraph, &'static str> {
    let (method, size) = text.split_once(',').unwrap_or((text, "0"));
    match (method, size.parse::<u32>()) {
        ("dwarf", Ok(_)) => Ok(CallGraph::Dwarf),
        ("fp", Ok(_)) => Ok(CallGraph::FramePointers),
        ("lbr", Ok(_)) => Ok(CallGraph::Branches),
        _ => Err("the methods are dwarf[,SIZE], fp and lbr"),
    }
}
