//! Makes tasks targets, and ends that, as their names and cgroups change.

use profiler_common::records::state;
use profiler_common::settings::select;

use crate::scratch::{Hook, Scratch};
use crate::settings::{self, setting};
use crate::task::{Current, Task};
use crate::thread::Thread;
use crate::{cpu, selection, waits};

/// The running task, if it is a target. A task can take a name or change its cgroup at any time, and no one
/// tracepoint reports all of that, so those two are checked here, whenever it is seen.
#[inline(always)]
pub fn current(task: Task, hook: Hook) -> Option<&'static mut Thread> {
    let known = Thread::of(task);
    let by_name = setting!(select) == select::NAME;
    if setting!(select) != select::CGROUP && !(by_name && (known.is_none() || setting!(follow_children) == 0)) {
        return known;
    }
    let Some(scratch) = Scratch::of(hook) else { return known };
    let search = &mut scratch.search;
    let matches = if by_name { selection::has_name(task, search, Current) } else { selection::in_cgroup(task, search) };
    match (known, matches) {
        // An exiting task has no memory to read a long name from.
        (Some(thread), false) if !task.is_exiting() => {
            waits::retire(task, thread, scratch);
            thread.dismiss();
            None
        }
        (None, true) if settings::is_recording() && selection::may_profile(task) => {
            let storage = if setting!(reserves_storage) == 0 {
                Thread::reserve(task, log_no_storage)
            } else {
                Thread::reserved(task)
            };
            let thread = storage?;
            thread.enrol(task, settings::now(), Some(state::RUNNING));
            Some(thread)
        }
        (known, _) => known,
    }
}

/// For the hooks in which allocating is safe: a task is made a target, or gets the storage to become one later.
#[inline(always)]
pub fn admit(task: Task, is_target: bool, state: Option<u8>) -> Option<&'static mut Thread> {
    if !is_target && setting!(reserves_storage) == 0 {
        return None;
    }
    // The verifier takes some 10 ms over a log statement, so an exec and the iterator at the start only count.
    let on_failure = || if state == Some(state::RUNNABLE) { log_no_storage() } else { count_no_storage() };
    let thread = Thread::reserve(task, on_failure).filter(|_| is_target)?;
    thread.enrol(task, settings::now(), state);
    Some(thread)
}

#[inline(never)]
fn log_no_storage() {
    // User space makes a sentence of it: the verifier follows each byte, once for each size of buffer.
    aya_log_ebpf::warn!(&(), target: "", "thread");
}

#[inline(always)]
fn count_no_storage() {
    if let Some(cpu) = cpu::state() {
        cpu.threads_without_storage += 1;
    }
}
