//! The outputs of a command: checked before anything is started, and written so that one failure costs no other.

use std::ffi::OsStr;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use clap::ValueEnum;
use flate2::Compression;
use flate2::write::GzEncoder;
use regex::Regex;

use super::console::Console;
use super::destination;
use super::failure::Failure;
use crate::formats::{firefox, folded, json, pprof};
use crate::process::Invoker;
use crate::profile::Profile;
use crate::profile::analysis::{Analysis, Filter, ViewOptions};
use crate::views::page::{self, Block};
use crate::views::{flame, html, summary};

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Outputs")]
pub struct OutputArgs {
    /// Write this file; its ending picks the format: .svg .html .pb.gz .pprof .folded .json .txt
    /// .firefox.json[.gz]. Can be repeated; `-` is standard output [a recording's default: bprof-MODE-DATE-TIME.svg and .pb.gz]
    #[arg(short, long, value_name = "FILE")]
    output: Vec<PathBuf>,
    /// The format of standard output, and of files whose ending names none
    #[arg(long)]
    format: Option<Format>,
    /// Draw each thread apart
    #[arg(long)]
    threads: bool,
    /// Follow each wait with the stack that ended it
    #[arg(long)]
    wakers: bool,
    /// Follow each wait with what the thread that it waited for, or that had the CPU, did meanwhile
    #[arg(long)]
    causes: bool,
    /// Keep waiting for work in the summary and the pictures
    #[arg(long)]
    idle: bool,
    /// Show the runtimes' own functions too: Python's interpreter, and the stubs of the JVM and V8
    #[arg(long)]
    native: bool,
    /// Draw the latencies of system calls
    #[arg(long)]
    histogram: bool,
    /// Keep only the stacks with a frame that matches, or that waited on something that does
    #[arg(long, value_name = "REGEX")]
    focus: Option<Regex>,
    /// Drop those stacks
    #[arg(long, value_name = "REGEX")]
    exclude: Option<Regex>,
    /// Merge stacks from their innermost frame
    #[arg(long)]
    reverse: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Svg,
    Html,
    #[value(alias = "pb.gz")]
    Pprof,
    Folded,
    Json,
    Firefox,
    #[value(name = "firefox.gz")]
    PackedFirefox,
    #[value(alias = "text")]
    Txt,
}

const LONG_ENDINGS: [(&str, &str); 3] =
    [(".pb.gz", "pprof"), (".firefox.json", "firefox"), (".firefox.json.gz", "firefox.gz")];

impl Format {
    /// By the path's ending, else `fallback`.
    pub fn of(path: &Path, fallback: Option<Self>) -> Result<Self, Failure> {
        let name = path.to_string_lossy().to_lowercase();
        let long = LONG_ENDINGS.iter().find(|(ending, _)| name.ends_with(ending)).map(|(_, format)| *format);
        let ending = long.or_else(|| name.rsplit_once('.').map(|(_, end)| end));
        ending.and_then(|ending| Self::from_str(ending, true).ok()).or(fallback).ok_or_else(|| {
            Failure::Usage(format!(
                "-o {}: no format is known for it. End it in .svg, .html, .pb.gz, .folded, .json, .txt or .firefox.json.gz, or add --format",
                path.display()
            ))
        })
    }
}

#[derive(Clone)]
pub struct Outputs {
    pub(super) invoker: Invoker,
    /// Empty for the default pair.
    pub(super) files: Vec<(PathBuf, Format)>,
    pub(super) filter: Filter,
    pub(super) view: ViewOptions,
    pub(super) keep_idle: bool,
    pub(super) summary: summary::Options,
}

impl OutputArgs {
    /// Checks, before anything is started and with the invoker's rights, that every output can be written.
    pub fn check(self, invoker: &Invoker) -> anyhow::Result<Outputs> {
        let outputs = self.check_named(invoker)?;
        if outputs.files.is_empty() {
            invoker
                .act(|| destination::check_folder(&std::env::current_dir().context("the current folder is gone")?))?;
        }
        Ok(outputs)
    }

