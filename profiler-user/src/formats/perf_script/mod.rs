//! Reads the text of `perf script`: a line for each sample, followed by a line for each of its frames.

mod line;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rustc_hash::FxHashMap;

use self::line::{Frame, Header, side_record};
use super::import::Importer;
use super::limits;
use crate::demangle::Name;
use crate::profile::analysis::printable;
use crate::profile::{
    CodeKind, FunctionId, IdentityId, Line, LocationId, Mode, ModuleId, Profile, StackId, Trace, Truncation, Unit,
};

/// In seconds. `perf record --off-cpu` stamps its totals with a time far beyond this.
const LATEST_TIME: f64 = 1e10;

/// By its first lines. Each line of folded stacks ends in a number, and none has a time or an address in its own column.
pub fn is_perf_script(bytes: &[u8]) -> bool {
    let (start, ..) = encoding_rs::UTF_8.decode(&bytes[..bytes.len().min(1 << 20)]);
    start.lines().filter(|line| !is_blank(line) && !is_comment(line)).take(4).enumerate().any(|(index, line)| {
        let header = Header::parse(line, true);
        // `-F +phys_addr` ends a line in a number too, but pads it.
        let ends_in_number = line
            .trim_end()
            .rsplit_once(char::is_whitespace)
            .is_some_and(|(rest, last)| last.parse::<f64>().is_ok() && !rest.ends_with("   "));
        let has_frame = header.frame.is_some() || Frame::on_own_line(line, true).is_some();
        index == 0 && header.time.is_some() && header.comm.len() <= 64
            || side_record(line).is_some() && !line.contains(';')
            || has_frame && !ends_in_number
    })
}

/// A thread's name may start with `#` too.
fn is_comment(line: &str) -> bool {
    line == "#" || line.starts_with("# ") || line.starts_with('#') && Header::parse(line, true).tid.is_none()
}

/// Else parentheses at the end of a frame belong to its name. With `-F +srcline`, inlined frames have no module.
fn has_modules(text: &str) -> bool {
    let frames =
        text.lines().filter_map(|line| Frame::on_own_line(line, true).or_else(|| Header::parse(line, true).frame));
    let modules: Vec<&str> =
        frames.take(1000).map(|frame| frame.module).filter(|module| *module != "inlined").collect();
    modules.iter().any(|module| module.starts_with(['/', '['])) || !modules.is_empty() && !modules.contains(&"")
}

fn is_blank(line: &str) -> bool {
    line.trim().is_empty()
}

/// Of several events it takes the one named, or else the first.
pub fn read(bytes: &[u8], packed_bytes: Option<usize>, wanted: Option<&str>) -> Result<Profile> {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    let has_modules = has_modules(&text);
    // What may follow a frame's module, on its line or on the next, is indented a little.
    let unfinished = text.rsplit('\n').next().filter(|last| has_modules && !is_blank(last) && !last.contains(')'));
    ensure!(
        unfinished.is_none_or(|last| last.starts_with([' ', '|']) && !last.starts_with("   ")),
        "it is cut short, in the middle of a line. Run `perf script` again, or read the perf.data"
    );
    let mut reader = Reader {
        event: wanted,
        is_event_named: wanted.is_some(),
        has_modules,
        importer: Importer::new(packed_bytes),
        ..Reader::default()
    };
    for (number, line) in (1..).zip(text.lines()).filter(|(_, line)| !is_comment(line)) {
        let start = || printable(&line.trim().chars().take(60).collect::<String>()).into_owned();
        reader.line(line).with_context(|| format!("line {number} (`{}`)", start()))?;
    }
    reader.finish()
}

#[derive(Default)]
struct Reader<'t> {
    importer: Importer,
    event: Option<&'t str>,
    /// The user may leave its modifiers out.
    is_event_named: bool,
    has_modules: bool,
    has_periods: bool,
    /// That of the first sample.
    shape: Option<Shape>,
    other_events: BTreeMap<&'t str, u64>,
    lost: u64,
    times: Times,
    /// Whether a header has come, and its frames may follow.
    is_in_sample: bool,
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

/// Which fields a header has. Without a time or an event, only that tells it from a source line or a list of registers.
#[derive(Clone, Copy, PartialEq)]
struct Shape {
    is_certain: bool,
    has_field: [bool; 4],
}

impl Shape {
    fn of(header: &Header) -> Self {
        let has_field =
            [!header.comm.is_empty(), header.tid.is_some(), header.period.is_some(), header.frame.is_some()];
        Self { is_certain: header.is_certain(), has_field }
    }
}

/// In seconds.
#[derive(Default)]
struct Times {
    first_and_last: Option<(f64, f64)>,
    steps_forward: u64,
    steps_back: u64,
}

impl Times {
    fn add(&mut self, time: f64) {
        let (first, last) = self.first_and_last.unwrap_or((time, time));
        *(if time < last { &mut self.steps_back } else { &mut self.steps_forward }) += 1;
        self.first_and_last = Some((first, time));
    }

    /// 0 for times that are not in order, as with `--deltatime`.
    fn duration_ns(&self) -> u64 {
        let span = self.first_and_last.filter(|_| self.steps_back <= self.steps_forward / 10);
        span.map_or(0, |(first, last)| ((last - first) * 1e9) as u64)
    }
}

