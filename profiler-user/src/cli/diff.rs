//! `bprof diff`: what changed between two profiles.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::slice::from_ref;

use anyhow::{Context, bail, ensure};

use super::console::Console;
use super::destination;
use super::failure::Failure;
use super::input::InputArgs;
use super::moment::RangeArgs;
use super::output::{Format, OutputArgs};
use super::several;
use crate::process::Invoker;
use crate::profile::analysis::Filter;
use crate::views::diff::{Diff, Normalisation};
use crate::views::page::{self, Block};

#[derive(clap::Args)]
#[command(mut_arg("output", |arg| arg.help("Write this file: .svg for the differential flame graph, .json or .txt")))]
#[command(mut_arg("format", |arg| arg.hide_possible_values(true).help("The format of standard output, and of files whose ending names none: svg, json or txt")))]
#[command(mut_arg("histogram", |arg| arg.hide(true)))]
pub struct DiffArgs {
    /// The profile before: any file or folder that `report` reads
    old: PathBuf,
    /// The profile after. Leave it out to compare two times of the first
    new: Option<PathBuf>,
    /// Only this time of the profile before, as in 02:10..02:15. Each end is as for `report --from`
    #[arg(long, value_name = "FROM..TO", value_parser = RangeArgs::parse, allow_hyphen_values = true)]
    old_time: Option<RangeArgs>,
    /// Only this time of the profile after
    #[arg(long, value_name = "FROM..TO", value_parser = RangeArgs::parse, allow_hyphen_values = true)]
    new_time: Option<RangeArgs>,
    /// Keep only what the agent has given this label, as in service.name=postgresql. Can be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = super::agent::parse_label)]
    label: Vec<(String, String)>,
    /// How to make runs of different length comparable [default: none for two commands that ran to their end, else duration if both have one, else total]
    #[arg(long, alias = "normalise", value_name = "BY")]
    normalize: Option<Normalisation>,
    /// Exit with 3 if the total, or a function with 1% of it, has grown by more than this and beyond the sampling's noise, as in 20%. Waits for a CPU count only in the total
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    fail_above: Option<f64>,
    #[command(flatten)]
    source: InputArgs,
    #[command(flatten)]
    outputs: OutputArgs,
}

const GROWN: u8 = 3;

fn parse_percent(text: &str) -> Result<f64, &'static str> {
    let percent = text.strip_suffix('%').and_then(|number| number.trim_end().parse().ok());
    percent
        .filter(|percent: &f64| percent.is_finite() && *percent >= 0.0)
        .ok_or("give a percentage with its sign, as in 20%")
}

pub fn run(args: DiffArgs) -> anyhow::Result<ExitCode> {
    if args.new.is_none() && args.old_time.and(args.new_time).is_none() {
        bail!(Failure::Usage("name a second profile, or give both --old-time and --new-time".into()));
    }
    let invoker = Invoker::detect();
    let outputs = args.outputs.check_named(&invoker)?;
    if let Some((path, _)) =
        outputs.files.iter().find(|(_, format)| !matches!(format, Format::Svg | Format::Json | Format::Txt))
    {
        bail!(Failure::Usage(format!("-o {}: a difference is written as .svg, .json or .txt", path.display())));
    }
    if outputs.view.threads {
        bail!(Failure::Usage("--threads: two runs have no threads in common. Narrow both with --focus".into()));
    }
    let new_path = args.new.as_ref().unwrap_or(&args.old);
    [&args.old, new_path].into_iter().try_for_each(|path| outputs.check_against(from_ref(path)))?;
    let ranges = [args.old_time, args.new_time].map(Option::unwrap_or_default);
    let profiles = if *new_path == args.old {
        several::load(from_ref(new_path), ranges, &args.source, &invoker)?
    } else {
        let load = |path, range| several::load(from_ref(path), [range], &args.source, &invoker).map(|[it]| it);
        [load(&args.old, ranges[0])?, load(new_path, ranges[1])?]
    };
    let filter = Filter { labels: args.label.clone(), ..outputs.filter.clone() };
    profiles.iter().try_for_each(|(profile, _)| super::report::check_labels(&filter, profile))?;
    let profiles = profiles
        .each_ref()
        .map(|(profile, time)| Filter { time: time.clone(), ..filter.clone() }.apply(profile, outputs.view));
    let [old, new] = profiles.each_ref().map(|profile| profile.analyse(outputs.keep_idle));
    let diff = Diff::new(&old, &new, args.normalize)
        .with_context(|| format!("cannot compare {} with {}", args.old.display(), new_path.display()))?;

    let regression = args.fail_above.and_then(|percent| diff.regression(percent));
    let mut blocks = diff.summary();
    blocks.extend(regression.iter().flat_map(|sentence| [Block::Space, Block::Warning(sentence.clone())]));
    let text = page::render(&blocks, page::WIDTH, false);
    let mut summary_blocks = blocks.len();
    let (mut console, mut failures) = (Console::Stdout, Vec::new());
    for (path, format) in &outputs.files {
        let content = |out: &mut dyn Write| match format {
            Format::Svg => diff.write_svg(outputs.view, out),
            Format::Json => diff.write_json(out),
            _ => out.write_all(text.as_bytes()),
        };
        if let Err(error) = invoker.act(|| Ok(destination::replace(path, &content)?)) {
            failures.push(format!("cannot write {}: {error:#}", path.display()));
        } else if destination::is_stdout(path) {
            console = Console::Stderr;
            if *format == Format::Txt {
                blocks.drain(..std::mem::take(&mut summary_blocks));
            }
        } else {
            blocks.push(Block::Text(format!("wrote {}", path.display())));
        }
    }
    let shown = console.show(&blocks);
    ensure!(failures.is_empty(), failures.join("\n"));
    // A closed pipe must not turn a regression into a success.
    if regression.is_some() { Ok(ExitCode::from(GROWN)) } else { Ok(shown.map(|()| ExitCode::SUCCESS)?) }
}
