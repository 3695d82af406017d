//! Frames as readers see them: functions, and the marks around them such as the process, `[incomplete]` and `[lock]`.
//! Names become printable here, once, for every view.

use std::borrow::Cow;

use rustc_hash::FxHashMap;

use super::{Author, machinery, namesakes};
use crate::profile::{
    CodeKind, FunctionId, IdentityId, LocationId, Profile, Reason, Sample, StackId, State, ThreadIdentity, Trace,
    Truncation, WakerKind,
};

/// Ids are in the order of their frames' names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FrameId(pub u32);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Frame {
    pub name: String,
    /// The module's file name; empty for a mark.
    pub module: String,
    pub kind: FrameKind,
    /// Empty if it is `name`.
    pub full_name: String,
    /// False if `name` is only a file and an address.
    pub named: bool,
    pub author: Author,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum FrameKind {
    User,
    Kernel,
    Jit,
    Inlined,
    /// A process or a thread.
    Owner,
    /// `[incomplete]`, `[lost]` or `[running]`: frames that are not known.
    Truncation,
    Blocked,
    Runnable,
    Call,
    /// `[woken by NAME]` or `[caused by NAME]`.
    Link,
}

impl FrameKind {
    pub fn is_code(self) -> bool {
        self <= Self::Inlined
    }
}

/// Which frames a sample is drawn with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ViewOptions {
    pub threads: bool,
    pub wakers: bool,
    pub causes: bool,
    pub reverse: bool,
    /// With an interpreter's own frames. `Filter::apply` sees to that.
    pub native: bool,
}

/// Spells out what would act on a terminal, reorder text or break XML. The last two planes are the flame graph's.
pub fn printable(text: &str) -> Cow<'_, str> {
    let acts = |c: char| {
        c.is_control()
            || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}' | '\u{f0000}'..)
    };
    if !text.contains(acts) {
        return text.into();
    }
    text.chars().map(|c| if acts(c) { c.escape_default().to_string() } else { c.into() }).collect()
}

const INCOMPLETE: usize = 0;
const LOST: usize = 1;
const RUNNING: usize = 2;
const RUNNABLE: usize = 3;
const WOKEN_BY_INTERRUPT: usize = 4;
const FIRST_REASON: usize = 5;

#[derive(Clone, Copy)]
enum Role {
    Process,
    Thread,
    Waker,
    Cause,
}

pub struct Frames {
    frames: Vec<Frame>,
    /// By frame: the first frame of the same function, whether inlined, overloaded or neither.
    functions: Vec<FrameId>,
    /// The marks; then two for each function, those of the identities and one for each system call.
    slots: Vec<FrameId>,
    first_function: usize,
    /// The slots of each, by `Role`.
    identities: Vec<[usize; 4]>,
    first_call: usize,
}

impl std::ops::Index<FrameId> for Frames {
    type Output = Frame;

    fn index(&self, id: FrameId) -> &Frame {
        &self.frames[id.0 as usize]
    }
}

impl Frames {
    pub fn new(profile: &Profile) -> Self {
        let mark = |name: &str, kind| Frame {
            name: printable(name).into(),
            module: String::new(),
            kind,
            full_name: String::new(),
            named: true,
            author: Author::Unknown,
        };
        let mut wanted = vec![
            mark("[incomplete]", FrameKind::Truncation),
            mark("[lost]", FrameKind::Truncation),
            mark("[running]", FrameKind::Truncation),
            mark("[runnable]", FrameKind::Runnable),
            mark("[woken by interrupt]", FrameKind::Link),
        ];
        wanted.extend(Reason::ALL.map(|reason| mark(&format!("[{}]", reason.name()), FrameKind::Blocked)));
        let first_function = wanted.len();
        let names = namesakes::told_apart(profile);
        for ((function, name), is_machinery) in profile.functions.iter().zip(names).zip(machinery::find(profile)) {
            let module = &profile[function.module];
            let (real, inlined) = match module.kind {
                _ if function.is_gap() => (FrameKind::Truncation, FrameKind::Truncation),
                CodeKind::Native => (FrameKind::User, FrameKind::Inlined),
                CodeKind::Kernel => (FrameKind::Kernel, FrameKind::Kernel),
                _ => (FrameKind::Jit, FrameKind::Inlined),
            };
            let author = if is_machinery { Author::Runtime } else { Author::of(function, module.kind) };
            let full_name = if function.full_name == function.name { "" } else { &function.full_name };
            wanted.extend([real, inlined].map(|kind| Frame {
                module: printable(module.file_name()).into(),
                full_name: printable(full_name).into(),
                named: function.named,
                author,
                ..mark(&name, kind)
            }));
        }
        // Thousands of threads have the same few names.
        let mut made = FxHashMap::default();
        let mut slots_of = |identity: &ThreadIdentity| {
            let (process, thread) = (&identity.process_name, &identity.thread_name);
            let own = if identity.is_goroutines { thread.clone() } else { format!("{thread}/{}", identity.tid) };
            wanted.push(mark(&own, FrameKind::Owner));
            let own = wanted.len() - 1;
            let shared = *made.entry((process.clone(), thread.clone())).or_insert_with(|| {
                wanted.extend([
                    mark(if process.is_empty() { "[no name]" } else { process }, FrameKind::Owner),
                    mark(&format!("[woken by {thread}]"), FrameKind::Link),
                    mark(&format!("[caused by {thread}]"), FrameKind::Link),
                ]);
                own + 1
            });
            [shared, own, shared + 1, shared + 2]
        };
        let identities = profile.identities.iter().map(&mut slots_of).collect();
        let first_call = wanted.len();
        wanted.extend(profile.syscalls.iter().map(|call| mark(&format!("[{}]", call.name), FrameKind::Call)));

        let mut slots = vec![FrameId::default(); wanted.len()];
        let mut wanted: Vec<_> = wanted.into_iter().zip(0..).collect();
        wanted.sort_unstable();
        let (mut frames, mut functions) = (Vec::<Frame>::new(), Vec::new());
        for (frame, slot) in wanted {
            if frames.last() != Some(&frame) {
                let same = frames.last().is_some_and(|last| last.name == frame.name && last.module == frame.module);
                functions.push(if same { functions[frames.len() - 1] } else { FrameId(frames.len() as u32) });
                frames.push(frame);
            }
            slots[slot] = FrameId(frames.len() as u32 - 1);
        }
        Self { frames, functions, slots, first_function, identities, first_call }
    }

