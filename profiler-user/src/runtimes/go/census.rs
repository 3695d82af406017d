//! Looks at a process's goroutines in turn. Each look stands for the time since the last look at that goroutine.
//!
//! Most goroutines of a large server wait in one place for hours. Those are looked at less often, which leaves time for
//! the few that matter.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::stacks::{Stacks, Wait};
use super::{Layout, Program};
use crate::arch::go;
use crate::process;
use crate::profile::Truncation;
use crate::runtimes::memory::{Memory, member};
use crate::units::{Nanos, Pid};

const MAX_GOROUTINES: u64 = 4_000_000;
/// In further places, their stacks are lost.
const MAX_PLACES: usize = 20_000;
const NEW_IN_A_ROUND: usize = 8192;
/// So many are read at once. The longer that takes, the more of them wake meanwhile.
const BATCH: usize = 64;
/// So many in one place are a crowd.
const CROWD: usize = 200;
/// The outer frames of a larger stack are cut.
const MAX_STACK_BYTES: u64 = 64 << 10;
/// How often one that has moved on while it was read is read again.
const TRIES: usize = 3;

/// Offsets in the runtime's `g`, and its states.
const STACK_TOP: u64 = 8;
const THREAD: u64 = 48;
const SAVED_SP: u64 = 56;
const SAVED_IP: u64 = 64;
const RUNNABLE: u32 = 1;
const WAITING: u32 = 4;
const PREEMPTED: u32 = 9;
const LEAKED: u32 = 10;
const BEING_SCANNED: u32 = 0x1000;

/// Time by wait.
pub type Tally = FxHashMap<Rc<Wait>, Nanos>;
/// None for a goroutine that runs, is in a system call, has ended or is the runtime's own.
type Place = Option<Rc<Wait>>;

pub struct Census {
    memory: Memory,
    layout: Layout,
    stacks: Stacks,
    /// When the list was last read. The runtime only adds to it, and uses an ended goroutine's `g` again.
    listed: Nanos,
    /// The next to be looked at come first.
    unseen: VecDeque<Goroutine>,
    few: VecDeque<Goroutine>,
    crowds: VecDeque<Goroutine>,
    populations: FxHashMap<Place, usize>,
    tally: Tally,
}

struct Goroutine {
    address: u64,
    last_look: Nanos,
    /// None before the first look.
    place: Option<Place>,
}

/// Of a goroutine that is on no thread.
#[derive(Clone, Copy, PartialEq)]
struct Parked {
    sp: u64,
    ip: u64,
    link: u64,
    stack_bytes: usize,
    is_runnable: bool,
}

impl Census {
    /// The first look at each goroutine stands for the time from `since`. The error is a sentence for the profile.
    pub fn new(pid: Pid, program: Program, since: Nanos) -> Result<Self, String> {
        Ok(Self {
            memory: Memory(pid),
            layout: program.layout()?,
            stacks: Stacks::new(program),
            listed: since,
            unseen: VecDeque::new(),
            few: VecDeque::new(),
            crowds: VecDeque::new(),
            populations: FxHashMap::default(),
            tally: Tally::default(),
        })
    }

    /// Looks at some of the new goroutines, and of the others. None if the process cannot be read.
    pub fn round(&mut self) -> Option<()> {
        let ([list, length], known) = (self.memory.get::<[u64; 2]>(self.layout.list, 0)?, self.len() as u64);
        let new = length.min(MAX_GOROUTINES).saturating_sub(known) as usize;
        // The list may be moving to a larger array.
        let addresses = self.memory.up_to(list.wrapping_add(8 * known), 8 * new);
        let addresses = addresses.as_chunks().0.iter().map(|it| u64::from_le_bytes(*it)).take_while(|it| *it != 0);
        let last_look = std::mem::replace(&mut self.listed, process::now());
        self.unseen.extend(addresses.map(|address| Goroutine { address, last_look, place: None }));

        let take = |queue: &mut VecDeque<Goroutine>, most: usize| queue.drain(..most.min(queue.len())).collect();
        let due: [Vec<_>; 3] =
            [take(&mut self.few, 2 * BATCH), take(&mut self.crowds, BATCH), take(&mut self.unseen, NEW_IN_A_ROUND)];
        let mut due = due.into_iter().flatten().peekable();
        while due.peek().is_some() {
            self.look_at(due.by_ref().take(BATCH).collect());
        }
        Some(())
    }

    fn len(&self) -> usize {
        self.unseen.len() + self.few.len() + self.crowds.len()
    }

