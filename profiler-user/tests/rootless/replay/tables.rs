//! The kernel's unwind table: it evicts when full, never holds a wrong rule, and holds each binary once.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use bprof::recorder::{Capacity, KernelTables};
use bprof::unwind::{StackCopy, Unwound};
use profiler_common::arch::{Registers, Rule};
use profiler_common::unwind_table::{BLOCK_ENTRIES, Block, Mappings, RANGE_BITS, RangeKey, Run};
use proptest::prelude::*;

use super::*;
use crate::made::seeded;
use crate::support::Lab;

const BASE: u64 = 1 << 40;
const SMALL: Capacity = Capacity { blocks: 4, ranges: 6, rules: 40 };

#[derive(Default)]
struct Maps {
    rules: HashMap<u16, Rule>,
    blocks: HashMap<u32, Block>,
    runs: HashMap<RangeKey, Run>,
    mappings: HashMap<Pid, Mappings>,
    loads: usize,
}

/// Checks all that a sample could read, after every write.
#[derive(Clone, Default)]
struct Kernel(Arc<Mutex<Maps>>);

/// Each range has its own number of entries, and three rules of its own.
fn rules_of(range: u64) -> Vec<(u64, Rule)> {
    let rule = |index| Rule::offset_from(0, (range * 3 + index % 3) as i32);
    (0..1 + range * 487 % 1500).map(|index| ((range << RANGE_BITS) + index, rule(index))).collect()
}

impl Kernel {
    fn write(&self, write: impl FnOnce(&mut Maps)) -> Option<()> {
        let maps = &mut *self.0.lock().unwrap();
        write(maps);
        assert!(
            maps.runs.len() <= SMALL.ranges && maps.blocks.len() <= SMALL.blocks && maps.rules.len() <= SMALL.rules
        );
        for (key, run) in &maps.runs {
            let read = (run.first..run.first + run.count).map(|index| {
                let entry = maps.blocks[&(index / BLOCK_ENTRIES as u32)][index as usize % BLOCK_ENTRIES];
                ((key.range << RANGE_BITS) + u64::from(entry.offset), maps.rules[&entry.rule])
            });
            assert!(read.eq(rules_of(key.range)), "range {} has wrong rules", key.range);
        }
        Some(())
    }

    /// Whether it would get through this address without a copy.
    fn covers(&self, process: Hash, pc: u64) -> bool {
        let maps = self.0.lock().unwrap();
        let mappings = maps.mappings.get(&pid_of(process)).into_iter().flat_map(|it| &it.entries[..it.count as usize]);
        mappings.filter(|it| (it.start..it.end).contains(&pc)).any(|it| {
            maps.runs.contains_key(&RangeKey { binary: it.binary, range: (pc - it.start + it.address) >> RANGE_BITS })
        })
    }
}

impl KernelTables for Kernel {
    fn set_rule(&mut self, number: u16, rule: Rule) -> Option<()> {
        self.write(|maps| _ = maps.rules.insert(number, rule))
    }

    fn set_block(&mut self, number: u32, block: &Block) -> Option<()> {
        self.write(|maps| _ = maps.blocks.insert(number, *block))
    }

    fn insert_run(&mut self, key: RangeKey, run: Run) -> Option<()> {
        self.write(|maps| (_, maps.loads) = (maps.runs.insert(key, run), maps.loads + 1))
    }

    fn remove_run(&mut self, key: RangeKey) {
        self.write(|maps| _ = maps.runs.remove(&key));
    }

    fn set_mappings(&mut self, pid: Pid, mappings: &Mappings) {
        self.write(|maps| _ = maps.mappings.insert(pid, *mappings));
    }

    fn remove_process(&mut self, pid: Pid) -> Option<u64> {
        self.0.lock().unwrap().mappings.remove(&pid).map(|mappings| mappings.generation)
    }

    fn set_lesson(&mut self, _: Pid, _: Option<profiler_common::python::Lesson>) {}

