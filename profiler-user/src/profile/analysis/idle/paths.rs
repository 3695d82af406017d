//! Stacks as paths through the program's own functions, and where two of them part.

use std::cell::RefCell;

use rustc_hash::FxHashMap;

use crate::profile::analysis::interpreters::Sign;
use crate::profile::analysis::machinery::language_stacks;
use crate::profile::analysis::plumbing::{Class, Classes, wraps_threads_entry};
use crate::profile::analysis::{FrameId, Frames};
use crate::profile::{Location, LocationId, Profile, Sample, StackId, State};

pub struct Paths<'a> {
    pub profile: &'a Profile,
    frames: &'a Frames,
    classes: &'a Classes,
    /// By stack: how many CPU samples have it, or go on from it.
    samples: Vec<u64>,
    /// By stack: whether it has frames of a language.
    has_language: Vec<bool>,
    /// Of those, the first with each path.
    by_path: RefCell<FxHashMap<Vec<(FrameId, u64)>, StackId>>,
    own_parts: RefCell<FxHashMap<StackId, StackId>>,
}

/// One machine frame, or one function of a language.
#[derive(Clone, Copy)]
pub struct Step {
    /// The stack that ends here.
    pub stack: StackId,
    pub function: FrameId,
    /// Of its call; or the line of that, in a language.
    address: u64,
    /// The best of its function's, and of those inlined into that.
    pub class: Class,
    pub is_main: bool,
    /// An interpreter's own frames say nothing of the program's structure.
    pub is_interpreted: bool,
}

/// Outermost first.
pub type Path = Vec<Step>;

impl<'a> Paths<'a> {
    pub fn new(profile: &'a Profile, frames: &'a Frames, classes: &'a Classes, all: &[&Sample]) -> Self {
        let mut samples = vec![0u64; profile.stacks.nodes().len() + 1];
        for sample in all.iter().filter(|sample| sample.state == State::Running) {
            samples[sample.trace.stack.number()] = samples[sample.trace.stack.number()].saturating_add(sample.count);
        }
        for (index, (caller, _)) in profile.stacks.nodes().iter().enumerate().rev() {
            samples[caller.number()] = samples[caller.number()].saturating_add(samples[index + 1]);
        }
        Self {
            profile,
            frames,
            classes,
            samples,
            has_language: language_stacks(profile),
            by_path: RefCell::default(),
            own_parts: RefCell::default(),
        }
    }

    fn class(&self, caller: StackId, location: LocationId) -> Class {
        // To a program in such a language, all native code is a way of waiting.
        if self.has_language[caller.number()] && !self.profile.kind_of(location).is_language() {
            return Class::Runtime;
        }
        let lines = self.profile[location].lines.iter();
        let classes = lines.map(|line| self.classes.of(self.frames, self.frames.of_function(line.function, false)));
        let real = &self.profile[self.profile[location].lines[0].function];
        classes.chain(wraps_threads_entry(&real.name).then_some(Class::Unnamed)).max().unwrap_or(Class::Kernel)
    }

    pub fn has_language(&self, stack: StackId) -> bool {
        self.has_language[stack.number()]
    }

    /// Without the frames of the kernel and the libraries that it ends in. Empty if it has no others. It is the same
    /// in every tier of a JIT.
    pub fn own_part(&self, stack: StackId) -> StackId {
        *self.own_parts.borrow_mut().entry(stack).or_insert_with(|| self.find_own_part(stack))
    }

    fn find_own_part(&self, mut stack: StackId) -> StackId {
        while let Some((caller, location)) = self.profile.stacks.split(stack)
            && self.class(caller, location) <= Class::Runtime
        {
            stack = caller;
        }
        if !self.has_language(stack) {
            return stack;
        }
        let own = self.of(stack).into_iter().filter(|step| step.class > Class::Runtime);
        *self.by_path.borrow_mut().entry(own.map(|step| (step.function, step.address)).collect()).or_insert(stack)
    }

    pub fn of(&self, mut stack: StackId) -> Path {
        let (mut path, has_language) = (Vec::new(), self.has_language[stack.number()]);
        while let Some((caller, location)) = self.profile.stacks.split(stack) {
            let (Location { address, lines }, is_language) =
                (&self.profile[location], self.profile.kind_of(location).is_language());
            // What a JIT has inlined changes as it goes, so there each function is a step.
            for line in lines[..if is_language { lines.len() } else { 1 }].iter().rev() {
                let (function, frame) = (&self.profile[line.function], self.frames.of_function(line.function, false));
                path.push(Step {
                    stack,
                    function: self.frames.function(frame),
                    address: if is_language { line.number.into() } else { *address },
                    class: if is_language { self.classes.of(self.frames, frame) } else { self.class(caller, location) },
                    is_main: function.name == "main" || function.name.ends_with(".main") && is_language,
                    is_interpreted: !has_language && Sign::of(self.profile, function) != Sign::None,
                });
            }
            stack = caller;
        }
        path.reverse();
        path
    }

    /// The CPU samples in the branch that `path` takes at `fork`, apart from those of the function that waits.
    pub fn work_in_branch(&self, path: &[Step], fork: usize) -> u64 {
        let waiter = path.iter().rposition(|step| step.class.is_own()).unwrap_or(0);
        let under = |index: usize| self.samples[path[index].stack.number()];
        if waiter > fork { under(fork).saturating_sub(under(waiter - 1)) } else { 0 }
    }
}

/// The index of the first step in which two paths differ.
pub fn fork(one: &[Step], other: &[Step]) -> usize {
    one.iter().zip(other).take_while(|(a, b)| (a.function, a.address) == (b.function, b.address)).count()
}

/// Whether they part at two calls in one function, as the waits of a loop do. Threads with different jobs part at a
/// single call through a pointer, or have nothing of the program's in common.
pub fn part_in_one_function(one: &[Step], other: &[Step]) -> bool {
    let at = fork(one, other);
    one.get(at).zip(other.get(at)).is_some_and(|(a, b)| a.function == b.function && a.class > Class::Runtime)
}

/// Whether they part in one function, and go on through the same ones.
pub fn call_one_routine(one: &[Step], other: &[Step]) -> bool {
    part_in_one_function(one, other) && one.iter().map(|it| it.function).eq(other.iter().map(|it| it.function))
}

/// If they part in one function: by how many of the program's functions the longer goes on from there.
pub fn distance(one: &[Step], other: &[Step]) -> Option<usize> {
    let at = fork(one, other);
    part_in_one_function(one, other).then(|| depth(&one[at + 1..]).max(depth(&other[at + 1..])))
}

/// How many of these are the program's own.
pub fn depth(steps: &[Step]) -> usize {
    steps.iter().filter(|step| step.class.is_own() && !step.is_main).count()
}