    pub fn has_unseen(&self) -> bool {
        !self.unseen.is_empty()
    }

    /// The time since it was last asked. With `end`, each goroutine counts as staying where it is up to then.
    pub fn take_tally(&mut self, end: Option<Nanos>) -> Tally {
        if let Some(end) = end {
            for goroutine in self.few.iter_mut().chain(&mut self.crowds) {
                goroutine.charge(end, &mut self.tally);
            }
        }
        std::mem::take(&mut self.tally)
    }

    fn look_at(&mut self, mut goroutines: Vec<Goroutine>) {
        for tries_left in (0..TRIES).rev() {
            let (before, now) = (self.parked(&goroutines), process::now());
            let spans: Vec<_> = before.iter().flatten().map(|it| (it.sp, it.stack_bytes)).collect();
            let stacks = self.memory.gather(&spans);
            let after = if spans.is_empty() { before.clone() } else { self.parked(&goroutines) };

            let mut stacks = &stacks[..];
            for ((mut goroutine, before), after) in std::mem::take(&mut goroutines).into_iter().zip(before).zip(after) {
                let stack = before.and_then(|parked| {
                    let stack;
                    (stack, stacks) = stacks.split_at(parked.stack_bytes.min(stacks.len()));
                    (stack.len() == parked.stack_bytes).then_some(stack)
                });
                let stayed = before.zip(stack).filter(|_| before == after);
                let wait = stayed
                    .and_then(|(it, stack)| self.stacks.walk(go::Parked::new(it.ip, it.link, stack), it.is_runnable));
                // It may also have run and come back to the same place.
                let is_torn = wait.as_ref().is_some_and(|wait| wait.truncation == Some(Truncation::UnknownCode));
                if tries_left > 0 && (is_torn || before.is_some() && stayed.is_none()) {
                    goroutines.push(goroutine);
                    continue;
                }
                let is_in_crowd = self.enter(&mut goroutine, wait.map(Rc::new)) >= CROWD;
                goroutine.charge(now, &mut self.tally);
                if is_in_crowd { &mut self.crowds } else { &mut self.few }.push_back(goroutine);
            }
        }
    }

    /// Gives how many are in that place.
    fn enter(&mut self, goroutine: &mut Goroutine, place: Place) -> usize {
        if let Some(Entry::Occupied(mut old)) = goroutine.place.take().map(|old| self.populations.entry(old)) {
            *old.get_mut() -= 1;
            if *old.get() == 0 {
                old.remove();
            }
        }
        let has_room = self.populations.len() < MAX_PLACES || self.populations.contains_key(&place);
        let lost = |wait: Rc<Wait>| {
            Rc::new(Wait { frames: Vec::new(), truncation: Some(Truncation::Lost), state: wait.state })
        };
        let entry = self.populations.entry(if has_room { place } else { place.map(lost) });
        goroutine.place = Some(entry.key().clone());
        *entry.and_modify(|count| *count += 1).or_insert(1)
    }

    fn parked(&self, goroutines: &[Goroutine]) -> Vec<Option<Parked>> {
        let size = self.layout.status as usize + 4;
        let bytes = self.memory.gather(&goroutines.iter().map(|it| (it.address, size)).collect::<Vec<_>>());
        let parked = |index: usize| {
            let record = bytes.get(index * size..)?;
            let [top, thread, sp, ip] = [STACK_TOP, THREAD, SAVED_SP, SAVED_IP].map(|at| member::<u64>(record, at));
            let status = member::<u32>(record, self.layout.status)? & !BEING_SCANNED;
            // One that helps the collector calls itself waiting, and keeps its thread.
            (matches!(status, RUNNABLE | WAITING | PREEMPTED | LEAKED) && thread? == 0).then_some(Parked {
                sp: sp?,
                ip: ip?,
                link: member(record, self.layout.link)?,
                stack_bytes: top?.checked_sub(sp?)?.min(MAX_STACK_BYTES) as usize,
                is_runnable: matches!(status, RUNNABLE | PREEMPTED),
            })
        };
        (0..goroutines.len()).map(parked).collect()
    }
}

impl Goroutine {
    fn charge(&mut self, until: Nanos, tally: &mut Tally) {
        if let Some(Some(wait)) = &self.place {
            let time = tally.entry(wait.clone()).or_default();
            *time = *time + (until - self.last_look);
        }
        self.last_look = self.last_look.max(until);
    }
}
