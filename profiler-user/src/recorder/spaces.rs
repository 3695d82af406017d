//! Which code each process had at which address, at the time of each stack.
//!
//! A change is taken in two stages. Its file is opened at once, while the process is likely still there. The
//! address space follows later, when the stacks from before the change have been read against the old one.

use std::cell::OnceCell;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::files::{Backing, Files, Mapping};
use super::lessons::{Lesson, Taught};
use crate::process::{Change, ChangeKind, Region, Root, RootId, Roots, proc};
use crate::symbols::JitProcess;
use crate::unwind::{AddressSpace, Code};

/// Whose changes matter. Sources report those of the whole machine.
#[derive(Clone, Copy, PartialEq)]
pub enum Follow {
    /// The processes that were adopted, and their descendants.
    Adopted,
    /// Those too that this process starts.
    ChildrenOf(u32),
    Everyone,
    /// Those of an old recording. Its PIDs mean nothing now, so no live process is ever asked.
    Recorded,
}

/// A child that maps code copies its parent's mappings, so a made-up file could take memory by the square of its size.
/// Beyond this allowance, a child forgets what it inherited.
const FREE_COPIES: usize = 2_000_000;
const COPIES_PER_MAPPING: usize = 100;

pub struct Spaces {
    follow: Follow,
    files: Files,
    roots: Roots,
    /// As of the latest change that was observed.
    origins: FxHashMap<u32, Origin>,
    pending: VecDeque<(u64, u32, Step)>,
    /// As of the latest stack.
    spaces: FxHashMap<u32, Space>,
    /// Processes whose leader has exited, and whether they were already found gone at the last tick.
    leaving: FxHashMap<u32, bool>,
    next_id: u64,
    copy_credit: usize,
    ticks: u64,
    has_missed_changes: bool,
    pub(super) lessons: Vec<Lesson>,
}

/// Where a process's files are.
#[derive(Clone, Default)]
struct Origin {
    root: Option<(RootId, Arc<Root>)>,
    is_root_current: bool,
    /// Its PID in its own namespace and its user, read once it has JIT code.
    credentials: Option<(u32, u32)>,
}

enum Step {
    Fork { parent: u32 },
    Exec,
    Map(Mapping, Origin),
    Exit,
}

#[derive(Default)]
pub struct Space {
    id: u64,
    pid: u32,
    is_live: bool,
    /// By their end. A child shares its parent's until either changes.
    mappings: Arc<BTreeMap<u64, Mapping>>,
    origin: Origin,
    jit: OnceCell<Arc<JitProcess>>,
    pub taught: Taught,
}

impl Spaces {
    pub fn new(follow: Follow) -> Self {
        Self {
            follow,
            files: Files::default(),
            roots: Roots::default(),
            origins: FxHashMap::default(),
            pending: VecDeque::new(),
            spaces: FxHashMap::default(),
            leaving: FxHashMap::default(),
            next_id: 0,
            copy_credit: FREE_COPIES,
            ticks: 0,
            has_missed_changes: false,
            lessons: Vec::new(),
        }
    }

    /// Reads a running process from `/proc`, unless it is known. Its changes must already be coming in.
    pub fn adopt(&mut self, pid: u32) {
        if self.spaces.contains_key(&pid) || self.follow == Follow::Recorded {
            return;
        }
        self.origins.entry(pid).or_default();
        self.replace(pid, Arc::default());
        for region in proc::regions(pid).unwrap_or_default() {
            let step = self.open(pid, &region);
            self.apply(pid, step);
        }
    }

    /// Changes come in the order of their time.
    pub fn observe(&mut self, Change { time_ns, pid, kind }: Change) {
        if self.follow == Follow::Recorded && !self.origins.contains_key(&pid) {
            self.origins.insert(pid, Origin::default());
            self.pending.push_back((time_ns, pid, Step::Exec));
        }
        let is_known = self.origins.contains_key(&pid);
        let step = match kind {
            ChangeKind::Forked { parent } => {
                let inherited = self.origins.get(&parent).map(|origin| origin.root.clone());
                match inherited.or((self.follow == Follow::ChildrenOf(parent)).then_some(None)) {
                    Some(root) => drop(self.origins.insert(pid, Origin { root, ..Origin::default() })),
                    None if self.origins.remove(&pid).is_none() => return,
                    None => {}
                }
                Step::Fork { parent }
            }
            ChangeKind::Executed if is_known || self.follow == Follow::Everyone => {
                let origin = self.origins.entry(pid).or_default();
                (origin.is_root_current, origin.credentials) = (false, None);
                Step::Exec
            }
            ChangeKind::Mapped(region) if is_known => self.open(pid, &region),
            ChangeKind::LeaderExited if is_known => Step::Exit,
            _ => return,
        };
        self.pending.push_back((time_ns, pid, step));
    }

