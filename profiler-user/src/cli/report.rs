//! `bprof report`: a saved profile again, as text, in the terminal browser, or in any format.

use std::collections::BTreeSet;
use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;

use super::failure::Failure;
use super::input::{self, InputArgs};
use super::moment::RangeArgs;
use super::output::OutputArgs;
use super::plan::WaitArgs;
use super::several;
use super::terminal::Terminal;
use crate::process::Invoker;
use crate::profile::analysis::Filter;
use crate::profile::{Profile, State, labels};
use crate::views::summary::functions::Order;
use crate::views::summary::groups::GroupBy;

#[derive(clap::Args)]
pub struct ReportArgs {
    /// pprof, folded stacks, perf.data or `perf script` text; `-` is standard input. Several files, or the agent's
    /// folders, are added up [default: the newest bprof-*.pb.gz]
    file: Vec<PathBuf>,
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
    /// Keep only what the agent has given this label, as in service.name=postgresql. Can be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = super::agent::parse_label)]
    label: Vec<(String, String)>,
    #[command(flatten)]
    range: RangeArgs,
    #[command(flatten)]
    waits: WaitArgs,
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
    ((outputs.filter.min, outputs.filter.max), outputs.filter.states) = (args.waits.length.check()?, args.waits.state);
    if args.children || args.sort.contains(&SortKey::Children) {
        outputs.summary.order = Order::Total;
    }
    outputs.summary.groups = args.sort.iter().filter_map(|key| key.group()).collect();
    outputs.filter.labels = args.label;
    let paths = if args.file.is_empty() { vec![input::choose(args.input, &invoker)?] } else { args.file };
    outputs.check_against(&paths)?;
    let [(profile, time)] = several::load(&paths, [args.range], &args.source, &invoker)?;
    check_waits(&outputs.filter, &profile)?;
    check_labels(&outputs.filter, &profile)?;
    outputs.filter.time = time;

    if outputs.files.is_empty() && !args.stdio && io::stdout().is_terminal() {
        Terminal::open(&outputs, args.source.symbols(false)?)?.browse(&profile, None)?;
    } else {
        outputs.summary.whole = args.stdio || outputs.files.is_empty();
        outputs.convert(&profile)?;
    }
    Ok(ExitCode::SUCCESS)
}

pub(super) fn check_labels(filter: &Filter, profile: &Profile) -> Result<(), Failure> {
    for (key, value) in &filter.labels {
        let values = BTreeSet::from_iter(profile.labels.iter().filter_map(|labels| labels::get(labels, key)));
        if !values.contains(&**value) {
            let keys = BTreeSet::from_iter(profile.labels.iter().flat_map(|labels| labels.keys().map(String::as_str)));
            let list = |all: BTreeSet<&str>| Vec::from_iter(all.into_iter().take(30)).join(", ");
            return Err(Failure::Usage(match (keys.is_empty(), values.is_empty()) {
                (true, _) => "--label is for the windows of `bprof agent`, and this profile has no labels".into(),
                (false, true) => format!("--label {key}: nothing has that label. There are: {}", list(keys)),
                (false, false) => format!("--label {key}={value}: nothing has that value. There are: {}", list(values)),
            }));
        }
    }
    Ok(())
}

/// Whether the profile holds what `--state`, `--min` and `--max` ask about.
fn check_waits(filter: &Filter, profile: &Profile) -> Result<(), Failure> {
    let has_limits = filter.min.or(filter.max).is_some();
    let mut waits = profile.samples.iter().filter(|sample| sample.state != State::Running);
    let lacks_lengths = waits.any(|it| it.lengths.is_none() && (it.count > 1 || it.cause.is_some()));
    Err(Failure::Usage(if !filter.states.is_empty() && !profile.has_waits() {
        "--state picks waits, and this profile has none: record with `bprof wall`".into()
    } else if has_limits && profile.has_only_stacks() {
        "--min and --max pick waits or calls, and this profile has none: record with `bprof wall`".into()
    } else if has_limits && lacks_lengths && !profile.has_time_axis() {
        "this profile does not hold the lengths of its waits or calls: record it anew".into()
    } else {
        return Ok(());
    }))
}
