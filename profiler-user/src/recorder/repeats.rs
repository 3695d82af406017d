//! Recognises a copied stack by the words that its last walk read. Hundreds of threads wait in the same few places, and
//! comparing those words takes a tenth of the time of a walk.

use std::sync::Arc;

use profiler_common::arch::Registers;
use profiler_common::arch::register::FRAME_POINTER;
use profiler_common::unwind::Memory;

use super::jobs::{Finished, Snapshot, Unfinished};
use super::mapping::Mappings;
use crate::runtimes::TRUST;
use crate::units::{Nanos, VirtualAddress};
use crate::unwind::StackReader;

const MAX_STACKS: usize = 24;
/// A value up to this far above the stack pointer points into the stack.
const STACK_BYTES: u64 = 2 << 20;

/// Of one process.
#[derive(Default)]
pub struct Repeats(Vec<Known>);

struct Known {
    time: Nanos,
    start: Start,
    mappings: Mappings,
    /// Each with its offset from the stack pointer.
    words: Vec<(u64, Word)>,
    finished: Arc<Finished>,
}

/// The frames that the source found, and the `ip` and the other registers from which the walk went on.
type Start = (Vec<VirtualAddress>, u64, Others);
/// The frame pointer and the link register.
type Others = (Option<Word>, Option<u64>);

/// Threads have their stacks at different addresses.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Word {
    InStack(u64),
    Other(u64),
}

impl Word {
    fn new(value: u64, sp: u64) -> Self {
        Some(value.wrapping_sub(sp)).filter(|offset| *offset < STACK_BYTES).map_or(Self::Other(value), Self::InStack)
    }
}

/// None for a stack that was interrupted, whose walk may depend on any register.
fn begin(stack: &Unfinished) -> Option<(&Registers, StackReader<'_>, Others)> {
    let (registers, copy) = stack.rest.as_ref().filter(|_| stack.is_in_call())?;
    let mut reader = StackReader::new(copy);
    let frame_pointer = registers.get(FRAME_POINTER, &mut reader).map(|value| Word::new(value, registers.sp()));
    let link = registers.link(&mut reader);
    Some((registers, reader, (frame_pointer, link)))
}

impl Repeats {
    pub fn recognise(&mut self, stack: &Unfinished, space: &Snapshot) -> Option<Arc<Finished>> {
        let (registers, mut reader, others) = begin(stack)?;
        let sp = registers.sp();
        self.0.retain(|known| known.time + TRUST >= space.time && known.mappings.are(&space.mappings));
        let known = self.0.iter().find(|Known { start: (frames, ip, its_others), words, .. }| {
            (*ip, *its_others, frames) == (registers.ip, others, &stack.found.frames)
                && words
                    .iter()
                    .all(|(at, word)| reader.read(sp.wrapping_add(*at)).map(|it| Word::new(it, sp)) == Some(*word))
        })?;
        Some(known.finished.clone())
    }

    /// `reads` are the addresses and the values that it was worked out from.
    pub fn keep(&mut self, stack: &Unfinished, space: &Snapshot, reads: &[(u64, u64)], finished: &Arc<Finished>) {
        // Some code may have been replaced.
        if finished.has_learned {
            return self.0.clear();
        }
        let is_whole = finished.unwound.truncation.is_none() && finished.unwound.wrong_tables.is_empty();
        let Some((registers, _, others)) = begin(stack).filter(|_| is_whole && self.0.len() < MAX_STACKS) else {
            return;
        };
        let sp = registers.sp();
        let mut words: Vec<_> =
            reads.iter().map(|(address, value)| (address.wrapping_sub(sp), Word::new(*value, sp))).collect();
        words.sort_unstable();
        words.dedup();
        let start = (stack.found.frames.clone(), registers.ip, others);
        let (time, mappings, finished) = (space.time, space.mappings.clone(), finished.clone());
        self.0.push(Known { time, start, mappings, words, finished });
    }
}
