//! Finishes stacks, with a reader for each JVM and each V8 that is being profiled. It runs on a worker.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use profiler_common::arch::Registers;
use rustc_hash::FxHashMap;

use super::jobs::{Finished, Snapshot, Unfinished};
use super::repeats::Repeats;
use super::sleepers::Sleepers;
use crate::process;
use crate::runtimes::{Frame, Memory, Reader, Unread};
use crate::symbols::{RawFrame, RuntimeProcess};
use crate::units::{Nanos, VirtualAddress};
use crate::unwind::{AddressSpace, Code, StackCopy, StackReader, Unwinder, Unwound};

/// After the first try to read a runtime that has yet to start. Each further pause is longer by a quarter.
const FIRST_PAUSE: Nanos = Nanos::from_millis(5);
const LONGEST_PAUSE: Nanos = Nanos::from_millis(1000);

#[derive(Default)]
pub struct Readers {
    by_space: FxHashMap<u64, Entry>,
    /// A walk from a guessed frame pointer must not teach the usual one anything.
    for_sleepers: Unwinder,
}

struct Entry {
    process: Weak<RuntimeProcess>,
    reader: Result<Box<dyn Reader>, Unread>,
    tried: Nanos,
    pause: Nanos,
    repeats: Repeats,
    sleepers: Sleepers,
}

impl Readers {
    pub fn finish(&mut self, stack: &Unfinished, space: &Snapshot, unwinder: &mut Unwinder) -> Arc<Finished> {
        match self.entry(space) {
            Some(Entry { reader: Ok(reader), repeats, .. }) => repeats.recognise(stack, space).unwrap_or_else(|| {
                reader.sight().time = space.time;
                let (mut finished, reads) = walk(stack, space, unwinder, Some(&mut **reader));
                finished.has_learned = std::mem::take(&mut reader.sight().has_learned);
                let finished = Arc::new(finished);
                repeats.keep(stack, space, &reads, &finished);
                finished
            }),
            Some(Entry { reader: Err(Unread::Unsupported(why)), .. }) => {
                Finished { note: Some(why.clone()), ..walk(stack, space, unwinder, None).0 }.into()
            }
            _ => walk(stack, space, unwinder, None).0.into(),
        }
    }

    pub fn thread_name(&mut self, space: &Snapshot, thread_pointer: u64) -> Option<String> {
        self.entry(space)?.reader.as_mut().ok()?.thread_name(thread_pointer)
    }

    pub fn look_at_sleepers(&mut self, space: &Snapshot) {
        self.entry(space);
        if let (Some(Entry { reader: Ok(reader), sleepers, .. }), Some(pid)) =
            (self.by_space.get_mut(&space.id), space.live_pid)
        {
            sleepers.look(pid, |stack| {
                reader.sight().time = process::now();
                walk(stack, space, &mut self.for_sleepers, Some(&mut **reader)).0.unwound.truncation.is_none()
            });
        }
    }

    pub fn release_unused(&mut self) {
        self.by_space
            .retain(|_, entry| entry.process.upgrade().is_some_and(|process| !process.has_ended.load(Relaxed)));
    }

    fn entry(&mut self, space: &Snapshot) -> Option<&mut Entry> {
        let (process, (engine, bias), pid) = (space.runtime.as_ref()?, space.engine.as_ref()?, space.live_pid?);
        let entry = self.by_space.entry(space.id).or_insert_with(|| Entry {
            process: Arc::downgrade(process),
            reader: Err(Unread::NotStarted),
            tried: Nanos(0),
            pause: FIRST_PAUSE,
            repeats: Repeats::default(),
            sleepers: Sleepers::default(),
        });
        if matches!(entry.reader, Err(Unread::NotStarted)) && space.time > entry.tried + entry.pause {
            entry.pause = (entry.pause + Nanos(entry.pause.0 / 4)).min(LONGEST_PAUSE);
            (entry.reader, entry.tried) = (engine.reader(Memory(pid), *bias), process::now());
            process.is_read.store(entry.reader.is_ok(), Relaxed);
        }
        Some(entry)
    }
}

/// For a stack that `Repeats` can use, it also gives the words of the copy that it read.
fn walk(
    stack: &Unfinished,
    space: &Snapshot,
    unwinder: &mut Unwinder,
    mut reader: Option<&mut (dyn Reader + 'static)>,
) -> (Finished, Vec<(u64, u64)>) {
    let nothing = StackCopy::default();
    let copy = &mut StackReader::new(stack.rest.as_ref().map_or(&nothing, |(_, copy)| copy));
    copy.reads = (reader.is_some() && stack.is_in_call()).then(|| Vec::with_capacity(256));
    let rest = stack.rest.as_ref().map(|(registers, _)| (&**registers, &mut *copy));
    let mut unwound =
        unwinder.complete(stack.found.clone(), stack.method, rest, space, reader.as_deref_mut().map(|it| it as _));

    let times = [space.time, if stack.recurs { Nanos::MAX } else { space.time }];
    let of_runtime = |(index, pc): (usize, &VirtualAddress)| {
        let (process, code) = (space.runtime.as_ref()?, space.code_at(*pc));
        let is_jit = matches!(code, Code::Jit);
        let is_routine = || matches!(code, Code::File { info, address } if info.is_v8_routine(address));
        let described = reader.as_mut().filter(|_| is_jit || is_routine()).and_then(|reader| {
            let [registers, caller] = [index, index + 1].map(|index| in_copy(&unwound, stack, index));
            reader.locate(&Frame { registers: registers.unwrap_or(&bare(*pc, index > 0)), caller, is_jit }, copy)
        });
        let listed = || is_jit.then(|| RawFrame::Runtime { process: process.clone(), site: process.site(*pc, times) });
        Some((index, described.map(RawFrame::Described).or_else(listed)?))
    };
    let of_runtime = unwound.frames.iter().enumerate().filter_map(of_runtime).collect();
    let height = |registers: &Registers| (registers.sp() as u32).wrapping_sub(stack.foot_of_copy());
    let heights = std::mem::take(&mut unwound.registers).iter().map(height).collect();
    (Finished { unwound, heights, of_runtime, ..Finished::default() }, copy.reads.take().unwrap_or_default())
}

fn in_copy<'a>(unwound: &'a Unwound, stack: &Unfinished, index: usize) -> Option<&'a Registers> {
    unwound.registers.get(index.checked_sub(stack.found.frames.len())?)
}

/// For a frame that a source has found, and of which only the address is known.
fn bare(pc: VirtualAddress, in_call: bool) -> Registers {
    Registers { ip: pc.0.wrapping_add(in_call.into()), after_call: in_call.into(), ..bytemuck::Zeroable::zeroed() }
}
