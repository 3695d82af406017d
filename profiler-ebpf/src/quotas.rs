//! Whether a wait for a CPU was a cgroup's doing. The kernel has no tracepoint for that, but each group with a quota adds
//! to its `throttled_time` when it lets its tasks run again.

use profiler_common::fields::Field;

use crate::helpers::{self, Flow, repeat};
use crate::task::{self, Pointer, Task};

/// How many levels with a quota of their own are watched, from the task's group outwards.
const LEVELS: usize = 3;
const MAX_DEPTH: usize = 32;

#[repr(C)]
pub struct Quotas {
    /// The `task_group` that these are for.
    group: u64,
    limited: [Limited; LEVELS],
    /// What the walk carries from turn to turn.
    place: u64,
    count: u64,
}

#[repr(C)]
#[derive(Clone, Copy)]
struct Limited {
    group: u64,
    /// When the wait began.
    throttled_ns: u64,
}

impl Quotas {
    #[inline(always)]
    pub fn are_stale(&self, task: Task) -> bool {
        task::has(Field::Quota) && task.load::<u64>(Field::TaskGroup) != self.group
    }

    /// Finds the task's groups that have a quota.
    #[inline(never)]
    pub fn refresh(&mut self, task: Task) {
        self.group = if task::has(Field::Quota) { task.pointer().read(Field::TaskGroup) } else { 0 };
        (self.place, self.count) = (self.group, 0);
        let walk = &mut *self;
        repeat(MAX_DEPTH, move |_| {
            let group = Pointer(walk.place);
            walk.place = group.read(Field::GroupParent);
            // In one test with the next, the bound would be lost on the verifier's quick first pass.
            if walk.place == 0 {
                return Flow::Break;
            }
            let Some(slot) = walk.limited.get_mut(helpers::opaque(walk.count as usize)) else { return Flow::Break };
            slot.group = group.0;
            walk.count += u64::from(group.read::<u64>(Field::Quota) != u64::MAX);
            Flow::Continue
        });
    }

    /// A wait for a CPU begins.
    #[inline(always)]
    pub fn note_start(&mut self) {
        for (level, limited) in self.limited.iter_mut().enumerate() {
            if level as u64 >= self.count {
                break;
            }
            limited.throttled_ns = Pointer(limited.group).read(Field::ThrottledTime);
        }
    }

    /// The group that was throttled for most of the wait, or 0. A wait that `goes_on` has not been added up yet.
    #[inline(never)]
    pub fn to_blame(&self, start: u64, now: u64, goes_on: bool) -> u64 {
        for (level, limited) in self.limited.iter().enumerate() {
            if level as u64 >= self.count {
                break;
            }
            let group = Pointer(limited.group);
            // That time is a sum over all CPUs, so the last refill bounds it.
            let throttled = group.read::<u64>(Field::ThrottledTime).wrapping_sub(limited.throttled_ns);
            let refill = group.read::<u64>(Field::NextRefill).wrapping_sub(group.read(Field::QuotaPeriod));
            if 2 * throttled.min(refill.wrapping_sub(start)) > now - start
                || goes_on && group.read::<u64>(Field::QuotaLeft) == 0
            {
                return group.0;
            }
        }
        0
    }
}
