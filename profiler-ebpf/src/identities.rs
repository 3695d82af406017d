//! A thread's names, as an id that user space has been told about.

use profiler_common::records::{ThreadIdentity, id, tag};
use profiler_common::settings::Field;

use crate::helpers::{self, mix};
use crate::ring::{self, Priority};
use crate::task::{self, Task};
use crate::thread::{self, Thread};

/// `thread` is None for a task that is no target.
#[inline(never)]
pub fn identify(task: Task, thread: Option<&Thread>, identity: &mut ThreadIdentity) -> u64 {
    let mut names = [[0u64; 2]; 2];
    helpers::read_kernel_string(&mut names[0], task.pointer().address_of(Field::Comm));
    helpers::read_kernel_string(&mut names[1], task.pointer().follow(Field::Leader).address_of(Field::Comm));
    (identity.thread, identity.since_ns, identity.tid) = match thread {
        Some(thread) => (thread.serial, thread.enrolled_ns, thread.tid),
        None => (thread::serial_of(task), 0, 0),
    };
    let words = [identity.since_ns, identity.tid.into(), names[0][0], names[0][1], names[1][0], names[1][1]];
    identity.id = words.into_iter().fold(identity.thread, mix) | id::HASHED;
    let known = ring::introduce(identity.id, || {
        identity.tag = tag::IDENTITY;
        identity.profiled = thread.is_some().into();
        identity.thread_name = bytemuck::cast(names[0]);
        identity.process_name = bytemuck::cast(names[1]);
        match thread {
            Some(thread) => identity.pid = thread.pid,
            None => {
                (identity.pid, identity.tid) = (task::visible_pid(task.pointer()), task::visible_id(task.pointer()))
            }
        }
        ring::send(identity, Priority::High)
    });
    if known { identity.id } else { id::LOST }
}
