//! User stacks: has them checked and finished, and turns addresses into frames while the process is as it was.

use std::sync::Arc;

use super::address_space::AddressSpace;
use super::functions::Functions;
use super::interleave::{Host, Native, Place, interleave};
use super::jobs::{Answer, Finished, Job, MappedInterpreter, Unfinished};
use super::loader::{Loader, Urgency};
use super::mapping::{Backing, Mapping};
use super::tables::Tables;
use crate::events::{Rest, RuntimeStack, StackName, UserStack};
use crate::profile::{LocationId, StackId, Trace, Truncation};
use crate::runtimes::python;
use crate::symbols::RawFrame;
use crate::units::{ElfAddress, Nanos, Pid, VirtualAddress};
use crate::unwind::{Method, Unwound};

/// Each try that gets stuck shuts out one more file.
const TRIES: u32 = 4;

/// A stack on its way to a `Trace`.
pub struct Arriving {
    pub name: StackName,
    pub pid: Pid,
    pub time: Nanos,
    pub generation: u64,
    found: Arc<Unfinished>,
    pub finished: Option<Arc<Finished>>,
    runtime: Option<Box<RuntimeStack>>,
    stalls: u32,
}

impl Arriving {
    pub fn new(UserStack { name, pid, time, generation, method, frames, rest, runtime }: UserStack) -> Self {
        let (truncation, rest) = match rest {
            Rest::Nothing => (None, None),
            Rest::Truncated(truncation) => (Some(truncation), None),
            Rest::Copy(registers, copy) => (None, Some((registers, copy))),
        };
        // Only the kernel programs have generations, and only they send a stack once for many samples.
        let recurs = generation != 0 && matches!(name, StackName::Hashed(_));
        let found =
            Arc::new(Unfinished { found: Unwound { frames, truncation, ..Unwound::default() }, method, rest, recurs });
        Self { name, pid, time, generation, found, finished: None, runtime, stalls: 0 }
    }

    /// Whether the kernel programs sent it once for many samples.
    pub fn recurs(&self) -> bool {
        self.found.recurs
    }

    /// None once it is finished.
    pub fn next_job(&mut self, space: &AddressSpace) -> Option<Job> {
        if self.finished.is_some() {
            return None;
        }
        if space.has_jit_code && space.origin.credentials.is_none() && self.stalls == 0 {
            return Some(Job::Credentials(self.pid));
        }
        let Unwound { frames, truncation, .. } = &self.found.found;
        let misled = frames.iter().position(|pc| space.loaded.has_misled(self.generation, *pc));
        // A chain of frame pointers can run on into data, and so can a wrong table.
        let stray = || frames.iter().skip(1).position(|pc| space.mappings.at(*pc).is_none());
        let why_stray = if self.found.method == Method::Tables {
            Truncation::WrongRule
        } else {
            truncation.unwrap_or(Truncation::NoFramePointer)
        };
        if let Some((last, truncation)) =
            misled.map(|last| (last, Truncation::UnknownCode)).or_else(|| Some((stray()?, why_stray)))
        {
            let found = Unwound { frames: frames[..=last].into(), truncation: Some(truncation), ..Unwound::default() };
            self.found = Arc::new(Unfinished { found, rest: None, ..*self.found });
        }
        Some(Job::Frames(self.found.clone(), space.snapshot(self.time)))
    }

    pub fn answer(&mut self, answer: Answer, space: &mut AddressSpace) {
        match answer {
            Answer::Credentials(credentials) => space.origin.credentials = Some(credentials),
            Answer::Frames(finished) => self.finished = Some(finished),
            _ => {
                self.stalls += 1;
                if self.stalls >= TRIES {
                    let mut unwound = self.found.found.clone();
                    if let Some((registers, _)) = &self.found.rest {
                        unwound.frames.push(VirtualAddress(registers.pc()));
                        unwound.truncation = Some(Truncation::UnknownCode);
                    }
                    self.finished = Some(Arc::new(Finished { unwound, ..Finished::default() }));
                }
            }
        }
    }

    /// What it may share with other stacks, if its trace follows from that alone.
    pub fn shared(&self) -> Option<&Arc<Finished>> {
        self.finished.as_ref().filter(|finished| Arc::strong_count(finished) > 1 && self.runtime.is_none())
    }

    fn unwound(&self) -> &Unwound {
        self.finished.as_ref().map_or(&self.found.found, |finished| &finished.unwound)
    }

