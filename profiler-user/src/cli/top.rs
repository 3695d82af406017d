//! `bprof top`: the browser, live.

use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use super::failure::Failure;
use super::output::{OutputArgs, Outputs};
use super::plan::{self, Draft, EventArgs, RateArgs, StackArgs};
use super::target::TargetArgs;
use super::terminal::{End, Terminal};
use crate::engine::{Live, Request, Snapshot};
use crate::process::Invoker;
use crate::profile::Mode;
use crate::profile::analysis::Side;
use crate::views::page::{self, Block};
use crate::views::summary::summary;

/// The first screen should not wait for a whole refresh.
const FIRST_REFRESH: Duration = Duration::from_millis(300);
const FASTEST_REFRESH: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
#[command(mut_arg("output", |arg| arg.help("The files that `s` saves [default: bprof-MODE-DATE-TIME.svg and .pb.gz]")))]
#[command(mut_arg("command", |arg| arg.hide(true)), mut_arg("as_root", |arg| arg.hide(true)))]
pub struct TopArgs {
    /// What to show first; `m` goes on to the next
    #[arg(short, long, default_value = "oncpu")]
    mode: LiveMode,
    /// The time between refreshes, as in 2 or 500ms
    #[arg(short, long, default_value = "1", value_name = "DURATION", value_parser = plan::parse_duration)]
    delay: Duration,
    /// Leave out the CPU samples that fell in the kernel
    #[arg(short = 'K', long, alias = "hide_kernel_symbols", conflicts_with = "hide_user_symbols")]
    hide_kernel_symbols: bool,
    /// Leave out the CPU samples that fell in user code
    #[arg(short = 'U', long, alias = "hide_user_symbols")]
    hide_user_symbols: bool,
    /// Print the summary at each refresh, as is done when the output is no terminal
    #[arg(long)]
    stdio: bool,
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    rate: RateArgs,
    #[command(flatten)]
    event: EventArgs,
    #[command(flatten)]
    stacks: StackArgs,
    #[command(flatten)]
    outputs: OutputArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum LiveMode {
    Oncpu,
    Offcpu,
    Wall,
    Syscalls,
}

impl LiveMode {
    fn next(self) -> Self {
        [Self::Offcpu, Self::Wall, Self::Syscalls, Self::Oncpu][self as usize]
    }
}

impl TopArgs {
    fn request(&self, mode: LiveMode) -> Result<Request> {
        let draft = |mode| Draft::new(mode, &self.target, &self.stacks);
        let draft = match mode {
            LiveMode::Oncpu => draft(Mode::OnCpu)?.sample(&self.rate, &self.event),
            LiveMode::Offcpu => draft(Mode::OffCpu),
            LiveMode::Wall => draft(Mode::Wall)?.sample(&self.rate, &EventArgs::default()),
            LiveMode::Syscalls => draft(Mode::Syscalls),
        };
        draft.map(Draft::finish)
    }
}

pub fn run(args: TopArgs) -> Result<ExitCode> {
    if let Some(word) = args.target.command.first() {
        bail!(Failure::Usage(format!(
            "top starts no command, such as {}: give it -p PID, and pick what to show with --mode",
            word.display()
        )));
    }
    if !matches!(args.mode, LiveMode::Oncpu)
        && (args.event.event.is_some() || args.event.count.is_some() || args.event.cpu.is_some())
    {
        bail!(Failure::Usage("-e, -c and -C are for --mode oncpu".into()));
    }
    let mut outputs = args.outputs.clone().check_named(&Invoker::detect())?;
    outputs.filter.hidden =
        args.hide_kernel_symbols.then_some(Side::Kernel).or(args.hide_user_symbols.then_some(Side::User));
    let delay = args.delay.max(FASTEST_REFRESH);
    let request = args.request(args.mode)?;
    let symbols = plan::symbol_options(&request.symbols.debug_dirs, false)?;
    super::command::Inheritance::keep();
    let live = Live::start(request)?;
    if args.stdio || !io::stdout().is_terminal() {
        print(&live, &outputs, delay)?;
    } else {
        browse(&args, live, &mut Terminal::open(&outputs, symbols)?, delay)?;
    }
    Ok(ExitCode::SUCCESS)
}

fn print(live: &Live, outputs: &Outputs, delay: Duration) -> Result<()> {
    use io::Write;
    loop {
        thread::sleep(delay);
        let Snapshot { profile, has_target_ended } = live.snapshot()?;
        let profile = outputs.filter.apply(&profile, outputs.view);
        let mut blocks = summary(&profile.analyse(outputs.keep_idle), &outputs.summary);
        blocks.push(Block::Space);
        // A closed pipe ends it, as with `| head`.
        io::stdout().write_all(page::render(&blocks, page::WIDTH, false).as_bytes())?;
        if has_target_ended {
            return Ok(());
        }
    }
}

fn browse(args: &TopArgs, mut live: Live, terminal: &mut Terminal, delay: Duration) -> Result<()> {
    let (mut shown, mut mode, mut wait) = (args.mode, args.mode, FIRST_REFRESH.min(delay));
    loop {
        let Snapshot { profile, has_target_ended } = live.snapshot()?;
        terminal.set_live(!has_target_ended);
        let refresh = (!has_target_ended).then(|| Instant::now() + std::mem::replace(&mut wait, delay));
        match terminal.browse(&profile, refresh)? {
            End::Quit => return Ok(()),
            End::Refresh => continue,
            End::Reset => mode = shown,
            End::NextMode => mode = mode.next(),
        }
        // If the target has gone meanwhile, the recording that there is stays on the screen.
        match args.request(mode).and_then(Live::start) {
            Ok(anew) => (live, shown, wait) = (anew, mode, FIRST_REFRESH.min(delay)),
            Err(error) => terminal.say(format!("{error:#}")),
        }
    }
}