    pub fn follows(&self, pid: u32) -> bool {
        self.origins.contains_key(&pid)
    }

    /// Some changes were lost, so no address space can be trusted: each is read again when it is next needed.
    pub fn start_over(&mut self) {
        self.has_missed_changes = true;
        self.pending.clear();
        self.origins.clear();
        self.lessons.extend(self.spaces.drain().map(|(pid, _)| Lesson::Forget { pid }));
    }

    pub(super) fn note(&self) -> Option<String> {
        let note = "bprof fell behind and missed changes to the processes' code, so the stacks of processes that \
                    ended meanwhile are incomplete.";
        self.has_missed_changes.then(|| note.to_owned())
    }

    /// The process as it was at that time, and the queue of lessons.
    pub(super) fn at(&mut self, pid: u32, time_ns: u64) -> (&mut Space, &mut Vec<Lesson>) {
        self.advance_to(time_ns);
        let is_replaced_since = |(_, other, step): &(u64, u32, Step)| *other == pid && matches!(step, Step::Exec);
        if !self.spaces.contains_key(&pid) && !self.pending.iter().any(is_replaced_since) {
            self.adopt(pid);
        }
        (self.spaces.entry(pid).or_default(), &mut self.lessons)
    }

    pub(super) fn tick(&mut self, now_ns: u64) {
        self.advance_to(now_ns);
        // A process is kept for one more tick, for the stacks of its last moments.
        self.leaving.retain(|pid, was_gone| {
            if *was_gone && !self.pending.iter().any(|(_, other, _)| other == pid) {
                self.origins.remove(pid);
                self.spaces.remove(pid);
                self.lessons.push(Lesson::Forget { pid: *pid });
                return false;
            }
            *was_gone = !proc::is_alive(*pid);
            true
        });
        self.ticks += 1;
        if self.ticks.is_multiple_of(20) {
            self.files.release_unused();
            self.roots.release_unused();
        }
    }

    fn open(&mut self, pid: u32, region: &Region) -> Step {
        let origin = self.origins.entry(pid).or_default();
        if self.follow == Follow::Recorded {
            origin.root = origin.root.take().or_else(|| self.roots.of(std::process::id()));
            origin.credentials = Some((pid, rustix::process::geteuid().as_raw()));
        } else if !std::mem::replace(&mut origin.is_root_current, true) {
            origin.root = self.roots.of(region.tid).or(origin.root.take());
        }
        let mapping = self.files.mapping(region, origin.root.as_ref());
        if matches!(mapping.backing, Backing::Jit) && origin.credentials.is_none() {
            origin.credentials = proc::status(region.tid).map(|status| (status.own_pid, status.uid));
        }
        Step::Map(mapping, origin.clone())
    }

    fn advance_to(&mut self, time_ns: u64) {
        while let Some((_, pid, step)) = self.pending.pop_front_if(|(time, ..)| *time <= time_ns) {
            self.apply(pid, step);
        }
    }

