//! Adds up threads that have ended, so that a window's size follows the code that ran and not the number of processes.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::window::Window;
use crate::events::{Thread, ThreadSerial};

/// Of the threads that began and ended within a window, this many stay apart: those that took longest.
const BRIEF_THREADS_KEPT_APART: usize = 50;

impl Window {
    /// A copy in which each of the `ended` threads is what `merged` makes of it. It has only the frames that it uses.
    pub(super) fn with_merged_threads(
        &self,
        ended: &FxHashMap<ThreadSerial, Thread>,
        merged: &dyn Fn(Thread) -> Thread,
    ) -> Self {
        // A thread that had several names keeps them, and is counted under the last.
        let rename = |thread: Thread| match ended.get(&thread.serial) {
            Some(seen) => Thread { serial: merged(self.last_identity(seen)).serial, ..merged(thread) },
            None => thread,
        };
        let mut thread_counts = self.thread_counts.clone();
        for thread in self.owners().iter().filter_map(|serial| ended.get(serial)) {
            let count = thread_counts.remove(&thread.serial).unwrap_or(1);
            *thread_counts.entry(rename(*thread).serial).or_default() += count;
        }
        let mut copy = Self { span: self.span.clone(), thread_counts, ..Self::default() };
        copy.merge(self, &rename);
        copy
    }

    fn last_identity(&self, thread: &Thread) -> Thread {
        *self.threads.get(&thread.serial).map_or(thread, |account| self.tables.thread(account.identity))
    }

    /// A copy in which most of the threads that began and ended in it are added up by name and cgroup.
    pub fn with_brief_threads_merged(&self, has_ended: impl Fn(&Thread) -> bool) -> Self {
        let is_new = |it: &&Thread| it.tid.0 != 0 && it.profiled_since.is_none_or(|since| since >= self.span.start);
        let new = FxHashMap::from_iter(self.tables.threads().iter().filter(is_new).map(|it| (it.serial, *it)));
        let mut brief = Vec::from_iter(new.values().map(|it| self.last_identity(it)).filter(has_ended));
        let elapsed =
            |it: &Thread| self.threads.get(&it.serial).map(|it| it.elapsed.iter().map(|it| it.0).sum::<u64>());
        brief.sort_unstable_by_key(|thread| (Reverse(elapsed(thread)), thread.serial));
        brief.drain(..brief.len().min(BRIEF_THREADS_KEPT_APART));

        let mut namesakes = FxHashMap::<Thread, usize>::default();
        brief.iter().for_each(|thread| *namesakes.entry(thread.merged()).or_default() += 1);
        let ended = brief.into_iter().filter(|thread| namesakes[&thread.merged()] > 1);
        self.with_merged_threads(&ended.map(|thread| (thread.serial, thread)).collect(), &Thread::merged)
    }
}
