//! `bprof stat`: counts events while a command runs, or while a target is watched.

use std::ffi::OsString;
use std::fs::File;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::Parser;
use tokio::process::Child;
use tokio::time::{Instant, interval_at};

use super::command::{self, Inheritance};
use super::ending::{End, Signals, end_command, or_never};
use super::failure::Failure;
use super::plan::parse_duration;
use super::stat_output::{StatOutput, StatOutputArgs};
use super::target::{self, TargetArgs};
use crate::process::Invoker;
use crate::profile::counts::{Counts, Run};
use crate::sources::Target;
use crate::sources::counters::{Counters, Scope};
use crate::sources::event::Event;
use crate::sources::tasks::Tasks;
use crate::units::Tid;

/// After the clock: the default events, and what each `-d` adds.
const DETAILS: [&str; 4] = [
    "context-switches,cpu-migrations,page-faults,cycles,instructions,branches,branch-misses",
    "L1-dcache-loads,L1-dcache-load-misses,LLC-loads,LLC-load-misses",
    "L1-icache-loads,L1-icache-load-misses,dTLB-loads,dTLB-load-misses,iTLB-loads,iTLB-load-misses",
    "L1-dcache-prefetches,L1-dcache-prefetch-misses",
];
/// How often to ask whether the target has ended.
const POLL: Duration = Duration::from_millis(20);

#[derive(Parser)]
#[command(mut_arg("comm", |comm| comm.hide(true)))]
pub struct StatArgs {
    /// Count these events, separated by commas; see `bprof list`. Can be repeated
    #[arg(short, long)]
    event: Vec<String>,
    /// Also count the caches; more of them with -dd and -ddd. Followed by a duration, it means --duration
    #[arg(short, long, action = clap::ArgAction::Count)]
    detailed: u8,
    /// Count nothing, and only take the time
    #[arg(short, long, conflicts_with_all = ["event", "detailed"])]
    null: bool,
    /// Run the command this many times, and show the mean and its spread
    #[arg(short, long, value_name = "N", default_value_t = 1, requires = "command", value_parser = clap::value_parser!(u32).range(1..=100_000))]
    repeat: u32,
    /// Print the counts of every so many milliseconds
    #[arg(short = 'I', long, value_name = "MS", conflicts_with = "repeat", value_parser = clap::value_parser!(u32).range(1..))]
    interval_print: Option<u32>,
    /// Count all that runs on these CPUs, as in 0,2-3
    #[arg(short = 'C', long, value_name = "CPUS", conflicts_with_all = ["pid", "tid"])]
    cpu: Option<String>,
    /// Keep the CPUs apart
    #[arg(short = 'A', long)]
    no_aggr: bool,
    /// Stop after this long, as in 30, 1.5, 500ms or 2m
    #[arg(long, value_parser = parse_duration)]
    duration: Option<Duration>,
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    output: StatOutputArgs,
}

impl StatArgs {
    /// `-d` is "detailed" to perf, and a duration in all our other commands. Only what follows it can tell.
    fn with_duration_recognised(self) -> Self {
        let is_duration = |word: &OsString| word.to_str().is_some_and(|word| parse_duration(word).is_ok());
        let mut words: Vec<_> = std::env::args_os().skip(1).collect();
        match words.len().checked_sub(self.target.command.len() + 1) {
            Some(last) if words[last] == "-d" && self.target.command.first().is_some_and(is_duration) => {
                words[last] = "--duration".into();
                Self::parse_from(words)
            }
            _ => self,
        }
    }

    fn events(&self, whole_cpus: bool) -> Result<Vec<Event>> {
        let defaults = [if whole_cpus { "cpu-clock" } else { "task-clock" }, DETAILS[0]];
        let defaults = defaults.into_iter().filter(|_| self.event.is_empty() && !self.null);
        let details = DETAILS.into_iter().skip(1).take(self.detailed.into());
        let lists = self.event.iter().map(String::as_str).chain(defaults).chain(details);
        Ok(lists.map(Event::parse_list).collect::<Result<Vec<_>>>()?.concat())
    }
}

pub fn run(args: StatArgs) -> Result<ExitCode> {
    let args = args.with_duration_recognised();
    let target = match args.target.check()? {
        Target::Name(_) => bail!(Failure::Usage("stat cannot follow a name. Use -p $(pgrep -d, NAME)".into())),
        Target::Command if args.cpu.is_some() => Target::Everything,
        target => target,
    };
    let whole_cpus = matches!(target, Target::Everything | Target::Cgroup { .. });
    if args.no_aggr && !whole_cpus {
        bail!(Failure::Usage("-A keeps CPUs apart, so it needs -a, -C or --cgroup".into()));
    }
    let invoker = Invoker::detect();
    let stat = Stat {
        events: args.events(whole_cpus)?,
        user: args.target.user(&invoker),
        inheritance: Inheritance::keep(),
        target,
        args: &args,
    };
    let output = args.output.check(invoker, !args.target.command.is_empty())?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(stat.repeat(output))
}

struct Stat<'a> {
    args: &'a StatArgs,
    target: Target,
    events: Vec<Event>,
    user: Invoker,
    inheritance: Inheritance,
}

