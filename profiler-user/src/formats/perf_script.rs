//! Reads the text of `perf script`: a line for each sample, followed by a line for each of its frames.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use regex::Regex;
use rustc_hash::FxHashMap;

use super::import::Importer;
use super::limits;
use crate::profile::analysis::printable;
use crate::profile::{
    CodeKind, FunctionId, IdentityId, Line, LocationId, Mode, ModuleId, Profile, StackId, Trace, Unit,
};

/// `NAME [PID/]TID [CPU] TIME: [PERIOD] EVENT: ...`. A name may hold spaces, and `-F` may have left fields out.
static SAMPLE: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"^\s*(\S.*?)\s+(?:-?[0-9]+/)?(-?[0-9]+)\s+(?:\[[0-9]+\]\s+)?([0-9]+\.[0-9]+):(?:\s+([0-9]+)\b)?(?:\s+(\S+):(?:\s|$))?(.*)";
    Regex::new(pattern).expect("the pattern is valid")
});

/// Whether the first line that is no comment starts a sample. A folded stack has a `;` there, or no time.
pub fn is_perf_script(bytes: &[u8]) -> bool {
    let start = String::from_utf8_lossy(&bytes[..bytes.len().min(1 << 20)]);
    let mut lines = start.trim_start_matches('\u{feff}').lines();
    lines.find(|line| !is_filler(line)).and_then(|line| SAMPLE.captures(line)).is_some_and(|found| found[1].len() <= 64)
}

fn is_filler(line: &str) -> bool {
    line.trim().is_empty() || line.starts_with('#')
}

/// Of several events it takes the one named, or else the first.
pub fn read(bytes: &[u8], packed_bytes: Option<usize>, wanted: Option<&str>) -> Result<Profile> {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    let ends_within_a_frame = !text.ends_with('\n') && text.contains(")\n") && !text.trim_end().ends_with(')');
    ensure!(
        !ends_within_a_frame,
        "it is cut short, in the middle of a line. Run `perf script` again, or read the perf.data"
    );
    let mut reader = Reader { event: wanted, importer: Importer::new(packed_bytes), ..Reader::default() };
    for (number, line) in (1..).zip(text.lines()).filter(|(_, line)| !is_filler(line)) {
        let start = || printable(&line.trim().chars().take(60).collect::<String>()).into_owned();
        reader.line(line).with_context(|| format!("line {number} (`{}`)", start()))?;
    }
    reader.finish()
}

#[derive(Default)]
struct Reader<'t> {
    importer: Importer,
    event: Option<&'t str>,
    has_periods: bool,
    other_events: BTreeMap<&'t str, u64>,
    /// The first and the last time, in seconds.
    span: Option<(f64, f64)>,
    /// The sample that is being read, with its weight; its frames, innermost first; and the frame on its own line.
    sample: Option<(IdentityId, u64)>,
    frames: Vec<Frame<'t>>,
    only_frame: Option<Frame<'t>>,
    modules: FxHashMap<&'t str, ModuleId>,
    functions: FxHashMap<(&'t str, ModuleId), FunctionId>,
    locations: FxHashMap<Vec<FunctionId>, LocationId>,
    places: FxHashMap<(IdentityId, StackId), usize>,
    sums: Vec<(IdentityId, StackId, u64, u64)>,
}

#[derive(Clone, Copy)]
struct Frame<'t> {
    address: u64,
    name: &'t str,
    /// `inlined` for a function that was.
    module: &'t str,
}

impl<'t> Frame<'t> {
    /// `ADDRESS NAME[+0xOFFSET] [(MODULE)]`. Names and paths may both hold parentheses.
    fn parse(line: &'t str) -> Option<Self> {
        let (address, rest) = line.trim().split_once(' ').unwrap_or((line.trim(), "[unknown]"));
        let starts = [" (/", " ([", " (inlined)"].into_iter().filter_map(|start| rest.rfind(start));
        let (name, module) = match (starts.max(), rest.strip_suffix(')')) {
            (Some(start), Some(rest)) => (&rest[..start], &rest[start + 2..]),
            _ => (rest, ""),
        };
        let with_offset = name.rsplit_once("+0x").filter(|(_, offset)| u64::from_str_radix(offset, 16).is_ok());
        let name = with_offset.map_or(name, |(name, _)| name);
        Some(Self { address: u64::from_str_radix(address, 16).ok()?, name, module })
    }
}

