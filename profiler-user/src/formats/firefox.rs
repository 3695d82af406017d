//! The Firefox Profiler's processed format, which Perfetto reads too. Its viewers know only samples at an interval, and
//! lose one heavy sample on zooming in, so a wait becomes as many as fit into it.

use std::io::{self, Write};

use fxprof_processed_profile as fx;
use rustc_hash::FxHashMap;

use crate::profile::analysis::{Activity, Analysis, FrameId, FrameKind};
use crate::profile::{Sample, Span, State, Unit};

/// The interval grows so that there are about so many samples at most.
const MOST_SAMPLES: u64 = 2_000_000;
const INTERVAL_NS: u64 = 1_000_000;
/// The longest so many waits or calls get a marker, if they took at least the interval.
const MOST_MARKERS: usize = 20_000;

pub fn write(analysis: &Analysis, out: &mut dyn Write) -> io::Result<()> {
    let profile = analysis.profile;
    if !profile.has_time_axis() {
        return Err(io::Error::other("this profile has no time axis, which the Firefox Profiler needs: record anew"));
    }
    let (weight, count) = profile.timeline.spans.iter().fold((0, 0), |sum, it| (sum.0 + it.weight, sum.1 + it.count));
    // The weight of one sample.
    let step = match profile.unit {
        Unit::Nanoseconds if profile.has_only_stacks() && profile.period > 0 => profile.period,
        Unit::Nanoseconds => INTERVAL_NS,
        Unit::Count(_) => weight / count.max(1),
    };
    let step = step.max(weight / MOST_SAMPLES).max(1);
    let mut export = Export::new(analysis, if profile.unit == Unit::Nanoseconds { step } else { INTERVAL_NS });

    let mut threads = FxHashMap::<u32, Vec<(&Sample, &Span)>>::default();
    for sample in profile.unsplit().map(|wait| &wait[0]) {
        let spans = profile.spans(sample).iter().map(|span| (sample, span));
        threads.entry(profile[sample.identity].thread).or_default().extend(spans);
    }
    let mut threads: Vec<_> = threads.into_values().filter(|spans| !spans.is_empty()).collect();
    threads.sort_by_key(|spans| (profile[spans[0].0.identity].pid, profile[spans[0].0.identity].tid));
    for spans in &mut threads {
        spans.sort_by_key(|(_, span)| span.start_ns);
        export.add_samples(spans, step);
    }
    export.add_markers(threads.into_iter().flatten().collect(), step);
    Ok(serde_json::to_writer(out, &export.out)?)
}

struct Export<'a> {
    analysis: &'a Analysis<'a>,
    out: fx::Profile,
    interval_ns: u64,
    /// By the index that `category` gives.
    categories: [fx::CategoryHandle; 7],
    processes: FxHashMap<u32, fx::ProcessHandle>,
    threads: FxHashMap<u32, fx::ThreadHandle>,
    stacks: FxHashMap<*const Sample, Option<fx::StackHandle>>,
}

const CATEGORIES: [(&str, fx::CategoryColor); 7] = [
    ("User", fx::CategoryColor::Yellow),
    ("Kernel", fx::CategoryColor::Orange),
    ("Language", fx::CategoryColor::Green),
    ("Blocked", fx::CategoryColor::Blue),
    ("Runnable", fx::CategoryColor::Red),
    ("System call", fx::CategoryColor::LightBlue),
    ("Idle", fx::CategoryColor::Transparent),
];

impl<'a> Export<'a> {
    fn new(analysis: &'a Analysis, interval_ns: u64) -> Self {
        let start = fx::ReferenceTimestamp::from_millis_since_unix_epoch(analysis.profile.start_ns as f64 / 1e6);
        let mut out = fx::Profile::new(&analysis.profile.target, start, fx::SamplingInterval::from_nanos(interval_ns));
        // Else the viewer would send the libraries' names to a symbol server.
        out.set_symbolicated(true);
        let categories = CATEGORIES.map(|(name, colour)| out.add_category(name, colour));
        let (processes, threads, stacks) = Default::default();
        Self { analysis, out, interval_ns, categories, processes, threads, stacks }
    }

    /// `spans` are one thread's, in order. Each gets the samples that fall due while its weight is added.
    fn add_samples(&mut self, spans: &[(&Sample, &Span)], step: u64) {
        let (first, last) = (spans[0], spans[spans.len() - 1]);
        let (identity, start) = (&self.analysis.profile[last.0.identity], at(first.1.start_ns));
        let add_process = || self.out.add_process(&identity.process_name, identity.pid, at(0));
        let process = *self.processes.entry(identity.pid).or_insert_with(add_process);
        let thread = self.out.add_thread(process, identity.tid, start, identity.tid == identity.pid);
        self.out.set_thread_name(thread, &identity.thread_name);
        self.out.set_thread_show_markers_in_timeline(thread, true);
        self.threads.insert(identity.thread, thread);

        let (mut owed, mut samples) = (step / 2, Vec::new());
        for (sample, span) in spans {
            let due = (owed + span.weight) / step;
            owed = (owed + span.weight) % step;
            let time =
                |nth: u64| span.start_ns + (u128::from(span.length_ns()) * u128::from(nth) / u128::from(due)) as u64;
            samples.extend((0..due).map(|nth| (time(nth), *sample)));
        }
        samples.sort_by_key(|(time, _)| *time);
        for (time, sample) in samples {
            let cpu = fx::CpuDelta::from_nanos(if sample.state == State::Running { self.interval_ns } else { 0 });
            let stack = self.stack(thread, sample);
            self.out.add_sample(thread, at(time), stack, cpu, 1);
        }
    }

