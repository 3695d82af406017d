//! Loads the object with the settings of one recording, and attaches the hooks that its mode needs.

use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};
use aya::maps::PerCpuArray;
use aya::programs::{BtfTracePoint, Iter, Program, ProgramError, RawTracePoint};
use aya::{Ebpf, EbpfLoader, VerifierLogLevel};
use perf_event::Counter;
use profiler_common::calls::{self, subject};
use profiler_common::fields::Field;
use profiler_common::sampling::Hits;
use profiler_common::settings::{CpuState, SCRATCH_SPACES, Settings, select, unwind, wanted};
use rustix::thread::{UnshareFlags, unshare_unsafe};

use super::btf::{self, Btf, KERNEL_BTF};
use super::maps::{self, AsPod};
use super::{call_hooks, features, preemption, resume};
use crate::events::Call;
use crate::profile::WaitKind;
use crate::profile::{CallKind, Subject};
use crate::sources::kernel_version::KernelVersion;
use crate::sources::{self, Plan, Rate, Sampling, Target, Unwind};

/// How many processes that have the wanted name at the start get their running descendants included.
const MAX_NAMED_PROCESSES: u32 = 16_384;

/// Set, it makes bprof do without what Linux 6.1 lacks: for tests and benchmarks of that path. With the value
/// `sys_exit`, bprof also does without the CPUs' interrupts.
const OLDEST_HOOKS: &str = "BPROF_OLDEST_HOOKS";

/// The loaded object. Its hooks stay attached for as long as any thread holds this.
#[derive(Clone)]
pub struct Programs {
    object: Arc<Mutex<Ebpf>>,
    /// Whether they need `resume::Interrupts`.
    pub use_interrupts: bool,
    _call_events: Arc<Option<Vec<Counter>>>,
}

