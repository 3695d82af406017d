//! The requests that a process has left unanswered. They tell a server that is stuck from one that is idle.

use profiler_common::fields::Field;
use profiler_common::records::{Unanswered, tag};

use super::draft::Draft;
use super::{files, sockets};
use crate::helpers::{Flow, repeat};
use crate::ring::{self, Priority};
use crate::scratch::Scratch;
use crate::task::{Pointer, Task};

const MAX_DESCRIPTORS: u32 = 16_384;

#[inline(always)]
pub fn report_unanswered(task: Task, pid: u32, scratch: &Scratch) {
    if let Some(draft) = Draft::at(scratch.index) {
        draft.task = task.pointer().0;
        if let count @ 1.. = count_unanswered(scratch.index) {
            ring::send(&Unanswered { tag: tag::UNANSWERED, pid, count }, Priority::Normal);
        }
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn count_unanswered(index: u64) -> u64 {
    let Some(draft) = Draft::at(index) else { return 0 };
    let table = Pointer(draft.task).follow(Field::Files).follow(Field::FileTable);
    draft.count = 0;
    let walk = &mut *draft;
    repeat(table.read::<u32>(Field::MaxFds).min(MAX_DESCRIPTORS) as usize, move |descriptor| {
        let file = Pointer(walk.task).file(descriptor as u32);
        if !file.is_null() && file.file_type() == files::SOCKET && sockets::owes_reply(sockets::sock_of(file)) {
            walk.count += 1;
        }
        Flow::Continue
    });
    draft.count
}