    /// For a command that writes nothing unless it is asked to.
    pub(super) fn check_named(mut self, invoker: &Invoker) -> anyhow::Result<Outputs> {
        if self.output.is_empty() && self.format.is_some() {
            self.output.push("-".into());
        }
        if self.output.iter().filter(|path| destination::is_stdout(path)).count() > 1 {
            bail!(Failure::Usage("only one output can go to standard output".into()));
        }
        let files = self.output.iter().map(|path| Ok((path.clone(), Format::of(path, self.format)?)));
        let files: Vec<_> = files.collect::<Result<_, Failure>>()?;
        let is_binary_on_stdout = |(path, format): &(PathBuf, _)| {
            matches!(format, Format::Pprof | Format::PackedFirefox) && destination::is_stdout(path)
        };
        if files.iter().any(is_binary_on_stdout) && io::stdout().is_terminal() {
            bail!(Failure::Usage(
                "that format is binary, and standard output is a terminal: name a file with -o".into()
            ));
        }
        invoker.act(|| self.output.iter().try_for_each(|path| destination::check(path)))?;
        Ok(Outputs {
            invoker: invoker.clone(),
            files,
            filter: Filter { focus: self.focus, exclude: self.exclude, ..Filter::default() },
            view: ViewOptions {
                threads: self.threads,
                wakers: self.wakers,
                causes: self.causes,
                reverse: self.reverse,
                native: self.native,
            },
            keep_idle: self.idle,
            summary: summary::Options { histogram: self.histogram, ..Default::default() },
        })
    }
}

/// What became of the outputs.
struct Written {
    paths: Vec<PathBuf>,
    failures: Vec<String>,
}

impl Written {
    fn message(&self) -> Option<String> {
        let files = self.paths.iter().filter(|path| !destination::is_stdout(path));
        let files: Vec<_> = files.map(|path| path.display().to_string()).collect();
        (!files.is_empty()).then(|| format!("wrote {}", files.join(", ")))
    }

    fn outcome(&self) -> anyhow::Result<()> {
        if self.failures.is_empty() { Ok(()) } else { bail!(self.failures.join("\n")) }
    }
}

impl Outputs {
    /// `inputs` are files or folders of profiles.
    pub(super) fn check_against(&self, inputs: &[PathBuf]) -> anyhow::Result<()> {
        let file_id =
            |path: &PathBuf| path.metadata().ok().filter(|file| file.is_file()).map(|file| (file.dev(), file.ino()));
        let replaced = Vec::from_iter(self.files.iter().filter_map(|(output, _)| file_id(output)));
        let inputs = if replaced.is_empty() { Vec::new() } else { super::several::files(inputs, &self.invoker)?.paths };
        if let Some((path, _)) = inputs.iter().find(|(path, _)| file_id(path).is_some_and(|id| replaced.contains(&id)))
        {
            let path = path.display();
            bail!(Failure::Usage(format!("-o would overwrite {path}, which is the input. Name another file")));
        }
        Ok(())
    }

    /// Writes every output of a recording, prints the summary, and says what it wrote.
    pub fn deliver(&self, profile: &Profile, command_was_started: bool) -> anyhow::Result<()> {
        let narrowed = self.filter.apply(profile, self.view);
        let analysis = narrowed.analyse(self.keep_idle);
        crate::process::give_back_free_memory();
        self.tell(&analysis, &self.write(&analysis, self.files.is_empty(), Some(profile))?, command_was_started)
    }

    /// The same while the recording goes on. Each file gets the time into its name, so that nothing later replaces it.
    pub fn deliver_meanwhile(&self, profile: &Profile, command_was_started: bool) -> anyhow::Result<()> {
        let files = self.files.iter().filter(|(path, _)| !destination::is_stream(path));
        let files = self.invoker.act(|| Ok(files.map(|(path, format)| (dated(path), *format)).collect()))?;
        let stdout_is_taken = command_was_started || self.files.iter().any(|(path, _)| destination::is_stdout(path));
        // No memory is given back, as that takes the lock of the draining thread's heap.
        let (outputs, narrowed) = (Self { files, ..self.clone() }, self.filter.apply(profile, self.view));
        let analysis = narrowed.analyse(self.keep_idle);
        outputs.tell(&analysis, &outputs.write(&analysis, outputs.files.is_empty(), Some(profile))?, stdout_is_taken)
    }

    /// The same for a profile that is saved already: only the outputs that were named are written.
    pub(super) fn convert(&self, profile: &Profile) -> anyhow::Result<()> {
        let narrowed = self.filter.apply(profile, self.view);
        let analysis = narrowed.analyse(self.keep_idle);
        self.tell(&analysis, &self.write(&analysis, false, None)?, false)
    }

    /// Writes what a browser shows, and returns a sentence on how that went.
    pub(super) fn save(&self, analysis: &Analysis, view: ViewOptions) -> String {
        let written = Self { view, ..self.clone() }.write(analysis, self.files.is_empty(), None);
        let message = written.and_then(|written| written.outcome().map(|()| written.message().unwrap_or_default()));
        message.unwrap_or_else(|error| format!("{error:#}"))
    }

