//! Saves a profile. Threads, reasons, wakers and causes are labels: as frames they would take the flat time in
//! `pprof -top`.

use std::io::{self, BufWriter, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint};

use super::extension::{self, Context, Extension};
use super::proto::{self, field};
use super::v3;
use crate::profile::{
    Cause, CodeKind, Function, Lengths, LengthsId, ObjectId, Profile, Sample, Slowest, StackId, Stacks, State, Syscall,
    Trace, Truncation, Unit, Waker, WakerKind,
};
use crate::table::Table;

/// Other tools know nothing of these marks, so each gets a function and a location after the real ones.
const MARK_NAMES: [&str; 3] = ["[incomplete]", "[lost]", "[running]"];
const INCOMPLETE: u64 = 0;
const LOST: u64 = 1;
const RUNNING: u64 = 2;

const USUAL_FRAMES: usize = 64;

pub fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let mut writer = Writer {
        profile,
        out: BufWriter::with_capacity(1 << 16, GzEncoder::new(out, Compression::default())),
        buffer: Vec::new(),
        strings: Table::default(),
        contexts: Table::default(),
        wakers: Table::default(),
        causes: Table::default(),
        objects: Table::default(),
        lengths: Vec::new(),
    };
    writer.text("");
    writer.header()?;
    profile.samples.iter().try_for_each(|sample| writer.sample(sample))?;
    writer.code()?;
    writer.finish()
}

struct Writer<'p, W: Write> {
    profile: &'p Profile,
    out: BufWriter<GzEncoder<W>>,
    buffer: Vec<u8>,
    strings: Table<&'p str>,
    contexts: Table<Context>,
    wakers: Table<Waker>,
    causes: Table<Cause>,
    objects: Table<ObjectId>,
    /// Each with the weight of the samples that share it.
    lengths: Vec<(LengthsId, u64)>,
}

impl<'p, W: Write> Writer<'p, W> {
    fn text(&mut self, text: &'p str) -> u64 {
        self.strings.number(text)
    }

    /// A field's key, and its value or its length.
    fn head(&mut self, field: u32, wire_type: WireType, value: u64) -> io::Result<()> {
        self.buffer.clear();
        encode_key(field, wire_type, &mut self.buffer);
        encode_varint(value, &mut self.buffer);
        self.out.write_all(&self.buffer)
    }

    fn bytes(&mut self, field: u32, bytes: &[u8]) -> io::Result<()> {
        self.head(field, WireType::LengthDelimited, bytes.len() as u64)?;
        self.out.write_all(bytes)
    }

    fn message(&mut self, field: u32, message: &impl Message) -> io::Result<()> {
        self.bytes(field, &message.encode_to_vec())
    }

    fn header(&mut self) -> io::Result<()> {
        use crate::profile::Mode;
        let profile = self.profile;
        let (counted, timed) = match profile.mode {
            Mode::OnCpu => ("samples", "cpu"),
            Mode::OffCpu => ("waits", "off_cpu"),
            Mode::Wall => ("events", "wall"),
            Mode::Syscalls => ("calls", "syscall"),
            Mode::Imported => ("records", "time"),
        };
        let (name, unit) = match &profile.unit {
            Unit::Nanoseconds => (timed, "nanoseconds"),
            Unit::Count(name) => (&**name, "count"),
        };
        // pprof refuses two columns of one name.
        let counted = if counted == name { "records" } else { counted };
        let count = proto::ValueType { name: self.text(counted), unit: self.text("count") };
        let weight = proto::ValueType { name: self.text(name), unit: self.text(unit) };
        self.message(field::SAMPLE_TYPE, &count)?;
        self.message(field::SAMPLE_TYPE, &weight)?;
        self.message(field::PERIOD_TYPE, &weight)?;
        self.head(field::DEFAULT_SAMPLE_TYPE, WireType::Varint, weight.name)?;
        self.head(field::PERIOD, WireType::Varint, profile.period)?;
        self.head(field::TIME_NANOS, WireType::Varint, profile.start_ns as u64)?;
        self.head(field::DURATION_NANOS, WireType::Varint, profile.duration_ns)
    }

