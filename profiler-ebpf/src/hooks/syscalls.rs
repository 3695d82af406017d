//! The two ends of every system call, and the end of a sleep within one.

use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;

use super::task_argument;
use crate::scratch::Hook;
use crate::task::Task;
use crate::thread::Thread;
use crate::{calls, targets};

#[btf_tracepoint(function = "sys_enter")]
fn on_enter(context: BtfTracePointContext) {
    let task = Task::current();
    if let Some(thread) = targets::current(task, Hook::Enter) {
        calls::enter(task, thread, context.arg(1));
    }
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
    let task = Task::current();
    if let Some(thread) = Thread::of(task) {
        calls::exit(task, thread, context.arg(1));
    }
}
