//! Notices when a process's addresses come to mean other code, so that old rules and old ids are not used for it.

use profiler_common::lessons::Generation;

use crate::task::Task;
use crate::{helpers, maps};

/// The process's generation. Where the map is full each stack gets a new one, and so is copied.
#[inline(never)]
pub fn observe(task: Task, pid: u32) -> u64 {
    let exec_pages = task.exec_pages();
    if let Some(known) = maps::value(maps::GENERATIONS.get_ptr_mut(pid)) {
        if exec_pages != known.exec_pages {
            if exec_pages < known.exec_pages {
                known.id = helpers::monotonic_ns();
            }
            known.exec_pages = exec_pages;
        }
        return known.id;
    }
    let id = helpers::monotonic_ns();
    let _ = maps::GENERATIONS.insert(pid, Generation { id, exec_pages }, 0);
    id
}

#[inline(always)]
pub fn end(pid: u32) {
    let _ = maps::GENERATIONS.remove(pid);
}