impl<'t> Reader<'t> {
    fn line(&mut self, line: &'t str) -> Result<()> {
        if is_blank(line) {
            return if self.frames.is_empty() { Ok(()) } else { self.end_sample() };
        }
        if let Some(frame) = Frame::on_own_line(line, self.has_modules) {
            return self.frame(frame);
        }
        if let Some(record) = side_record(line) {
            let lost = record.strip_prefix("PERF_RECORD_LOST lost ").and_then(|count| count.trim().parse().ok());
            self.lost = self.lost.saturating_add(lost.unwrap_or(0));
            return self.end_sample();
        }
        let (header, is_indented) = (Header::parse(line, self.has_modules), line.starts_with(char::is_whitespace));
        // perf pads a name only where the frame is on its line.
        let is_placed_well = !is_indented || header.comm.is_empty() || header.frame.is_some();
        let fits = is_placed_well && self.shape.is_none_or(|first| first == Shape::of(&header));
        // `-F +srccode` marks its lines with a bar, and a side record goes on after tabs.
        if line.starts_with(['|', '\t']) {
            Ok(())
        } else if fits || header.time.is_some() || header.is_certain() && !is_indented {
            self.begin_sample(&header)
        } else if let Some(frame) =
            Frame::parse(line, self.has_modules).filter(|it| is_indented && !it.module.is_empty())
        {
            self.frame(frame)
        } else {
            // Source lines, and the fields that follow a stack.
            ensure!(is_indented, "it is neither a sample nor a frame of `perf script`");
            self.note_source_line(line);
            Ok(())
        }
    }

    /// With `-F +srcline`, the mark of an inlined function comes after its line.
    fn note_source_line(&mut self, line: &str) {
        if let Some(frame) = self.frames.last_mut().filter(|_| line.trim_end().ends_with(" (inlined)")) {
            frame.module = "inlined";
        }
    }

    fn frame(&mut self, frame: Frame<'t>) -> Result<()> {
        // With `-F ip,sym` a sample has no header.
        if !self.is_in_sample {
            self.begin_sample(&Header::default())?;
        }
        self.frames.push(frame);
        limits::check("frames in one stack", self.frames.len(), limits::STACK_FRAMES)
    }

    fn begin_sample(&mut self, header: &Header<'t>) -> Result<()> {
        self.end_sample()?;
        self.is_in_sample = true;
        self.shape.get_or_insert(Shape::of(header));
        header.time.filter(|time| *time < LATEST_TIME).into_iter().for_each(|time| self.times.add(time));
        let event = header.event.unwrap_or("samples");
        let wanted = *self.event.get_or_insert(event);
        if event
            .strip_prefix(wanted)
            .is_none_or(|rest| !(rest.is_empty() || self.is_event_named && rest.starts_with(':')))
        {
            *self.other_events.entry(event).or_default() += 1;
            return Ok(());
        }
        self.has_periods |= header.period.is_some();
        let identity = self.importer.identity(header.comm, header.comm, header.tid.unwrap_or(0))?;
        (self.sample, self.only_frame) = (Some((identity, header.period.unwrap_or(1))), header.frame);
        Ok(())
    }

    fn end_sample(&mut self) -> Result<()> {
        let mut frames = std::mem::take(&mut self.frames);
        self.is_in_sample = false;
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
        let is_high = address >> 63 == 1 && address != u64::MAX && module != "[vsyscall]";
        let is_kernels = file.starts_with("bpf_prog_") || file.ends_with(".ko") || file.contains(".ko.");
        let (path, kind) = match module {
            _ if is_high || is_kernels => ("[kernel]", CodeKind::Kernel),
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
            let Name { short, full } = Name::from_another_tool(name);
            let function = self.importer.function([&short, &full, ""], module, name != "[unknown]")?;
            self.functions.insert((name, module), function);
        }
        Ok(self.functions[&(name, module)])
    }

    fn finish(mut self) -> Result<Profile> {
        self.end_sample()?;
        let event = self.event.unwrap_or_default();
        let others = self.other_events.iter().take(10).map(|(name, count)| format!("{count} of {}", printable(name)));
        let others = others.collect::<Vec<_>>().join(", ");
        ensure!(!self.sums.is_empty() || !others.is_empty(), "it has no samples, only other records of `perf script`");
        ensure!(!self.sums.is_empty(), "it has no sample of {}, but {others}", printable(event));
        let (weight, count) = self.sums.iter().fold((0, 0), |all, sum| (sum.2.saturating_add(all.0), all.1 + sum.3));
        self.importer.profile.period = weight / count;
        if self.lost > 0 {
            let unknown = self.importer.identity("[unknown]", "[unknown]", 0)?;
            let trace = Trace { stack: StackId::EMPTY, truncation: Some(Truncation::Lost) };
            self.importer.running_sample(unknown, trace, self.lost.saturating_mul(weight / count))?;
        }
        for (identity, stack, weight, count) in self.sums {
            self.importer.running_sample(identity, Trace { stack, truncation: None }, weight)?;
            self.importer.profile.samples.last_mut().into_iter().for_each(|sample| sample.count = count);
        }
        let mut profile = self.importer.profile;
        profile.mode = Mode::Imported;
        profile.duration_ns = self.times.duration_ns();
        profile.unit = match event.split([':', '/']).next() {
            Some("cpu-clock" | "task-clock" | "offcpu-time") if self.has_periods => Unit::Nanoseconds,
            _ if self.has_periods && event == "samples" => Unit::Count("events".into()),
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
