//! Loads the object with the settings of one recording, and attaches the hooks that its mode needs.

use std::os::unix::fs::MetadataExt;
use std::time::Duration;
use std::{env, fs, thread};

use anyhow::{Context, Result};
use aya::programs::{BtfTracePoint, Iter, Program, ProgramError, RawTracePoint};
use aya::{Ebpf, EbpfLoader, VerifierLogLevel};
use profiler_common::calls;
use profiler_common::settings::{Field, Settings, TRAIL_SLOTS, select, unwind, wanted};

use super::btf::Btf;
use super::maps::{self, Plain};
use crate::sources::{Plan, Target, Unwind, WaitKind};

static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../bpf/profiler.o");
const KERNEL_BTF: &str = "/sys/kernel/btf/vmlinux";

/// Set, it makes bprof do without the tracepoints that Linux 6.1 lacks: for tests and benchmarks of that path.
const OLDEST_HOOKS: &str = "BPROF_OLDEST_HOOKS";

pub fn load(plan: &Plan) -> Result<Ebpf> {
    // aya parses the kernel's BTF for itself, and wants a second copy for attaching. Each takes some 30 ms.
    let loader = thread::spawn(EbpfLoader::new);
    let bytes = fs::read(KERNEL_BTF).with_context(|| format!("cannot read {KERNEL_BTF}"))?;
    let btf = Btf::parse(&bytes).with_context(|| format!("cannot read {KERNEL_BTF}"))?;
    let for_attaching = aya::Btf::parse(&bytes, Default::default())?;
    let mut loader = loader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));

    let has_new_hooks = env::var_os(OLDEST_HOOKS).is_none();
    let has_resume_hook = has_new_hooks && btf.has_tracepoint("sched_exit_tp");
    let cpus = maps::possible_cpus()?;
    let ring_bytes = (cpus.next_power_of_two() << 20).clamp(16 << 20, 256 << 20);
    let settings = Plain(Settings {
        has_resume_hook: has_resume_hook.into(),
        ring_bytes: ring_bytes.into(),
        ..settings(plan, &btf)?
    });
    let listed = if let Target::Processes(ids) | Target::Threads(ids) = &plan.target { &ids[..] } else { &[] };
    let counts = (256 * cpus).max(4096);
    let (call_rows, error_rows) = if plan.traces_calls() { (512, 4096) } else { (1, 1) };
    // The verifier's log slows loading, so aya asks for it only after a failure.
    loader.allow_unsupported_maps().verifier_log_level(VerifierLogLevel::DEBUG);
    loader.override_global("SETTINGS", &settings, true).map_max_entries("RING", ring_bytes);
    loader.map_max_entries("LISTED", listed.len().max(1) as u32);
    loader.map_max_entries("COUNTS_0", counts).map_max_entries("COUNTS_1", counts);
    loader.map_max_entries("CALLS", call_rows).map_max_entries("ERRORS", error_rows);
    loader.map_max_entries("TRAILS", if plan.traces_waits() && !has_resume_hook { TRAIL_SLOTS } else { 1 });
    let mut object = loader.load(OBJECT).context("the kernel refused bprof's BPF maps")?;

    let mut targets: maps::HashMap<u32, u8> = maps::take(&mut object, "LISTED")?;
    listed.iter().try_for_each(|id| targets.insert(Plain(*id), Plain(0), 0))?;

    // Where `mmap_lock_released` formats a cgroup's path at every release on the host, it costs too much.
    let has_cheap_mmap_lock = has_new_hooks && btf.bit_offset("trace_event_raw_mmap_lock.memcg_id").is_some();
    let mut hooks = vec![("on_new_task", "task_newtask"), ("on_exec", "sched_process_exec")];
    if plan.unwind == Unwind::InKernel || plan.unwind == Unwind::FramePointers {
        hooks.push(("on_remap", if has_cheap_mmap_lock { "mmap_lock_released" } else { "vm_unmapped_area" }));
    }
    if plan.traces_waits() {
        hooks.extend([
            ("on_switch", "sched_switch"),
            ("on_waking", "sched_waking"),
            ("on_task_exit", "sched_process_exit"),
        ]);
        hooks.push(("on_resume", if has_resume_hook { "sched_exit_tp" } else { "sys_exit" }));
    }
    if plan.traces_calls() {
        hooks.extend([("on_enter", "sys_enter"), ("on_exit", "sys_exit")]);
    }
    for (name, tracepoint) in hooks {
        prepare(&mut object, name, |hook: &mut BtfTracePoint| {
            hook.load(tracepoint, &for_attaching)?;
            hook.attach().map(drop)
        })?;
    }
    let iterators =
        [("at_start", plan.target != Target::Command), ("at_end", plan.traces_waits() || plan.traces_calls())];
    for (name, _) in iterators.into_iter().filter(|(_, is_needed)| *is_needed) {
        prepare(&mut object, name, |iterator: &mut Iter| iterator.load("task", &for_attaching))?;
    }
    prepare(&mut object, "name_address", RawTracePoint::load)?;
    Ok(object)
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

fn settings(plan: &Plan, btf: &Btf) -> Result<Settings> {
    let mut settings: Settings = bytemuck::Zeroable::zeroed();
    for (offset, path) in settings.fields.iter_mut().zip(Field::PATHS) {
        *offset = btf.bit_offset(path).with_context(|| format!("this kernel has no {path}, which bprof needs"))?;
    }
    settings.pid_namespace = fs::metadata("/proc/self/ns/pid")?.ino() as u32;
    settings.own_pid = std::process::id();
    settings.follow_children = plan.follows_children.into();
    settings.trace_waits = plan.traces_waits().into();
    settings.trace_calls = plan.traces_calls().into();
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
    for index in filters.calls.iter().map(|call| calls::index(*call)) {
        settings.wanted_calls[index / 64] |= 1 << (index % 64);
    }
    Ok(settings)
}
