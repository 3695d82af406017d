//! `bprof annotate`: a function's source lines and instructions, each with its share.

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};

use super::input::{self, InputArgs};
use crate::process::Invoker;
use crate::process::Root;
use crate::profile::analysis::{Filter, ViewOptions};
use crate::symbols;
use crate::views::annotate::{Annotation, Heat};

const LONGEST_SOURCE: u64 = 64 << 20;

#[derive(clap::Args)]
pub struct AnnotateArgs {
    /// A saved profile [default: the newest bprof-*.pb.gz]
    file: Option<PathBuf>,
    /// The same, as perf spells it
    #[arg(short, long, value_name = "FILE", conflicts_with = "file")]
    input: Option<PathBuf>,
    /// The function [default: the hottest]
    #[arg(short = 'S', short_alias = 's', long, alias = "symbols", value_name = "FUNCTION")]
    symbol: Option<String>,
    /// Its module, if several have a function of that name
    #[arg(short, long, alias = "dsos", value_name = "NAME")]
    dso: Option<String>,
    /// Choose among the Python interpreter's own functions too
    #[arg(long)]
    native: bool,
    /// Accepted for perf's sake: the output is always text
    #[arg(long, hide = true)]
    stdio: bool,
    #[command(flatten)]
    annotator: Annotator,
    #[command(flatten)]
    source: InputArgs,
}

#[derive(clap::Args, Default)]
pub struct Annotator {
    /// Where the profiled file is now. Its build ID still has to match
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
    /// Where the sources are now
    #[arg(long, value_name = "DIR")]
    source_dir: Option<PathBuf>,
}

pub fn run(args: AnnotateArgs) -> Result<ExitCode> {
    let invoker = Invoker::detect();
    let profile = args.source.load(&input::choose(args.file.or(args.input), &invoker)?, &invoker)?;
    let profile = Filter::default().apply(&profile, ViewOptions { native: args.native, ..ViewOptions::default() });
    let analysis = profile.analyse(false);
    let heat = Heat::of(&analysis, args.symbol.as_deref(), args.dso.as_deref())?;
    let annotation = args.annotator.annotate(&heat, &args.source.symbols(true)?, &invoker)?;
    writeln!(io::stdout(), "{}", annotation.lines.join("\n"))?;
    Ok(ExitCode::SUCCESS)
}

impl Annotator {
    pub fn annotate(&self, heat: &Heat, options: &symbols::Options, invoker: &Invoker) -> Result<Annotation> {
        invoker.act(|| {
            let read = |file: &str| self.read_source(Path::new(file), heat.profile.start_ns);
            if heat.module.kind.is_language() {
                return Ok(heat.annotate_source(read));
            }
            let instructions = symbols::listing(heat.module, self.binary.as_deref(), &heat.addresses(), options)?;
            Ok(heat.annotate(&instructions, read))
        })
    }

    fn read_source(&self, recorded: &Path, recorded_at_ns: i64) -> Result<Vec<String>> {
        // The path is the binary's to choose, so it may name a pipe or a device.
        let root = Root::at("/")?;
        let tails = (0..recorded.iter().count()).map(|skipped| recorded.iter().skip(skipped).collect::<PathBuf>());
        let moved =
            tails.filter(|tail| tail.is_relative()).filter_map(|tail| Some(self.source_dir.as_ref()?.join(tail)));
        let (path, file) = (moved.chain([recorded.into()]))
            .find_map(|path| Some((path.clone(), root.open(std::path::absolute(path).ok()?).ok()?)))
            .with_context(|| format!("{} is not here: say where it is with --source-dir", recorded.display()))?;
        let changed_ns = jiff::Timestamp::try_from(file.metadata()?.modified()?)?.as_nanosecond();
        ensure!(
            self.source_dir.is_some() || recorded_at_ns == 0 || changed_ns <= recorded_at_ns.into(),
            "{} has changed since the recording, so it is not shown: --source-dir shows it all the same",
            path.display()
        );
        let mut bytes = Vec::new();
        file.take(LONGEST_SOURCE).read_to_end(&mut bytes)?;
        Ok(encoding_rs::UTF_8.decode(&bytes).0.lines().map(String::from).collect())
    }
}
