//! The start of a recording and the end of each window. A sleeping thread fires no hook, so an iterator visits every
//! task at each.

use core::ffi::c_void;

use aya_ebpf::btf_maps::Array;
use aya_ebpf::helpers::generated::bpf_seq_write;
use aya_ebpf::macros::btf_map;
use profiler_common::records::Visited;
use profiler_common::settings::Visit;

use crate::scratch::{Hook, Scratch};
use crate::task::{self, Remote, Task};
use crate::thread::Thread;
use crate::{calls, identities, maps, objects, ring, selection, settings, targets, waits};

#[btf_map]
static VISIT: Array<Visit, 1> = Array::new();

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

    /// The iterator pauses when its reader's buffer is full, which lets the reader wait for room in the ring.
    #[inline(always)]
    fn report(&self, thread: &Thread) {
        let visited =
            Visited { enrolled_ns: thread.enrolled_ns, pid: thread.pid, is_ring_filling: ring::is_filling().into() };
        // SAFETY: the verifier checks both pointers.
        unsafe { bpf_seq_write((*self.output).cast(), (&raw const visited).cast(), size_of::<Visited>() as u32) };
    }
}

/// Reading a process's memory can hang, as on a page of a stalled file. This notes whose it is about to be.
#[inline(always)]
fn approach(pid: u32) -> Option<(&'static mut Scratch, Remote)> {
    let visit = maps::value(VISIT.get_ptr_mut(0))?;
    if visit.is_stuck != 0 {
        return Some((Scratch::of(Hook::SpareEdge)?, Remote { is_stalled: visit.pid == pid }));
    }
    visit.pid = pid;
    Some((Scratch::of(Hook::Edge)?, Remote { is_stalled: false }))
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "iter.s/task")]
pub extern "C" fn at_start(context: &Context) -> i32 {
    find_target::<false>(context)
}

/// A program of its own, because the verifier takes its time also over code that a setting turns off.
#[unsafe(no_mangle)]
#[unsafe(link_section = "iter.s/task")]
pub extern "C" fn at_start_of_waits(context: &Context) -> i32 {
    find_target::<true>(context)
}

#[inline(always)]
fn find_target<const TRACES_WAITS: bool>(context: &Context) -> i32 {
    if let Some(task) = context.task()
        && selection::may_profile(task)
        && let Some((scratch, reader)) = approach(task::visible_pid(task.pointer()))
        // A hook may have enrolled it already, and its descendants still have to be found.
        && let is_target = selection::is_selected(task, &mut scratch.search, reader)
        && Thread::of(task).is_none()
        && let Some(thread) = targets::admit(task, is_target, None)
    {
        identities::identify(task, Some(thread), scratch);
        if TRACES_WAITS {
            waits::open(task, thread, scratch, reader);
        }
        context.report(thread);
    }
    0
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "iter.s/task")]
pub extern "C" fn at_end_of_waits(context: &Context) -> i32 {
    report_target::<true>(context)
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "iter.s/task")]
pub extern "C" fn at_end_of_calls(context: &Context) -> i32 {
    report_target::<false>(context)
}

#[inline(always)]
fn report_target<const TRACES_WAITS: bool>(context: &Context) -> i32 {
    if let Some(task) = context.task()
        && let Some(thread) = Thread::of(task)
        && let Some((scratch, reader)) = approach(thread.pid)
    {
        if TRACES_WAITS {
            waits::close(task, thread, scratch, reader);
        }
        if thread.tid == thread.pid {
            objects::report_unanswered(task, thread.pid, scratch);
        }
        if !TRACES_WAITS && !settings::is_recording() {
            calls::close(task, thread, scratch, reader);
        }
        context.report(thread);
    }
    0
}
