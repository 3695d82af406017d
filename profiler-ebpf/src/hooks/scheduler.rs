//! Context switches and wake-ups.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;

use super::task_argument;
use crate::scratch::Hook;
use crate::stacks::kernel;
use crate::thread::Thread;
use crate::{cpu, settings, targets, waits};

#[btf_tracepoint(function = "sched_switch")]
fn on_switch(context: BtfTracePointContext) {
    let (leaving_task, arriving_task) = (task_argument(&context, 1), task_argument(&context, 2));
    let (leaving, arriving) = (targets::current(leaving_task, Hook::Switch), Thread::of(arriving_task));
    if let Some(cpu) = cpu::state() {
        (cpu.arrived, cpu.stack_due) = (arriving_task.global_tid().into(), 0);
    }
    // Testing both at once compiles to an `or` of two pointers, which older verifiers refuse.
    let mut now = None;
    if let Some(thread) = leaving {
        let now = *now.insert(settings::now());
        // A task that is preempted on its way to sleep stays in the run queue, whatever its state says.
        let is_preempted = context.arg::<u8>(0) != 0;
        waits::leave(context.as_ptr(), leaving_task, thread, if is_preempted { 0 } else { context.arg(3) }, now);
    }
    if let Some(thread) = arriving {
        let now = now.unwrap_or_else(settings::now);
        waits::arrive(arriving_task, thread, now, Hook::Switch, |scratch| {
            kernel::of_sleeper(arriving_task, &mut scratch.kernel)
        });
    }
}

/// Unlike `sched_wakeup`, it always runs in the waker.
#[btf_tracepoint(function = "sched_waking")]
fn on_waking(context: BtfTracePointContext) {
    let task = task_argument(&context, 0);
    if let Some(thread) = Thread::of(task) {
        waits::wake(context.as_ptr(), task, thread);
    }
}

/// Attached to `sched_exit_tp`, or to `sys_exit` on kernels that lack it.
#[btf_tracepoint(function = "sched_exit_tp")]
fn on_resume(context: BtfTracePointContext) {
    waits::resume(context.as_ptr());
}
