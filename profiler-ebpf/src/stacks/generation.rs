//! Notices when a process's addresses come to mean other code, so that old rules and old ids are not used for it.

use aya_ebpf::btf_maps::HashMap;
use aya_ebpf::macros::btf_map;
use profiler_common::unwind_table::Generation;

use crate::task::Task;
use crate::{helpers, maps};

/// By PID.
#[btf_map]
static GENERATIONS: HashMap<u32, Generation, 16_384> = HashMap::new();

/// False until a stack of the process has been taken.
#[inline(always)]
pub fn is_tracked(pid: u32) -> bool {
    GENERATIONS.get_ptr(pid).is_some()
}

/// The process's generation. Where the map is full each stack gets a new one, and so is copied.
#[inline(never)]
pub fn observe(task: Task, pid: u32) -> u64 {
    let exec_pages = task.exec_pages();
    if let Some(known) = maps::value(GENERATIONS.get_ptr_mut(pid)) {
        if exec_pages != known.exec_pages {
            if exec_pages < known.exec_pages {
                known.id = helpers::monotonic_ns();
            }
            known.exec_pages = exec_pages;
        }
        return known.id;
    }
    let id = helpers::monotonic_ns();
    let _ = GENERATIONS.insert(pid, Generation { id, exec_pages }, 0);
    id
}

#[inline(always)]
pub fn end(pid: u32) {
    let _ = GENERATIONS.remove(pid);
}
