//! The losses that have no weight of their own to show in a profile, as notes for the reader.

use std::collections::BTreeSet;
use std::fs;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use aya::Ebpf;
use aya_log::EbpfLogger;
use profiler_common::settings::CpuState;

pub struct Losses {
    logger: EbpfLogger<Messages>,
    messages: Messages,
    /// The descriptors of the hooks whose skipped runs lose something.
    hooks: Vec<RawFd>,
    cpu_slots: u32,
    /// Each count, as far as earlier notes have it.
    told: [u64; 6],
}

/// The kernel programs log what they could not allocate. Each gives one sentence.
#[derive(Clone, Default)]
struct Messages(Arc<Mutex<BTreeSet<String>>>);

impl log::Log for Messages {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        if let Ok(mut messages) = self.0.lock() {
            messages.insert(format!("A {} is missing: the kernel had no memory for it.", record.args()));
        }
    }

    fn flush(&self) {}
}

impl Losses {
    /// After the programs have been loaded, which have to outlive it.
    pub fn new(object: &mut Ebpf, cpu_slots: u32) -> Result<Self> {
        let messages = Messages::default();
        let hooks = object.programs().filter(|(name, _)| *name != "on_remap");
        let hooks = hooks.filter_map(|(_, program)| Some(program.fd().ok()?.as_fd().as_raw_fd())).collect();
        Ok(Self {
            logger: EbpfLogger::init_with_logger(object, messages.clone())?,
            messages,
            hooks,
            cpu_slots,
            told: [0; _],
        })
    }

    /// Of what was lost since the last call.
    pub fn notes(&mut self, cpus: &[CpuState]) -> Vec<String> {
        self.logger.flush();
        let logged = self.messages.0.lock().map(|mut messages| std::mem::take(&mut *messages)).unwrap_or_default();
        let counted = [
            (
                cpus.iter().map(|cpu| cpu.threads_without_storage).sum(),
                "threads are missing: the kernel had no memory for them",
            ),
            (cpus.iter().map(|cpu| cpu.dropped_threads).sum(), "threads have no totals, because bprof fell behind"),
            (
                cpus.iter().map(|cpu| cpu.dropped_errors).sum(),
                "failed calls are not counted as errors: there were too many kinds",
            ),
            (
                cpus.iter().map(|cpu| cpu.unreported_switches).sum(),
                "waits are missing, because the kernel did not report their end",
            ),
            (
                cpus.iter().map(|cpu| cpu.missed_interrupts).sum(),
                "waits have no stack, because the interrupt for that came too late or not at all",
            ),
            (
                self.hooks.iter().filter_map(skipped_runs).sum(),
                "events are missing, because each came while its CPU was busy with other BPF work",
            ),
        ];
        let counted = counted.into_iter().zip(&mut self.told).filter_map(|((count, what), told): ((u64, _), _)| {
            (count > *told).then(|| format!("{} {what}.", count - std::mem::replace(told, count)))
        });
        let late =
            "Some CPUs came online beyond the room that was kept for them, and their stacks are lost: record again.";
        let late = cpus.iter().any(|cpu| cpu.slot > self.cpu_slots.into()).then(|| late.to_owned());
        logged.into_iter().chain(counted).chain(late).collect()
    }
}

/// The kernel does not run a program that has interrupted itself, nor that of a perf event during a call on a map.
fn skipped_runs(program: &RawFd) -> Option<u64> {
    let info = fs::read_to_string(format!("/proc/self/fdinfo/{program}")).ok()?;
    info.lines().find_map(|line| line.strip_prefix("recursion_misses:")?.trim().parse().ok())
}
