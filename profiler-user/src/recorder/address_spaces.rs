//! Which code each process had at which address, at the time of each stack.
//!
//! A change is taken in two stages. Its file is opened at once, while the process is likely still there. The
//! address space follows later, when the stacks from before the change have been read against the old one.

use std::collections::VecDeque;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::address_space::AddressSpace;
use super::jobs::{Answer, Job, MappedInterpreter, Origin};
use super::mapping::{Backing, Mapping, Mappings};
use super::moved_text::Original;
use crate::process::{BinaryId, Change, ChangeKind};
use crate::symbols::{RuntimeProcess, UnopenedFile};
use crate::units::{Nanos, Pid};

/// Whose changes matter. Sources report those of the whole machine.
#[derive(Clone, Copy, PartialEq)]
pub enum Follow {
    /// The processes that were found running, and their descendants.
    Found,
    /// Those too that this process starts.
    ChildrenOf(Pid),
    Everyone,
    /// Those of an old recording. Its PIDs mean nothing now, so no live process is ever asked.
    Recorded,
}

/// A child that maps code copies its parent's mappings, so a made-up file could take memory by the square of its size.
/// Beyond this allowance, a child forgets what it inherited.
const FREE_COPIES: usize = 2_000_000;
const COPIES_PER_MAPPING: usize = 100;

/// A process that lives on without a leader's memory is soon asked about only rarely. Each kernel thread looks like one.
const EAGER_TICKS: u32 = 4;
const TICKS_PER_LATER_LOOK: u32 = 64;

pub struct AddressSpaces {
    follow: Follow,
    /// Changes that wait for the first stage. The first `from_proc` of them describe a process as it is now.
    unopened: VecDeque<Change>,
    from_proc: usize,
    /// As of the latest change that has had the first stage.
    followed: FxHashMap<Pid, Followed>,
    pending: VecDeque<(Nanos, Pid, Step)>,
    /// As of the latest stack.
    spaces: FxHashMap<Pid, AddressSpace>,
    leaving: FxHashMap<Pid, Leaving>,
    /// Processes that are gone, or have to be read anew.
    stale_in_kernel: Vec<Pid>,
    /// Processes whose loaded code other code was mapped over, with the generation that it was loaded for.
    overwritten: Vec<(Pid, u64)>,
    /// Processes that have got an interpreter, or have lost it.
    interpreters: Vec<(Pid, Option<MappedInterpreter>)>,
    next_id: u64,
    copy_credit: usize,
}

#[derive(Default)]
struct Followed {
    origin: Origin,
    last_change: Nanos,
    last_exec: Nanos,
    /// When the PID got its present owner.
    forked: Nanos,
    /// The code of files that it has mapped since then, also where other memory has taken its place.
    files: Mappings,
    program: Option<BinaryId>,
}

#[derive(PartialEq)]
enum Leaving {
    /// Its other threads may live on. With the number of ticks since then.
    LeaderExited(u32),
    /// It is kept for one more tick, for the stacks of its last moments.
    Gone,
}

enum Step {
    Fork { parent: Pid },
    Exec,
    Map(Mapping, Origin),
    Exit,
}

impl AddressSpaces {
    pub fn new(follow: Follow) -> Self {
        Self {
            follow,
            unopened: VecDeque::new(),
            from_proc: 0,
            followed: FxHashMap::default(),
            pending: VecDeque::new(),
            spaces: FxHashMap::default(),
            leaving: FxHashMap::default(),
            stale_in_kernel: Vec::new(),
            overwritten: Vec::new(),
            interpreters: Vec::new(),
            next_id: 0,
            copy_credit: FREE_COPIES,
        }
    }

    fn is_live(&self) -> bool {
        self.follow != Follow::Recorded
    }

    pub fn is_concerned(&self, change: &Change) -> bool {
        match change.kind {
            ChangeKind::Forked { parent } => self.follows(parent) || self.follow == Follow::ChildrenOf(parent),
            ChangeKind::Executed if self.follow == Follow::Everyone => true,
            _ => change.kind == ChangeKind::Found || self.follows(change.pid),
        }
    }

    fn follows(&self, pid: Pid) -> bool {
        self.followed.contains_key(&pid)
    }

    pub fn len(&self) -> usize {
        self.spaces.len().max(self.followed.len())
    }

    /// Changes come in the order of their time.
    pub fn push(&mut self, change: Change) {
        self.unopened.push_back(change);
    }

