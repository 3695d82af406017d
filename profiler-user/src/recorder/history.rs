//! The sum of all windows so far, for a live view. It grows with the code that runs, and not with time.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::window::Window;
use crate::events::{Comm, Thread, ThreadSerial};

/// Of the threads that the latest window did not see, this many stay apart. The others are added up by name.
const THREADS_KEPT_APART: usize = 500;
/// And beyond this many names, under one.
const MAX_NAMES: usize = 500;

#[derive(Default)]
pub struct History {
    sum: Option<Window>,
    /// The number of the last window that saw it, for each thread that is still apart.
    last_seen: FxHashMap<ThreadSerial, u64>,
    windows: u64,
    merged_names: FxHashSet<(Comm, Comm)>,
    merged_processes: usize,
}

impl History {
    /// Its frames should have their final names where they can: the others keep their files open.
    pub fn add(&mut self, window: &Window) {
        self.windows += 1;
        self.last_seen.extend(window.tables.threads().iter().map(|thread| (thread.serial, self.windows)));
        let empty = || Window { span: window.span.clone(), ..Window::default() };
        self.sum.get_or_insert_with(empty).merge(window, &|thread| thread);

        let unseen = self.last_seen.iter().filter(|(_, window)| **window < self.windows);
        let mut unseen: Vec<(u64, ThreadSerial)> = unseen.map(|(serial, window)| (*window, *serial)).collect();
        // The sum is copied for this, so it waits until there is as much again to merge.
        if unseen.len() > 2 * THREADS_KEPT_APART {
            unseen.sort_unstable();
            unseen.truncate(unseen.len() - THREADS_KEPT_APART);
            unseen.iter().for_each(|(_, serial)| _ = self.last_seen.remove(serial));
            self.merge_threads(&unseen.into_iter().map(|(_, serial)| serial).collect());
        }
    }

    fn merge_threads(&mut self, serials: &FxHashSet<ThreadSerial>) {
        let Some(old) = self.sum.take() else { return };
        let mut leaders = FxHashSet::default();
        for thread in old.tables.threads().iter().filter(|thread| serials.contains(&thread.serial)) {
            if self.merged_names.len() < MAX_NAMES {
                self.merged_names.insert((thread.process_name, thread.thread_name));
            }
            if thread.profiled_since.is_some() && thread.pid.leader() == thread.tid {
                leaders.insert(thread.serial);
            }
        }
        self.merged_processes += leaders.len();
        let rename = |thread: Thread| {
            if !serials.contains(&thread.serial) {
                return thread;
            }
            let names = Some((thread.process_name, thread.thread_name)).filter(|it| self.merged_names.contains(it));
            let (process_name, thread_name) = names.unwrap_or((Comm::new(b"[others]"), Comm::new(b"[others]")));
            let serial = ThreadSerial(FxBuildHasher.hash_one((process_name, thread_name)));
            Thread { serial, process_name, thread_name, ..Thread::default() }
        };
        self.sum.insert(Window { span: old.span.clone(), ..Window::default() }).merge(&old, &rename);
    }

    pub fn sum(&mut self) -> &mut Window {
        self.sum.get_or_insert_default()
    }

    /// How many processes no longer have a PID of their own in the sum.
    pub fn merged_processes(&self) -> usize {
        self.merged_processes
    }

    pub fn note(&self) -> Option<String> {
        let note = "Threads that have not been seen for a while are added up by name, under the id 0.";
        (!self.merged_names.is_empty()).then(|| note.to_owned())
    }
}
