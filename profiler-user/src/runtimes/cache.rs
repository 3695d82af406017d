//! What has been read of a process's code, by address.
//!
//! A runtime frees and moves code and tells no one, and a stack is read some milliseconds after it was taken. So each
//! entry keeps the bytes that identify it, and is held against the process again before it serves a later stack.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use profiler_common::arch::Registers;
use rustc_hash::FxHashMap;

use super::memory::{Memory, Witness};
use crate::process;
use crate::units::Nanos;
use crate::unwind::with_room;

/// A cache starts afresh when it takes this much memory.
const MAX_BYTES: usize = 128 << 20;
const BYTES_OF_AN_ENTRY: usize = 600;
/// An entry that was found unchanged is not checked again for this long, unless it is for the innermost frame or another entry of
/// the process is found changed.
pub const TRUST: Nanos = Nanos::from_millis(50);
/// That time grows with the entry's age, to one part in this many of it.
const TRUST_PART: u64 = 2;
/// If an entry was replaced within this time of its last check, a stack from in between may mean either.
const DOUBT: Nanos = Nanos::from_millis(300);
/// Later than every check, and earlier than the end of an entry that still stands.
const PRESENT: Nanos = Nanos(u64::MAX - 1);

/// A process, as of the stack that is being read.
pub struct Sight {
    pub memory: Memory,
    pub time: Nanos,
    longest_trust: Nanos,
    /// When something was last found changed.
    changed: Nanos,
    /// Whether anything new has been read.
    pub has_learned: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Check {
    Now,
    NowAndThen,
}

pub trait Cached {
    /// About how much memory it holds beyond itself.
    fn bytes(&self) -> usize;

    /// Whether it makes no difference which of the two a stack meant.
    fn is_same(&self, _other: &Self) -> bool {
        false
    }
}

pub struct Cache<T> {
    /// None for one that another has replaced.
    entries: Vec<Option<Entry<T>>>,
    by_start: BTreeMap<u64, usize>,
    /// Of the calls that have been asked for. The same few come again and again, and this takes a third of the tree's time.
    by_call: FxHashMap<u64, usize>,
    /// Of all that it has had since it was last empty.
    bytes: usize,
}

struct Entry<T> {
    end: u64,
    value: Rc<T>,
    witness: Witness,
    read: Nanos,
    confirmed: Nanos,
    /// When the witness was first found changed.
    gone: Nanos,
    doubtful: Range<Nanos>,
}

impl Check {
    /// A caller's frame can be held against its code's list of calls or its own slots. The innermost cannot.
    pub fn of(frame: &Registers) -> Self {
        if frame.after_call == 0 { Self::Now } else { Self::NowAndThen }
    }
}

impl Sight {
    /// `longest_trust` is the most that `TRUST` grows to.
    pub fn new(memory: Memory, longest_trust: Nanos) -> Self {
        Self { memory, time: Nanos(0), longest_trust, changed: Nanos(0), has_learned: false }
    }
}

impl<T> Default for Cache<T> {
    fn default() -> Self {
        Self { entries: Vec::new(), by_start: BTreeMap::new(), by_call: FxHashMap::default(), bytes: 0 }
    }
}

impl<T: Cached> Cache<T> {
    /// What lay at the address when the stack was taken. `read` gives what lies there now, with its extent.
    pub fn get(
        &mut self,
        sight: &mut Sight,
        address: u64,
        check: Check,
        read: impl FnOnce(&mut Sight, &mut Witness) -> Option<(Range<u64>, T)>,
    ) -> Option<Rc<T>> {
        self.get_unless(sight, address, check, |_| false, read)
    }

