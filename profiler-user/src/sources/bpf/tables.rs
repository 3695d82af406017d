//! The maps that the kernel unwinds from, for the recorder's loader to write.

use anyhow::Result;
use aya::Ebpf;
use profiler_common::arch::Rule;
use profiler_common::python::Lesson;
use profiler_common::unwind_table::{Block, Generation, Mappings, RangeKey, Run};

use super::maps::{self, Array, HashMap};
use crate::recorder::{KernelTables, Urgency};
use crate::units::{Nanos, Pid};

pub struct UnwindMaps {
    generations: HashMap<u32, Generation>,
    mappings: HashMap<u32, Mappings>,
    runs: HashMap<RangeKey, Run>,
    blocks: Array<Block>,
    rules: Array<Rule>,
    wake_spacing: Array<u64>,
    lessons: HashMap<u32, Lesson>,
}

impl UnwindMaps {
    pub fn new(object: &mut Ebpf) -> Result<Self> {
        let mut maps = Self {
            generations: maps::take(object, "GENERATIONS")?,
            mappings: maps::take(object, "MAPPINGS")?,
            runs: maps::take(object, "RUNS")?,
            blocks: maps::take(object, "BLOCKS")?,
            rules: maps::take(object, "RULES")?,
            wake_spacing: maps::take(object, "WAKE_SPACING_NS")?,
            lessons: maps::take(object, "LESSONS")?,
        };
        maps.set_urgency(Urgency::AtOnce);
        Ok(maps)
    }
}

impl KernelTables for UnwindMaps {
    fn set_rule(&mut self, number: u16, rule: Rule) -> Option<()> {
        self.rules.set(number.into(), rule).ok()
    }

    fn set_block(&mut self, number: u32, block: &Block) -> Option<()> {
        self.blocks.set(number, *block).ok()
    }

    fn insert_run(&mut self, key: RangeKey, run: Run) -> Option<()> {
        self.runs.insert(key, run).ok()
    }

    fn remove_run(&mut self, key: RangeKey) {
        self.runs.remove(key);
    }

    fn set_mappings(&mut self, pid: Pid, mappings: &Mappings) {
        let _ = self.mappings.insert(pid.0, *mappings);
    }

    fn remove_process(&mut self, pid: Pid) -> Option<u64> {
        let generation = self.generations.get(pid.0).ok();
        self.generations.remove(pid.0);
        self.mappings.remove(pid.0);
        generation.map(|generation| generation.id)
    }

    fn set_lesson(&mut self, pid: Pid, lesson: Option<Lesson>) {
        let Some(lesson) = lesson else { return self.lessons.remove(pid.0) };
        // If this fails, the process's stacks are marked for the frames that they lack.
        let _ = self.lessons.insert(pid.0, lesson);
    }

    fn set_urgency(&mut self, urgency: Urgency) {
        let spacing = match urgency {
            Urgency::AtTick => Nanos::from_millis(100),
            Urgency::Soon => Nanos::from_millis(8),
            Urgency::AtOnce => Nanos(500_000),
        };
        let _ = self.wake_spacing.set(0, spacing.0);
    }
}
