//! Loads unwind tables into the kernel, for the code that copied stacks pass through, and evicts the oldest when full.
//!
//! Whatever is not loaded is still right: those stacks go on being copied, which only costs more.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use profiler_common::arch::Rule;
use profiler_common::python::Lesson;
use profiler_common::unwind_table::{
    self, BLOCK_ENTRIES, Block, Entry, MAX_BLOCKS, MAX_RANGES, MAX_RULES, RANGE_BITS, RangeKey, Run,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::address_space::AddressSpace;
use super::jobs::{Answer, Job};
use super::mapping::{Backing, Mapping};
use crate::process::BinaryId;
use crate::units::{Pid, VirtualAddress};
use crate::unwind::UnwindInfo;

/// If more code runs than the table holds, loading never ends. This bounds its cost: a range takes up to a millisecond.
const EVICTING_LOADS_PER_TICK: u32 = 10;
/// So many threads can reach a new place at once, and all be copied before its rules are loaded.
const CROWD: usize = 256;
/// Larger than any C library's code, in ranges.
const MAX_LOADED_AHEAD: usize = 40;

/// The maps that the kernel unwinds from. A write gives None if it failed.
pub trait KernelTables: Send {
    fn set_rule(&mut self, number: u16, rule: Rule) -> Option<()>;
    fn set_block(&mut self, number: u32, block: &Block) -> Option<()>;
    fn insert_run(&mut self, key: RangeKey, run: Run) -> Option<()>;
    fn remove_run(&mut self, key: RangeKey);
    fn set_mappings(&mut self, pid: Pid, mappings: &unwind_table::Mappings);
    /// Also ends the process's generation, and gives it.
    fn remove_process(&mut self, pid: Pid) -> Option<u64>;
    /// Says how to read the frames of the process's interpreter, or that it has none.
    fn set_lesson(&mut self, pid: Pid, lesson: Option<Lesson>);
    fn set_urgency(&mut self, urgency: Urgency);
}

/// How soon a copied stack is to be read. Each wake-up of bprof may preempt a target.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    AtTick,
    /// A runtime keeps running new code, which has to be read before it moves or its process ends.
    Soon,
    /// Copies lead to loads, which spare further copies.
    AtOnce,
}

#[derive(Clone, Copy)]
pub struct Capacity {
    pub blocks: usize,
    pub ranges: usize,
    pub rules: usize,
}

impl Capacity {
    pub const OF_KERNEL: Self = Self { blocks: MAX_BLOCKS, ranges: MAX_RANGES, rules: MAX_RULES };
}

pub struct Loader {
    kernel: Box<dyn KernelTables>,
    capacity: Capacity,
    loads: bool,
    /// The ranges that are loaded, or due.
    wanted: FxHashSet<RangeKey>,
    due: VecDeque<(RangeKey, Arc<UnwindInfo>)>,
    /// The oldest first, each with the `position` of its first entry.
    loaded: VecDeque<(RangeKey, usize)>,
    /// Where the next entry goes. The entries are a ring, and this counts on past its end.
    position: usize,
    last_block: Box<Block>,
    rule_numbers: FxHashMap<Rule, u16>,
    evicting_loads: u32,
    need_since_tick: Urgency,
    urgency: Urgency,
}

impl Loader {
    /// Without `loads`, the kernel does not unwind by tables, and is only told which processes to forget.
    pub fn new(kernel: Box<dyn KernelTables>, capacity: Capacity, loads: bool) -> Self {
        Self {
            loads,
            kernel,
            capacity,
            wanted: FxHashSet::default(),
            due: VecDeque::new(),
            loaded: VecDeque::new(),
            position: 0,
            last_block: bytemuck::zeroed_box(),
            rule_numbers: FxHashMap::default(),
            evicting_loads: 0,
            need_since_tick: Urgency::AtTick,
            urgency: Urgency::AtOnce,
        }
    }

    /// Sees to it that the kernel gets through these frames by itself.
    pub(super) fn cover(&mut self, pid: Pid, generation: u64, space: &mut AddressSpace, frames: &[VirtualAddress]) {
        if !self.loads || !space.loaded.enter(generation) {
            return;
        }
        let known = space.loaded.all().len();
        for &pc in frames {
            if let Some(mapping @ Mapping { backing: Backing::Elf(info), .. }) = space.mappings.at(pc)
                && space.loaded.cover(pc, mapping)
            {
                self.want(info, mapping.position_of(pc) >> RANGE_BITS);
            }
        }
        if space.loaded.all().len() > known {
            self.kernel.set_mappings(pid, &for_kernel(generation, space.loaded.all()));
            self.note_need(Urgency::AtOnce);
        }
    }

    /// Threads sleep and end in the C library, so for a crowd of them all its rules are loaded ahead.
    pub(super) fn note_thread(&mut self, space: &mut AddressSpace) {
        space.threads += 1;
        if !self.loads || space.threads != CROWD {
            return;
        }
        let libc = space.mappings.all().find_map(|mapping| match &mapping.backing {
            Backing::Elf(info) if info.binary().is_c_library() => Some((mapping, info)),
            _ => None,
        });
        if let Some((mapping, info)) = libc {
            let ranges = mapping.position >> RANGE_BITS..=mapping.position_of(mapping.end) >> RANGE_BITS;
            ranges.take(MAX_LOADED_AHEAD).for_each(|range| self.want(info, range));
        }
    }

