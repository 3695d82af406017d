//! Narrows a profile to some of its samples, and says in the profile what was left out.

use std::borrow::Cow;

use regex::Regex;

use super::machinery::without_machinery;
use super::{Analysis, ViewOptions};
use crate::profile::{CodeKind, LocationId, Profile, Sample, State};

/// A sample has to pass every test that is set.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// Some frame matches, or what it waited on.
    pub focus: Option<Regex>,
    /// Neither does.
    pub exclude: Option<Regex>,
    /// The name of its process or thread is one of these.
    pub comms: Vec<String>,
    /// Its innermost frame is in one of these modules.
    pub dsos: Vec<String>,
    /// Its innermost frame is one of these functions.
    pub symbols: Vec<String>,
    /// It was not running on this side.
    pub hidden: Option<Side>,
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
        if options.is_empty() {
            return all;
        }
        let whole = all.analyse(false);
        let (frames, mut narrowed, profile) = (&whole.frames, profile.clone(), whole.profile);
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
        if !profile.has_only_stacks() {
            narrowed
                .samples
                .iter_mut()
                .zip(&profile.samples)
                .for_each(|(copy, it)| copy.is_idle = Some(whole.is_idle(it)));
        }
        let mut shown = profile.samples.iter();
        narrowed.samples.retain(|_| {
            let Some(sample) = shown.next() else { return false };
            path.clear();
            frames.path(profile, sample, view, &mut path);
            let rival = sample.waker.and_then(|waker| waker.identity).filter(|_| sample.state == State::Runnable);
            let any = |[frames, objects, processes]: &[Vec<bool>; 3]| {
                path.iter().any(|frame| frames[frame.0 as usize])
                    || sample.object.is_some_and(|object| objects[object.0 as usize])
                    || rival.is_some_and(|rival| processes[rival.0 as usize])
            };
            focus.as_ref().is_none_or(any) && !exclude.as_ref().is_some_and(any) && self.lists_allow(profile, sample)
        });

        let weight = |profile: &Profile| profile.samples.iter().map(|sample| sample.weight).sum::<u64>();
        let kept = 100.0 * weight(&narrowed) as f64 / weight(profile).max(1) as f64;
        let mut note = format!("{} kept {kept:.1}% of the profile; shares are of that part.", options.join(" "));
        if !profile.threads.is_empty() || !profile.syscalls.is_empty() {
            note += " The totals of threads, and the errors of system calls, are those of the whole.";
        }
        narrowed.notes.push(note);
        Narrowed::new(Cow::Owned(narrowed), view)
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
        patterns.chain(lists.map(|(name, list)| format!("--{name} {}", list.join(",")))).chain(hidden).collect()
    }
}