    /// Takes changes through the first stage, until one needs a job. That one stays first until `answer`.
    pub fn next_job(&mut self) -> Option<Job> {
        while let Some(&Change { time, pid, .. }) = self.unopened.front() {
            if !self.is_live() && !self.follows(pid) {
                self.followed.insert(pid, Followed::default());
                self.pending.push_back((time, pid, Step::Exec));
            }
            match (&self.unopened[0].kind, self.followed.get(&pid)) {
                (ChangeKind::Found, _) if !self.spaces.contains_key(&pid) => return Some(Job::Regions(pid)),
                (ChangeKind::Mapped(region), Some(known)) => {
                    let original = known.files.above(region.start).next().filter(|it| it.start < region.end());
                    let original =
                        original.map(|it| Original { mapping: it.clone(), is_program: it.binary() == known.program });
                    return Some(Job::Mapping(Box::new(region.clone()), known.origin.clone(), original));
                }
                _ => {}
            }
            let change = self.unopened.pop_front()?;
            self.observe(change);
        }
        None
    }

    pub fn answer(&mut self, answer: Answer) {
        let Some(Change { time, pid, kind }) = self.unopened.pop_front() else { return };
        let known = self.followed.entry(pid).or_default();
        let ChangeKind::Mapped(region) = kind else { return self.adopt(pid, answer) };
        let mapping = if let Answer::Mapping(mapping, origin) = answer {
            let place = |origin: &Origin| origin.interpreter.as_ref().map(|it| (Arc::as_ptr(&it.file), it.bias));
            if place(&origin) != place(&known.origin) {
                self.interpreters.push((pid, origin.interpreter.clone()));
            }
            known.origin = origin;
            if let Some(binary) = mapping.binary() {
                // An exec maps the program first.
                known.program.get_or_insert(binary);
                known.files.insert(mapping.clone());
            }
            mapping
        } else {
            let file = UnopenedFile { path: region.file_path().into(), has_stalled: true };
            Mapping::new(&region, region.offset.0, Backing::Unopened(Arc::new(file)))
        };
        let step = Step::Map(mapping, known.origin.clone());
        if self.from_proc > 0 {
            self.from_proc -= 1;
            self.apply(time, pid, step);
        } else {
            self.schedule(time, pid, step);
        }
    }

    fn adopt(&mut self, pid: Pid, answer: Answer) {
        self.replace(pid, None).has_stalled = matches!(answer, Answer::Stalled);
        let regions = if let Answer::Regions(regions) = answer { regions } else { Vec::new() };
        // An exited leader shows no regions, and its exit has been told before it was followed.
        if regions.first().is_none_or(|region| region.tid != pid.leader()) {
            self.leaving.insert(pid, Leaving::LeaderExited(0));
        }
        self.from_proc = regions.len();
        for region in regions.into_iter().rev() {
            self.unopened.push_front(Change { time: Nanos(0), pid, kind: ChangeKind::Mapped(region) });
        }
    }

    fn observe(&mut self, Change { time, pid, kind }: Change) {
        let step = match kind {
            ChangeKind::Forked { parent } => {
                let inherited = self.followed.get(&parent).map(|parent| parent.origin.inherited());
                match inherited.or((self.follow == Follow::ChildrenOf(parent)).then(Origin::default)) {
                    Some(origin) => {
                        // The kernel passes a lesson on by itself, but the fork may have come before it.
                        self.interpreters.extend(origin.interpreter.clone().map(|it| (pid, Some(it))));
                        self.followed.insert(pid, Followed { origin, forked: time, ..Followed::default() });
                    }
                    None if self.followed.remove(&pid).is_none() => return,
                    None => {}
                }
                Step::Fork { parent }
            }
            ChangeKind::Executed if self.follows(pid) || self.follow == Follow::Everyone => {
                let known = self.followed.entry(pid).or_default();
                self.interpreters.extend(known.origin.interpreter.as_ref().map(|_| (pid, None)));
                let origin = Origin { root: known.origin.root.take(), ..Origin::default() };
                *known = Followed { origin, last_exec: time, forked: known.forked, ..Followed::default() };
                Step::Exec
            }
            ChangeKind::LeaderExited if self.follows(pid) => Step::Exit,
            _ => return,
        };
        self.schedule(time, pid, step);
    }

    fn schedule(&mut self, time: Nanos, pid: Pid, step: Step) {
        self.followed.entry(pid).and_modify(|known| known.last_change = time);
        self.pending.push_back((time, pid, step));
    }

    /// Some changes were lost, so each address space is read again when it is next needed.
    pub fn start_over(&mut self) {
        (self.unopened, self.from_proc) = Default::default();
        self.pending.clear();
        self.followed.clear();
        self.leaving.clear();
        self.stale_in_kernel.extend(self.spaces.drain().map(|(pid, _)| pid));
    }

    /// The address spaces that a stall left incomplete are read again when they are next needed.
    pub fn forget_stalled(&mut self) {
        self.stale_in_kernel.extend(self.spaces.extract_if(|_, space| space.has_stalled).map(|(pid, _)| pid));
    }

