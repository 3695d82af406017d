//! Kernel stacks: named as they arrive, cleared of the tracing machinery, and read for what they say about a wait.

use profiler_common::records::MAX_KERNEL_FRAMES;

use super::reason::{self, Facts};
use super::recent::Recent;
use super::tables::{Tables, Transfer};
use crate::arch::kernel as entries;
use crate::events::{Hash, KernelNames, StackRef};
use crate::profile::{LocationId, Reason, Truncation};
use crate::symbols::RawFrame;
use crate::units::VirtualAddress;

pub struct KernelStacks {
    pub names: Box<dyn KernelNames>,
    traces: Recent<Hash, KernelTrace>,
    frames: Recent<VirtualAddress, KernelFrame>,
}

#[derive(Clone, Copy)]
struct KernelFrame {
    id: LocationId,
    role: Role,
    is_entry_stub: bool,
}

#[derive(Default)]
pub struct KernelTrace {
    /// Outermost first.
    frames: Vec<LocationId>,
    /// Where the innermost interrupt begins, and the scheduler.
    interrupt: usize,
    scheduler: usize,
    pub facts: Facts,
    pub truncation: Option<Truncation>,
}

/// What a function means for the stack that it is in.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Other,
    Tracing,
    Scheduler,
    InterruptEntry,
    SoftInterrupt,
    /// Delivers what the current task has just sent over loopback.
    LocalDelivery,
    Timer,
    PageFault,
    Wait(Reason),
}

impl KernelStacks {
    pub fn new(names: Box<dyn KernelNames>) -> Self {
        Self { names, traces: Recent::default(), frames: Recent::default() }
    }

    /// `addresses` come innermost first.
    pub fn add(&mut self, hash: Hash, addresses: &[VirtualAddress], tables: &mut Tables) {
        let mut frames = Vec::with_capacity(addresses.len());
        let mut is_exact = true;
        for address in addresses {
            // A return address may be the first of the next function. An interrupted one may be the first of its own.
            let pc = VirtualAddress(address.0.wrapping_sub(u64::from(!is_exact)));
            let frame = *self.frames.get_or_insert_with(pc, || {
                let symbol = self.names.symbol_at(pc);
                let name = symbol.as_ref().map_or("", |symbol| &symbol.name);
                let (role, is_entry_stub) = (role_of(name), entries::is_entry_stub(name));
                KernelFrame { id: tables.frame_id(RawFrame::Kernel(symbol)), role, is_entry_stub }
            });
            is_exact = frame.is_entry_stub;
            frames.push((frame.id, frame.role));
        }
        frames.reverse();
        // An interrupt can land in a hook, and is then no part of it.
        let mut in_hook = false;
        frames.retain(|(_, role)| {
            in_hook = *role == Role::Tracing || in_hook && *role != Role::InterruptEntry;
            !in_hook
        });
        let truncation = (addresses.len() >= MAX_KERNEL_FRAMES).then_some(Truncation::TooDeep);
        self.traces.insert(hash, KernelTrace { truncation, ..KernelTrace::new(&frames) });
    }

    pub fn age(&mut self, transfer: &mut Transfer) {
        self.traces.age(|trace| trace.frames.iter_mut().for_each(|frame| *frame = transfer.frame(*frame)));
        self.frames.age(|frame| frame.id = transfer.frame(frame.id));
    }

    pub fn len(&self) -> usize {
        self.traces.len()
    }

    pub fn get(&mut self, stack: StackRef) -> &KernelTrace {
        const fn blank(truncation: Option<Truncation>) -> KernelTrace {
            let facts = Facts { serves_interrupt: false, runs_timer: false, in_page_fault: false, waits_in: None };
            KernelTrace { frames: Vec::new(), interrupt: 0, scheduler: 0, facts, truncation }
        }
        static BLANK: [KernelTrace; 2] = [blank(None), blank(Some(Truncation::Lost))];
        let known = if let StackRef::Hashed(hash) = stack { self.traces.get(&hash) } else { None };
        known.map_or(&BLANK[usize::from(stack != StackRef::None)], |known| known)
    }
}

impl KernelTrace {
    fn new(frames: &[(LocationId, Role)]) -> Self {
        let last = |wanted| frames.iter().rposition(|(_, role)| *role == wanted);
        let soft = last(Role::SoftInterrupt).filter(|_| last(Role::LocalDelivery).is_none());
        // An interrupt comes in through several functions in a row.
        let first_of_row =
            |end| frames[..end].iter().rposition(|it| it.1 != Role::InterruptEntry).map_or(0, |at| at + 1);
        let interrupt = last(Role::InterruptEntry).map(first_of_row).or(soft);
        let wait = |(_, role): &(_, Role)| if let Role::Wait(reason) = role { Some(*reason) } else { None };
        let facts = Facts {
            serves_interrupt: interrupt.is_some(),
            runs_timer: last(Role::Timer).is_some(),
            in_page_fault: last(Role::PageFault).is_some(),
            waits_in: frames.iter().rev().find_map(wait),
        };
        Self {
            frames: frames.iter().map(|(location, _)| *location).collect(),
            interrupt: interrupt.unwrap_or(0),
            scheduler: frames.iter().position(|(_, role)| *role == Role::Scheduler).unwrap_or(frames.len()),
            facts,
            truncation: None,
        }
    }

    pub fn frames(&self) -> &[LocationId] {
        &self.frames
    }

    /// Every wait ends in the scheduler, and only some ways of taking a stack show it.
    pub fn frames_of_wait(&self) -> &[LocationId] {
        &self.frames[..self.scheduler]
    }

    pub fn frames_of_interrupt(&self) -> &[LocationId] {
        &self.frames[self.interrupt..]
    }
}

fn role_of(name: &str) -> Role {
    let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
    // Compilers add suffixes such as `.constprop.0`.
    match name.split('.').next().unwrap_or(name) {
        "schedule" | "__schedule" | "schedule_rtlock" => Role::Scheduler,
        name if entries::enters_interrupt(name) => Role::InterruptEntry,
        name if entries::enters_page_fault(name) => Role::PageFault,
        "__do_softirq" | "handle_softirqs" | "__softirqentry_text_start" => Role::SoftInterrupt,
        "process_backlog" | "__netif_receive_skb_one_core" => Role::LocalDelivery,
        "hrtimer_interrupt" | "__hrtimer_run_queues" | "hrtimer_wakeup" | "call_timer_fn" => Role::Timer,
        _ if starts(&["bpf_trace_run", "__bpf_trace_", "__traceiter_", "perf_trace_", "perf_syscall_e"]) => {
            Role::Tracing
        }
        name => reason::of_function(name).map_or(Role::Other, Role::Wait),
    }
}