impl Programs {
    pub fn lock(&self) -> MutexGuard<'_, Ebpf> {
        self.object.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Memory follows the CPUs that are online, and not those that could ever be plugged in.
#[derive(Clone, Copy)]
pub struct Sizes {
    online_cpus: u32,
    possible_cpus: u32,
    /// With room for as many CPUs again to come online.
    pub cpu_slots: u32,
    pub ring_bytes: u32,
}

impl Sizes {
    pub fn of_this_machine() -> Result<Self> {
        let (online_cpus, possible_cpus) = (sources::online_cpus()?.len() as u32, maps::possible_cpus()?);
        let cpu_slots = (2 * online_cpus).max(16).min(possible_cpus);
        let ring_bytes = online_cpus.next_power_of_two().clamp(16, 256) << 20;
        Ok(Self { online_cpus, possible_cpus, cpu_slots, ring_bytes })
    }
}

pub fn load(plan: &Plan, Sizes { online_cpus, possible_cpus, cpu_slots, ring_bytes }: Sizes) -> Result<Programs> {
    let bytes = btf::of_kernel().with_context(|| format!("cannot read {KERNEL_BTF}"))?;
    let (btf, mut loader) = thread::scope(|scope| {
        let loader = scope.spawn(loader_without_btf);
        (Btf::parse(&bytes), loader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    });
    let btf = btf.with_context(|| format!("cannot read {KERNEL_BTF}"))?;
    let lacking = features::lacking(&btf);
    ensure!(lacking.is_empty(), features::obstacle(&lacking.join(", ")));

    let forced = env::var_os(OLDEST_HOOKS);
    let (has_new_hooks, resume) = (forced.is_none(), resume::choose(&btf, forced.as_deref()));
    // Where `mmap_lock_released` formats a cgroup's path at every release on the host, it costs too much.
    let has_cheap_mmap_lock = has_new_hooks && btf.bit_offset("trace_event_raw_mmap_lock.memcg_id").is_some();
    let joins_later = matches!(plan.target, Target::Name(_) | Target::Cgroup { .. });
    let allocates_anywhere =
        has_new_hooks && KernelVersion::running().0.allocates_task_storage_anywhere() && !preemption::is_real_time();
    let settings = AsPod(Settings {
        resume,
        sees_mappings_ahead: (!has_cheap_mmap_lock).into(),
        reserves_storage: (joins_later && !allocates_anywhere).into(),
        ring_bytes: ring_bytes.into(),
        ..settings(plan, &btf)?
    });
    let listed = plan.target.named();
    let listed_rows = if matches!(plan.target, Target::Name(_)) { MAX_NAMED_PROCESSES } else { listed.len() as u32 };
    let counts = (256 * online_cpus).max(4096);
    // The CPUs share these rows, and none needs a tenth of its part: those that come online later find room too.
    let (call_rows, error_rows) =
        if plan.traces_calls() { (511 * online_cpus + cpu_slots, 4096 + 256 * online_cpus) } else { (1, 1) };
    // The verifier's log slows loading, so aya asks for it only after a failure.
    loader.allow_unsupported_maps().verifier_log_level(VerifierLogLevel::DEBUG);
    loader.override_global("SETTINGS", &settings, true).map_max_entries("RING", ring_bytes);
    loader.map_max_entries("LISTED", listed_rows.max(1)).map_max_entries("CLOCKS", possible_cpus);
    loader.map_max_entries("SCRATCH", SCRATCH_SPACES * cpu_slots);
    loader.map_max_entries("PYTHON_WALKS", SCRATCH_SPACES * cpu_slots);
    let finds_objects = plan.traces_waits() || plan.traces_calls();
    loader.map_max_entries("DRAFTS", if finds_objects { SCRATCH_SPACES * cpu_slots } else { 1 });
    loader.map_max_entries("COUNTS_0", counts).map_max_entries("COUNTS_1", counts);
    loader.map_max_entries("CALLS", call_rows).map_max_entries("ERRORS", error_rows);
    let mut object = loader.load(crate::arch::BPF_OBJECT).context("the kernel refused bprof's BPF maps")?;
    drop(loader);

    let mut targets: maps::HashMap<u32, u8> = maps::take(&mut object, "LISTED")?;
    listed.iter().try_for_each(|id| targets.insert(id.0, 0))?;

    if let Some(sampling) = plan.sampling.as_ref().filter(|sampling| sampling.event.comes_hit_by_hit()) {
        count_hits(&mut object, sampling)?;
    }

    // The first runs inside the scheduler, and so is never preempted.
    let birth = if allocates_anywhere && preemption::reaches_raw_hooks() { "sched_wakeup_new" } else { "task_newtask" };
    let remap = if has_cheap_mmap_lock { "mmap_lock_released" } else { "vm_unmapped_area" };
    let mut hooks = vec![("on_new_task", birth), ("on_exec", "sched_process_exec"), ("on_remap", remap)];
    if plan.traces_waits() {
        hooks.extend([("on_waking", "sched_waking"), ("on_task_exit", "sched_process_exit")]);
        hooks.extend(resume::hooks(resume));
    }
    let mut call_events = None;
    if plan.traces_calls() {
        call_events = call_hooks::attach_if_needed(&mut object)?;
        if call_events.is_none() {
            hooks.extend([("on_enter", "sys_enter"), ("on_exit", "sys_exit")]);
        }
        hooks.push(("on_waking_caller", "sched_waking"));
    }
    let attach_points = hooks.iter().map(|(_, tracepoint)| format!("btf_trace_{tracepoint}"));
    let attach_points: Vec<_> = attach_points.chain(["bpf_iter_task".into()]).collect();
    let for_attaching = aya::Btf::parse(&btf.excerpt(&attach_points), Default::default())?;
    for (name, tracepoint) in hooks {
        prepare(&mut object, name, |hook: &mut BtfTracePoint| {
            hook.load(tracepoint, &for_attaching)?;
            hook.attach().map(drop)
        })?;
    }
    let at_start = (plan.target != Target::Command).then(|| start_iterator(plan));
    for name in at_start.into_iter().chain(end_iterator(plan)) {
        prepare(&mut object, name, |iterator: &mut Iter| iterator.load("task", &for_attaching))?;
    }
    prepare(&mut object, "name_address", RawTracePoint::load)?;
    let use_interrupts = plan.traces_waits() && resume == profiler_common::settings::resume::INTERRUPT;
    Ok(Programs { object: Arc::new(Mutex::new(object)), use_interrupts, _call_events: Arc::new(call_events) })
}

/// aya 0.14 parses all of the kernel's BTF for a new loader, which takes 25 ms and is of no use to bprof. So the calling
/// thread, which has to end after this, takes a root in which that file is missing, if it may.
fn loader_without_btf<'a>() -> EbpfLoader<'a> {
    // A seccomp filter may answer these calls by killing bprof.
    if procfs::process::Process::myself().and_then(|it| it.status()).is_ok_and(|it| it.seccomp.unwrap_or(0) == 0) {
        // SAFETY: the thread gets its own root and working folder, and goes on sharing its descriptors.
        let _ = unsafe { unshare_unsafe(UnshareFlags::FS) }.and_then(|()| rustix::process::chroot("/sys"));
    }
    EbpfLoader::new()
}

pub fn start_iterator(plan: &Plan) -> &'static str {
    if plan.traces_waits() { "at_start_of_waits" } else { "at_start" }
}

pub fn end_iterator(plan: &Plan) -> Option<&'static str> {
    plan.traces_waits().then_some("at_end_of_waits").or(plan.traces_calls().then_some("at_end_of_calls"))
}