    fn set_urgency(&mut self, _: bprof::recorder::Urgency) {}
}

fn with_small_table() -> (Replay, Kernel) {
    let kernel = Kernel::default();
    let mut replay = Replay::with_loader(Some(Loader::new(Box::new(kernel.clone()), SMALL, true)));
    replay.world = |job| match job {
        Job::Frames(stack, _) => {
            let frames = vec![VirtualAddress(stack.rest.as_ref()?.0.ip)];
            Some(Answer::Frames(std::sync::Arc::new(bprof::recorder::Finished {
                unwound: Unwound { frames, ..Unwound::default() },
                ..Default::default()
            })))
        }
        Job::Rules(_, range) => Some(Answer::Rules(rules_of(*range))),
        _ => None,
    };
    (replay, kernel)
}

impl Replay {
    fn running(&mut self, path: &Path) -> Hash {
        let (process, metadata) = (self.command("app", 0), fs::metadata(path).unwrap());
        let file = FileId::Inode { device: metadata.dev(), inode: metadata.ino() };
        let region = Region { path: path.into(), file, ..region("", BASE..2 * BASE) };
        self.change(process, 0, ChangeKind::Mapped(region));
        process
    }

    fn copy_at(&mut self, process: Hash, pc: u64) {
        let registers = Box::new(Registers { ip: pc, ..bytemuck::Zeroable::zeroed() });
        self.user_sample(process, 1, &[], Rest::Copy(registers, StackCopy::default()));
    }
}

proptest! {
    #![proptest_config(seeded(12))]

    #[test]
    fn a_full_table_makes_room_for_the_code_that_runs_now(ranges in prop::collection::vec(0..30u64, 40..80)) {
        let (mut replay, kernel) = with_small_table();
        let app = replay.running(&fs::canonicalize("/bin/sh").unwrap());
        for pc in ranges.iter().map(|range| BASE + (range << RANGE_BITS)) {
            replay.copy_at(app, pc);
            prop_assert!(kernel.covers(app, pc));
            replay.push(Event::Tick(Nanos(0)));
        }
        prop_assert!(kernel.0.lock().unwrap().loads > 2 * SMALL.ranges);
        let profile = outline(Mode::OnCpu).of_one_window(replay.end_window(2), Options::default());
        prop_assert!(profile.samples.iter().all(|sample| sample.trace.truncation.is_none()));
        prop_assert_eq!(profile.samples.iter().map(|sample| sample.count).sum::<u64>(), ranges.len() as u64);
    }
}

#[test]
fn a_hundred_copies_are_loaded_once_and_a_patched_one_apart() {
    let (lab, (mut replay, kernel)) = (Lab::new(), with_small_table());
    let mut bytes = fs::read("/bin/sh").unwrap();
    for copy in 0..=100 {
        let (path, middle) = (lab.path(&copy.to_string()), bytes.len() / 2);
        bytes[middle] ^= u8::from(copy == 100);
        fs::write(&path, &bytes).unwrap();
        let process = replay.running(&path);
        replay.copy_at(process, BASE);
        assert!(kernel.covers(process, BASE));
        assert_eq!(kernel.0.lock().unwrap().loads, 1 + copy / 100);
    }
}

#[test]
fn the_kernel_forgets_a_process_that_has_ended_or_has_other_code() {
    for change in [ChangeKind::LeaderExited, ChangeKind::Mapped(region("other", BASE..BASE + 0x1000))] {
        let (mut replay, kernel) = with_small_table();
        let app = replay.running(&fs::canonicalize("/bin/sh").unwrap());
        replay.copy_at(app, BASE);
        assert!(kernel.covers(app, BASE));
        replay.change(app, 2, change);
        (3..5).for_each(|time| replay.push(Event::Tick(Nanos::from_millis(time))));
        assert!(!kernel.covers(app, BASE));
    }
}