    fn tell(&self, analysis: &Analysis, written: &Written, stdout_is_taken: bool) -> anyhow::Result<()> {
        let on_stdout = self.files.iter().find(|(path, _)| destination::is_stdout(path));
        let mut blocks = match on_stdout {
            Some((_, Format::Txt)) => Vec::new(),
            _ => summary::summary(analysis, &self.summary),
        };
        blocks.extend(written.message().map(Block::Text));
        let shown =
            if stdout_is_taken || on_stdout.is_some() { Console::Stderr } else { Console::Stdout }.show(&blocks);
        written.outcome()?;
        shown.context("cannot print the summary")
    }

    /// If an output fails, `to_rescue` is saved somewhere else.
    fn write(&self, analysis: &Analysis, default_pair: bool, to_rescue: Option<&Profile>) -> anyhow::Result<Written> {
        let stem = default_stem(analysis.profile);
        self.invoker.act(|| {
            let mut written = Written { paths: Vec::new(), failures: Vec::new() };
            let mut saved = false;
            let mut note = |path: &Path, format, result: io::Result<PathBuf>| match result {
                Ok(path) => {
                    saved |= format == Format::Pprof && !destination::is_stream(&path);
                    written.paths.push(path);
                }
                Err(error) => written.failures.push(format!("cannot write {}: {error}", path.display())),
            };
            if default_pair {
                for (format, ending) in [(Format::Svg, "svg"), (Format::Pprof, "pb.gz")] {
                    let result = destination::create(&stem, ending, destination::BY_UMASK, &|out| {
                        self.render(format, analysis, out)
                    });
                    note(&stem.with_extension(ending), format, result);
                }
            }
            // A stream may block for as long as its reader likes, so the files come first.
            let (streams, files): (Vec<_>, Vec<_>) =
                self.files.iter().partition(|(path, _)| destination::is_stream(path));
            for (path, format) in files.into_iter().chain(streams) {
                let result = destination::replace(path, &|out| self.render(*format, analysis, out));
                note(path, *format, result.map(|()| path.clone()));
            }
            if let Some(profile) = to_rescue.filter(|_| !saved && !written.failures.is_empty()) {
                written.failures.push(rescue(profile, &stem));
            }
            Ok(written)
        })
    }

    fn render(&self, format: Format, analysis: &Analysis, out: &mut dyn Write) -> io::Result<()> {
        match format {
            Format::Svg => flame::write(analysis, self.view, out),
            Format::Html => html::write(analysis, self.view, out),
            Format::Pprof => pprof::write(analysis.unabridged, out),
            Format::Folded => folded::write(analysis, self.view, out),
            Format::Json => json::write(analysis, out),
            Format::Firefox => firefox::write(analysis, out),
            Format::PackedFirefox => {
                let mut packed = BufWriter::new(GzEncoder::new(out, Compression::fast()));
                firefox::write(analysis, &mut packed)?;
                packed.into_inner()?.finish().map(drop)
            }
            Format::Txt => {
                out.write_all(page::render(&summary::summary(analysis, &self.summary), page::WIDTH, false).as_bytes())
            }
        }
    }
}

fn default_stem(profile: &Profile) -> PathBuf {
    format!("bprof-{}-{}", profile.mode.name(), now()).into()
}

fn now() -> String {
    jiff::ZonedDateTime::now().strftime("%Y%m%d-%H%M%S").to_string()
}

/// `out.pb.gz` becomes `out-DATE-TIME.pb.gz`, with a further number if that exists.
fn dated(path: &Path) -> PathBuf {
    let (name, stem, now) = (path.file_name().unwrap_or_default(), path.file_prefix().unwrap_or_default(), now());
    let named = |attempt: u32| {
        let mut dated = stem.to_owned();
        dated.push(if attempt == 1 { format!("-{now}") } else { format!("-{now}-{attempt}") });
        dated.push(OsStr::from_bytes(&name.as_bytes()[stem.len()..]));
        path.with_file_name(dated)
    };
    (1..).map(named).find(|path| path.symlink_metadata().is_err()).unwrap_or_default()
}

/// Saves the profile wherever there is room, and says how that went. That may be a folder that all users share.
fn rescue(profile: &Profile, stem: &Path) -> String {
    let folders = [PathBuf::new(), std::env::temp_dir(), "/var/tmp".into(), "/dev/shm".into()];
    let save = |folder: &PathBuf| {
        destination::create(&folder.join(stem), "pb.gz", destination::PRIVATE, &|out| pprof::write(profile, out)).ok()
    };
    match folders.iter().find_map(save) {
        Some(path) => format!("The profile is saved in {}: `bprof report` makes any output from it", path.display()),
        None => "The profile could not be saved anywhere else either".into(),
    }
}
