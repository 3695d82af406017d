//! What is known about one target thread. It lives in task storage, because threads migrate between CPUs.

use core::ptr;

use aya_ebpf::bindings::BPF_LOCAL_STORAGE_GET_F_CREATE;
use aya_ebpf::helpers::generated::{bpf_task_storage_delete, bpf_task_storage_get};
use profiler_common::records::Slot;
use profiler_common::settings::Field;

use crate::calls::Calls;
use crate::helpers::{self, mix};
use crate::maps;
use crate::task::{self, Task};
use crate::waits::Waits;

/// It starts as zeros, which stand for "not known yet" in each part.
#[repr(C)]
pub struct Thread {
    pub calls: Calls,
    pub waits: Waits,
    pub serial: u64,
    pub enrolled_ns: u64,
    /// Kept here because an exiting task loses its `struct pid` before it stops running.
    pub pid: u32,
    pub tid: u32,
}

impl Thread {
    #[inline(always)]
    fn storage(task: Task, flags: u32) -> Option<&'static mut Self> {
        let map = ptr::from_ref(&maps::THREADS).cast_mut().cast();
        // SAFETY: the result is null or a `Thread`, which lives as long as the task.
        unsafe { bpf_task_storage_get(map, task.0.cast(), ptr::null_mut(), flags.into()).cast::<Self>().as_mut() }
    }

    #[inline(always)]
    pub fn of(task: Task) -> Option<&'static mut Self> {
        if !task.has_storage() {
            return None;
        }
        // A hook on another CPU can find it while `enrol` is still filling it in.
        Self::storage(task, 0).filter(|thread| thread.enrolled_ns != 0)
    }

    /// Makes the task a target from `now` on. `state` is a `records::state` if it is known.
    #[inline(always)]
    pub fn enrol(task: Task, now: u64, state: Option<u8>) -> Option<&'static mut Self> {
        let Some(thread) = Self::storage(task, BPF_LOCAL_STORAGE_GET_F_CREATE) else {
            report_no_storage();
            return None;
        };
        thread.serial = serial_of(task);
        thread.read_ids(task);
        thread.waits.begin(now, state);
        if state.is_some() {
            thread.calls.begin_outside();
        }
        helpers::publish(&mut thread.enrolled_ns, now);
        Some(thread)
    }

    #[inline(always)]
    pub fn forget(task: Task) {
        // SAFETY: the verifier knows that this is a task.
        unsafe { bpf_task_storage_delete(ptr::from_ref(&maps::THREADS).cast_mut().cast(), task.0.cast()) };
    }

    #[inline(always)]
    pub fn read_ids(&mut self, task: Task) {
        self.pid = task::visible_pid(task.object());
        self.tid = task::visible_id(task.object());
    }

    #[inline(always)]
    pub fn slot(&self, role: u64) -> Slot {
        Slot { thread: self.serial, role }
    }
}

#[inline(always)]
pub fn serial_of(task: Task) -> u64 {
    mix(mix(0, task.object().read(Field::StartTime)), task.global_tid().into())
}

#[inline(never)]
fn report_no_storage() {
    // Keep it short: the verifier follows each byte, once for each size of buffer.
    aya_log_ebpf::warn!(&(), target: "", "A thread is missing: the kernel had no memory for it.");
}
