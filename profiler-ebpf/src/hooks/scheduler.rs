//! Context switches and wake-ups.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use profiler_common::settings::resume;

use super::task_argument;
use crate::scratch::{Hook, Scratch};
use crate::settings::setting;
use crate::stacks::kernel;
use crate::thread::Thread;
use crate::waits::interrupt;
use crate::{cpu, rivals, settings, targets, waits};

#[btf_tracepoint(function = "sched_switch")]
fn on_switch(context: BtfTracePointContext) {
    switch::<true>(context);
}

/// For `resume::END_OF_CALL`. It is a program of its own, because the verifier takes its time also over code that a
/// setting turns off.
#[btf_tracepoint(function = "sched_switch")]
fn on_switch_alone(context: BtfTracePointContext) {
    switch::<false>(context);
}

#[inline(always)]
fn switch<const HAS_RESUME_HOOK: bool>(context: BtfTracePointContext) {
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
        let sleep_state = if is_preempted { 0 } else { context.arg(3) };
        waits::leave::<HAS_RESUME_HOOK>(context.as_ptr(), leaving_task, thread, sleep_state, now);
    }
    if let Some(thread) = arriving {
        let now = now.unwrap_or_else(settings::now);
        let rival = |start, scratch: &mut Scratch| rivals::identify(cpu, start, leaving_task, turn, scratch);
        waits::arrive::<HAS_RESUME_HOOK>(arriving_task, thread, now, Hook::Switch, rival, |scratch| {
            kernel::of_sleeper(arriving_task, scratch)
        });
        if HAS_RESUME_HOOK && setting!(resume) == resume::INTERRUPT {
            interrupt::ask(&context, arriving_task);
        }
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

#[btf_tracepoint(function = "sched_exit_tp")]
fn on_resume(context: BtfTracePointContext) {
    waits::make_up_for_switch(context.as_ptr());
    waits::resume::<true>();
}

/// The loader names the architecture's own tracepoint.
#[btf_tracepoint(function = "self_interrupt")]
fn on_interrupt(_context: BtfTracePointContext) {
    if interrupt::is_awaited() {
        waits::resume::<true>();
    }
}

#[btf_tracepoint(function = "sys_exit")]
fn on_return(_context: BtfTracePointContext) {
    waits::resume::<false>();
}
