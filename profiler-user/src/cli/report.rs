//! `bprof report`: a saved profile again, as text, in the terminal browser, or in any format.

use std::io::{self, IsTerminal};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::ExitCode;

use super::failure::Failure;
use super::input::{self, InputArgs};
use super::output::OutputArgs;
use super::terminal::Terminal;
use crate::process::Invoker;
use crate::views::summary::functions::Order;
use crate::views::summary::groups::GroupBy;

#[derive(clap::Args)]
pub struct ReportArgs {
    /// pprof, folded stacks, perf.data or `perf script` text; `-` is standard input [default: the newest bprof-*.pb.gz]
    file: Option<PathBuf>,
    /// The same, as perf spells it
    #[arg(short, long, value_name = "FILE", conflicts_with = "file")]
    input: Option<PathBuf>,
    /// Print every row as text, even on a terminal
    #[arg(long)]
    stdio: bool,
    /// Rank by self or children; or add up by comm, pid, tid, dso and symbol, as in --sort comm,dso
    #[arg(short, long, value_name = "KEYS", value_delimiter = ',')]
    sort: Vec<SortKey>,
    /// Rank functions by their total, with all that they call
    #[arg(long, overrides_with = "no_children")]
    children: bool,
    /// Rank functions by their own weight (the default)
    #[arg(long)]
    no_children: bool,
    /// Keep only processes or threads of these names
    #[arg(short, long, alias = "comm", value_name = "NAMES", value_delimiter = ',')]
    comms: Vec<String>,
    /// Keep only samples whose innermost frame is in these modules
    #[arg(short, long, value_name = "NAMES", value_delimiter = ',')]
    dsos: Vec<String>,
    /// Keep only samples whose innermost frame is one of these functions
    #[arg(short = 'S', long, value_name = "NAMES", value_delimiter = ',')]
    symbols: Vec<String>,
    #[command(flatten)]
    source: InputArgs,
    #[command(flatten)]
    outputs: OutputArgs,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum SortKey {
    #[value(name = "self", alias = "overhead")]
    Own,
    #[value(alias = "total", alias = "overhead_children")]
    Children,
    Comm,
    Pid,
    Tid,
    #[value(alias = "module")]
    Dso,
    #[value(alias = "sym", alias = "function")]
    Symbol,
}

impl SortKey {
    fn group(self) -> Option<GroupBy> {
        match self {
            Self::Own | Self::Children => None,
            Self::Comm => Some(GroupBy::Command),
            Self::Pid => Some(GroupBy::Process),
            Self::Tid => Some(GroupBy::Thread),
            Self::Dso => Some(GroupBy::Module),
            Self::Symbol => Some(GroupBy::Function),
        }
    }
}

pub fn run(args: ReportArgs) -> anyhow::Result<ExitCode> {
    let invoker = Invoker::detect();
    let mut outputs = args.outputs.check_named(&invoker)?;
    (outputs.filter.comms, outputs.filter.dsos, outputs.filter.symbols) = (args.comms, args.dsos, args.symbols);
    if args.children || args.sort.contains(&SortKey::Children) {
        outputs.summary.order = Order::Total;
    }
    outputs.summary.groups = args.sort.iter().filter_map(|key| key.group()).collect();
    let path = input::choose(args.file.or(args.input), &invoker)?;
    let file_id =
        |path: &PathBuf| path.metadata().ok().filter(|file| file.is_file()).map(|file| (file.dev(), file.ino()));
    if file_id(&path).is_some_and(|input| outputs.files.iter().any(|(output, _)| file_id(output) == Some(input))) {
        anyhow::bail!(Failure::Usage(format!(
            "-o would overwrite {}, which is the input. Name another file",
            path.display()
        )));
    }
    let profile = args.source.load(&path, &invoker)?;

    if outputs.files.is_empty() && !args.stdio && io::stdout().is_terminal() {
        Terminal::open(&outputs, args.source.symbols(false)?)?.browse(&profile, None)?;
    } else {
        outputs.summary.whole = args.stdio || outputs.files.is_empty();
        outputs.convert(&profile)?;
    }
    Ok(ExitCode::SUCCESS)
}
