//! Loads files and folders as one profile. Of the agent's windows, only those that a range of time needs are read.

use std::collections::BTreeSet;
use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::input::{self, InputArgs};
use super::moment::RangeArgs;
use crate::formats::{limits, window_name};
use crate::process::Invoker;
use crate::profile::analysis::StallRule;
use crate::profile::{Merger, Profile};
use crate::views::units;

/// How deep windows are looked for: in the folder, in one for each machine, and one level below.
const LEVELS: usize = 3;
const MOST_BYTES: u64 = 512 << 20;
const TOO_MUCH: &str = "which is the most that bprof adds up: choose a time with --from and --to, or fewer machines";
const NAMES_ROUNDING_NS: i128 = 2_000_000;

struct Part {
    path: PathBuf,
    /// Since the Unix epoch.
    time: Range<i128>,
    /// Unless its name says when it was.
    loaded: Option<Box<Profile>>,
    /// One that was only found in a folder may be left out if it cannot be read.
    is_named: bool,
}

/// A profile, with the part of its time that is wanted, which a note then states.
pub type Wanted = (Profile, Option<Range<u64>>);

/// One for each range. They are cut from one profile, so that they agree on what is waiting for work.
pub fn load<const N: usize>(
    paths: &[PathBuf],
    mut ranges: [RangeArgs; N],
    source: &InputArgs,
    invoker: &Invoker,
) -> Result<[Wanted; N]> {
    let profile = match paths {
        [path] if !path.is_dir() => source.load(path, invoker)?,
        _ => Loader { source, invoker, unread: Vec::new() }.merge(paths, &mut ranges)?,
    };
    let mut wanted = Vec::new();
    for (mut profile, range) in std::iter::repeat_n(profile, N).zip(ranges) {
        let (time, note) = range.of(&profile)?.unzip();
        profile.notes.extend(note);
        wanted.push((profile, time));
    }
    wanted.try_into().ok().context("there is one for each range")
}

#[derive(Default)]
pub struct Files {
    /// Each once, and whether it was named itself.
    pub paths: Vec<(PathBuf, bool)>,
    /// How many that lie among the agent's windows are left out. They may well be sums of those.
    strays: usize,
}

pub fn files(paths: &[PathBuf], invoker: &Invoker) -> Result<Files> {
    invoker.act(|| {
        let mut files = Files::default();
        for path in paths {
            if !path.is_dir() {
                files.paths.push((path.clone(), true));
                continue;
            }
            let (mut found, folder) = (Vec::new(), path.display());
            find(path, LEVELS, &mut found).with_context(|| {
                format!(
                    "cannot read the folder {folder}, as you and not as root: for the service's, join the group bprof"
                )
            })?;
            ensure!(!found.is_empty(), "the folder {folder} has no .pb.gz file. `bprof agent --dir` fills one");
            if found.iter().any(|path| time_of(path).is_some()) {
                files.strays += found.extract_if(.., |path| time_of(path).is_none()).count();
            }
            files.paths.extend(found.into_iter().map(|path| (path, false)));
        }
        let mut seen = BTreeSet::new();
        files.paths.retain(|(path, _)| seen.insert(path.canonicalize().unwrap_or_else(|_| path.clone())));
        Ok(files)
    })
}

fn time_of(path: &Path) -> Option<Range<i128>> {
    window_name::time(path.file_name()?.to_str()?)
}

fn check_size<'a>(paths: impl Iterator<Item = &'a PathBuf>) -> Result<()> {
    let bytes: u64 = paths.filter_map(|path| Some(path.metadata().ok()?.len())).sum();
    ensure!(bytes <= MOST_BYTES, "these profiles take over {} MiB, {TOO_MUCH}", MOST_BYTES >> 20);
    Ok(())
}

/// An empty profile with the time axis that their sum will have, as far as names tell it.
fn axis(parts: &[Part]) -> Profile {
    let start = parts.first().map_or(0, |part| part.time.start);
    let (mut all, mut end) = (Profile { start_ns: start as i64, ..Profile::default() }, start);
    for Part { time, .. } in parts {
        let unrecorded = Some(time.start - end).filter(|length| *length > NAMES_ROUNDING_NS).unwrap_or(0);
        all.timeline.breaks.extend((unrecorded > 0).then_some((all.duration_ns, unrecorded as u64)));
        all.duration_ns = all.duration_ns.saturating_add((time.end - end - unrecorded).max(0) as u64);
        end = end.max(time.end);
    }
    all
}

fn find(folder: &Path, levels: usize, files: &mut Vec<PathBuf>) -> std::io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let (name, path) = entry.map(|entry| (entry.file_name().to_string_lossy().into_owned(), entry.path()))?;
        if name.starts_with('.') || name.starts_with(crate::export::Outbox::FOLDER_PREFIX) || name == "lost+found" {
            continue;
        } else if name.ends_with(".pb.gz") && path.is_file() {
            files.push(path);
        } else if levels > 1 && path.is_dir() {
            find(&path, levels - 1, files)?;
        }
    }
    Ok(())
}

