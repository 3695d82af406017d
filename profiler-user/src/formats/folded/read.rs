//! Reads folded stacks as tools write them and as people save them.

use anyhow::{Context, Result, bail, ensure};
use rustc_hash::FxHashMap;

use super::SUFFIXES;
use crate::demangle::Name;
use crate::formats::import::Importer;
use crate::formats::limits;
use crate::profile::analysis::{FrameKind, printable};
use crate::profile::{CodeKind, FunctionId, IdentityId, Line, LocationId, ModuleId, Profile, Trace, Truncation, Unit};

/// Values are added up in billionths, so that fractions stay exact.
const ONE: u128 = 1_000_000_000;

/// The file does not say what its values count. `unit` is `ns`, `us`, `ms`, `s`, or the name of anything else.
pub fn read(bytes: &[u8], packed_bytes: Option<usize>, unit: &str) -> Result<Profile> {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    let mut reader = Reader { importer: Importer::new(packed_bytes), ..Reader::default() };
    let (mut lines, mut with_two_values) = (0, 0);
    for kind in [CodeKind::Native, CodeKind::Kernel, CodeKind::Jit] {
        reader.importer.module(["", "[kernel]", "[jit]"][kind as usize], "", kind)?;
    }
    for (number, line) in records(&text) {
        if !line.is_empty() && !is_comment(line) {
            let start = || line.chars().take(60).collect::<String>();
            reader.line(line).with_context(|| format!("line {number} (`{}`)", printable(&start())))?;
            lines += 1;
            with_two_values +=
                usize::from(split(line).is_ok_and(|(stack, _)| split(stack).is_ok_and(|it| !it.0.is_empty())));
        }
    }
    // One name may well end in a number, as `Worker 7` does.
    ensure!(
        lines < 2 || with_two_values < lines,
        "each line ends in two numbers, as difffolded.pl writes them. Give both profiles to `bprof diff`"
    );
    reader.finish(unit)
}

/// The lines, with their numbers. py-spy names a process `process PID:"COMMAND"`, and leaves the command's line breaks in.
fn records(text: &str) -> impl Iterator<Item = (usize, &str)> {
    const MAX_LINES_OF_A_COMMAND: usize = 1000;
    let is_open = |record: &str| {
        let command = record.rsplit_once("process ").and_then(|(_, rest)| rest.split_once(":\""));
        command.is_some_and(|(pid, command)| {
            pid.parse::<u32>().is_ok()
                && !command.contains("\";")
                && !split(command).is_ok_and(|it| it.0.ends_with('"'))
        })
    };
    let mut lines = (1..).zip(text.lines().flat_map(|line| line.split('\r')));
    std::iter::from_fn(move || {
        let (number, mut record) = lines.next()?;
        let offset = |part: &str| part.as_ptr().addr() - text.as_ptr().addr();
        for _ in 0..MAX_LINES_OF_A_COMMAND {
            let Some((_, more)) = is_open(record).then(|| lines.next()).flatten() else { break };
            record = &text[offset(record)..offset(more) + more.len()];
        }
        // Files that were joined with `cat` have a byte order mark in the middle.
        Some((number, record.trim_start_matches('\u{feff}').trim()))
    })
}

/// A name may start with `#` too, but then it has no space after it, and a stack and a value follow.
fn is_comment(line: &str) -> bool {
    line.strip_prefix('#')
        .is_some_and(|rest| rest.starts_with(char::is_whitespace) || !rest.contains(';') || split(line).is_err())
}

fn split(line: &str) -> Result<(&str, u128)> {
    const FORM: &str = "a folded line is frames joined by `;`, a space and a number, as in `main;work 12`";
    // py-spy writes a number alone for the samples that have no Python frame.
    let alone = line.parse::<u64>().ok().map(|_| ("", line));
    let Some((stack, value)) = line.rsplit_once(char::is_whitespace).or(alone) else {
        bail!("there is no value: {FORM}")
    };
    ensure!(
        !(value.len() == 3 && value.starts_with('0') && value.bytes().all(|byte| byte.is_ascii_digit())),
        "its number has a space between the thousands: {FORM}"
    );
    let value = match (value.parse::<u64>(), value.parse::<f64>()) {
        (Ok(whole), _) => u128::from(whole) * ONE,
        (_, Ok(real)) if (0.0..u64::MAX as f64).contains(&real) => (real * ONE as f64).round() as u128,
        _ => bail!("it does not end in a number of 0 or more, with `.` before any fraction: {FORM}"),
    };
    Ok((stack.trim_end(), value))
}

fn without_suffix(frame: &str) -> (FrameKind, &str) {
    /// async-profiler's marks for a method that was interpreted, or compiled by C1.
    const TIERS: [(FrameKind, &str); 2] = [(FrameKind::Jit, "_[0]"), (FrameKind::Jit, "_[1]")];
    let marked = SUFFIXES.iter().chain(&TIERS).find_map(|(kind, suffix)| Some((*kind, frame.strip_suffix(suffix)?)));
    marked.unwrap_or((FrameKind::User, frame))
}

