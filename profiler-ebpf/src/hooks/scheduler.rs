//! Context switches and wake-ups.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;

use super::task_argument;
use crate::scratch::{Hook, Scratch};
use crate::stacks::kernel;
use crate::thread::Thread;
use crate::{cpu, rivals, settings, targets, waits};

#[btf_tracepoint(function = "sched_switch")]
fn on_switch(context: BtfTracePointContext) {
    let (leaving_task, arriving_task) = (task_argument(&context, 1), task_argument(&context, 2));
    let (leaving, arriving) = (targets::current(leaving_task, Hook::Switch), Thread::of(arriving_task));
    let Some(cpu) = cpu::state() else { return };
    cpu.stack_due = 0;
    let turn = rivals::note_switch(cpu, leaving_task, leaving.as_deref(), arriving_task);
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
        let rival =
            |start, scratch: &mut Scratch| rivals::identify(cpu, start, leaving_task, turn, &mut scratch.identity);
        waits::arrive(arriving_task, thread, now, Hook::Switch, rival, |scratch| {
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
