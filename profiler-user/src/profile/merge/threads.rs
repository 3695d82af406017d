//! Which threads of two profiles are the same. An id can be reused, so a thread goes on only in a window that follows
//! its own without a break, on its machine, and only if it was there at that window's start.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::tables::Tables;
use crate::profile::{IdentityId, Profile, ThreadIdentity, ThreadTimes};

/// The sum's number for each PID and TID.
pub type ThreadsById = FxHashMap<(u32, u32), u32>;

#[derive(Default)]
pub struct Threads {
    /// By the sum's numbers: how many threads each stands for, where that is several.
    counts: Vec<u64>,
    times: BTreeMap<u32, ThreadTimes>,
    /// Those without a PID are known by their names.
    by_name: FxHashMap<ThreadIdentity, u32>,
}

impl Threads {
    /// Gives the sum's id for each of the part's identities. `present` passes from one window to the next.
    pub fn add(
        &mut self,
        part: &Profile,
        offset_ns: u64,
        present: &mut ThreadsById,
        tables: &mut Tables,
        sum: &mut Profile,
    ) -> Vec<IdentityId> {
        let labels = Vec::from_iter(part.labels.iter().map(|labels| tables.labels(labels, sum)));
        let renumbered = |it: &ThreadIdentity, thread| ThreadIdentity {
            thread,
            count: 1,
            labels: it.labels.map(|id| labels[id.0 as usize]),
            ..it.clone()
        };
        // Each with its last name, and whether it came after the start.
        let mut threads = BTreeMap::from_iter(part.identities.iter().map(|it| (it.thread, (it, false))));
        threads.extend(part.threads.iter().map(|it| (part[it.identity].thread, (&part[it.identity], it.start_ns > 0))));

        let mut numbers = FxHashMap::default();
        for identity in part.identities.iter().filter(|it| it.pid != 0 && !threads[&it.thread].1) {
            numbers.extend(present.get(&(identity.pid, identity.tid)).map(|number| (identity.thread, *number)));
        }
        for (thread, (last, is_new)) in threads {
            let next = self.counts.len() as u32;
            let number = *numbers.entry(thread).or_insert_with(|| match last.pid {
                0 => *self.by_name.entry(renumbered(last, 0)).or_insert(next),
                _ => next,
            });
            self.counts.extend((number == next).then_some(0));
            let count = &mut self.counts[number as usize];
            *count = count.saturating_add(if last.count > 1 { last.count } else { 0 });
            if is_new || !present.contains_key(&(last.pid, last.tid)) {
                present.insert((last.pid, last.tid), number);
            }
        }

        let identities = part.identities.iter().map(|it| tables.identity(renumbered(it, numbers[&it.thread]), sum));
        let identities: Vec<IdentityId> = identities.collect();
        for times in &part.threads {
            let (identity, start_ns) =
                (identities[times.identity.0 as usize], offset_ns.saturating_add(times.start_ns));
            let first = ThreadTimes { identity, start_ns, running_ns: 0, runnable_ns: 0, blocked_ns: 0 };
            let total = self.times.entry(sum[identity].thread).or_insert(first);
            total.identity = identity;
            total.running_ns = total.running_ns.saturating_add(times.running_ns);
            total.runnable_ns = total.runnable_ns.saturating_add(times.runnable_ns);
            total.blocked_ns = total.blocked_ns.saturating_add(times.blocked_ns);
        }
        identities
    }

    pub fn finish(self, sum: &mut Profile) {
        sum.identities.iter_mut().for_each(|it| it.count = self.counts[it.thread as usize].max(1));
        sum.threads = self.times.into_values().collect();
    }
}
