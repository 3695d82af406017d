//! User stacks: has them checked and finished, and turns addresses into frames while the process is as it was.

use std::ops::Range;
use std::sync::Arc;

use super::address_space::AddressSpace;
use super::jobs::{Answer, Job, Unfinished};
use super::mapping::Backing;
use super::tables::Tables;
use crate::events::{Rest, StackName, UserStack};
use crate::profile::{StackId, Trace, Truncation};
use crate::symbols::{JitSite, RawFrame};
use crate::units::{Nanos, Pid, VirtualAddress};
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
    finished: Option<(Unwound, Vec<Arc<JitSite>>)>,
    stalls: u32,
}

impl Arriving {
    pub fn new(UserStack { name, pid, time, generation, method, frames, rest }: UserStack) -> Self {
        let (truncation, rest) = match rest {
            Rest::Nothing => (None, None),
            Rest::Truncated(truncation) => (Some(truncation), None),
            Rest::Copy(registers, copy) => (None, Some((registers, copy))),
        };
        // Only the kernel programs have generations, and only they send a stack once for many samples.
        let recurs = generation != 0 && matches!(name, StackName::Hashed(_));
        let found =
            Arc::new(Unfinished { found: Unwound { frames, truncation, ..Unwound::default() }, method, rest, recurs });
        Self { name, pid, time, generation, found, finished: None, stalls: 0 }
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
            Answer::Frames(unwound, sites) => self.finished = Some((unwound, sites)),
            _ => {
                self.stalls += 1;
                if self.stalls >= TRIES {
                    let mut unwound = self.found.found.clone();
                    if let Some((registers, _)) = &self.found.rest {
                        unwound.frames.push(VirtualAddress(registers.pc()));
                        unwound.truncation = Some(Truncation::UnknownCode);
                    }
                    self.finished = Some((unwound, Vec::new()));
                }
            }
        }
    }

    fn unwound(&self) -> &Unwound {
        self.finished.as_ref().map_or(&self.found.found, |(unwound, _)| unwound)
    }

    /// The frames that the kernel lacked the tables for.
    pub fn unwound_here(&self) -> &[VirtualAddress] {
        self.unwound().frames.get(self.found.found.frames.len()..).unwrap_or_default()
    }

    pub fn wrong_tables(&self) -> &[(VirtualAddress, Range<u64>)] {
        &self.unwound().wrong_tables
    }

    pub fn trace(&self, space: &AddressSpace, tables: &mut Tables) -> Trace {
        let Unwound { frames, truncation, gaps, .. } = self.unwound();
        let mut sites = self.finished.iter().flat_map(|(_, sites)| sites).rev();
        let mut stack = StackId::EMPTY;
        for (index, pc) in frames.iter().enumerate().rev() {
            let gap = gaps.binary_search(&index).is_ok().then(|| tables.frame_id(RawFrame::Gap));
            let mapping = space.mappings.at(*pc);
            let frame = match mapping.filter(|it| matches!(it.backing, Backing::Jit)).and_then(|_| sites.next()) {
                Some(site) => tables.jit_frame_id(space.runtime_process(), site),
                None => tables.native_frame_id(*pc, mapping),
            };
            stack = tables.stacks.extend(stack, gap.into_iter().chain([frame]));
        }
        Trace { stack, truncation: *truncation }
    }
}