    /// Takes the tables that this stack found wrong out of the kernel, and has those loaded that the kernel lacked.
    pub fn update_kernel(&self, loader: &mut Loader, space: &mut AddressSpace) {
        if self.finished.as_ref().is_some_and(|finished| finished.has_learned) {
            loader.note_need(Urgency::Soon);
        }
        let Unwound { frames, wrong_tables, .. } = self.unwound();
        // The kernel's caches hold rules for as long as a generation lasts.
        if !wrong_tables.is_empty() && space.loaded.give_up(self.generation) {
            for (pc, function) in wrong_tables {
                if let Some(binary) = space.mappings.at(*pc).and_then(Mapping::binary) {
                    loader.unload(binary, function);
                }
            }
            loader.forget(self.pid);
        }
        if let Some(unwound_here @ [_, ..]) = frames.get(self.found.found.frames.len()..) {
            loader.cover(self.pid, self.generation, space, unwound_here);
        }
    }

    /// `is_taught` says whether the source can be taught to read an interpreter's frames.
    pub fn trace(
        &self,
        space: &AddressSpace,
        functions: &mut Functions,
        is_taught: bool,
        tables: &mut Tables,
    ) -> Trace {
        let Unwound { frames, truncation, gaps, .. } = self.unwound();
        let mut of_runtime = self.finished.iter().flat_map(|finished| &finished.of_runtime).peekable();
        let native = frames.iter().enumerate().map(|(index, pc)| match of_runtime.next_if(|(at, _)| *at == index) {
            Some((_, frame)) => tables.known_frame_id(frame),
            None => tables.native_frame_id(*pc, space.mappings.at(*pc)),
        });
        let native: Vec<LocationId> = native.collect();
        let (places, truncation) =
            match space.origin.interpreter.as_ref().filter(|_| is_taught && space.origin.lesson().is_some()) {
                Some(interpreter) => self.with_runtime(interpreter, space, functions),
                None => ((0..frames.len()).map(Place::Native).collect(), *truncation),
            };
        let mut stack = StackId::EMPTY;
        for place in places.into_iter().rev() {
            let has_gap = matches!(place, Place::Native(index) if gaps.binary_search(&index).is_ok());
            let gap = (has_gap || place == Place::Gap).then(|| tables.frame_id(RawFrame::Gap));
            let frame = match (place, &self.runtime) {
                (Place::Native(index), _) => Some(native[index]),
                (Place::Runtime(index), Some(runtime)) => functions
                    .of(&runtime.frames[index])
                    .map(|(function, line)| tables.interpreted_frame_id(function, line)),
                _ => None,
            };
            stack = tables.stacks.extend(stack, gap.into_iter().chain(frame));
        }
        Trace { stack, truncation }
    }

    fn with_runtime(
        &self,
        interpreter: &MappedInterpreter,
        space: &AddressSpace,
        functions: &mut Functions,
    ) -> (Vec<Place>, Option<Truncation>) {
        let host = |pc: &VirtualAddress| match space.mappings.at(*pc).map(|mapping| &mapping.backing) {
            _ if interpreter.file.runs_frames_at(ElfAddress(pc.0.wrapping_sub(interpreter.bias))) => Host::Interpreter,
            Some(Backing::Elf(info)) if python::switches_stacks(info.binary().path()) => Host::Switcher,
            _ => Host::Other,
        };
        let hosts: Vec<Host> = self.unwound().frames.iter().map(host).collect();
        let calls = hosts.iter().filter(|host| **host == Host::Interpreter).count();
        let (frames, pointers, ending) = match self.runtime.as_deref() {
            Some(RuntimeStack { frames, pointers, truncation }) => {
                let known = frames.iter().take_while(|frame| functions.has(frame)).count();
                // One call may be about to link its first frame.
                let lacks_some = known < frames.len() || frames.is_empty() && calls > 1;
                (&frames[..known], &pointers[..], lacks_some.then_some(Truncation::RuntimeUnreadable).or(*truncation))
            }
            None => (&[][..], &[][..], (calls > 0).then_some(Truncation::RuntimeUnknown)),
        };
        let heights = self.finished.iter().flat_map(|finished| &finished.heights);
        let in_copy = heights.map(|height| height.wrapping_add(self.found.foot_of_copy()));
        let pointers: Vec<u32> = pointers.iter().copied().chain(in_copy).collect();
        let native = Native { hosts: &hosts, pointers: &pointers, truncation: self.unwound().truncation };
        interleave(&native, frames, ending, interpreter.file.leaves_markers())
    }
}
