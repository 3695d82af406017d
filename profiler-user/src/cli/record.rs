//! `oncpu`, `offcpu`, `wall` and `syscalls`: record until something ends the recording, then deliver the profile.

use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};
use tokio::process::Child;
use tokio::signal::unix::{SignalKind, signal};

use super::command::{self, Inheritance};
use super::ending::{End, Signals, end_command, or_never};
use super::failure::{self, Failure};
use super::output::OutputArgs;
use super::plan::{self, CallArgs, Draft, EventArgs, RateArgs, StackArgs, WaitArgs};
use super::target::TargetArgs;
use crate::engine::{Keep, POLL, Request, Session};
use crate::process::{self, Invoker};
use crate::profile::Mode;
use crate::sources::{Filters, Plan, Target};

#[derive(clap::Args)]
pub struct RecordArgs {
    #[command(flatten)]
    target: TargetArgs,
    /// Stop after this long, as in 30, 1.5, 500ms or 2m [default: when the target ends, or at Ctrl-C]
    #[arg(short, long, value_parser = plan::parse_duration, help_heading = "What to profile")]
    duration: Option<Duration>,
    /// Keep only the last part, in flat memory. The signal USR1 writes that out, and the recording goes on
    #[arg(long, value_name = "DURATION", value_parser = parse_length, help_heading = "What to profile")]
    last: Option<Duration>,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    stacks: StackArgs,
}

#[derive(clap::Args)]
pub struct StallArgs {
    /// Stop just after the first stall of this length, as in 200ms. Without --last, the last minute is kept
    #[arg(long, value_name = "DURATION", value_parser = parse_length, help_heading = "What to profile")]
    #[arg(conflicts_with_all = ["state", "min", "max"])]
    until_stall: Option<Duration>,
}

#[derive(clap::Subcommand)]
pub enum Recording {
    /// Where does the CPU time go?
    #[command(visible_alias = "record")]
    Oncpu {
        #[command(flatten)]
        common: RecordArgs,
        #[command(flatten)]
        rate: RateArgs,
        #[command(flatten)]
        event: EventArgs,
    },
    /// Where do threads wait, why, and who wakes them?
    Offcpu {
        #[command(flatten)]
        common: RecordArgs,
        #[command(flatten)]
        stall: StallArgs,
        #[command(flatten)]
        waits: WaitArgs,
    },
    /// Both in one picture: running + runnable + blocked = elapsed, for each thread
    Wall {
        #[command(flatten)]
        common: RecordArgs,
        #[command(flatten)]
        stall: StallArgs,
        #[command(flatten)]
        rate: RateArgs,
        #[command(flatten)]
        waits: WaitArgs,
    },
    /// Which system calls are slow or fail, and from where?
    Syscalls {
        #[command(flatten)]
        common: RecordArgs,
        #[command(flatten)]
        calls: CallArgs,
    },
}

pub fn run(recording: Recording) -> Result<ExitCode> {
    let draft = |mode, common: &RecordArgs| Draft::new(mode, &common.target, &common.stacks);
    let until_stall = match &recording {
        Recording::Offcpu { stall, .. } | Recording::Wall { stall, .. } => stall.until_stall,
        _ => None,
    };
    let (draft, common) = match recording {
        Recording::Oncpu { common, rate, event } => (draft(Mode::OnCpu, &common)?.sample(&rate, &event)?, common),
        Recording::Offcpu { common, waits, .. } => (draft(Mode::OffCpu, &common)?.filter_waits(&waits)?, common),
        Recording::Wall { common, rate, waits, .. } => {
            (draft(Mode::Wall, &common)?.sample(&rate, &EventArgs::default())?.filter_waits(&waits)?, common)
        }
        Recording::Syscalls { common, calls } => (draft(Mode::Syscalls, &common)?.filter_calls(&calls)?, common),
    };
    let (keep, inheritance) = (keep(common.last, until_stall)?, Inheritance::keep());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(record(draft.finish(), common, keep, inheritance))
}

fn parse_length(text: &str) -> Result<Duration, String> {
    let length = plan::parse_duration(text)?;
    (length >= Duration::from_millis(1)).then_some(length).ok_or("it has to be at least 1ms".into())
}

fn keep(last: Option<Duration>, until_stall: Option<Duration>) -> Result<Keep, Failure> {
    let Some(stall) = until_stall else { return Ok(Keep { last, until_stall }) };
    // A stall is noticed up to a window after its end.
    let least = 2 * stall + Duration::from_millis(800);
    if last.is_some_and(|last| last < least) {
        return Err(Failure::Usage(format!("--last is too short to hold such a stall: give it at least {least:?}")));
    }
    Ok(Keep { last: last.or(Some(Duration::from_secs(60).max(4 * stall))), until_stall })
}

