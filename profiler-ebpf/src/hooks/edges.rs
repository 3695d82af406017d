//! The two edges of a recording. A sleeping thread fires no event, so an iterator visits every task at each.

use core::ffi::c_void;

use aya_ebpf::helpers::generated::bpf_seq_write;

use crate::settings::{self, setting};
use crate::stacks::{Hook, Scratch};
use crate::task::Task;
use crate::thread::Thread;
use crate::{calls, identities, targets, waits};

/// `struct bpf_iter__task`, and the start of `struct bpf_iter_meta`.
#[repr(C)]
pub struct Context {
    output: *const *mut c_void,
    task: *mut c_void,
}

impl Context {
    /// The last call has none.
    #[inline(always)]
    fn task(&self) -> Option<Task> {
        (!self.task.is_null()).then_some(Task(self.task))
    }

    /// The iterator pauses when its reader's buffer is full, which lets the reader drain the ring in between.
    #[inline(always)]
    fn report(&self, thread: &Thread) {
        // SAFETY: the verifier checks both pointers.
        unsafe { bpf_seq_write((*self.output).cast(), (&raw const thread.pid).cast(), 4) };
    }
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "iter.s/task")]
pub extern "C" fn at_start(context: &Context) -> i32 {
    if let (Some(task), Some(scratch)) = (context.task(), Scratch::of(Hook::Edge))
        && Thread::of(task).is_none()
        && targets::is_selected(task, &mut scratch.search)
        && let Some(thread) = Thread::enrol(task, settings::now(), None)
    {
        identities::identify(task, Some(thread), &mut scratch.identity);
        if setting!(trace_waits) != 0 {
            waits::open(task, thread, scratch);
        }
        context.report(thread);
    }
    0
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "iter.s/task")]
pub extern "C" fn at_end(context: &Context) -> i32 {
    if let (Some(task), Some(scratch)) = (context.task(), Scratch::of(Hook::Edge))
        && let Some(thread) = Thread::of(task)
    {
        if setting!(trace_waits) != 0 {
            waits::close(task, thread, scratch);
        }
        if setting!(trace_calls) != 0 && !settings::is_recording() {
            calls::close(task, thread, scratch);
        }
        context.report(thread);
    }
    0
}