    /// The process as it was at that time. None if it has to be read from `/proc` first, which `next_job` asks for.
    pub fn at(&mut self, pid: Pid, time: Nanos) -> Option<&mut AddressSpace> {
        self.advance_to(time);
        if !self.spaces.contains_key(&pid) {
            if self.is_live() && self.followed.get(&pid).is_none_or(|known| known.last_exec <= time) {
                self.unopened.push_front(Change { time, pid, kind: ChangeKind::Found });
                return None;
            }
            self.replace(pid, None);
        }
        let is_reused = self.is_live() && self.followed.get(&pid).is_some_and(|known| known.forked > time);
        let space = self.spaces.get_mut(&pid)?;
        // The recorder is behind, and the perf map of this PID is a later process's by now.
        if is_reused && space.has_jit_code {
            space.runtime_process().close();
        }
        Some(space)
    }

    /// The process as of the latest stack.
    pub fn latest(&mut self, pid: Pid) -> Option<&mut AddressSpace> {
        self.spaces.get_mut(&pid)
    }

    pub fn take_stale_in_kernel(&mut self) -> Vec<Pid> {
        std::mem::take(&mut self.stale_in_kernel)
    }

    pub fn take_interpreters(&mut self) -> Vec<(Pid, Option<MappedInterpreter>)> {
        std::mem::take(&mut self.interpreters)
    }

    pub fn take_overwritten(&mut self) -> Vec<(Pid, u64)> {
        std::mem::take(&mut self.overwritten)
    }

    /// Gives the processes that may have ended, for `note_ended`.
    pub fn tick(&mut self, now: Nanos) -> Vec<(Pid, Option<Arc<RuntimeProcess>>)> {
        self.advance_to(now);
        let is_over = |pid: &Pid, leaving: &mut Leaving| {
            *leaving == Leaving::Gone && self.followed.get(pid).is_none_or(|known| known.last_change <= now)
        };
        for (pid, _) in self.leaving.extract_if(is_over).collect::<Vec<_>>() {
            self.interpreters
                .extend(self.followed.remove(&pid).and_then(|it| it.origin.interpreter).map(|_| (pid, None)));
            self.spaces.remove(&pid);
            self.stale_in_kernel.push(pid);
        }
        let due = |(pid, leaving): (&Pid, &mut Leaving)| {
            let process = self.spaces.get(pid).and_then(AddressSpace::known_runtime_process).cloned();
            let Leaving::LeaderExited(ticks) = leaving else { return Some((*pid, process)) };
            *ticks = ticks.wrapping_add(1);
            let is_due = *ticks <= EAGER_TICKS || ticks.is_multiple_of(TICKS_PER_LATER_LOOK) || process.is_some();
            is_due.then_some((*pid, process))
        };
        self.leaving.iter_mut().filter_map(due).collect()
    }

    pub fn note_ended(&mut self, ended: &[Pid]) {
        ended.iter().for_each(|pid| _ = self.leaving.entry(*pid).and_modify(|leaving| *leaving = Leaving::Gone));
    }

    fn advance_to(&mut self, time: Nanos) {
        while let Some((due, pid, step)) = self.pending.pop_front_if(|(due, ..)| *due <= time) {
            self.apply(due, pid, step);
        }
    }

    fn apply(&mut self, time: Nanos, pid: Pid, step: Step) {
        match step {
            Step::Fork { parent } => match self.spaces.remove(&parent) {
                Some(parents) => {
                    self.replace(pid, Some(time)).inherit_from(&parents);
                    self.spaces.insert(parent, parents);
                }
                None => {
                    self.leaving.remove(&pid);
                    self.stale_in_kernel.extend(self.spaces.remove(&pid).map(|_| pid));
                }
            },
            Step::Exec => drop(self.replace(pid, Some(time))),
            Step::Map(mapping, origin) => {
                let Some(space) = self.spaces.get_mut(&pid) else { return };
                space.origin = Origin { credentials: origin.credentials.or(space.origin.credentials), ..origin };
                if self.follow == Follow::Recorded {
                    self.copy_credit += COPIES_PER_MAPPING;
                    match self.copy_credit.checked_sub(space.mappings.shared()) {
                        Some(rest) => self.copy_credit = rest,
                        None => space.mappings = Mappings::default(),
                    }
                }
                if space.loaded.is_contradicted_by(&mapping) {
                    self.overwritten.push((pid, space.loaded.generation()));
                }
                space.map(mapping);
            }
            Step::Exit => drop(self.leaving.insert(pid, Leaving::LeaderExited(0))),
        }
    }

    fn replace(&mut self, pid: Pid, birth: Option<Nanos>) -> &mut AddressSpace {
        let old = self.spaces.get(&pid).and_then(AddressSpace::known_runtime_process);
        old.filter(|_| birth.is_some()).into_iter().for_each(|process| process.close());
        self.leaving.remove(&pid);
        self.next_id += 1;
        let space = AddressSpace::new(self.next_id, pid, self.is_live(), birth);
        self.spaces.entry(pid).insert_entry(space).into_mut()
    }
}