async fn record(request: Request, args: RecordArgs, keep: Keep, inheritance: Inheritance) -> Result<ExitCode> {
    let invoker = Invoker::detect();
    let outputs = args.output.check(&invoker)?;
    let mut signals = Signals::handle()?;
    let mut save_signal = signal(SignalKind::user_defined1())?;
    let words = &args.target.command;
    let (title, why_empty) = (request.title.clone(), why_empty(&request.plan));
    let shares_terminal = request.plan.target == Target::Command;
    let mut session = Session::start(request)?;
    let mut keeper = session.keeper(keep);

    let deadline = args.duration.map(|duration| (session.began() + duration).into());
    let progress = progress(&title, args.duration, keep, shares_terminal);
    let user = args.target.user(&invoker);
    let start = || tokio::process::Command::from(command::prepare(words, user, inheritance)).spawn();
    let mut child = (!words.is_empty()).then(|| command::started(start(), words)).transpose()?;

    let (mut failures, mut has_failed, mut window_began) = (Vec::new(), false, session.began());
    let end = loop {
        let must_save = tokio::select! {
            biased;
            status = or_never(child.as_mut().map(Child::wait)) => break End::Command(status?),
            signal = signals.next() => break End::Signal(signal),
            () = or_never(deadline.map(tokio::time::sleep_until)) => break End::Planned,
            _ = save_signal.recv() => true,
            () = tokio::time::sleep(POLL) => false,
        };
        let ends_window = must_save || keeper.window_length().is_some_and(|length| window_began.elapsed() >= length);
        match session.check().and_then(|()| ends_window.then(|| session.take_window()).transpose()) {
            Ok(window) => window.into_iter().for_each(|window| keeper.add(window)),
            Err(error) => {
                failures.push(format!("The recording ended early: {error:#}."));
                break End::Planned;
            }
        }
        window_began = if ends_window { Instant::now() } else { window_began };
        if must_save
            && let Err(error) = progress.suspend(|| outputs.deliver_meanwhile(&keeper.profile(), shares_terminal))
        {
            has_failed = true;
            failure::report(error);
        }
        if session.has_target_ended() || ends_window && keeper.has_stalled() {
            break End::Planned;
        }
        progress.set_position(session.stacks_taken());
    };
    progress.finish_and_clear();
    process::keep_no_large_blocks();
    match session.finish() {
        Ok(window) => keeper.add(window),
        Err(error) if keeper.is_empty() => {
            if let Some(child) = &mut child {
                end_command(child, end, &mut Vec::new()).await?;
            }
            return Err(failures.into_iter().fold(error, anyhow::Error::context));
        }
        Err(error) => failures.push(format!("The end of the recording is missing: {error:#}.")),
    }
    let mut profile = keeper.into_profile(shares_terminal && matches!(end, End::Command(_)));
    has_failed |= !failures.is_empty();
    profile.notes.extend(failures);
    if profile.samples.is_empty() && profile.syscalls.is_empty() {
        profile.notes.push(why_empty);
    }

    let code = match &mut child {
        Some(child) => end_command(child, end, &mut profile.notes).await?,
        None => ExitCode::SUCCESS,
    };
    outputs.deliver(&profile, child.is_some())?;
    // Freeing a large profile piece by piece would only delay the exit.
    std::mem::forget(profile);
    Ok(if has_failed { ExitCode::FAILURE } else { code })
}

/// A line that is redrawn would garble the output of a command, so that gets one that stands still.
fn progress(title: &str, duration: Option<Duration>, keep: Keep, shares_terminal: bool) -> ProgressBar {
    let until = duration.map_or("Ctrl-C ends it".to_owned(), |duration| format!("for {duration:?}"));
    let stall = keep.until_stall.map(|stall| format!(", or a stall of {stall:?}")).unwrap_or_default();
    let last = keep.last.map(|last| format!("; `kill -USR1 {}` saves the last {last:?}", std::process::id()));
    let message = format!("recording {} ({until}{stall}{})", title.escape_debug(), last.unwrap_or_default());
    if shares_terminal && io::stderr().is_terminal() {
        eprintln!("bprof: {message}");
    }
    let line = if shares_terminal { ProgressBar::hidden() } else { ProgressBar::new_spinner() };
    let style = ProgressStyle::with_template("{spinner} {msg}: {elapsed}, {human_pos} stacks");
    line.with_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner())).with_message(message)
}

fn why_empty(plan: &Plan) -> String {
    let absent = match &plan.target {
        Target::Name(name) => format!("Perhaps no process is named {name}: `ps -eo comm` lists the names. "),
        Target::Cgroup { .. } => "Perhaps the cgroup has no process. ".to_owned(),
        _ => String::new(),
    };
    absent
        + match (plan.mode, &plan.sampling) {
            (Mode::OnCpu, Some(sampling)) if !sampling.event.is_clock() => "The event may be too rare: try -c 1.",
            (Mode::OnCpu, _) => {
                "A target that only waits uses no CPU: try `bprof offcpu`. For one that ends very soon, raise -F."
            }
            _ if plan.filters != Filters::default() => "The filters may have left nothing.",
            _ => "A target that never waits and makes no system call shows in `bprof oncpu`.",
        }
}
