//! A tick of the CPU clock, or of any other perf event.

use aya_ebpf::EbpfContext;
use aya_ebpf::btf_maps::Array;
use aya_ebpf::helpers::generated::bpf_get_smp_processor_id;
use aya_ebpf::macros::{btf_map, perf_event};
use aya_ebpf::programs::PerfEventContext;
use profiler_common::calls;
use profiler_common::records::{CountKey, StackIds, id, purpose, role, state};
use profiler_common::sampling::{ClockPeriod, Kept};
use profiler_common::settings::{INITIAL_PID_NAMESPACE, select};

use crate::maps::SIZED_AT_LOAD;
use crate::scratch::{Hook, Scratch};
use crate::settings::{self, setting};
use crate::task::Task;
use crate::thread::Thread;
use crate::{counts, cpu, helpers, identities, stacks, targets};

/// By the number of the CPU.
#[btf_map]
static CLOCKS: Array<ClockPeriod, SIZED_AT_LOAD> = Array::new();

#[perf_event]
fn on_sample(context: PerfEventContext) -> u32 {
    let task = Task::current();
    let thread = targets::current(task, Hook::Sample);
    // An idle CPU still does the work of interrupts. User space tells that from idling by the stack.
    let sees_idle = setting!(select) == select::ALL && setting!(pid_namespace) == INITIAL_PID_NAMESPACE;
    if thread.is_some() || sees_idle && task.is_idle_loop() {
        // SAFETY: it takes no arguments.
        let clock = CLOCKS.get(unsafe { bpf_get_smp_processor_id() }).filter(|clock| clock.period_ns != 0);
        let weight = if let Some(clock) = clock {
            Some(clock.weight(helpers::monotonic_ns()))
        } else if let Some(cpu) = cpu::state().filter(|cpu| cpu.hits.period != 0) {
            cpu.hits.count(helpers::monotonic_ns)
        } else {
            // SAFETY: the verifier checks accesses to the context.
            Some(unsafe { (*context.ctx).sample_period })
        };
        if let Some(weight) = weight {
            sample(context.as_ptr(), task, thread, weight, clock.is_some());
        }
    }
    0
}

/// aya's macro would return 0, which hides the hit from every other user of the tracepoint.
#[unsafe(no_mangle)]
#[unsafe(link_section = "tracepoint")]
pub extern "C" fn on_tracepoint(context: *mut core::ffi::c_void) -> u32 {
    let task = Task::current();
    if let Some(cpu) = cpu::state().filter(|cpu| cpu.hits.period != 0)
        && let Some(thread) = targets::current(task, Hook::Sample)
        && let Some(weight) = cpu.hits.count(helpers::monotonic_ns)
    {
        sample(context, task, Some(thread), weight, false);
    }
    1
}

#[inline(always)]
fn sample(context: *mut core::ffi::c_void, task: Task, thread: Option<&mut Thread>, weight: u64, is_clock: bool) {
    if !settings::is_recording() {
        return;
    }
    let Some(scratch) = Scratch::of(Hook::Sample) else { return counts::drop_weight(weight) };
    let identity = identities::identify(task, thread.as_deref(), scratch);
    let kernel = stacks::kernel::of_current(context, scratch);
    let user = match &thread {
        Some(thread) => stacks::user::of_current(thread, thread.slot(role::SAMPLE), scratch),
        None => id::NONE,
    };

    let interval = &mut scratch.interval;
    interval.key = CountKey { who: StackIds { identity, user, kernel }, call: calls::NONE, ..bytemuck::zeroed() };
    interval.purposes = purpose::COUNT | if setting!(trace_waits) == 0 { 0 } else { purpose::TIMELINE };
    let now = helpers::monotonic_ns();
    // Other events can come a million times a second, and those beyond the limit are only added up.
    if is_clock {
        interval.purposes |= purpose::TIME;
    } else if let Some(cpu) = cpu::state().filter(|cpu| cpu.limiter.threshold(settings::limiter_time(now)) == 0) {
        cpu.limiter.charge(settings::limiter_time(now));
        interval.purposes |= purpose::TIME;
    }
    counts::weigh(interval, Kept { weight, sampled: false }, now, now);
    if !counts::record(scratch)
        && let Some(thread) = thread
    {
        thread.waits.totals.ledgers[usize::from(state::RUNNING)].dropped_short += weight;
    }
}
