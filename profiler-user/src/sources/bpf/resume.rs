//! How the programs get to run in a thread that is back from a wait, which is when its stack can be read.

use std::ffi::OsStr;
use std::fs;
use std::os::fd::AsRawFd;

use anyhow::{Context, Result, bail};
use aya::Ebpf;
use aya::maps::Map;
use memmap2::{Mmap, MmapOptions};
use perf_event::events::Software;
use perf_event::{Builder, Counter};
use profiler_common::settings::resume;

use super::btf::Btf;
use super::maps::Array;
use super::preemption;
use crate::arch::kernel::SELF_INTERRUPT;

/// One of `resume`. `forced` is the value of `BPROF_OLDEST_HOOKS`.
pub fn choose(btf: &Btf, forced: Option<&OsStr>) -> u8 {
    // With `PREEMPT_RT` the interrupt wakes a kernel thread, which makes another wait. Xen's passes no tracepoint.
    let has_interrupt = || {
        btf.has_tracepoint(SELF_INTERRUPT)
            && !preemption::is_real_time()
            && !fs::read("/sys/hypervisor/guest_type").is_ok_and(|kind| kind == b"PV\n")
    };
    if forced.is_none() && btf.has_tracepoint("sched_exit_tp") {
        resume::SCHEDULER
    } else if forced.is_none_or(|hook| hook != "sys_exit") && has_interrupt() {
        resume::INTERRUPT
    } else {
        resume::END_OF_CALL
    }
}

/// The programs, with their tracepoints.
pub fn hooks(resume: u8) -> [(&'static str, &'static str); 2] {
    match resume {
        resume::SCHEDULER => [("on_switch", "sched_switch"), ("on_resume", "sched_exit_tp")],
        resume::INTERRUPT => [("on_switch", "sched_switch"), ("on_interrupt", SELF_INTERRUPT)],
        _ => [("on_switch_alone", "sched_switch"), ("on_return", "sys_exit")],
    }
}

/// The events by which each CPU interrupts itself.
pub struct Interrupts(Array<i32>);

impl Interrupts {
    pub fn new(object: &mut Ebpf) -> Result<Self> {
        let Some(Map::PerfEventArray(events)) = object.take_map("INTERRUPTS") else {
            bail!("the BPF object has no map INTERRUPTS")
        };
        // aya's own type would map each buffer writable, and it would then stop when it is full.
        Ok(Self(Map::Array(events).try_into()?))
    }

    /// Of each CPU: the smallest that there is.
    pub fn buffer_bytes() -> usize {
        2 * rustix::param::page_size()
    }

    /// It works for as long as the result is kept.
    pub fn open(&mut self, cpu: u32) -> Result<(Counter, Mmap)> {
        let mut open = || -> Result<_> {
            let mut builder = Builder::new(Software::BPF_OUTPUT);
            let event =
                builder.any_pid().one_cpu(cpu as usize).enabled(true).sample_period(1).wakeup_events(1).build()?;
            // SAFETY: it is never read.
            let buffer = unsafe { MmapOptions::new().len(Self::buffer_bytes()).map(event.as_raw_fd()) }?;
            self.0.set(cpu, event.as_raw_fd())?;
            Ok((event, buffer))
        };
        open().with_context(|| format!("cannot have CPU {cpu} interrupt itself"))
    }
}