    fn apply(&mut self, pid: u32, step: Step) {
        match step {
            Step::Fork { parent } => match self.spaces.get(&parent) {
                Some(parent) => {
                    let (mappings, root) = (parent.mappings.clone(), parent.origin.root.clone());
                    self.replace(pid, mappings).origin.root = root;
                }
                None => {
                    self.leaving.remove(&pid);
                    self.spaces.remove(&pid);
                }
            },
            Step::Exec => drop(self.replace(pid, Arc::default())),
            Step::Map(mapping, origin) => {
                let Some(space) = self.spaces.get_mut(&pid) else { return };
                space.origin = origin;
                if self.follow == Follow::Recorded {
                    self.copy_credit += COPIES_PER_MAPPING;
                    let copied = if Arc::strong_count(&space.mappings) > 1 { space.mappings.len() } else { 0 };
                    match self.copy_credit.checked_sub(copied) {
                        Some(rest) => self.copy_credit = rest,
                        None => space.mappings = Arc::default(),
                    }
                }
                if space.taught.is_contradicted_by(&mapping) {
                    self.lessons.push(Lesson::Forget { pid });
                }
                space.map(mapping);
            }
            Step::Exit => drop(self.leaving.insert(pid, false)),
        }
    }

    fn replace(&mut self, pid: u32, mappings: Arc<BTreeMap<u64, Mapping>>) -> &mut Space {
        self.leaving.remove(&pid);
        self.next_id += 1;
        self.spaces
            .entry(pid)
            .insert_entry(Space {
                id: self.next_id,
                pid,
                is_live: self.follow != Follow::Recorded,
                mappings,
                ..Space::default()
            })
            .into_mut()
    }
}

impl Space {
    pub fn mapping_at(&self, pc: u64) -> Option<&Mapping> {
        self.mappings
            .range(pc.saturating_add(1)..)
            .next()
            .map(|(_, mapping)| mapping)
            .filter(|mapping| mapping.start <= pc)
    }

    pub fn jit_process(&self) -> &Arc<JitProcess> {
        self.jit.get_or_init(|| {
            let credentials =
                self.origin.credentials.or_else(|| proc::status(self.pid).map(|status| (status.own_pid, status.uid)));
            let (own_pid, uid) = credentials.unwrap_or((self.pid, 0));
            let path = |mapping: &Mapping| match &mapping.backing {
                Backing::Elf(tables) => Some(tables.binary().path().to_owned()),
                _ => None,
            };
            let root = self.origin.root.as_ref().map(|(_, root)| root.clone());
            let files = self.mappings.values().filter_map(path).collect();
            Arc::new(JitProcess { root, pid: self.pid, own_pid, uid, files })
        })
    }

    /// What it covers is cut out of the older mappings.
    fn map(&mut self, new: Mapping) {
        let mappings = Arc::make_mut(&mut self.mappings);
        let above = mappings.range(new.start.saturating_add(1)..).map(|(_, old)| old);
        let covered: Vec<Mapping> = above.take_while(|old| old.start < new.end).cloned().collect();
        for old in covered {
            mappings.remove(&old.end);
            if old.start < new.start {
                mappings.insert(new.start, Mapping { end: new.start, ..old.clone() });
            }
            if new.end < old.end {
                mappings.insert(old.end, Mapping { start: new.end, address: old.address_of(new.end), ..old });
            }
        }
        mappings.insert(new.end, new);
    }
}

impl AddressSpace for Space {
    fn id(&self) -> u64 {
        self.id
    }

    fn code_at(&self, pc: u64) -> Code<'_> {
        match self.mapping_at(pc).map(|mapping| (mapping, &mapping.backing)) {
            Some((mapping, Backing::Elf(tables))) => Code::File { tables, address: mapping.address_of(pc) },
            Some((_, Backing::Jit)) => Code::Jit,
            Some((_, Backing::Unopened(_))) => Code::Unopened,
            None => Code::Unknown,
        }
    }

    fn read_code(&self, address: u64, into: &mut [u8]) -> usize {
        if self.is_live { proc::read_memory(self.pid, address, into) } else { 0 }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn each_address_belongs_to_the_last_mapping_over_it(ranges in prop::collection::vec((0..60u64, 1..20u64), 0..30)) {
            let (mut space, mut expected) = (Space::default(), [None; 80]);
            for (number, (start, length)) in (0..).zip(ranges) {
                space.map(Mapping { start, end: start + length, address: number * 1000, backing: Backing::Jit });
                (0..length).for_each(|offset| expected[(start + offset) as usize] = Some(number * 1000 + offset));
            }
            for pc in 0..80 {
                prop_assert_eq!(space.mapping_at(pc).map(|mapping| mapping.address_of(pc)), expected[pc as usize]);
            }
        }
    }
}