    fn sample(&mut self, sample: &Sample) -> io::Result<()> {
        let profile = self.profile;
        let frames = profile.stacks.innermost_first(sample.trace.stack);
        let mut locations = Vec::with_capacity(USUAL_FRAMES);
        locations.extend(frames.map(|location| u64::from(location.0) + 1));
        let mark = match sample.trace.truncation {
            Some(Truncation::Lost) => Some(LOST),
            Some(_) => Some(INCOMPLETE),
            None => (locations.is_empty() && sample.state == State::Running).then_some(RUNNING),
        };
        locations.extend(mark.map(|mark| profile.locations.len() as u64 + 1 + mark));

        let identity = &profile[sample.identity];
        let (state, detail) = match sample.state {
            State::Running => ("running", None),
            State::Runnable => ("runnable", None),
            State::Blocked { reason, .. } => ("blocked", Some(("reason", reason.name()))),
            State::InCall(call) => ("syscall", Some(("syscall", &*profile[call].name))),
        };
        let waker = sample.waker.filter(|waker| waker.kind != WakerKind::Unknown);
        let waker_key = if sample.state == State::Runnable { "behind" } else { "woken_by" };
        let texts = [
            Some(("process", &*identity.process_name)),
            Some(("thread", &*identity.thread_name)),
            Some(("state", state)),
            detail,
            sample.object.map(|object| ("on", &*profile[object].name)),
            waker.map(|waker| (waker_key, waker.identity.map_or("interrupt", |id| &profile[id].thread_name))),
            sample.cause.map(|cause| ("caused_by", &*profile[cause.identity].thread_name)),
        ];
        let numbers = [
            Some(("pid", identity.pid.into())),
            Some(("tid", identity.tid.into())),
            Some((
                extension::CONTEXT_LABEL,
                self.contexts.number((sample.identity, sample.state, sample.trace.truncation)) + 1,
            )),
            sample.waker.map(|waker| (extension::WAKER_LABEL, self.wakers.number(waker) + 1)),
            sample.cause.map(|cause| (extension::CAUSE_LABEL, self.causes.number(cause) + 1)),
            sample.object.map(|object| (extension::OBJECT_LABEL, self.objects.number(object) + 1)),
            sample.is_idle.map(|is_idle| (extension::IDLE_LABEL, 1 + u64::from(is_idle))),
            sample.lengths.map(|lengths| (extension::LENGTHS_LABEL, self.label_of_lengths(lengths, sample.weight))),
        ];
        let own = profile.labels_of(sample.identity).iter().map(|(key, text)| (&**key, &**text));
        let texts = texts.into_iter().flatten().chain(own).map(|(key, text)| (key, text, 0));
        let labels = (texts.chain(numbers.into_iter().flatten().map(|(key, number)| (key, "", number))))
            .filter(|(_, text, number)| !text.is_empty() || *number != 0)
            .map(|(key, text, number)| proto::Label { key: self.text(key), text: self.text(text), number })
            .collect();
        let values = vec![sample.count as i64, sample.weight as i64];
        self.message(field::SAMPLE, &proto::Sample { locations, values, labels })
    }

    fn label_of_lengths(&mut self, id: LengthsId, weight: u64) -> u64 {
        if let Some((_, sum)) = self.lengths.last_mut().filter(|(last, _)| *last == id) {
            *sum += weight;
            return 2;
        }
        self.lengths.push((id, weight));
        1
    }

