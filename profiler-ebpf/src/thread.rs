//! What is known about one target thread. It lives in task storage, because threads migrate between CPUs.

use core::ptr;

use aya_ebpf::bindings::BPF_LOCAL_STORAGE_GET_F_CREATE;
use aya_ebpf::helpers::generated::bpf_task_storage_get;
use aya_ebpf::macros::btf_map;
use profiler_common::fields::Field;
use profiler_common::records::{CopySlot, CountKey, Glimpse, StackIds, ThreadTotals, id, state};
use profiler_common::sampling::Ledger;

use crate::arch;
use crate::helpers::mix;
use crate::maps::ON_DEMAND;
use crate::python::gil::Gil;
use crate::quotas::Quotas;
use crate::settings::setting;
use crate::task::{self, Pointer, Task};

#[btf_map]
static THREADS: TaskStorage =
    TaskStorage { r#type: ptr::null(), key: ptr::null(), value: ptr::null(), map_flags: ptr::null() };

/// aya has no type for `BPF_MAP_TYPE_TASK_STORAGE`. In BTF, a map's numbers are the lengths of arrays.
#[repr(C)]
struct TaskStorage {
    r#type: *const [i32; 29],
    key: *const i32,
    value: *const Thread,
    map_flags: *const [i32; ON_DEMAND],
}

// SAFETY: the pointers only carry types, and are never read.
unsafe impl Sync for TaskStorage {}

/// It starts as zeros, which stand for "not known yet" in each part.
#[repr(C)]
pub struct Thread {
    pub calls: Calls,
    pub waits: Waits,
    pub serial: u64,
    /// When it became a target. 0 if it is none.
    pub enrolled_ns: u64,
    /// Kept here because an exiting task loses its `struct pid` before it stops running.
    pub pid: u32,
    pub tid: u32,
}

#[repr(C)]
pub struct Calls {
    /// When the call under way began, or one of the three constants.
    pub start: u64,
    pub call: u64,
    /// Whether `restart_syscall` would continue `call`.
    pub restartable: u64,
    /// Of an exec: when it returns, its caller is gone.
    pub caller: StackIds,
    /// Whether the call has slept. If so: what on, where only the sleep shows that; and who let go of its lock.
    pub has_slept: u64,
    pub object: u64,
    pub waker: Glimpse,
    /// The `Ledger::stride` that its last poll met.
    pub stride: u64,
}

impl Calls {
    /// The thread was there before the recording, and may be in a call.
    pub const UNKNOWN: u64 = 0;
    /// It became a target on its way out of clone or exec, a call that is not its own or not the recording's.
    pub const NEW: u64 = 1;
    pub const OUTSIDE: u64 = 2;
}

#[repr(C)]
pub struct Waits {
    /// The start of the time that is in no total yet.
    pub since: u64,
    /// A `state`, `UNKNOWN` or `RETIRED`.
    pub phase: u64,
    /// When a window's edge last cut a wait, and when that wait began. It is the open one while `since` equals `cut`.
    pub cut: u64,
    pub began: u64,
    /// The task's state when it last left a CPU, and when it was last woken while it still had one.
    pub sleep_state: u64,
    pub woken_early: u64,
    pub gil: Gil,
    pub totals: ThreadTotals,
    /// Waits that a filter leaves out are still sampled: they may be the cause of others.
    pub unwanted: Ledger,
    pub blocked: Pending,
    pub runnable: Pending,
    /// Of `blocked`, and the stacks of both.
    pub key: CountKey,
    /// Of `runnable`: the identity that had the CPU, or the object that is the quota.
    pub rival: u64,
    pub quota: u64,
    pub quotas: Quotas,
}

impl Waits {
    /// The thread was there before the recording. The first hook that sees it tells what it has been doing.
    pub const UNKNOWN: u64 = 4;
    /// Its last totals have been sent.
    pub const RETIRED: u64 = 5;
    /// In place of a stack's id.
    pub const NOT_TAKEN: u64 = 3;
}

/// A wait that has ended and is kept, and does not have its stacks yet.
#[repr(C)]
pub struct Pending {
    pub began: u64,
    pub start: u64,
    pub end: u64,
    /// 0 if there is none.
    pub weight: u64,
    pub sampled: u32,
    pub purposes: u32,
}

impl Thread {
    #[inline(always)]
    fn storage(task: Task, flags: u32) -> Option<&'static mut Self> {
        let map = ptr::from_ref(&THREADS).cast_mut().cast();
        // SAFETY: the result is null or a `Thread`, which lives as long as the task.
        unsafe { bpf_task_storage_get(map, task.0.cast(), ptr::null_mut(), flags.into()).cast::<Self>().as_mut() }
    }

    /// None if the task is no target.
    #[inline(always)]
    pub fn of(task: Task) -> Option<&'static mut Self> {
        // A hook on another CPU can find it while `enrol` is still filling it in.
        Self::reserved(task).filter(|thread| thread.enrolled_ns != 0).inspect(|_| arch::fence())
    }

    /// The storage that the task already has, target or not.
    #[inline(always)]
    pub fn reserved(task: Task) -> Option<&'static mut Self> {
        if task.has_storage() { Self::storage(task, 0) } else { None }
    }

    /// It allocates: see `Settings::reserves_storage` for where that is safe.
    #[inline(always)]
    pub fn reserve(task: Task, on_failure: impl FnOnce()) -> Option<&'static mut Self> {
        let storage = Self::storage(task, BPF_LOCAL_STORAGE_GET_F_CREATE);
        if storage.is_none() {
            on_failure();
        }
        storage
    }

    /// Makes the task a target from `now` on. `state` is a `records::state` if it is known.
    #[inline(always)]
    pub fn enrol(&mut self, task: Task, now: u64, state: Option<u8>) {
        self.serial = serial_of(task.pointer());
        if setting!(trace_waits) != 0 {
            self.waits.quotas.refresh(task);
            self.waits.quotas.note_start();
        }
        self.read_ids(task);
        (self.waits.since, self.waits.sleep_state) = (now, 0);
        self.waits.phase = state.map_or(Waits::UNKNOWN, u64::from);
        self.waits.key.who.kernel = Waits::NOT_TAKEN;
        self.waits.key.who.user = if state == Some(state::RUNNABLE) { id::NONE } else { Waits::NOT_TAKEN };
        self.calls.start = if state.is_some() { Calls::NEW } else { Calls::UNKNOWN };
        arch::publish(&mut self.enrolled_ns, now);
    }

    /// Makes it no target. The storage stays, because freeing it is as unsafe in some hooks as allocating it.
    #[inline(always)]
    pub fn dismiss(&mut self) {
        arch::publish(&mut self.enrolled_ns, 0);
        self.waits.totals = bytemuck::zeroed();
        (self.waits.blocked.weight, self.waits.runnable.weight, self.calls.restartable) = (0, 0, 0);
    }

    #[inline(always)]
    pub fn read_ids(&mut self, task: Task) {
        self.pid = task::visible_pid(task.pointer());
        self.tid = task::visible_id(task.pointer());
    }

    #[inline(always)]
    pub fn slot(&self, role: u64) -> CopySlot {
        CopySlot { thread: self.serial, role }
    }
}

#[inline(always)]
pub fn serial_of(task: Pointer) -> u64 {
    mix(mix(0, task.read(Field::StartTime)), task.read::<u32>(Field::GlobalTid).into())
}