    fn add_markers(&mut self, mut spans: Vec<(&Sample, &Span)>, shortest_ns: u64) {
        let (analysis, profile) = (self.analysis, self.analysis.profile);
        for account in analysis.stall_accounts() {
            let site = account.site.filter(|_| account.activity() == Activity::Running);
            let site = site.map(|site| format!(" in {}", analysis.frames[site].name)).unwrap_or_default();
            let Some(&thread) = self.threads.get(&profile[account.stall.identity].thread) else { continue };
            let text = analysis.activity_name(account.activity()) + &site;
            let marker = self.marker("Stall", &text, fx::CategoryHandle::OTHER);
            let time = fx::MarkerTiming::Interval(at(account.stall.start_ns), at(account.stall.end_ns));
            self.out.add_marker(thread, time, marker);
        }

        spans.retain(|(sample, span)| !span.is_merged && span.length_ns() >= shortest_ns && !analysis.is_idle(sample));
        spans.sort_by_key(|(_, span)| std::cmp::Reverse(span.length_ns()));
        for (sample, span) in spans.into_iter().take(MOST_MARKERS) {
            let Some(state) = analysis.frames.of_state(sample.state) else { continue };
            let waker = sample.waker.and_then(|waker| waker.identity).map(|it| &profile[it]);
            let verb = if sample.state == State::Runnable { "behind" } else { "ended by" };
            let texts = [
                sample.object.map(|object| format!("on {}", profile[object].label())),
                waker.map(|waker| format!("{verb} {}/{}", waker.thread_name, waker.tid)),
            ];
            let text = texts.into_iter().flatten().collect::<Vec<_>>().join(", ");
            let marker = self.marker(&analysis.frames[state].name, &text, self.category(sample, state));
            let thread = self.threads[&profile[sample.identity].thread];
            let time = fx::MarkerTiming::Interval(at(span.start_ns), at(span.end_ns));
            let (marker, stack) = (self.out.add_marker(thread, time, marker), self.stack(thread, sample));
            self.out.set_marker_stack(thread, marker, stack);
        }
    }

    fn marker(&mut self, name: &str, text: &str, category: fx::CategoryHandle) -> Marker {
        Marker { name: self.out.intern_string(name), text: self.out.intern_string(text), category }
    }

    fn category(&self, sample: &Sample, frame: FrameId) -> fx::CategoryHandle {
        self.categories[match self.analysis.frames[frame].kind {
            kind if !kind.is_code() && self.analysis.is_idle(sample) => 6,
            FrameKind::Call => 5,
            FrameKind::Runnable => 4,
            FrameKind::Blocked => 3,
            FrameKind::Jit => 2,
            FrameKind::Kernel => 1,
            _ => 0,
        }]
    }

    fn stack(&mut self, thread: fx::ThreadHandle, sample: &Sample) -> Option<fx::StackHandle> {
        if let Some(known) = self.stacks.get(&std::ptr::from_ref(sample)) {
            return *known;
        }
        let (frames, mut path) = (&self.analysis.frames, Vec::new());
        frames.code(self.analysis.profile, sample, &mut path);
        let stack = path.into_iter().chain(frames.of_state(sample.state)).fold(None, |caller, frame| {
            let info = fx::FrameInfo {
                frame: fx::Frame::Label(self.out.intern_string(&frames[frame].name)),
                category_pair: self.category(sample, frame).into(),
                flags: fx::FrameFlags::empty(),
            };
            let frame = self.out.intern_frame(thread, info);
            Some(self.out.intern_stack(thread, caller, frame))
        });
        self.stacks.insert(sample, stack);
        stack
    }
}

fn at(nanoseconds: u64) -> fx::Timestamp {
    fx::Timestamp::from_nanos_since_reference(nanoseconds)
}

struct Marker {
    name: fx::StringHandle,
    text: fx::StringHandle,
    category: fx::CategoryHandle,
}

impl fx::StaticSchemaMarker for Marker {
    const UNIQUE_MARKER_TYPE_NAME: &str = "bprof";
    const CHART_LABEL: Option<&str> = Some("{marker.data.text}");
    const TABLE_LABEL: Option<&str> = Some("{marker.data.text}");
    const FIELDS: &[fx::StaticSchemaMarkerField] = &[fx::StaticSchemaMarkerField {
        key: "text",
        label: "Details",
        format: fx::MarkerFieldFormat::String,
        flags: fx::MarkerFieldFlags::SEARCHABLE,
    }];

    fn name(&self, _: &mut fx::Profile) -> fx::StringHandle {
        self.name
    }

    fn category(&self, _: &mut fx::Profile) -> fx::CategoryHandle {
        self.category
    }

    fn string_field_value(&self, _: u32) -> fx::StringHandle {
        self.text
    }

    fn number_field_value(&self, _: u32) -> f64 {
        0.0
    }
}
