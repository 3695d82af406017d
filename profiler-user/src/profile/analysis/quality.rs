//! How much of a profile cannot be trusted, by weight, and why.

use std::cell::LazyCell;

use rustc_hash::FxHashSet;

use super::interpreters::{self, Hidden, Sign};
use super::ranked;
use crate::profile::{CodeKind, FunctionId, LocationId, Mode, Module, Profile, Sample, Truncation};

pub struct Quality {
    pub lost: Shortfall,
    /// Stacks that lack frames, at their start or in their middle.
    pub incomplete: Shortfall,
    /// Stacks whose innermost user frame has no name.
    pub unnamed: Shortfall,
    /// Stacks that show an interpreter in the place of the function that it ran.
    pub interpreted: Shortfall,
}

pub struct Shortfall {
    pub weight: u64,
    /// The main cause, and its remedy.
    pub advice: Option<String>,
}

impl Shortfall {
    fn of<K>(causes: &[(K, u64)], advise: impl Fn(&K) -> Option<String>) -> Self {
        let weight = causes.iter().map(|(_, weight)| weight).sum();
        Self { weight, advice: causes.first().and_then(|(cause, _)| advise(cause)) }
    }
}

/// What a stack's frames say, worked out once for each node of the tree of stacks.
#[derive(Clone, Copy, Default)]
struct Facts {
    has_gap: bool,
    is_interpreted: bool,
    has_interpreter: bool,
}