/// Before any hook runs, because it overwrites all of each CPU's state.
fn count_hits(object: &mut Ebpf, sampling: &Sampling) -> Result<()> {
    let hits = match sampling.rate {
        Rate::Period(period) => Hits::new(period, 0),
        Rate::Hertz(hertz) => Hits::new(1, 1_000_000_000 / hertz),
    };
    let state =
        |cpu| CpuState { hits: if sampling.covers(cpu) { hits } else { Hits::default() }, ..CpuState::default() };
    let mut states = PerCpuArray::try_from(object.map_mut("CPUS").context("the BPF object has no map CPUS")?)?;
    Ok(states.set(0, maps::on_each_cpu(state)?, 0)?)
}

/// Does something to the named program, as its own type.
pub fn prepare<'a, P: 'a, T>(
    object: &'a mut Ebpf,
    name: &str,
    action: impl FnOnce(&'a mut P) -> Result<T, ProgramError>,
) -> Result<T>
where
    &'a mut P: TryFrom<&'a mut Program, Error = ProgramError>,
{
    let program = object.program_mut(name).with_context(|| format!("the BPF object has no program {name}"))?;
    program.try_into().and_then(action).with_context(|| format!("the kernel refused bprof's program {name}"))
}

fn subject_of(call: &str) -> u8 {
    match CallKind::of(call).subject {
        Subject::None => subject::NONE,
        Subject::Input => subject::INPUT,
        Subject::Output => subject::OUTPUT,
        Subject::FileLock => subject::FILE_LOCK,
        Subject::Futex => subject::FUTEX,
        Subject::Poll => subject::POLL,
        Subject::Epoll => subject::EPOLL,
        Subject::Ring => subject::RING,
        Subject::Child => subject::CHILD,
    }
}

fn settings(plan: &Plan, btf: &Btf) -> Result<Settings> {
    let mut settings: Settings = bytemuck::Zeroable::zeroed();
    for (index, path) in Field::PATHS.iter().enumerate() {
        let found = path.split('|').find_map(|path| btf.bit_offset(path));
        let is_optional = index >= Field::FIRST_OPTIONAL as usize;
        ensure!(found.is_some() || is_optional, features::obstacle(path));
        (settings.offsets[index], settings.bits[index]) =
            found.map_or((Field::ABSENT, 0), |bits| ((bits / 8).into(), bits as u8 % 8));
    }
    for call in Call::all() {
        settings.subjects[calls::index(call.0)] = call.name_in_its_abi().map_or(subject::NONE, subject_of);
    }
    settings.pid_namespace = fs::metadata("/proc/self/ns/pid")?.ino() as u32;
    settings.own_pid = std::process::id();
    settings.follow_children = plan.follows_children.into();
    settings.trace_waits = plan.traces_waits().into();
    settings.rate_halvings = plan.rate_halvings;
    settings.select = match &plan.target {
        Target::Command => select::COMMAND,
        Target::Processes(_) => select::PROCESSES,
        Target::Threads(_) => select::THREADS,
        Target::Everything => select::ALL,
        Target::Cgroup { id, .. } => {
            settings.cgroup_id = *id;
            select::CGROUP
        }
        Target::Name(name) => {
            let room: &mut [u8] = bytemuck::cast_slice_mut(&mut settings.name);
            let length = name.len().min(room.len() - 1);
            room[..length].copy_from_slice(&name.as_bytes()[..length]);
            select::NAME
        }
    };
    settings.unwind = match plan.unwind {
        Unwind::InKernel => unwind::IN_KERNEL,
        Unwind::InUserSpace => unwind::BY_COPY,
        Unwind::FramePointers => unwind::BY_FRAME_POINTERS,
    };

    let filters = &plan.filters;
    let nanoseconds = |length: Duration| length.as_nanos().try_into().unwrap_or(u64::MAX);
    settings.min_ns = filters.min.map_or(0, nanoseconds);
    settings.max_ns = filters.max.map_or(u64::MAX, nanoseconds);
    settings.only_errors = filters.only_errors.into();
    let wanted_bits = filters.waits.iter().map(|kind| match kind {
        WaitKind::Blocked => wanted::INTERRUPTIBLE | wanted::UNINTERRUPTIBLE,
        WaitKind::Runnable => wanted::RUNNABLE,
        WaitKind::Uninterruptible => wanted::UNINTERRUPTIBLE,
    });
    settings.wanted_waits = wanted_bits.reduce(|all, bits| all | bits).unwrap_or(wanted::ANY);
    settings.wanted_calls.fill(if filters.calls.is_empty() { u64::MAX } else { 0 });
    for index in filters.calls.iter().map(|call| calls::index(call.0)) {
        settings.wanted_calls[index / 64] |= 1 << (index % 64);
    }
    Ok(settings)
}