    fn want(&mut self, info: &Arc<UnwindInfo>, range: u64) {
        let key = RangeKey { binary: info.binary().id().0, range };
        if self.wanted.insert(key) {
            self.due.push_back((key, info.clone()));
        }
    }

    pub(super) fn teach(&mut self, pid: Pid, lesson: Option<Lesson>) {
        self.kernel.set_lesson(pid, lesson);
    }

    /// Gives the generation that the process was in.
    pub(super) fn forget(&mut self, pid: Pid) -> Option<u64> {
        self.kernel.remove_process(pid)
    }

    /// Takes back the ranges that hold a function whose rules are wrong. The next copy has them loaded without those.
    pub(super) fn unload(&mut self, binary: BinaryId, function: &Range<u64>) {
        let ranges = function.start >> RANGE_BITS..=function.end >> RANGE_BITS;
        let is_affected = |key: &RangeKey| key.binary == binary.0 && ranges.contains(&key.range);
        for (key, _) in self.loaded.iter().filter(|(key, _)| is_affected(key)) {
            self.kernel.remove_run(*key);
            self.wanted.remove(key);
        }
        self.loaded.retain(|(key, _)| !is_affected(key));
    }

    pub(super) fn tick(&mut self) {
        self.evicting_loads = 0;
        let need = std::mem::replace(&mut self.need_since_tick, Urgency::AtTick);
        self.set_urgency(need);
    }

    /// Its range stays first until `answer`.
    pub(super) fn next_job(&self) -> Option<Job> {
        let (key, info) = self.due.front().filter(|_| self.evicting_loads < EVICTING_LOADS_PER_TICK)?;
        Some(Job::Rules(info.clone(), key.range))
    }

    pub(super) fn answer(&mut self, answer: Answer) {
        let Some((key, _)) = self.due.pop_front() else { return };
        // A range that does not fit stays wanted, or each copy would have it read again.
        match answer {
            Answer::Rules(rules) => _ = self.load(key, &rules),
            _ => _ = self.wanted.remove(&key),
        }
    }

    /// The run is written last, so the kernel never sees a part of it.
    fn load(&mut self, key: RangeKey, rules: &[(u64, Rule)]) -> Option<()> {
        let size = self.capacity.blocks * BLOCK_ENTRIES;
        (1..=size).contains(&rules.len()).then_some(())?;
        if self.position % size + rules.len() > size {
            self.position = self.position.next_multiple_of(size);
        }
        self.make_room(rules);

        let first = self.position;
        for (index, (address, rule)) in rules.iter().enumerate() {
            let (block, within) = (self.position % size / BLOCK_ENTRIES, self.position % BLOCK_ENTRIES);
            self.last_block[within] = Entry { offset: *address as u16, rule: self.number_of(rule)? };
            self.position += 1;
            if within + 1 == BLOCK_ENTRIES || index + 1 == rules.len() {
                self.kernel.set_block(block as u32, &self.last_block)?;
            }
        }
        self.kernel.insert_run(key, Run { first: (first % size) as u32, count: rules.len() as u32 })?;
        self.loaded.push_back((key, first));
        self.note_need(Urgency::AtOnce);
        Some(())
    }

    fn make_room(&mut self, rules: &[(u64, Rule)]) {
        let (size, before) = (self.capacity.blocks * BLOCK_ENTRIES, self.loaded.len());
        let free_numbers = self.capacity.rules - self.rule_numbers.len();
        let new_rules =
            || FxHashSet::from_iter(rules.iter().map(|it| it.1).filter(|it| !self.rule_numbers.contains_key(it)));
        // Any run may use any rule, so their numbers can only be taken back all at once.
        let starts_afresh = rules.len() > free_numbers && new_rules().len() > free_numbers;
        // Blocks are written whole, so all of the last one is overwritten.
        let end = (self.position + rules.len()).next_multiple_of(BLOCK_ENTRIES);
        while let Some(&(key, first)) = self.loaded.front()
            && (starts_afresh || first + size < end || self.loaded.len() >= self.capacity.ranges)
        {
            self.kernel.remove_run(key);
            self.wanted.remove(&key);
            self.loaded.pop_front();
        }
        if starts_afresh {
            self.rule_numbers.clear();
        }
        self.evicting_loads += u32::from(self.loaded.len() < before);
    }

    fn number_of(&mut self, rule: &Rule) -> Option<u16> {
        if let Some(number) = self.rule_numbers.get(rule) {
            return Some(*number);
        }
        let number = Some(self.rule_numbers.len()).filter(|number| *number < self.capacity.rules)? as u16;
        self.kernel.set_rule(number, *rule)?;
        self.rule_numbers.insert(*rule, number);
        Some(number)
    }

    pub(super) fn note_need(&mut self, need: Urgency) {
        self.need_since_tick = self.need_since_tick.max(need);
        self.set_urgency(self.urgency.max(need));
    }

    fn set_urgency(&mut self, urgency: Urgency) {
        if std::mem::replace(&mut self.urgency, urgency) != urgency {
            self.kernel.set_urgency(urgency);
        }
    }
}

fn for_kernel(generation: u64, mappings: &[Mapping]) -> unwind_table::Mappings {
    let mut table = unwind_table::Mappings { generation, count: mappings.len() as u64, ..bytemuck::Zeroable::zeroed() };
    for (entry, Mapping { start, end, position, backing }) in table.entries.iter_mut().zip(mappings) {
        if let Backing::Elf(info) = backing {
            *entry =
                unwind_table::Mapping { start: start.0, end: end.0, address: *position, binary: info.binary().id().0 };
        }
    }
    table
}
