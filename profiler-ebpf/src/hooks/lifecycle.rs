//! Threads that begin and end, new programs and new code.

use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use profiler_common::fields::Field;
use profiler_common::records::{NewCode, state, tag};
use profiler_common::settings::select;

use super::task_argument;
use crate::python::gil::Gil;
use crate::ring::{self, Priority};
use crate::scratch::{Hook, Scratch};
use crate::selection::{self, LISTED};
use crate::settings::{self, setting};
use crate::stacks::generation;
use crate::task::{self, Task};
use crate::thread::Thread;
use crate::{cpu, helpers, python, targets, waits};

/// Unlike `sched_process_fork`, it also sees io_uring's workers. It fits `sched_wakeup_new` too.
#[btf_tracepoint(function = "task_newtask")]
fn on_new_task(context: BtfTracePointContext) {
    let task = task_argument(&context, 0);
    let is_thread = task.pointer().follow(Field::Leader) != task.pointer();
    let is_followed = match setting!(select) {
        select::ALL => true,
        select::THREADS => false,
        select => {
            (select == select::CGROUP || is_thread || setting!(follow_children) != 0)
                && targets::current(Task::current(), Hook::Fork).is_some()
        }
    };
    targets::admit(
        task,
        is_followed && settings::is_recording() && selection::may_profile(task),
        Some(state::RUNNABLE),
    );
    if !is_thread {
        let pid = task::visible_pid(task.pointer());
        // The PID may have been another process's.
        generation::end(pid);
        python::inherit(pid, Thread::of(Task::current()).map(|parent| parent.pid));
        if setting!(select) == select::COMMAND
            && task::visible_pid(Task::current().pointer()) == setting!(own_pid)
            && !selection::is_helper(task)
        {
            let _ = LISTED.insert(pid, 0, 0);
        }
    }
}

#[btf_tracepoint(function = "sched_process_exec")]
fn on_exec(_context: BtfTracePointContext) {
    let task = Task::current();
    if let Some(thread) = targets::current(task, Hook::Exec) {
        // A thread that execs takes over its leader's id.
        thread.read_ids(task);
        generation::end(thread.pid);
        thread.waits.gil = Gil::default();
        tell_of_new_code();
    } else if setting!(select) == select::COMMAND
        && settings::is_recording()
        && LISTED.remove(task::visible_pid(task.pointer())).is_ok()
    {
        targets::admit(task, true, Some(state::RUNNING));
        tell_of_new_code();
    }
}

/// Sends the totals early: no iterator finds an exiting thread, and the recording may end before its last switch.
#[btf_tracepoint(function = "sched_process_exit")]
fn on_task_exit(_context: BtfTracePointContext) {
    let task = Task::current();
    if let (Some(thread), Some(scratch)) = (Thread::of(task), Scratch::of(Hook::Exit)) {
        waits::report_running(task, thread, scratch);
    }
}

/// Runs between the unmapping of code and the mapping of other code in its place, when `exec_vm` is at its lowest.
#[btf_tracepoint(function = "mmap_lock_released")]
fn on_remap(_context: BtfTracePointContext) {
    let task = Task::current();
    if let Some(thread) = Thread::of(task)
        // An exiting thread takes the lock to leave its process's memory, and then seems to have no code.
        && task.has_user_side()
    {
        let (mapping, is_ahead) = (task.mapping(), setting!(sees_mappings_ahead) != 0);
        if mapping.is_some_and(|it| it.is_code() || is_ahead && it.may_begin_a_library() && is_warning_due()) {
            tell_of_new_code();
        }
        if mapping.is_some_and(|it| it.is_code() && it.replaces()) {
            generation::end(thread.pid);
        } else if generation::is_tracked(thread.pid) {
            generation::observe(task, thread.pid);
        }
    }
}

/// Other mappings look alike, and may be many. User space looks again after twice this spacing, and so misses none.
#[inline(always)]
fn is_warning_due() -> bool {
    let now = helpers::monotonic_ns();
    cpu::state()
        .filter(|cpu| now >= cpu.last_warning_ns + NewCode::FOLLOWED_FOR_NS / 2)
        .map(|cpu| cpu.last_warning_ns = now)
        .is_some()
}

/// So that its file is opened while the process is still there.
#[inline(always)]
fn tell_of_new_code() {
    let record = NewCode {
        tag: tag::NEW_CODE,
        more_may_follow: setting!(sees_mappings_ahead).into(),
        time_ns: helpers::monotonic_ns(),
    };
    ring::send_part(&record, size_of::<NewCode>(), Priority::Low, true);
}