    fn code(&mut self) -> io::Result<()> {
        let profile = self.profile;
        let mut limits = vec![0; profile.modules.len()];
        for (id, location) in (1..).zip(&profile.locations) {
            let module = profile[location.lines[0].function].module;
            let kind = profile[module].kind;
            let address = if kind == CodeKind::Native || kind.is_language() { location.address } else { 0 };
            limits[module.0 as usize] = address.saturating_add(1).max(limits[module.0 as usize]);
            let lines = (location.lines.iter().rev())
                .map(|line| proto::Line { function: u64::from(line.function.0) + 1, number: line.number.into() })
                .collect();
            self.message(field::LOCATION, &proto::Location { id, mapping: u64::from(module.0) + 1, address, lines })?;
        }
        for ((id, module), memory_limit) in (1..).zip(&profile.modules).zip(limits) {
            let (path, build_id) = (self.text(&module.path), self.text(&module.build_id));
            let mapping =
                proto::Mapping { id, memory_limit, path, build_id, has_functions: true, ..Default::default() };
            self.message(field::MAPPING, &mapping)?;
        }
        // pprof takes a name that equals the system name for one that is not yet shortened, and cuts out its `<...>`.
        let functions = profile.functions.iter().map(|Function { name, full_name, file, .. }| {
            [name.as_str(), if full_name == name { "" } else { full_name }, file]
        });
        for (id, texts) in (1..).zip(functions.chain(MARK_NAMES.map(|name| [name, "", ""]))) {
            let [name, system_name, file] = texts.map(|text| self.text(text));
            self.message(field::FUNCTION, &proto::Function { id, name, system_name, file })?;
        }
        (1..=MARK_NAMES.len()).try_for_each(|mark| {
            let lines = vec![proto::Line { function: (profile.functions.len() + mark) as u64, number: 0 }];
            let id = (profile.locations.len() + mark) as u64;
            self.message(field::LOCATION, &proto::Location { id, lines, ..Default::default() })
        })
    }

    fn extension(&self) -> Extension {
        let profile = self.profile;
        let mut stacks = Stacks::default();
        let mut copy = |trace: Trace| {
            let frames: Vec<_> = profile.stacks.innermost_first(trace.stack).collect();
            Trace { stack: stacks.extend(StackId::EMPTY, frames.into_iter().rev()), ..trace }
        };
        let syscalls = profile.syscalls.iter().map(|call| Syscall {
            slowest: call.slowest.map(|slowest| Slowest { trace: copy(slowest.trace), ..slowest }),
            ..call.clone()
        });
        let lengths = self.lengths.iter().map(|&(id, weight)| match profile[id] == Lengths::of_one(weight) {
            true => Lengths::default(),
            false => profile[id].clone(),
        });
        Extension {
            syscalls: syscalls.collect(),
            wakers: self.wakers.values.iter().map(|waker| Waker { trace: copy(waker.trace), ..*waker }).collect(),
            causes: self.causes.values.iter().map(|cause| Cause { trace: copy(cause.trace), ..*cause }).collect(),
            stacks: stacks.nodes().to_vec(),
            contexts: self.contexts.values.clone(),
            objects: self.objects.values.iter().map(|object| profile[*object].clone()).collect(),
            lengths: lengths.collect(),
            is_whole_run: profile.is_whole_run,
            is_partial: profile.is_partial,
            unanswered: profile.unanswered.clone().into_iter().collect(),
            mode: profile.mode,
            unit: profile.unit.clone(),
            target: profile.target.clone(),
            runtimes: profile.runtimes.clone(),
            notes: profile.notes.clone(),
            unwinding: profile.unwinding,
            modules: profile.modules.iter().map(|module| (module.kind, module.unnamed_hint.clone())).collect(),
            functions: profile.functions.iter().map(|function| (function.module, function.named)).collect(),
            locations: profile.locations.len(),
            checksum: extension::checksum(&profile.locations),
            identities: profile.identities.clone(),
            labels: profile.labels.clone(),
            threads: profile.threads.clone(),
            timeline: (profile.has_time_axis())
                .then(|| (profile.timeline.clone(), profile.samples.iter().map(|sample| sample.spans).collect())),
        }
    }

    fn finish(mut self) -> io::Result<()> {
        let json = v3::write(self.extension())?;
        let comment = format!("{}{} {json}", extension::PREFIX, extension::VERSION);
        let strings = std::mem::take(&mut self.strings.values);
        self.head(field::COMMENT, WireType::Varint, strings.len() as u64)?;
        strings.into_iter().chain([&*comment]).try_for_each(|text| self.bytes(field::STRING, text.as_bytes()))?;
        self.out.into_inner().map_err(io::IntoInnerError::into_error)?.finish().map(drop)
    }
}
