//! How much of a profile cannot be trusted, by weight, and why.

use super::ranked;
use crate::profile::{CodeKind, Profile, Sample, Truncation};

pub struct Quality {
    pub lost: Shortfall,
    pub incomplete: Shortfall,
    /// Stacks whose innermost user frame has no name.
    pub unnamed: Shortfall,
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

impl Quality {
    pub fn of(profile: &Profile, samples: &[&Sample]) -> Self {
        let functions = |sample: &Sample| {
            let locations = profile.stacks.innermost_first(sample.trace.stack);
            locations.map(|location| &profile[profile[location].lines[0].function])
        };
        let lost = samples.iter().filter(|sample| sample.trace.truncation == Some(Truncation::Lost));
        let incomplete = samples.iter().filter_map(|sample| {
            let truncation = sample.trace.truncation.filter(|truncation| *truncation != Truncation::Lost)?;
            let outermost = functions(sample).last().map(|function| &profile[function.module]);
            let module = outermost.filter(|module| module.kind == CodeKind::Native).map(|module| module.file_name());
            let has_address =
                profile.stacks.innermost_first(sample.trace.stack).last().is_some_and(|it| profile[it].address != 0);
            let is_jit = outermost.is_some_and(|module| module.kind == CodeKind::Jit);
            let module = match truncation {
                Truncation::NoRule => module,
                // A file that could not be read has no ELF addresses, and its module says why.
                Truncation::UnknownCode => outermost
                    .filter(|it| !has_address && it.kind == CodeKind::Native)
                    .and_then(|it| it.unnamed_hint.as_deref()),
                Truncation::NoFramePointer if !is_jit => module.or(Some("some code")),
                _ => None,
            };
            Some(((truncation, module), sample.weight))
        });
        let unnamed = samples.iter().filter_map(|sample| {
            let function = functions(sample).find(|function| profile[function.module].kind != CodeKind::Kernel)?;
            let module = &profile[function.module];
            (!function.named).then_some(((module.file_name(), &module.unnamed_hint), sample.weight))
        });
        Self {
            lost: Shortfall::of(&ranked(lost.map(|sample| (Truncation::Lost, sample.weight))), |truncation| {
                advice(*truncation, None)
            }),
            incomplete: Shortfall::of(&ranked(incomplete), |(truncation, module)| advice(*truncation, *module)),
            unnamed: Shortfall::of(&ranked(unnamed), |(module, hint)| {
                (*hint).clone().or_else(|| (!module.is_empty()).then(|| format!("{module} lacks symbols")))
            }),
        }
    }
}

fn advice(truncation: Truncation, module: Option<&str>) -> Option<String> {
    let text = match truncation {
        Truncation::Lost => "bprof could not keep up: lower -F, or narrow the target",
        Truncation::NoRule => {
            let module = module.unwrap_or("some code");
            return Some(format!("{module} lacks unwind information: build it with -fasynchronous-unwind-tables"));
        }
        Truncation::NoFramePointer if let Some(module) = module => {
            return Some(format!(
                "{module} was not unwound, for lack of frame pointers: record with --call-graph dwarf"
            ));
        }
        Truncation::NoFramePointer => {
            "JIT code keeps no frame pointer: turn it on, in Java with -XX:+PreserveFramePointer"
        }
        Truncation::UnknownCode if let Some(hint) = module => hint,
        Truncation::UnknownCode => {
            "code ran from a file that could not be opened: run bprof as root, while the file exists"
        }
        Truncation::Unreadable => "part of the stack was swapped out, or lay beyond what is copied",
        Truncation::BufferFull => "bprof fell behind in copying stacks: lower -F, or narrow the target",
        Truncation::TooDeep => "stacks are deeper than bprof follows: the innermost frames are kept",
        Truncation::Compat => "32-bit code is not unwound: profile a 64-bit build",
        Truncation::Unstated => return None,
    };
    Some(text.into())
}
