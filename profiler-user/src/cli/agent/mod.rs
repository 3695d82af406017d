//! `bprof agent`: records all the time, and makes a profile of each interval, for a folder and for backends.

mod backends;
mod log;
mod saver;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use ::log::{error, info};
use anyhow::{Result, bail};
use bytesize::ByteSize;

use self::backends::BackendArgs;
pub(super) use self::backends::parse_label;
use self::saver::Saver;
use super::ending::Signals;
use super::failure::Failure;
use super::plan::{self, Draft, EventArgs, RateArgs, StackArgs};
use super::target::TargetArgs;
use crate::engine::Session;
use crate::process::Invoker;
use crate::profile::{Labels, Mode};
use crate::sources::most_hertz;

pub(super) const FOLDER: &str = "bprof-windows";
/// Each is half of the one before.
const WAIT_RATES: [&str; 4] = ["1000", "500", "250", "125"];
const HERTZ: u64 = 19;
/// How often it looks whether the target has ended, the recording has failed or the window is crowded.
const CHECK: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[command(mut_arg("command", |arg| arg.hide(true)), mut_arg("as_root", |arg| arg.hide(true)))]
#[command(mut_arg("all", |arg| arg.help("Every process; the default without another target")))]
#[command(mut_arg("freq", |arg| arg.help("Samples a second on each CPU [default: 19]")))]
pub struct AgentArgs {
    /// What to record: wall has the waits and their causes too
    #[arg(short, long, default_value = "wall")]
    mode: AgentMode,
    /// The length of a window, from 0.1 s to 5 minutes
    #[arg(long, default_value = "10s", value_name = "DURATION", value_parser = parse_interval)]
    interval: Duration,
    /// Stop after this long [default: at TERM or Ctrl-C, or when the target ends]
    #[arg(short, long, value_parser = plan::parse_duration)]
    duration: Option<Duration>,
    /// Keep the windows in this folder, for `bprof report` [default: bprof-windows, unless there is a backend]
    #[arg(long)]
    dir: Option<PathBuf>,
    /// The most disk for the windows, and again for each backend's unsent requests. The oldest go first
    #[arg(long, default_value = "1GB", value_name = "SIZE", value_parser = parse_size)]
    keep: ByteSize,
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    backends: BackendArgs,
    #[command(flatten)]
    rate: RateArgs,
    /// Stacks of waits a second on each CPU. Beyond that, short waits are sampled: totals and waits over 34 ms stay exact
    #[arg(long, value_name = "HZ", default_value = "125", value_parser = WAIT_RATES, help_heading = "Sampling")]
    wait_rate: String,
    #[command(flatten)]
    stacks: StackArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum AgentMode {
    Wall,
    Oncpu,
}

fn parse_interval(text: &str) -> Result<Duration, String> {
    let (interval, allowed) = (plan::parse_duration(text)?, Duration::from_millis(100)..=Duration::from_secs(300));
    allowed.contains(&interval).then_some(interval).ok_or("it has to be from 100ms to 5m".into())
}

/// A bare number, or one that is meant as a time, would have all old windows deleted.
fn parse_size(text: &str) -> Result<ByteSize, &'static str> {
    let is_size = text.ends_with(['B', 'b', 'K', 'k', 'M', 'G', 'g', 'T', 't', 'i']);
    text.parse().ok().filter(|size: &ByteSize| is_size && size.0 > 0).ok_or("a size looks like 500MB or 2GB")
}

pub fn run(args: AgentArgs) -> Result<ExitCode> {
    if let Some(word) = args.target.command.first() {
        bail!(Failure::Usage(format!(
            "agent starts no command, such as {}: give it -p PID, or no target",
            word.display()
        )));
    }
    let mode = match args.mode {
        AgentMode::Wall => Mode::Wall,
        AgentMode::Oncpu => Mode::OnCpu,
    };
    let rate = RateArgs { freq: args.rate.freq.or(Some(HERTZ.min(most_hertz()))) };
    let mut request = Draft::new(mode, &args.target, &args.stacks)?.sample(&rate, &EventArgs::default())?.finish();
    request.plan.rate_halvings = WAIT_RATES.iter().take_while(|rate| **rate != args.wait_rate).count() as u8;
    let (invoker, labels) = (Invoker::detect(), args.backends.labels()?);
    let backends = invoker.act(|| args.backends.backends())?;
    let (keeps_windows, folder) =
        (args.dir.is_some() || backends.is_empty(), args.dir.clone().unwrap_or(FOLDER.into()));
    let places = keeps_windows.then(|| format!("{} (at most {})", folder.display(), args.keep.display().si()));
    let places = Vec::from_iter(places.into_iter().chain(backends.iter().map(|backend| backend.name()))).join(" and ");
    let greeting =
        format!("recording {} ({}, windows of {:?}) into {places}", request.title, mode.name(), args.interval);

    log::start();
    super::command::Inheritance::keep();
    let (most_bytes, sends_idle) = (args.keep.0, args.backends.idle);
    let saver = Saver::start(saver::Settings { folder, keeps_windows, most_bytes, backends, sends_idle }, invoker)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let recorded = runtime.block_on(async {
        let (signals, session) = (Signals::handle()?, Session::start(request)?);
        info!("{greeting}");
        anyhow::Ok(record(session, signals, &args, labels, &saver).await)
    })?;
    let failures = Vec::from_iter([recorded, saver.finish()].into_iter().filter_map(Result::err));
    ::log::logger().flush();
    failures.iter().for_each(|failure| error!("{failure:#}"));
    Ok(if failures.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

async fn record(
    mut session: Session,
    mut signals: Signals,
    args: &AgentArgs,
    labels: Labels,
    saver: &Saver,
) -> Result<()> {
    let (mut report, end) = (session.window_report(labels), args.duration.map(|duration| session.began() + duration));
    let mut edge = session.began() + args.interval;
    let outcome = loop {
        let due = end.unwrap_or(edge).min(edge).min(Instant::now() + CHECK);
        tokio::select! {
            biased;
            _ = signals.next() => break Ok("as it was told to"),
            () = tokio::time::sleep_until(due.into()) => {}
        }
        if end.is_some_and(|end| end <= Instant::now()) {
            break Ok("as its time is up");
        } else if session.has_target_ended() {
            break Ok("as the target has ended");
        } else if let Err(error) = session.check() {
            break Err(error);
        } else if edge <= Instant::now() {
            saver.add(report.profile(session.take_window()?))?;
            // After a delay, as for the first names, windows get longer and do not pile up.
            edge = (edge + args.interval).max(Instant::now() + args.interval / 2);
        } else if session.is_window_crowded() {
            report.add_part(session.take_window()?);
        }
    };
    outcome.iter().for_each(|why| info!("stopping, {why}"));
    let saved = session.finish().and_then(|window| saver.add(report.profile(window)));
    outcome.and(saved)
}
