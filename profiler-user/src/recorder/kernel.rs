//! Kernel stacks: named as they arrive, cleared of the tracing machinery, and read for what they say about a wait.

use profiler_common::records::{MAX_KERNEL_FRAMES, id};
use rustc_hash::FxHashMap;

use super::places::Places;
use crate::profile::{LocationId, Reason, Truncation};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct KernelSymbol {
    pub name: String,
    pub module: Option<String>,
}

pub trait KernelNames {
    fn symbol_at(&mut self, address: u64) -> Option<KernelSymbol>;
}

#[derive(Default)]
pub struct KernelStacks {
    traces: FxHashMap<u64, KernelTrace>,
    frames: FxHashMap<u64, (LocationId, Role)>,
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

#[derive(Clone, Copy, Debug, Default)]
pub struct Facts {
    pub serves_interrupt: bool,
    pub runs_timer: bool,
    pub in_page_fault: bool,
    /// The innermost function that tells a reason for waiting.
    pub waits_in: Option<Reason>,
}

/// What a function means for the stack that it is in.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Plain,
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
    /// `addresses` come innermost first.
    pub fn add(&mut self, id: u64, addresses: &[u64], names: &mut impl KernelNames, places: &mut Places) {
        let mut frames = Vec::with_capacity(addresses.len());
        let mut is_exact = true;
        for address in addresses {
            // A return address may be the first of the next function. An interrupted one may be the first of its own.
            let pc = address.wrapping_sub(u64::from(!is_exact));
            let frame = *self.frames.entry(pc).or_insert_with(|| {
                let symbol = names.symbol_at(pc);
                (places.kernel(symbol.as_ref()), symbol.map_or(Role::Plain, |symbol| role_of(&symbol.name)))
            });
            is_exact = matches!(frame.1, Role::InterruptEntry | Role::PageFault);
            frames.push(frame);
        }
        frames.reverse();
        // An interrupt can land in a hook, and is then no part of it.
        let mut in_hook = false;
        frames.retain(|(_, role)| {
            in_hook = *role == Role::Tracing || in_hook && *role != Role::InterruptEntry;
            !in_hook
        });
        let truncation = (addresses.len() >= MAX_KERNEL_FRAMES).then_some(Truncation::TooDeep);
        self.traces.insert(id, KernelTrace { truncation, ..KernelTrace::new(&frames) });
    }

    pub fn get(&self, id: u64) -> &KernelTrace {
        const fn blank(truncation: Option<Truncation>) -> KernelTrace {
            let facts = Facts { serves_interrupt: false, runs_timer: false, in_page_fault: false, waits_in: None };
            KernelTrace { frames: Vec::new(), interrupt: 0, scheduler: 0, facts, truncation }
        }
        static BLANK: [KernelTrace; 2] = [blank(None), blank(Some(Truncation::Lost))];
        self.traces.get(&id).unwrap_or(&BLANK[usize::from(id != id::NONE)])
    }
}

impl KernelTrace {
    fn new(frames: &[(LocationId, Role)]) -> Self {
        let last = |wanted| frames.iter().rposition(|(_, role)| *role == wanted);
        let soft = last(Role::SoftInterrupt).filter(|_| last(Role::LocalDelivery).is_none());
        let interrupt = last(Role::InterruptEntry).or(soft);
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
        "schedule" | "__schedule" => Role::Scheduler,
        "asm_common_interrupt" | "asm_spurious_interrupt" | "fred_extint" | "exc_xen_hypervisor_callback" => {
            Role::InterruptEntry
        }
        "__do_softirq" | "handle_softirqs" | "__softirqentry_text_start" => Role::SoftInterrupt,
        "process_backlog" | "__netif_receive_skb_one_core" => Role::LocalDelivery,
        "hrtimer_interrupt" | "__hrtimer_run_queues" | "hrtimer_wakeup" | "call_timer_fn" => Role::Timer,
        "asm_exc_page_fault" => Role::PageFault,
        _ if starts(&["asm_sysvec_"]) => Role::InterruptEntry,
        _ if starts(&["bpf_trace_run", "__bpf_trace_", "__traceiter_", "perf_trace_", "perf_syscall_e"]) => {
            Role::Tracing
        }
        name => super::reason::of_function(name).map_or(Role::Plain, Role::Wait),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each function is 16 bytes long.
    impl KernelNames for Vec<&str> {
        fn symbol_at(&mut self, address: u64) -> Option<KernelSymbol> {
            Some(KernelSymbol { name: self[address as usize / 16].to_owned(), module: None })
        }
    }

    fn stack_of(outermost_first: &str) -> KernelStacks {
        let mut names: Vec<&str> = outermost_first.split(' ').collect();
        let addresses: Vec<u64> = (0..names.len() as u64).rev().map(|index| 16 * index + 8).collect();
        let mut stacks = KernelStacks::default();
        stacks.add(id::HASHED, &addresses, &mut names, &mut Places::default());
        stacks
    }

    #[test]
    fn a_timer_that_interrupts_a_hook_is_still_a_timer() {
        let stacks = stack_of(
            "__schedule bpf_trace_run1 bpf_prog_1 asm_sysvec_apic_timer_interrupt hrtimer_wakeup bpf_trace_run1 bpf_prog_2",
        );
        let trace = stacks.get(id::HASHED);
        assert!(trace.facts.serves_interrupt && trace.facts.runs_timer);
        assert_eq!((trace.frames().len(), trace.frames_of_interrupt().len()), (3, 2));
    }

    #[test]
    fn a_soft_interrupt_belongs_to_the_task_only_if_it_delivers_its_data() {
        let serves_interrupt = |stack| stack_of(stack).get(id::HASHED).facts.serves_interrupt;
        assert!(serves_interrupt("do_softirq handle_softirqs blk_done_softirq try_to_wake_up"));
        assert!(!serves_interrupt("tcp_sendmsg handle_softirqs process_backlog try_to_wake_up"));
        assert!(serves_interrupt("asm_common_interrupt handle_softirqs process_backlog try_to_wake_up"));
    }
}