    /// The same, where something beside the witness can show that an entry is stale.
    pub fn get_unless(
        &mut self,
        sight: &mut Sight,
        address: u64,
        check: Check,
        is_stale: impl FnOnce(&T) -> bool,
        read: impl FnOnce(&mut Sight, &mut Witness) -> Option<(Range<u64>, T)>,
    ) -> Option<Rc<T>> {
        let mut old = self.find(address, check).and_then(|index| self.entries[index].as_mut());
        if let Some(entry) = &mut old {
            let is_trusted = check == Check::NowAndThen && entry.confirmed >= sight.changed;
            let earned = Nanos((entry.confirmed - entry.read.max(sight.changed)).0 / TRUST_PART);
            if entry.confirmed + if is_trusted { earned.clamp(TRUST, sight.longest_trust) } else { Nanos(0) }
                >= sight.time
            {
                return entry.at(sight.time);
            }
            let now = process::now();
            if entry.witness.holds(sight.memory) && !is_stale(&entry.value) {
                (entry.confirmed, entry.gone) = (now, Nanos::MAX);
                return entry.at(sight.time);
            }
            // The last stacks of its threads come after that, and its code was not freed.
            if process::proc::has_lost_its_memory(sight.memory.0) {
                return entry.at(sight.time);
            }
            entry.gone = entry.gone.min(now);
        }
        let (now, mut witness) = (process::now(), Witness::default());
        // What lies there now refers to what lies elsewhere now, whatever the stack's time.
        let time = std::mem::replace(&mut sight.time, PRESENT);
        let found = read(sight, &mut witness);
        sight.time = time;
        // With nothing new in its place, it was freed after the stack was taken.
        let Some((extent, value)) = found else { return old?.at(sight.time) };
        let old = old.filter(|old| !old.value.is_same(&value));
        let doubtful = old.as_ref().map(|old| old.confirmed..now).filter(|between| now - between.start < DOUBT);
        (sight.changed, sight.has_learned) = (if old.is_some() { now } else { sight.changed }, true);

        if self.bytes >= MAX_BYTES {
            *self = Self::default();
        }
        self.bytes += BYTES_OF_AN_ENTRY + value.bytes();
        while let Some((&start, &index)) = self.by_start.range(..extent.end).next_back()
            && self.entries[index].take_if(|it| it.end > extent.start).is_some()
        {
            self.by_start.remove(&start);
        }
        let (value, doubtful) = (Rc::new(value), doubtful.unwrap_or_default());
        let entry = Entry { end: extent.end, value, witness, read: now, confirmed: now, gone: Nanos::MAX, doubtful };
        self.by_start.insert(extent.start, self.entries.len());
        self.entries.push_mut(Some(entry)).as_ref()?.at(sight.time)
    }

    /// The index of the entry that holds the address.
    fn find(&mut self, address: u64, check: Check) -> Option<usize> {
        let holds = |index: &usize| self.entries[*index].as_ref().is_some_and(|entry| address < entry.end);
        self.by_call.get(&address).copied().filter(holds).or_else(|| {
            let index = self.by_start.range(..=address).next_back().map(|(_, index)| *index).filter(holds)?;
            if check == Check::NowAndThen {
                with_room(&mut self.by_call).insert(address, index);
            }
            Some(index)
        })
    }
}

impl<T> Entry<T> {
    fn at(&self, time: Nanos) -> Option<Rc<T>> {
        (time < self.gone && !self.doubtful.contains(&time)).then(|| self.value.clone())
    }
}

/// The extent of what is known by its address alone.
pub fn point(address: u64) -> Range<u64> {
    address..address.saturating_add(1)
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

    use super::*;
    use crate::units::Pid;

    impl Cached for u64 {
        fn bytes(&self) -> usize {
            0
        }
    }

    #[test]
    fn a_stack_gets_what_was_there_at_its_time_or_nothing() {
        let (word, mut cache, mut sight) = (AtomicU64::new(1), Cache::default(), Sight::new(Memory(Pid::own()), TRUST));
        let address = word.as_ptr().expose_provenance() as u64;
        let mut at = |time: Nanos| {
            sight.time = time;
            let read = |sight: &mut Sight, witness: &mut Witness| {
                witness.get::<u64>(sight.memory, address, 0).filter(|value| *value != 0).map(|it| (point(address), it))
            };
            cache.get(&mut sight, address, Check::Now, read).as_deref().copied()
        };
        assert_eq!(at(process::now()), Some(1));

        let before_it_was_freed = process::now();
        word.store(0, Relaxed);
        assert_eq!((at(before_it_was_freed), at(process::now())), (Some(1), None));

        word.store(2, Relaxed);
        at(before_it_was_freed);
        assert_eq!(at(process::now()), Some(2));
    }

    #[test]
    fn what_a_process_had_at_its_end_serves_the_stacks_of_its_dying_threads() {
        let mut ended = std::process::Command::new("true").spawn().unwrap();
        ended.wait().unwrap();
        let (word, mut cache, mut sight) = (7u64, Cache::default(), Sight::new(Memory(Pid::own()), TRUST));
        let address = (&raw const word).expose_provenance() as u64;
        for memory in [sight.memory, Memory(Pid(ended.id())), Memory(Pid(ended.id()))] {
            (sight.memory, sight.time) = (memory, process::now());
            let read = |sight: &mut Sight, witness: &mut Witness| {
                Some((point(address), witness.get(sight.memory, address, 0)?))
            };
            assert_eq!(cache.get(&mut sight, address, Check::Now, read).as_deref(), Some(&word));
        }
    }
}
