//! A thread's names, as an id that user space has been told about.

use profiler_common::fields::Field;
use profiler_common::records::{Glimpse, ThreadIdentity, id, tag};

use crate::helpers::{self, mix};
use crate::ring::{self, Priority};
use crate::scratch::Scratch;
use crate::task::{self, Pointer, Task};
use crate::thread::{self, Thread};

#[repr(C)]
pub struct Buffer {
    record: ThreadIdentity,
    glimpse: Glimpse,
}

/// `thread` is None for a task that is no target.
#[inline(always)]
pub fn note(task: Task, thread: Option<&Thread>, glimpse: &mut Glimpse) {
    glimpse.task = task.pointer().0;
    (glimpse.serial, glimpse.enrolled_ns, glimpse.pid, glimpse.tid) = match thread {
        Some(thread) => (thread.serial, thread.enrolled_ns, thread.pid, thread.tid),
        None => (thread::serial_of(task.pointer()), 0, 0, 0),
    };
}

#[inline(always)]
pub fn identify(task: Task, thread: Option<&Thread>, scratch: &mut Scratch) -> u64 {
    note(task, thread, &mut scratch.identity.glimpse);
    introduce_thread(scratch.lend())
}

/// `id::LOST` if the task's memory has been reused since.
#[inline(always)]
pub fn identify_later(glimpse: &Glimpse, scratch: &mut Scratch) -> u64 {
    scratch.identity.glimpse = *glimpse;
    if thread::serial_of(Pointer(glimpse.task)) == glimpse.serial { introduce_thread(scratch.lend()) } else { id::LOST }
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn introduce_thread(index: u64) -> u64 {
    let Some(Scratch { identity: Buffer { record: identity, glimpse }, .. }) = Scratch::at(index) else {
        return id::LOST;
    };
    let (task, mut names) = (Pointer(glimpse.task), [[0u64; 2]; 2]);
    helpers::read_kernel_string(&mut names[0], task.address_of(Field::Comm));
    helpers::read_kernel_string(&mut names[1], task.follow(Field::Leader).address_of(Field::Comm));
    let words = [glimpse.enrolled_ns, glimpse.tid.into(), names[0][0], names[0][1], names[1][0], names[1][1]];
    identity.thread_pointer = task.thread_pointer();
    identity.id = words.into_iter().fold(glimpse.serial ^ identity.thread_pointer, mix) | id::HASHED;
    let known = ring::introduce(identity.id, || {
        (identity.tag, identity.thread, identity.since_ns) = (tag::IDENTITY, glimpse.serial, glimpse.enrolled_ns);
        identity.profiled = (glimpse.enrolled_ns != 0).into();
        identity.cgroup = task.cgroup().cgroup_id();
        identity.thread_name = bytemuck::cast(names[0]);
        identity.process_name = bytemuck::cast(names[1]);
        (identity.pid, identity.tid) = match glimpse.enrolled_ns {
            0 => (task::visible_pid(task), task::visible_id(task)),
            _ => (glimpse.pid, glimpse.tid),
        };
        ring::send(identity, Priority::High)
    });
    if known { identity.id } else { id::LOST }
}
