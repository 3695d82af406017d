//! User stacks: finishes those that came as copies, and turns addresses into places while the process is as it was.

use profiler_common::records::{Slot, UserStack, ending, id, role};
use rustc_hash::FxHashMap;

use super::places::Places;
use super::spaces::Spaces;
use crate::profile::{StackId, Stacks, Trace, Truncation};
use crate::unwind::{AddressSpace, Code, StackCopy, Unwinder};

#[derive(Default)]
pub struct UserStacks {
    teaches: bool,
    hashed: FxHashMap<u64, Trace>,
    copied: FxHashMap<Slot, Trace>,
    /// Copies whose pieces are still coming in, with the time that they were taken.
    arriving: FxHashMap<Slot, (u64, StackCopy)>,
    spare: Vec<StackCopy>,
    unwinder: Unwinder,
    frames: Vec<u64>,
}

impl UserStacks {
    pub fn new(teaches: bool) -> Self {
        Self { teaches, ..Self::default() }
    }

    pub fn add_piece(&mut self, slot: Slot, time_ns: u64, address: u64, bytes: &[u8]) {
        let (taken, copy) =
            self.arriving.entry(slot).or_insert_with(|| (time_ns, self.spare.pop().unwrap_or_default()));
        if std::mem::replace(taken, time_ns) != time_ns {
            copy.clear();
        }
        copy.add(address, bytes);
    }

    pub fn add(
        &mut self,
        record: &UserStack,
        frames: &[u64],
        spaces: &mut Spaces,
        places: &mut Places,
        stacks: &mut Stacks,
    ) {
        let (space, lessons) = spaces.at(record.pid, record.time_ns);
        let (taken, mut copy) = self.arriving.remove(&record.slot).unwrap_or_default();
        if taken != record.time_ns {
            copy.clear();
        }
        self.frames.clear();
        self.frames.extend(frames);

        let misled = frames.iter().position(|pc| space.taught.has_misled(record.generation, *pc));
        let truncation = match (misled, record.ending) {
            (Some(last_true_frame), _) => {
                self.frames.truncate(last_true_frame + 1);
                Some(Truncation::UnknownCode)
            }
            (_, ending::ENTRY) => None,
            (_, ending::COPIED) => self.unwinder.finish(record.registers, &mut copy, &*space, &mut self.frames),
            (_, ending::TOO_DEEP) => Some(Truncation::TooDeep),
            (_, ending::COMPAT) => Some(Truncation::Compat),
            (_, ending::BUFFER_FULL) => Some(Truncation::BufferFull),
            _ => Some(Truncation::NoFramePointer),
        };
        if taken != 0 {
            copy.clear();
            self.spare.push(copy);
        }
        // A chain of frame pointers can run on into data.
        let stray = self.frames.iter().skip(1).position(|pc| space.mapping_at(*pc).is_none());
        self.frames.truncate(stray.map_or(usize::MAX, |index| index + 1));
        let truncation = truncation.or(stray.map(|_| Truncation::NoFramePointer));
        // Another tool's chain does not say why it ended.
        let is_entry =
            |pc: &u64| matches!(space.code_at(*pc), Code::File { tables, address } if tables.is_entry(address));
        let truncation = truncation.filter(|truncation| {
            *truncation != Truncation::NoFramePointer || !self.frames.last().is_some_and(is_entry)
        });

        let stack = stacks.extend(StackId::EMPTY, self.frames.iter().rev().map(|pc| places.user(space, *pc)));
        if record.ending != ending::COPIED {
            self.hashed.insert(record.id, Trace { stack, truncation });
            return;
        }
        self.copied.insert(record.slot, Trace { stack, truncation });
        if self.teaches {
            let mut taught = std::mem::take(&mut space.taught);
            for pc in self.frames.iter().skip(frames.len()) {
                if let Some(mapping) = space.mapping_at(*pc) {
                    taught.cover(record.pid, record.generation, mapping, *pc, lessons);
                }
            }
            space.taught = taught;
        }
    }

    pub fn forget(&mut self, thread: u64) {
        for role in [role::SAMPLE, role::WAIT, role::WAKER] {
            self.copied.remove(&Slot { thread, role });
            self.arriving.remove(&Slot { thread, role });
        }
    }

    /// `slot` says which copy `id::COPIED` means.
    pub fn get(&self, id: u64, slot: Slot) -> Trace {
        let found = match id {
            id::NONE => return Trace::default(),
            id::COPIED => self.copied.get(&slot),
            _ => self.hashed.get(&id),
        };
        found.copied().unwrap_or(Trace { stack: StackId::EMPTY, truncation: Some(Truncation::Lost) })
    }
}