/// Why a stack is incomplete, as finely as the advice tells that apart.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Flaw<'p> {
    /// With the module of the outermost frame, or with the reason why that could not be read.
    Cut(Truncation, Option<&'p str>),
    JitWithoutFramePointer {
        is_jvm: bool,
    },
    GoLeftItsStack,
    VirtualThread,
    HalfBuilt,
    CallerMissing(&'p str),
    /// The native frames end in this module, and an interpreter's go on.
    NativeCallersMissing(&'p str),
}

impl Quality {
    pub fn of(profile: &Profile, samples: &[&Sample]) -> Self {
        let real = |location: LocationId| profile[location].lines[0].function;
        let is_gap = |location: LocationId| profile[real(location)].is_gap();
        let signs: Vec<Sign> = profile.functions.iter().map(|function| Sign::of(profile, function)).collect();
        let mut facts = Vec::with_capacity(profile.stacks.nodes().len() + 1);
        facts.push(Facts::default());
        for &(caller, frame) in profile.stacks.nodes() {
            let outer = facts[caller.number()];
            facts.push(Facts {
                has_gap: outer.has_gap || is_gap(frame),
                is_interpreted: outer.is_interpreted || profile.kind_of(frame).is_language(),
                has_interpreter: outer.has_interpreter || matches!(signs[real(frame).0 as usize], Sign::Interpreter(_)),
            });
        }
        let functions = |sample: &Sample| profile.stacks.innermost_first(sample.trace.stack).map(real);
        let jvms = LazyCell::new(|| {
            let is_in_jvm = |function: FunctionId| profile[profile[function].module].file_name() == "libjvm.so";
            let in_jvm = samples.iter().filter(|sample| functions(sample).any(is_in_jvm));
            FxHashSet::from_iter(in_jvm.map(|sample| profile[sample.identity].pid))
        });

        let lost = samples.iter().filter(|sample| sample.trace.truncation == Some(Truncation::Lost));
        let incomplete = samples.iter().filter_map(|sample| {
            let (Facts { has_gap, is_interpreted, .. }, truncation) =
                (facts[sample.trace.stack.number()], sample.trace.truncation);
            let frames = profile.stacks.innermost_first(sample.trace.stack);
            // The frame whose caller is missing.
            let last = match truncation {
                Some(_) => frames.last(),
                None if has_gap => Some(frames.clone().zip(frames.skip(1)).find(|(_, caller)| is_gap(*caller))?.0),
                None => return None,
            };
            let (function, module) =
                last.map(|last| (&profile[real(last)], &profile[profile[real(last)].module])).unzip();
            let native = module.filter(|module| module.kind == CodeKind::Native);
            let flaw = match truncation {
                Some(Truncation::Lost) => return None,
                None | Some(Truncation::NoFramePointer)
                    if module.is_some_and(|module| module.kind == CodeKind::Jit) =>
                {
                    Flaw::JitWithoutFramePointer { is_jvm: jvms.contains(&profile[sample.identity].pid) }
                }
                None if module.is_some_and(|it| it.kind == CodeKind::Java) => Flaw::VirtualThread,
                Some(Truncation::NoFramePointer) if module.is_some_and(|it| it.kind.is_language()) => Flaw::HalfBuilt,
                None if is_interpreted => Flaw::NativeCallersMissing(native.map_or("", Module::file_name)),
                None if function.is_some_and(|function| function.name.starts_with("runtime.")) => Flaw::GoLeftItsStack,
                None => Flaw::CallerMissing(native.map_or("", Module::file_name)),
                // A file that could not be read has no ELF addresses, and its module says why.
                Some(Truncation::UnknownCode) => {
                    let unread = native.filter(|_| last.is_some_and(|last| profile[last].address == 0));
                    Flaw::Cut(Truncation::UnknownCode, unread.and_then(|module| module.unnamed_hint.as_deref()))
                }
                Some(cut @ (Truncation::NoRule | Truncation::WrongRule | Truncation::NoFramePointer)) => {
                    Flaw::Cut(cut, native.map(Module::file_name))
                }
                Some(cut) => Flaw::Cut(cut, None),
            };
            Some((flaw, sample.weight))
        });
        let hidden = |sample: &Sample| {
            let Facts { has_interpreter, is_interpreted, .. } = facts[sample.trace.stack.number()];
            let is_marked =
                matches!(sample.trace.truncation, Some(Truncation::RuntimeUnknown | Truncation::RuntimeUnreadable));
            (has_interpreter && !is_interpreted && !is_marked)
                .then(|| interpreters::hidden(functions(sample).map(|it| (it, signs[it.0 as usize]))))
                .flatten()
        };
        let unnamed = samples.iter().filter_map(|sample| {
            let function = match hidden(sample) {
                Some(Hidden::InUnnamedStub(stub)) => &profile[stub],
                _ => functions(sample).map(|it| &profile[it]).find(|it| profile[it.module].kind != CodeKind::Kernel)?,
            };
            let module = &profile[function.module];
            (!function.named).then_some(((module.file_name(), &module.unnamed_hint), sample.weight))
        });
        let interpreted = samples.iter().filter_map(|sample| match hidden(sample)? {
            Hidden::ByInterpreter(interpreter) => Some((interpreter, sample.weight)),
            Hidden::InUnnamedStub(_) => None,
        });
        Self {
            lost: Shortfall::of(
                &ranked(lost.map(|sample| (Flaw::Cut(Truncation::Lost, None), sample.weight))),
                |flaw| flaw.advice(profile),
            ),
            incomplete: Shortfall::of(&ranked(incomplete), |flaw| flaw.advice(profile)),
            unnamed: Shortfall::of(&ranked(unnamed), |(module, hint)| {
                (*hint).clone().or_else(|| (!module.is_empty()).then(|| format!("{module} lacks symbols")))
            }),
            interpreted: Shortfall::of(&ranked(interpreted), |interpreter| Some(interpreters::advice(*interpreter))),
        }
    }
}

impl Flaw<'_> {
    fn advice(self, profile: &Profile) -> Option<String> {
        let do_less = if matches!(profile.mode, Mode::OffCpu | Mode::Syscalls) {
            "narrow the target"
        } else {
            "lower -F, or narrow the target"
        };
        let recorder = if profile.is_imported() || profile.target.starts_with("`perf") { "perf" } else { "bprof" };
        Some(match self {
            Self::JitWithoutFramePointer { is_jvm: true } => {
                "some of the JVM's frames hide their caller: with -XX:+PreserveFramePointer, only half-built ones do"
                    .into()
            }
            Self::JitWithoutFramePointer { is_jvm: false } => "some JIT code keeps no frame pointer".into(),
            Self::GoLeftItsStack => "Go keeps some callers on another stack, such as the C code that calls back".into(),
            Self::VirtualThread => "a virtual thread that has waited leaves its outer frames in the heap".into(),
            Self::HalfBuilt => {
                "a frame was half built, or its caller's code was gone before bprof could read it".into()
            }
            Self::NativeCallersMissing("") => {
                "the native stack is deeper than bprof follows: beyond that, only Python's frames are shown".into()
            }
            Self::NativeCallersMissing(module) => {
                format!("{module} could not be unwound: beyond it, only Python's frames are shown")
            }
            Self::CallerMissing("") => return None,
            Self::CallerMissing(module) => format!(
                "some functions of {module} have no frame to find their caller by: with frame pointers, record with --call-graph dwarf"
            ),
            Self::Cut(truncation, detail) => match (truncation, detail.unwrap_or("some code")) {
                (Truncation::Lost, _) => format!("{recorder} could not keep up: {do_less}"),
                (Truncation::NoRule, module) => {
                    format!(
                        "a function of {module} has no unwind information: C gets it with -fasynchronous-unwind-tables, and assembly with .cfi directives"
                    )
                }
                (Truncation::WrongRule, module) => {
                    format!(
                        "the unwind information of {module} leads to no caller there, as during a throw, a switch of stacks or in assembly that it does not fit"
                    )
                }
                (Truncation::NoFramePointer, module) => {
                    format!("{module} was not unwound, for lack of frame pointers: record with --call-graph dwarf")
                }
                (Truncation::FewBranches, _) => {
                    "the CPU keeps only the last 16 or 32 calls: record with bprof, or with --call-graph dwarf".into()
                }
                (Truncation::UnknownCode, _) => {
                    detail.unwrap_or("the stack passes through code that was replaced or could not be read").into()
                }
                (Truncation::Unreadable, _) => {
                    "the callers lie on another stack, were swapped out, or lay beyond what is copied".into()
                }
                (Truncation::BufferFull, _) => format!("bprof fell behind in copying stacks: {do_less}"),
                (Truncation::TooDeep, _) => {
                    "stacks are deeper than bprof follows: the innermost frames are kept".into()
                }
                (Truncation::Compat, _) => "32-bit code is not unwound: profile a 64-bit build".into(),
                (Truncation::RuntimeUnknown, _) => {
                    "Python's frames are missing from the first moments of a process, or of the recording".into()
                }
                (Truncation::RuntimeUnreadable, _) => {
                    "Python's outer frames were being changed, were swapped out, or are another subinterpreter's".into()
                }
                (Truncation::Unstated, _) => return None,
            },
        })
    }
}
