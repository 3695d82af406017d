//! Garbage collection, and the pauses for it, by the names of the runtimes' own functions.

use rustc_hash::FxHashSet;

use super::plumbing::starts_as;
use super::{Analysis, total};
use crate::profile::{LocationId, Profile, Reason, Sample, State, Trace, WakerKind};

/// A thread that sleeps under one of these waits for a collection or a safepoint: the JVM's, and V8's.
const PAUSED: &str = "SafepointSynchronize::block VMThread::execute VMThread::wait_until_executed \
    G1CollectedHeap::attempt_allocation_slow G1CollectedHeap::attempt_allocation_humongous GenCollectedHeap::mem_allocate \
    GenCollectorPolicy::mem_allocate_work SerialHeap::mem_allocate ParallelScavengeHeap::mem_allocate GCLocker::stall \
    GC_locker::stall ZPageAllocator::alloc_page_stall ShenandoahControlThread::handle_alloc_failure \
    ShenandoahPacer::pace_for_alloc v8::internal::Heap::CollectGarbage";
/// The JVM sleeps on a condition variable.
const ASLEEP: &str = "JVM_Sleep java.lang.Thread.sleep";
/// It ends by way of a safepoint, at which it gives the threads in native code 0.3 s.
const ENDING: &str = "JVM_Halt VM_Exit::";
const IN_VM_THREAD: &str = "VMThread::run VMThread::loop";
const IN_OPERATION: &str = "VMThread::inner_execute VMThread::evaluate_operation SafepointSynchronize::";
const COLLECTING: &str = "GangWorker:: WorkerThread::run GCTaskThread::run ConcurrentGCThread::run ConcurrentMarkThread::run \
    ConcurrentG1RefineThread::run VM_G1 VM_GenCollect VM_ParallelGC VM_ParallelCollect VM_SerialCollect VM_SerialGC \
    v8::internal::Heap::CollectGarbage v8::internal::Scavenger v8::internal::ConcurrentMarking v8::internal::Sweeper \
    v8::internal::IncrementalMarking::Step v8::internal::MarkCompactCollector v8::internal::PageEvacuationJob \
    v8::internal::PointersUpdatingJob runtime.gcBgMarkWorker runtime.gcDrain runtime.gcAssistAlloc runtime.bgsweep";

/// The time for which a JVM had stopped all its threads.
pub struct Pauses {
    pub total_ns: u64,
    pub longest_ns: u64,
}

/// Which stacks have a function whose name begins with one of some prefixes.
pub(super) struct Under(Vec<bool>);

impl Under {
    pub fn new(profile: &Profile, prefixes: &str) -> Self {
        let functions: Vec<bool> =
            profile.functions.iter().map(|function| starts_as(prefixes, &function.name)).collect();
        let is_sought =
            |location: LocationId| profile[location].lines.iter().any(|it| functions[it.function.0 as usize]);
        Self(if functions.contains(&true) { profile.stacks.having(is_sought) } else { Vec::new() })
    }

    pub fn has(&self, trace: Trace) -> bool {
        self.0.get(trace.stack.number()) == Some(&true)
    }
}

/// To the kernel, a runtime's pause and its sleep are waits for a futex like any other.
pub fn refine_reasons(profile: &mut Profile) {
    if !profile.has_waits() {
        return;
    }
    let reasons = [(ENDING, Reason::Other), (PAUSED, Reason::Pause), (ASLEEP, Reason::Sleep)]
        .map(|(names, reason)| (Under::new(profile, names), reason));
    let refine = |state: &mut State, trace: Trace| {
        if let State::Blocked { reason: reason @ Reason::Lock, uninterruptible: false } = state {
            *reason = reasons.iter().find(|(under, _)| under.has(trace)).map_or(*reason, |(_, refined)| *refined);
        }
    };
    for sample in &mut profile.samples {
        refine(&mut sample.state, sample.trace);
        sample.cause.iter_mut().for_each(|cause| refine(&mut cause.state, cause.trace));
    }
}

impl Analysis<'_> {
    /// Many threads wait through one pause, so the total is that of the thread that makes the pauses.
    pub fn pauses(&self) -> Option<Pauses> {
        let profile = self.profile;
        let is_paused = |sample: &Sample| {
            matches!(sample.state, State::Blocked { reason: Reason::Pause, .. })
                && sample.waker.is_none_or(|waker| waker.kind != WakerKind::Exit)
        };
        let paused = self.samples(is_paused);
        (!paused.is_empty() && !self.is_filtered()).then_some(())?;
        let [in_vm_thread, in_operation, ending] =
            [IN_VM_THREAD, IN_OPERATION, ENDING].map(|it| Under::new(profile, it));
        let of_vm = self.samples(|sample| in_vm_thread.has(sample.trace) && !ending.has(sample.trace));
        let threads = FxHashSet::from_iter(of_vm.iter().map(|sample| profile[sample.identity].thread));
        let awake = profile.threads.iter().filter(|times| threads.contains(&profile[times.identity].thread));
        let waiting = of_vm.iter().filter(|it| matches!(it.state, State::Blocked { .. }) && in_operation.has(it.trace));
        let parts = awake.flat_map(|times| [times.running_ns, times.runnable_ns]).chain(waiting.map(|it| it.weight));
        let pauses = Pauses { total_ns: parts.fold(0, u64::saturating_add), longest_ns: self.lengths(&paused)?.max_ns };
        (!threads.is_empty()).then_some(pauses)
    }

    /// The weight of the samples that ran in a garbage collector.
    pub fn collecting(&self, samples: &[&Sample]) -> u64 {
        let collecting = Under::new(self.profile, COLLECTING);
        let running = samples.iter().copied().filter(|it| it.state == State::Running && collecting.has(it.trace));
        total(&running.collect::<Vec<_>>())
    }
}