struct Loader<'a> {
    source: &'a InputArgs,
    invoker: &'a Invoker,
    unread: Vec<anyhow::Error>,
}

impl Loader<'_> {
    /// The ranges come back by the clock, as they may now be seen against less than there is.
    fn merge(mut self, paths: &[PathBuf], ranges: &mut [RangeArgs]) -> Result<Profile> {
        let (Files { paths, strays }, mut parts) = (files(paths, self.invoker)?, Vec::new());
        check_size(paths.iter().map(|(path, _)| path).filter(|path| time_of(path).is_none()))?;
        for (path, is_named) in paths {
            let time = time_of(&path);
            let mut part = Part { path, time: time.clone().unwrap_or(0..0), loaded: None, is_named };
            if time.is_none() {
                let Some(profile) = self.read(&mut part)? else { continue };
                (part.time, part.loaded) = (profile.clock_at(0)..profile.clock_at(profile.duration_ns), Some(profile));
            }
            parts.push(part);
        }
        parts.sort_by(|one, other| (one.time.start, &one.path).cmp(&(other.time.start, &other.path)));
        if parts.first().is_some_and(|part| part.time.start != 0) && ranges.iter().all(RangeArgs::is_set) {
            let wanted = ranges.iter_mut().map(|range| self.resolve(&mut parts, range)).collect::<Result<Vec<_>>>()?;
            // With enough around them to tell a stall.
            let context = i128::from(StallRule::CONTEXT_NS);
            parts.retain(|Part { time, .. }| {
                wanted.iter().any(|it| time.start < it.end + context && time.end > it.start - context)
            });
        }
        check_size(parts.iter().map(|part| &part.path))?;

        let style = ProgressStyle::with_template("reading profiles {bar:24} {pos}/{len}")?;
        let bar = ProgressBar::new(parts.len() as u64).with_style(style).with_finish(ProgressFinish::AndClear);
        let (mut merger, mut seen) = (Merger::default(), BTreeSet::new());
        for mut part in bar.wrap_iter(parts.into_iter()) {
            let Some(profile) = self.read(&mut part)? else { continue };
            // A copy of a recording is the same time over again.
            let hosts = Vec::from_iter(profile.hosts().into_iter().map(String::from));
            let weight: u64 = profile.samples.iter().map(|sample| sample.weight).sum();
            if seen.insert((profile.start_ns, profile.duration_ns, weight, hosts)) || profile.is_imported() {
                merger.add(&profile).with_context(|| format!("cannot add {}", part.path.display()))?;
            }
            ensure!(
                merger.samples() <= limits::SAMPLES,
                "these profiles have over {} samples, {TOO_MUCH}",
                limits::SAMPLES
            );
        }
        if seen.is_empty() {
            return Err(self.unread.pop().context("there is no profile to read")?);
        }
        let mut sum = merger.finish();
        input::fill_in(&mut sum, &self.source.symbols(true)?, self.invoker)?;
        if let Some(first) = self.unread.first() {
            sum.notes.push(format!(
                "Left out as unreadable: {}. The first: {first:#}.",
                units::plural(self.unread.len(), "file")
            ));
        }
        let note =
            || format!("Left out as no window of the agent: {}. Name one to add it.", units::plural(strays, "file"));
        sum.notes.extend((strays > 0).then(note));
        Ok(sum)
    }

    /// Turns the range into one by the clock, and gives that.
    fn resolve(&self, parts: &mut [Part], range: &mut RangeArgs) -> Result<Range<i128>> {
        let (mut all, mut wanted) = (axis(parts), i128::MAX..i128::MAX);
        // The clocks may have been changed for summer, so the zone is that of the window that the first round finds.
        for _ in 0..2 {
            let near = parts.partition_point(|part| part.time.start <= wanted.start).max(1);
            let mut quiet = Loader { unread: Vec::new(), ..*self };
            let zone = |part: &mut Part| {
                let profile = quiet.read(part).ok()??;
                let profile = part.loaded.insert(profile);
                Some((profile.timeline.utc_offset_s, profile.labels.clone()))
            };
            (all.timeline.utc_offset_s, all.labels) = parts[..near].iter_mut().rev().find_map(zone).unwrap_or_default();
            let time = range.within(&all)?;
            wanted = all.clock_at(time.start)..all.clock_at(time.end - 1) + 1;
        }
        *range = range.by_the_clock(wanted.clone())?;
        Ok(wanted)
    }

    fn read(&mut self, part: &mut Part) -> Result<Option<Box<Profile>>> {
        let read = || {
            let profile = self.source.read_as_saved(&part.path, self.invoker)?;
            // A power cut can leave an empty file, which is a valid one of folded stacks.
            ensure!(!profile.is_imported() || !profile.samples.is_empty(), "{} is empty", part.path.display());
            Ok(Box::new(profile))
        };
        match part.loaded.take().map_or_else(read, Ok) {
            Err(error) if !part.is_named => {
                self.unread.push(error);
                Ok(None)
            }
            read => read.map(Some),
        }
    }
}