impl Stat<'_> {
    /// A signal ends the repeats. The run that it cut counts only if it is the first.
    async fn repeat(&self, mut output: StatOutput) -> Result<ExitCode> {
        let mut signals = Signals::handle()?;
        let title = match (&self.target, &self.args.cpu) {
            (Target::Everything, Some(cpus)) => format!("CPUs {cpus}"),
            (target, _) => target::title(target, &self.args.target.command),
        };
        let mut counts = Counts { target: title, ..Counts::default() };
        let mut code = ExitCode::SUCCESS;
        for _ in 0..self.args.repeat {
            let spent = children_cpu_time();
            let (mut counters, mut child) = self.start()?;
            counts.notes = std::mem::take(&mut counters.notes);
            let (mut run, end) = self.watch(&mut counters, &mut child, &mut signals, &counts, &mut output).await?;
            let is_cut = matches!(end, End::Signal(_));
            if matches!(end, End::Command(_)) && self.target == Target::Command {
                let now = children_cpu_time();
                run.cpu_time = Some([0, 1].map(|part| now[part].saturating_sub(spent[part])));
            }
            if let Some(child) = &mut child {
                let ended = end_command(child, end, &mut counts.notes).await?;
                code = if code == ExitCode::SUCCESS { ended } else { code };
            }
            if !is_cut || counts.runs.is_empty() {
                counts.runs.push(run);
            }
            if is_cut {
                break;
            }
        }
        output.finish(&counts, self.args.interval_print.is_some())?;
        Ok(code)
    }

    fn start(&self) -> Result<(Counters, Option<Child>)> {
        let (words, follows_children) = (&self.args.target.command, !self.args.target.no_inherit);
        let is_inherited = matches!(self.target, Target::Command | Target::Processes(_));
        ensure!(
            follows_children || !is_inherited || Tasks::can_leave_out_children(),
            "`stat -i` needs Linux 5.13 or later. Leave out -i, and children are counted too"
        );
        let prepare = || command::prepare(words, self.user.clone(), self.inheritance);
        let on_cpus = |cgroup: Option<PathBuf>| -> Result<Scope> {
            let online = crate::sources::online_cpus;
            let cpus = self.args.cpu.as_deref().map_or_else(online, target::parse_cpus)?;
            let cpus = std::collections::BTreeSet::from_iter(cpus).into_iter().map(|cpu| cpu as usize).collect();
            Ok(Scope::Cpus { cpus, cgroup: cgroup.map(File::open).transpose()?, apart: self.args.no_aggr })
        };
        let scope = match &self.target {
            Target::Command => {
                let count =
                    |pid| Counters::start(&self.events, &Scope::Tasks(Tasks::at_exec(Tid(pid), follows_children)));
                let (child, counters) = command::spawn_after(prepare(), words, count)?;
                return Ok((counters, Some(child)));
            }
            Target::Processes(pids) => Scope::Tasks(Tasks::processes(pids, follows_children)?),
            Target::Threads(tids) => Scope::Tasks(Tasks::threads(tids)?),
            Target::Cgroup { folder, .. } => on_cpus(Some(folder.clone()))?,
            Target::Name(_) | Target::Everything => on_cpus(None)?,
        };
        let counters = Counters::start(&self.events, &scope)?;
        let spawn = || command::started(tokio::process::Command::from(prepare()).spawn(), words);
        Ok((counters, (!words.is_empty()).then(spawn).transpose()?))
    }

    async fn watch(
        &self,
        counters: &mut Counters,
        child: &mut Option<Child>,
        signals: &mut Signals,
        outline: &Counts,
        output: &mut StatOutput,
    ) -> Result<(Run, End)> {
        let every = |period| interval_at(Instant::now() + period, period);
        let deadline = self.args.duration.map(|duration| Instant::now() + duration);
        let mut intervals = self.args.interval_print.map(|ms| every(Duration::from_millis(ms.into())));
        intervals.iter_mut().for_each(|it| it.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Skip));
        let mut polls = matches!(self.target, Target::Processes(_) | Target::Threads(_)).then(|| every(POLL));
        let mut last = Run::default();
        loop {
            let end = tokio::select! {
                biased;
                signal = signals.next() => Some(End::Signal(signal)),
                status = or_never(child.as_mut().map(Child::wait)) => Some(End::Command(status?)),
                () = or_never(deadline.map(tokio::time::sleep_until)) => Some(End::Planned),
                _ = or_never(intervals.as_mut().map(|intervals| intervals.tick())) => None,
                _ = or_never(polls.as_mut().map(|polls| polls.tick())) => match self.target.has_ended() {
                    true => Some(End::Planned),
                    false => continue,
                },
            };
            let run = counters.read()?;
            let counts = || Counts { runs: vec![run.since(&last)], ..outline.clone() };
            let has_reader = intervals.is_none() || output.interval(&counts(), run.elapsed)?;
            match end.or((!has_reader && self.target != Target::Command).then_some(End::Planned)) {
                Some(end) => return Ok((run, end)),
                None => last = run,
            }
        }
    }
}

/// The user and the system time of all commands that have ended.
fn children_cpu_time() -> [Duration; 2] {
    // SAFETY: all zeros are a valid `rusage`, and the call only writes it.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
        usage
    };
    [usage.ru_utime, usage.ru_stime].map(|time| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000))
}
