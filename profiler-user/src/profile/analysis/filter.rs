//! Narrows a profile to some of its samples, and says in the profile what was left out.

use std::borrow::Cow;
use std::ops::Range;
use std::time::Duration;

use regex::Regex;

use super::machinery::without_machinery;
use super::{Analysis, ViewOptions, parts, stalls};
use crate::profile::{CodeKind, Labels, LocationId, Profile, Sample, Span, State, WaitKind, labels};

/// A sample has to pass every test that is set.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// Some frame matches, or what it waited on.
    pub focus: Option<Regex>,
    /// Neither does.
    pub exclude: Option<Regex>,
    /// The name of its process or thread is one of these.
    pub comms: Vec<String>,
    /// It has each of these keys, with one of the values that are given for that.
    pub labels: Vec<(String, String)>,
    /// Its innermost frame is in one of these modules.
    pub dsos: Vec<String>,
    /// Its innermost frame is one of these functions.
    pub symbols: Vec<String>,
    /// It was not running on this side.
    pub hidden: Option<Side>,
    /// If it waits, it is in one of these ways.
    pub states: Vec<WaitKind>,
    /// Of its waits or calls, only those of these lengths are kept.
    pub min: Option<Duration>,
    pub max: Option<Duration>,
    /// Only what fell in that time is kept. No note says so.
    pub time: Option<Range<u64>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    User,
    Kernel,
}

impl Side {
    /// Where a sample's innermost frame is.
    pub fn of(profile: &Profile, sample: &Sample) -> Option<Self> {
        let (_, location) = profile.stacks.split(sample.trace.stack)?;
        Some(if profile.kind_of(location) == CodeKind::Kernel { Self::Kernel } else { Self::User })
    }
}

/// What a filter has left of a profile.
pub struct Narrowed<'p> {
    pub profile: Cow<'p, Profile>,
    /// The same without an interpreter's own frames, if the view leaves any out.
    abridged: Option<Profile>,
}

impl<'p> Narrowed<'p> {
    fn new(profile: Cow<'p, Profile>, view: ViewOptions) -> Self {
        Self { abridged: (!view.native).then(|| without_machinery(&profile)).flatten(), profile }
    }

    /// As `Analysis::new`.
    pub fn analyse(&self, keeps_idle: bool) -> Analysis<'_> {
        Analysis {
            unabridged: &self.profile,
            ..Analysis::new(self.abridged.as_ref().unwrap_or(&self.profile), keeps_idle)
        }
    }
}