    pub fn all(&self) -> &[Frame] {
        &self.frames
    }

    /// One id for all the frames that tables count as one function.
    pub fn function(&self, frame: FrameId) -> FrameId {
        self.functions[frame.0 as usize]
    }

    pub fn of_function(&self, function: FunctionId, inlined: bool) -> FrameId {
        self.slots[self.first_function + 2 * function.0 as usize + usize::from(inlined)]
    }

    fn of_identity(&self, identity: IdentityId, role: Role) -> FrameId {
        self.slots[self.identities[identity.0 as usize][role as usize]]
    }

    /// The mark that ends a stack in this state.
    pub fn of_state(&self, state: State) -> Option<FrameId> {
        Some(match state {
            State::Running => return None,
            State::Runnable => self.slots[RUNNABLE],
            State::Blocked { reason, .. } => self.slots[FIRST_REASON + reason as usize],
            State::InCall(call) => self.slots[self.first_call + call.0 as usize],
        })
    }

    /// Appends the frames of a trace, outermost first.
    pub fn trace(&self, profile: &Profile, trace: Trace, path: &mut Vec<FrameId>) {
        path.extend(self.of_truncation(trace));
        self.stack(profile, trace.stack, path);
    }

    fn of_truncation(&self, trace: Trace) -> Option<FrameId> {
        trace.truncation.map(|truncation| self.slots[if truncation == Truncation::Lost { LOST } else { INCOMPLETE }])
    }

    /// Outermost first.
    pub fn of_location(&self, profile: &Profile, location: LocationId) -> impl DoubleEndedIterator<Item = FrameId> {
        profile[location].lines.iter().enumerate().map(|(depth, line)| self.of_function(line.function, depth > 0))
    }

    fn stack(&self, profile: &Profile, stack: StackId, path: &mut Vec<FrameId>) {
        let start = path.len();
        for location in profile.stacks.innermost_first(stack) {
            self.of_location(profile, location).rev().for_each(|frame| path.push(frame));
        }
        path[start..].reverse();
    }

    /// The mark for the frames that are not known.
    fn of_unknown(&self, profile: &Profile, trace: Trace, state: State) -> Option<FrameId> {
        let is_unsampled = trace == Trace::default() && state == State::Running && !profile.is_imported();
        is_unsampled.then(|| self.slots[RUNNING]).or_else(|| self.of_truncation(trace))
    }

    fn activity(&self, profile: &Profile, trace: Trace, state: State, path: &mut Vec<FrameId>) {
        path.extend(self.of_unknown(profile, trace, state));
        self.stack(profile, trace.stack, path);
    }

    /// Appends the frames that count as the sample's functions, outermost first.
    pub fn code(&self, profile: &Profile, sample: &Sample, path: &mut Vec<FrameId>) {
        // Nothing says whether the first frame of another tool's stack is a process or a function.
        let identity = &profile[sample.identity];
        if profile.is_imported() && identity.thread_name.is_empty() && !identity.process_name.is_empty() {
            path.push(self.of_identity(sample.identity, Role::Process));
        }
        self.activity(profile, sample.trace, sample.state, path);
    }

    /// Fills an empty `path` with all the frames that the view gives a sample.
    pub fn path(&self, profile: &Profile, sample: &Sample, view: ViewOptions, path: &mut Vec<FrameId>) {
        self.before_stack(profile, sample, view, path);
        self.stack(profile, sample.trace.stack, path);
        self.after_stack(profile, sample, view, path);
        if view.reverse {
            path.reverse();
        }
    }

    pub fn before_stack(&self, profile: &Profile, sample: &Sample, view: ViewOptions, path: &mut Vec<FrameId>) {
        let identity = &profile[sample.identity];
        let imported = profile.is_imported();
        if !imported || !identity.process_name.is_empty() {
            path.push(self.of_identity(sample.identity, Role::Process));
        }
        if view.threads && (!imported || identity.tid != 0) {
            path.push(self.of_identity(sample.identity, Role::Thread));
        }
        path.extend(self.of_unknown(profile, sample.trace, sample.state));
    }

    pub fn after_stack(&self, profile: &Profile, sample: &Sample, view: ViewOptions, path: &mut Vec<FrameId>) {
        path.extend(self.of_state(sample.state));
        if let Some(cause) = sample.cause.filter(|_| view.causes) {
            path.push(self.of_identity(cause.identity, Role::Cause));
            self.activity(profile, cause.trace, cause.state, path);
            path.extend(self.of_state(cause.state));
        } else if let Some(waker) =
            sample.waker.filter(|it| view.wakers && sample.state != State::Runnable && it.kind != WakerKind::Unknown)
        {
            path.push(
                waker
                    .identity
                    .map_or(self.slots[WOKEN_BY_INTERRUPT], |identity| self.of_identity(identity, Role::Waker)),
            );
            self.trace(profile, waker.trace, path);
        }
    }
}
