//! The sum of all windows so far, for a live view. It grows with the code that runs, and not with time.

use rustc_hash::{FxHashMap, FxHashSet};

use super::window::Window;
use crate::events::{Comm, Thread, ThreadSerial};
use crate::units::CgroupId;

/// This many ended threads stay apart. Older ones are added up by name.
const THREADS_KEPT_APART: usize = 500;
/// And beyond this many names, under one.
const MAX_NAMES: usize = 500;

#[derive(Default)]
pub struct History {
    sum: Option<Window>,
    /// Each thread in the sum, with the number of the last window that had it.
    last_seen: FxHashMap<ThreadSerial, (u64, Thread)>,
    windows: u64,
    merged_names: FxHashSet<(Comm, Comm)>,
    merged_processes: usize,
}

impl History {
    /// Its frames should have their final names where they can: the others keep their files open.
    pub fn add(&mut self, window: &Window, has_ended: impl Fn(&Thread) -> bool) {
        self.windows += 1;
        self.last_seen.extend(window.tables.threads().iter().map(|thread| (thread.serial, (self.windows, *thread))));
        let empty = || Window { span: window.span.clone(), ..Window::default() };
        self.sum.get_or_insert_with(empty).append(window);

        // Merging copies the sum, so it waits until there is as much again to merge.
        let unseen = self.last_seen.values().filter(|(window, _)| *window < self.windows);
        if unseen.clone().count() <= 2 * THREADS_KEPT_APART {
            return;
        }
        let mut ended: Vec<_> =
            unseen.filter(|(_, it)| has_ended(it)).map(|(window, it)| (*window, it.serial)).collect();
        if ended.len() > 2 * THREADS_KEPT_APART {
            ended.sort_unstable();
            ended.truncate(ended.len() - THREADS_KEPT_APART);
            let threads = ended.iter().filter_map(|(_, serial)| Some((*serial, self.last_seen.remove(serial)?.1)));
            let threads = threads.collect();
            self.merge_threads(&threads);
        }
    }

    fn merge_threads(&mut self, ended: &FxHashMap<ThreadSerial, Thread>) {
        let Some(old) = &self.sum else { return };
        for thread in old.tables.threads().iter().filter(|thread| ended.contains_key(&thread.serial)) {
            if self.merged_names.len() < MAX_NAMES {
                self.merged_names.insert((thread.process_name, thread.thread_name));
            }
        }
        let others = Comm::new(b"[others]");
        let merged = |thread: Thread| match self.merged_names.contains(&(thread.process_name, thread.thread_name)) {
            true => Thread { cgroup: CgroupId(0), ..thread }.merged(),
            false => Thread { process_name: others, thread_name: others, ..Thread::default() }.merged(),
        };
        let is_process = |thread: &&Thread| thread.pid.0 != 0 && thread.pid.leader() == thread.tid;
        self.merged_processes += old.owners().iter().filter_map(|serial| ended.get(serial)).filter(is_process).count();
        self.sum = Some(old.with_merged_threads(ended, &merged));
    }

    pub fn sum(&mut self) -> &mut Window {
        self.sum.get_or_insert_default()
    }

    /// How many processes no longer have a PID of their own in the sum.
    pub fn merged_processes(&self) -> usize {
        self.merged_processes
    }

    pub fn note(&self) -> Option<String> {
        let note = "Threads that ended a while ago are added up by name, under the id 0.";
        (!self.merged_names.is_empty()).then(|| note.to_owned())
    }
}