impl Filter {
    /// `focus` and `exclude` see the frames of `view`.
    pub fn apply<'p>(&self, profile: &'p Profile, view: ViewOptions) -> Narrowed<'p> {
        let (options, all) = (self.options(), Narrowed::new(Cow::Borrowed(profile), view));
        if options.is_empty() && self.time.is_none() {
            return all;
        }
        let (whole, mut narrowed) = (all.analyse(false), profile.clone());
        // What is left may no longer show these.
        if !profile.has_only_stacks() {
            let samples = narrowed.samples.iter_mut().zip(&whole.profile.samples);
            samples.for_each(|(copy, sample)| copy.is_idle = Some(whole.is_idle(sample)));
        }
        narrowed.timeline.stalls = whole.profile.can_have_stalls().then(|| whole.stalls().to_vec());
        narrowed.timeline.is_filtered |= !options.is_empty();

        let has_labels = self.has_labels(profile);
        let mut passes = self.passes(&whole, view, &has_labels);
        if self.min.or(self.max).is_some() {
            let [min, max] = [self.min, self.max].map(|limit| limit.map(|it| it.as_nanos() as u64));
            parts::keep_lengths(&mut narrowed, &(min.unwrap_or(0)..=max.unwrap_or(u64::MAX)));
        }
        narrowed.is_partial |= self.min.or(self.max).is_some() || !self.states.is_empty();
        narrowed
            .samples
            .iter_mut()
            .zip(&passes)
            .filter(|(_, passes)| !**passes)
            .for_each(|(it, _)| (it.weight, it.count) = (0, 0));
        drop_emptied_stalls(profile, &mut narrowed);
        if !options.is_empty() {
            narrowed.notes.push(note(&options, profile, &narrowed));
        }
        if let Some(time) = &self.time {
            parts::cut(&mut narrowed, time);
            // The totals of threads need the samples that the other filters take away.
            if !options.is_empty() {
                let mut part = profile.clone();
                parts::cut(&mut part, time);
                narrowed.threads = part.threads;
            }
        }
        narrowed.threads.retain(|times| has_labels[times.identity.0 as usize]);
        narrowed.labels.iter_mut().filter(|set| !self.allows(set)).for_each(Labels::clear);
        passes.reverse();
        narrowed.samples.retain(|sample| passes.pop() == Some(true) && (sample.weight > 0 || sample.count > 0));
        Narrowed::new(Cow::Owned(narrowed), view)
    }

    /// By sample: whether it passes the tests that take all of a sample or nothing.
    fn passes(&self, whole: &Analysis, view: ViewOptions, has_labels: &[bool]) -> Vec<bool> {
        let (frames, profile) = (&whole.frames, whole.profile);
        let matches = |regex: &Regex| -> [Vec<bool>; 3] {
            let whole = |name: &str| !name.is_empty() && regex.is_match(name);
            [
                frames.all().iter().map(|frame| regex.is_match(&frame.name) || whole(&frame.full_name)).collect(),
                profile.objects.iter().map(|object| regex.is_match(&object.label())).collect(),
                profile.identities.iter().map(|identity| regex.is_match(&identity.process_name)).collect(),
            ]
        };
        let (focus, exclude) = (self.focus.as_ref().map(matches), self.exclude.as_ref().map(matches));
        let mut path = Vec::new();
        let passes = |sample: &Sample| {
            path.clear();
            frames.path(profile, sample, view, &mut path);
            let rival = sample.waker.and_then(|waker| waker.identity).filter(|_| sample.state == State::Runnable);
            let any = |[frames, objects, processes]: &[Vec<bool>; 3]| {
                path.iter().any(|frame| frames[frame.0 as usize])
                    || sample.object.is_some_and(|object| objects[object.0 as usize])
                    || rival.is_some_and(|rival| processes[rival.0 as usize])
            };
            let is_of_kind = !sample.state.is_waiting()
                || self.states.is_empty()
                || self.states.iter().any(|kind| kind.has(sample.state));
            is_of_kind
                && has_labels[sample.identity.0 as usize]
                && focus.as_ref().is_none_or(any)
                && !exclude.as_ref().is_some_and(any)
                && self.lists_allow(profile, sample)
        };
        profile.samples.iter().map(passes).collect()
    }

    /// By identity.
    fn has_labels(&self, profile: &Profile) -> Vec<bool> {
        let sets = Vec::from_iter(profile.labels.iter().map(|set| self.allows(set)));
        profile.identities.iter().map(|it| it.labels.map_or(self.labels.is_empty(), |id| sets[id.0 as usize])).collect()
    }

    fn allows(&self, set: &Labels) -> bool {
        let has = |key: &str| self.labels.iter().any(|it| it.0 == key && labels::get(set, key) == Some(&it.1));
        self.labels.iter().all(|(key, _)| has(key))
    }

    fn lists_allow(&self, profile: &Profile, sample: &Sample) -> bool {
        let allows =
            |list: &[String], names: [&str; 2]| list.is_empty() || list.iter().any(|each| names.contains(&&**each));
        let identity = &profile[sample.identity];
        // A wait always ends in the kernel, so its innermost user frame counts too.
        let is_user = |location: &LocationId| profile.kind_of(*location) != CodeKind::Kernel;
        let frames = || profile.stacks.innermost_first(sample.trace.stack);
        let innermost =
            frames().take(1).chain(frames().filter(is_user).take(usize::from(sample.state != State::Running)));
        let mut functions = innermost.flat_map(|location| &profile[location].lines).map(|line| &profile[line.function]);
        self.hidden.is_none_or(|side| sample.state != State::Running || Side::of(profile, sample) != Some(side))
            && allows(&self.comms, [&identity.process_name, &identity.thread_name])
            && (self.dsos.is_empty() && self.symbols.is_empty()
                || functions.any(|function| {
                    let module = &profile[function.module];
                    let as_in_perf = if module.path == "[kernel]" { "[kernel.kallsyms]" } else { module.file_name() };
                    allows(&self.dsos, [&module.path, as_in_perf])
                        && (self.symbols.is_empty()
                            || self.symbols.iter().any(|name| function.is_called(name, module.kind)))
                }))
    }

    fn options(&self) -> Vec<String> {
        let patterns = [("focus", &self.focus), ("exclude", &self.exclude)];
        let lists = [("comms", &self.comms), ("dsos", &self.dsos), ("symbols", &self.symbols)];
        let patterns = patterns.into_iter().filter_map(|(name, regex)| Some(format!("--{name} {}", regex.as_ref()?)));
        let hidden = self.hidden.map(|side| if side == Side::Kernel { "-K" } else { "-U" }.to_owned());
        let lists = lists.into_iter().filter(|(_, list)| !list.is_empty());
        let lists = lists.map(|(name, list)| format!("--{name} {}", list.join(",")));
        let states = self.states.iter().map(|kind| format!("--state {kind:?}").to_lowercase());
        let limits = [("min", self.min), ("max", self.max)];
        let limits = limits.into_iter().filter_map(|(name, limit)| Some(format!("--{name} {:?}", limit?)));
        let labels = self.labels.iter().map(|(key, value)| format!("--label {key}={value}"));
        patterns.chain(labels).chain(lists).chain(hidden).chain(states).chain(limits).collect()
    }
}

fn note(options: &[String], whole: &Profile, narrowed: &Profile) -> String {
    let weight = |profile: &Profile| profile.samples.iter().map(|sample| sample.weight).sum::<u64>();
    let kept = 100.0 * weight(narrowed) as f64 / weight(whole).max(1) as f64;
    let totals = match (&whole.threads[..], whole.syscalls == narrowed.syscalls) {
        _ if options.iter().all(|option| option.starts_with("--label")) => "",
        ([], _) if whole.syscalls.is_empty() => "",
        (_, true) => " The totals of threads, and the errors of system calls, are those of the whole.",
        (_, false) => " Errors are left out, as their lengths are not known.",
    };
    format!("{} kept {kept:.1}% of the profile; shares are of that part.{totals}", options.join(" "))
}

/// A stall stays if most of what its thread did in it does.
fn drop_emptied_stalls(whole: &Profile, narrowed: &mut Profile) {
    let Some(mut stalls) = narrowed.timeline.stalls.take() else { return };
    let weights = |profile: &Profile| -> Vec<u64> {
        let weight = |(wait, spans): &(&[Sample], Vec<Span>)| match wait.iter().any(|sample| sample.weight > 0) {
            true => spans.iter().map(|span| span.weight).sum(),
            false => 0,
        };
        stalls::samples_in(profile, &stalls).iter().map(|waits| waits.iter().map(weight).sum()).collect()
    };
    let mut weights = weights(whole).into_iter().zip(weights(narrowed));
    stalls.retain(|_| weights.next().is_some_and(|(before, after)| after >= before / 2));
    narrowed.timeline.stalls = Some(stalls);
}