impl<'t> Reader<'t> {
    fn line(&mut self, line: &'t str) -> Result<()> {
        // Frames are indented with a tab, which an editor may have turned into spaces.
        let Some(found) = Some(line).filter(|line| !line.starts_with('\t')).and_then(|line| SAMPLE.captures(line))
        else {
            ensure!(line.starts_with(char::is_whitespace), "it is neither a sample nor a frame of `perf script`");
            // Anything else is a frame's source line, from `-F +srcline`.
            self.frames.extend(Frame::parse(line));
            return limits::check("frames in one stack", self.frames.len(), limits::STACK_FRAMES);
        };
        self.end_sample()?;
        let field = |index| found.get(index).map(|field| field.as_str());
        let time = found[3].parse()?;
        self.span = Some((self.span.map_or(time, |(first, _)| first), time));
        let event = field(5).unwrap_or("samples");
        let wanted = *self.event.get_or_insert(event);
        if event.strip_prefix(wanted).is_none_or(|rest| !rest.is_empty() && !rest.starts_with(':')) {
            *self.other_events.entry(event).or_default() += 1;
            return Ok(());
        }
        self.has_periods |= field(4).is_some();
        let identity = self.importer.identity(&found[1], &found[1], found[2].parse().unwrap_or(0))?;
        self.sample = Some((identity, field(4).map_or(Ok(1), str::parse)?));
        self.only_frame = field(6).filter(|rest| rest.ends_with(')')).and_then(Frame::parse);
        Ok(())
    }

    fn end_sample(&mut self) -> Result<()> {
        let mut frames = std::mem::take(&mut self.frames);
        let Some((identity, weight)) = self.sample.take() else { return Ok(()) };
        frames.extend(self.only_frame.filter(|_| frames.is_empty()));
        frames.reverse();
        let mut locations = Vec::new();
        for group in frames.chunk_by(|outer, inner| inner.module == "inlined" && inner.address == outer.address) {
            let module = self.module(group[0])?;
            let functions = group.iter().map(|frame| self.function(frame.name, module)).collect::<Result<Vec<_>>>()?;
            if !self.locations.contains_key(&functions) {
                let lines = functions.iter().map(|&function| Line { function, number: 0 }).collect();
                self.locations.insert(functions.clone(), self.importer.location(0, lines)?);
            }
            locations.push(self.locations[&functions]);
        }
        let stack = self.importer.stack(&locations)?;
        let place = *self.places.entry((identity, stack)).or_insert(self.sums.len());
        match self.sums.get_mut(place) {
            Some((.., sum, count)) => (*sum, *count) = (sum.saturating_add(weight), *count + 1),
            None => self.sums.push((identity, stack, weight, 1)),
        }
        limits::check("stacks", self.sums.len(), limits::SAMPLES)
    }

    fn module(&mut self, Frame { address, module, .. }: Frame<'t>) -> Result<ModuleId> {
        let file = Path::new(module).file_name().unwrap_or_default().to_string_lossy();
        let (path, kind) = match module {
            _ if address >> 63 == 1 && address != u64::MAX && module != "[vsyscall]" => ("[kernel]", CodeKind::Kernel),
            _ if file.starts_with("perf-") && file.ends_with(".map") => ("[jit]", CodeKind::Jit),
            "inlined" => ("", CodeKind::Native),
            path => (path, CodeKind::Native),
        };
        if !self.modules.contains_key(path) {
            self.modules.insert(path, self.importer.module(path, "", kind)?);
        }
        Ok(self.modules[path])
    }

    fn function(&mut self, name: &'t str, module: ModuleId) -> Result<FunctionId> {
        if !self.functions.contains_key(&(name, module)) {
            let function = self.importer.function([name, name, ""], module, name != "[unknown]")?;
            self.functions.insert((name, module), function);
        }
        Ok(self.functions[&(name, module)])
    }

    fn finish(mut self) -> Result<Profile> {
        self.end_sample()?;
        let event = self.event.unwrap_or_default();
        let others = self.other_events.iter().take(10).map(|(name, count)| format!("{count} of {}", printable(name)));
        let others = others.collect::<Vec<_>>().join(", ");
        ensure!(!self.sums.is_empty(), "it has no sample of {}, but {others}", printable(event));
        for (identity, stack, weight, count) in self.sums {
            self.importer.running_sample(identity, Trace { stack, truncation: None }, weight)?;
            self.importer.profile.samples.last_mut().into_iter().for_each(|sample| sample.count = count);
        }
        let mut profile = self.importer.profile;
        profile.mode = Mode::Imported;
        profile.duration_ns = self.span.map_or(0, |(first, last)| ((last - first) * 1e9) as u64);
        profile.unit = match event.split(':').next() {
            Some("cpu-clock" | "task-clock") if self.has_periods => Unit::Nanoseconds,
            _ => Unit::Count(if self.has_periods { event } else { "samples" }.into()),
        };
        if !others.is_empty() {
            profile
                .notes
                .push(format!("Only {event} is shown. --sample-type EVENT shows the other samples: {others}."));
        }
        Ok(profile)
    }
}
