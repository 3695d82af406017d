//! The two ends of every system call, and the end of a sleep within one.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::{btf_tracepoint, tracepoint};
use aya_ebpf::programs::{BtfTracePointContext, TracePointContext};

use super::task_argument;
use crate::scratch::Hook;
use crate::task::Task;
use crate::thread::Thread;
use crate::{calls, targets};

/// Any other answer would hide the event from perf's other users.
const PASS_ON: u32 = 1;

/// What perf's `sys_enter` and `sys_exit` begin with.
#[repr(C)]
struct CallEvent {
    header: u64,
    number: u64,
    /// Only at the exit.
    result: i64,
}

#[btf_tracepoint(function = "sys_enter")]
fn on_enter(context: BtfTracePointContext) {
    enter(context.arg(1));
}

#[tracepoint]
fn on_enter_event(context: TracePointContext) -> u32 {
    // SAFETY: the context is the event.
    enter(unsafe { (*context.as_ptr().cast::<CallEvent>()).number });
    PASS_ON
}

#[btf_tracepoint(function = "sched_waking")]
fn on_waking_caller(context: BtfTracePointContext) {
    let task = task_argument(&context, 0);
    if let Some(thread) = Thread::of(task) {
        calls::wake(task, thread);
    }
}

#[btf_tracepoint(function = "sys_exit")]
fn on_exit(context: BtfTracePointContext) {
    exit(context.arg(1));
}

#[tracepoint]
fn on_exit_event(context: TracePointContext) -> u32 {
    // SAFETY: the context is the event.
    exit(unsafe { (*context.as_ptr().cast::<CallEvent>()).result });
    PASS_ON
}

#[inline(always)]
fn enter(number: u64) {
    let task = Task::current();
    if let Some(thread) = targets::current(task, Hook::Enter) {
        calls::enter(task, thread, number);
    }
}

#[inline(always)]
fn exit(result: i64) {
    let task = Task::current();
    if let Some(thread) = Thread::of(task) {
        calls::exit(task, thread, result);
    }
}