#[derive(Default)]
struct Reader<'t> {
    importer: Importer,
    functions: FxHashMap<(&'t str, CodeKind), FunctionId>,
    locations: FxHashMap<Vec<FunctionId>, LocationId>,
    values: Vec<((IdentityId, Trace), u128)>,
    places: FxHashMap<(IdentityId, Trace), usize>,
}

impl<'t> Reader<'t> {
    fn line(&mut self, line: &'t str) -> Result<()> {
        let (stack, value) = split(line)?;
        let stack = if stack.is_empty() { "[no stack]" } else { stack };
        let mut frames = stack.split(';').filter(|frame| !frame.is_empty()).peekable();
        ensure!(frames.peek().is_some(), "there are no frames");
        // A first frame with a suffix is a function, and no process.
        let first = frames.next_if(|first| without_suffix(first).0 == FrameKind::User).unwrap_or_default();
        let identity = self.importer.identity(
            first.strip_prefix('\\').filter(|rest| rest.starts_with("# ")).unwrap_or(first),
            "",
            0,
        )?;
        let truncation = frames.next_if(|frame| matches!(*frame, "[incomplete]" | "[lost]"));
        let truncation = truncation.map(|mark| if mark == "[lost]" { Truncation::Lost } else { Truncation::Unstated });

        let (mut functions, mut host) = (Vec::new(), CodeKind::Native);
        for (kind, name) in frames.map(without_suffix) {
            host = match kind {
                FrameKind::Kernel => CodeKind::Kernel,
                FrameKind::Jit => CodeKind::Jit,
                // A method is one function, whether it was inlined or not.
                FrameKind::Inlined if host == CodeKind::Jit => host,
                _ => CodeKind::Native,
            };
            functions.push((self.function(name, host)?, kind == FrameKind::Inlined));
            limits::check("frames in one stack", functions.len(), limits::STACK_FRAMES)?;
        }
        let (mut locations, mut key) = (Vec::new(), Vec::new());
        for machine_frame in functions.chunk_by(|_, (_, inlined)| *inlined) {
            key.clear();
            key.extend(machine_frame.iter().map(|(function, _)| *function));
            if let Some(location) = self.locations.get(&key) {
                locations.push(*location);
                continue;
            }
            let lines = key.iter().map(|&function| Line { function, number: 0 }).collect();
            let location = self.importer.location(0, lines)?;
            self.locations.insert(key.clone(), location);
            locations.push(location);
        }
        let sample = (identity, Trace { stack: self.importer.stack(&locations)?, truncation });
        let place = *self.places.entry(sample).or_insert_with(|| {
            self.values.push((sample, 0));
            self.values.len() - 1
        });
        self.values[place].1 += value;
        ensure!(self.values[place].1 <= u128::from(limits::WEIGHT) * ONE, "the value is above 2^62");
        limits::check("stacks", self.values.len(), limits::SAMPLES)
    }

    fn function(&mut self, name: &'t str, module: CodeKind) -> Result<FunctionId> {
        if let Some(known) = self.functions.get(&(name, module)) {
            return Ok(*known);
        }
        let is_address = |digits: &str| u64::from_str_radix(digits, 16).is_ok();
        let named = name != "[unknown]" && !name.rsplit_once("+0x").is_some_and(|(_, digits)| is_address(digits));
        let Name { short, full } = Name::from_another_tool(name);
        let function = self.importer.function([&short, &full, ""], ModuleId(module as u32), named)?;
        Ok(*self.functions.entry((name, module)).or_insert(function))
    }

    fn finish(mut self, unit: &str) -> Result<Profile> {
        let total: u128 = self.values.iter().map(|(_, value)| value).sum();
        let would_vanish = |scale: u128| self.values.iter().any(|(_, value)| (1..ONE / 2).contains(&(value * scale)));
        let (scale, unit) = match unit {
            name if let Some(scale) = crate::formats::nanoseconds_in(name) => (scale.into(), Unit::Nanoseconds),
            // Whole numbers would wipe out a small profile of small fractions.
            name if total < 10 * ONE && would_vanish(1) => (1_000_000, Unit::Count(format!("millionths of {name}"))),
            name => (1, Unit::Count(name.into())),
        };
        self.importer.profile.unit = unit;
        // The running sum is rounded, so that fractions still add up.
        let (mut sum, mut given) = (0u128, 0);
        for ((identity, trace), value) in self.values {
            sum = sum.saturating_add(value * scale);
            let weight = (sum / (ONE / 2)).div_ceil(2) - given;
            given += weight;
            self.importer.running_sample(identity, trace, weight.try_into().unwrap_or(u64::MAX))?;
        }
        Ok(self.importer.profile)
    }
}
