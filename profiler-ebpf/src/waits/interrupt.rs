//! Stands in for `sched_exit_tp`, at no cost to any wait that is not kept.
//!
//! At the switch to a thread its memory is not yet in reach. So the CPU sends itself an interrupt, which waits until
//! `finish_task_switch` allows it, and then comes in that thread.

use core::ptr;

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::BPF_F_CURRENT_CPU;
use aya_ebpf::btf_maps::PerfEventArray;
use aya_ebpf::helpers::generated::bpf_perf_event_output;
use aya_ebpf::macros::btf_map;

use crate::cpu;
use crate::helpers::mix;
use crate::task::Task;

/// No one reads them: `perf_output_wakeup` raises the interrupt. The ring would not do, as all CPUs share its `irq_work`.
#[btf_map]
static INTERRUPTS: PerfEventArray = PerfEventArray::new();

/// At the switch to this task, if its user stack is due.
#[inline(always)]
pub fn ask(context: &impl EbpfContext, task: Task) {
    if let Some(cpu) = cpu::state().filter(|cpu| cpu.stack_due != 0) {
        cpu.stack_due = place_in_program(task);
        let (map, mut nothing) = (ptr::from_ref(&INTERRUPTS).cast_mut().cast(), 0u32);
        // SAFETY: it reads `nothing` alone. aya's own form hides the result.
        let result =
            unsafe { bpf_perf_event_output(context.as_ptr(), map, BPF_F_CURRENT_CPU, (&raw mut nothing).cast(), 4) };
        cpu.unsent_interrupts += u64::from(result != 0);
    }
}

/// False also if the running task has been back in its program since `ask`, and so has another stack.
#[inline(always)]
pub fn is_awaited() -> bool {
    cpu::state().is_some_and(|cpu| cpu.stack_due != 0 && cpu.stack_due == place_in_program(Task::current()))
}

/// Never 0.
#[inline(always)]
fn place_in_program(task: Task) -> u64 {
    mix(task.user_instruction_pointer(), task.user_stack_pointer()) | 1
}
