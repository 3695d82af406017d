//! User stacks: has those finished that came as copies, and turns addresses into frames while the process is as it was.

use std::sync::Arc;

use super::address_space::AddressSpace;
use super::jobs::{Answer, Job, Unfinished};
use super::tables::Tables;
use crate::events::{Rest, StackName, UserStack};
use crate::profile::{StackId, Trace, Truncation};
use crate::units::{Nanos, Pid, VirtualAddress};

/// Each try that gets stuck shuts out one more file.
const TRIES: u32 = 4;

/// A stack on its way to a `Trace`.
pub struct Arriving {
    pub name: StackName,
    pub pid: Pid,
    pub time: Nanos,
    pub generation: u64,
    frames: Vec<VirtualAddress>,
    /// How many of `frames` the source found. The rest were unwound from a copy.
    from_source: usize,
    truncation: Option<Truncation>,
    unfinished: Option<Arc<Unfinished>>,
    is_entry_checked: bool,
    stalls: u32,
}

impl Arriving {
    pub fn new(UserStack { name, pid, time, generation, frames, rest }: UserStack) -> Self {
        let (truncation, unfinished) = match rest {
            Rest::Nothing => (None, None),
            Rest::Truncated(truncation) => (Some(truncation), None),
            Rest::Copy(registers, copy) => {
                (None, Some(Arc::new(Unfinished { frames: frames.clone(), registers: *registers, copy })))
            }
        };
        let from_source = frames.len();
        Self {
            name,
            pid,
            time,
            generation,
            frames,
            from_source,
            truncation,
            unfinished,
            is_entry_checked: false,
            stalls: 0,
        }
    }

    /// None once it is finished.
    pub fn next_job(&mut self, space: &AddressSpace, is_live: bool) -> Option<Job> {
        if space.has_jit_code && space.origin.credentials.is_none() && self.stalls == 0 {
            return Some(Job::Credentials(self.pid));
        }
        let from_source = &self.frames[..self.from_source];
        if let Some(last_true) = from_source.iter().position(|pc| space.loaded.has_misled(self.generation, *pc)) {
            self.cut(last_true + 1, Truncation::UnknownCode);
        }
        if let Some(unfinished) = &self.unfinished {
            return Some(Job::Frames(unfinished.clone(), space.snapshot(self.time, is_live)));
        }
        // A chain of frame pointers can run on into data.
        if let Some(stray) = self.frames.iter().skip(1).position(|pc| space.mappings.at(*pc).is_none()) {
            self.cut(stray + 1, self.truncation.unwrap_or(Truncation::NoFramePointer));
        }
        // Such a chain does not say why it ended.
        let outermost = self.frames.last().filter(|_| self.truncation == Some(Truncation::NoFramePointer))?;
        (!self.is_entry_checked).then(|| Job::IsEntry(*outermost, space.snapshot(self.time, is_live)))
    }

    fn cut(&mut self, length: usize, truncation: Truncation) {
        self.frames.truncate(length);
        (self.from_source, self.truncation, self.unfinished) = (self.from_source.min(length), Some(truncation), None);
    }

    pub fn answer(&mut self, answer: Answer, space: &mut AddressSpace) {
        match answer {
            Answer::Credentials(credentials) => space.origin.credentials = Some(credentials),
            Answer::Frames(frames, truncation) => {
                (self.frames, self.truncation, self.unfinished) = (frames, truncation, None)
            }
            Answer::IsEntry(is_entry) => {
                (self.truncation, self.is_entry_checked) = (self.truncation.filter(|_| !is_entry), true);
            }
            _ => {
                (self.stalls, self.is_entry_checked) = (self.stalls + 1, true);
                if let Some(unfinished) = self.unfinished.take_if(|_| self.stalls >= TRIES) {
                    self.frames.push(VirtualAddress(unfinished.registers.pc()));
                    self.truncation = Some(Truncation::UnknownCode);
                }
            }
        }
    }

    /// The frames that the kernel lacked the tables for.
    pub fn unwound_here(&self) -> &[VirtualAddress] {
        &self.frames[self.from_source..]
    }

    pub fn trace(&self, space: &AddressSpace, tables: &mut Tables) -> Trace {
        let stack = self.frames.iter().rev().fold(StackId::EMPTY, |caller, pc| {
            let frame = tables.user_frame_id(*pc, space.mappings.at(*pc), || space.runtime_process());
            tables.stacks.extend(caller, [frame])
        });
        Trace { stack, truncation: self.truncation }
    }
}
