//! The kernel's `task_struct`, read at the offsets that the loader found in BTF.

use core::ffi::c_void;

use aya_ebpf::helpers::generated::{bpf_copy_from_user_task, bpf_get_current_task_btf};
use bytemuck::Pod;
use profiler_common::fields::Field;

use crate::helpers::{self, Flow, read_kernel, repeat};
use crate::settings::setting;

/// `struct upid` is a number and a pointer.
const UPID_BYTES: u64 = 16;
const PF_EXITING: u32 = 0x4;
const PF_KTHREAD: u32 = 0x20_0000;

#[inline(always)]
pub fn has(field: Field) -> bool {
    bytes(field) != Field::ABSENT
}

/// A member's offset, or a structure's size.
#[inline(always)]
pub fn bytes(field: Field) -> u64 {
    setting!(offsets[field as usize])
}

/// A direct load: much cheaper than `Pointer::read`, but the verifier has to know the structure and accept the type.
#[inline(always)]
fn load<T>(structure: *const c_void, field: Field) -> T {
    // SAFETY: the verifier checks the offset against BTF.
    unsafe { structure.byte_add(bytes(field) as usize).cast::<T>().read_volatile() }
}

/// The address of any kernel structure. Null or stale, it reads as zeros.
#[derive(Clone, Copy, PartialEq)]
pub struct Pointer(pub u64);

impl Pointer {
    /// Of a task: its cgroup (v2).
    #[inline(always)]
    pub fn cgroup(self) -> Self {
        self.follow(Field::Cgroups).follow(Field::DefaultCgroup)
    }

    /// Of a cgroup: the inode of its folder.
    #[inline(always)]
    pub fn cgroup_id(self) -> u64 {
        self.follow(Field::CgroupNode).read(Field::NodeId)
    }

    #[inline(always)]
    pub fn address_of(self, field: Field) -> u64 {
        self.0.wrapping_add(bytes(field))
    }

    /// The structure of which this is that member.
    #[inline(always)]
    pub fn container(self, field: Field) -> Self {
        Self(self.0.wrapping_sub(bytes(field)))
    }

    #[inline(always)]
    pub fn read<T: Pod>(self, field: Field) -> T {
        read_kernel(self.address_of(field))
    }

    #[inline(always)]
    pub fn follow(self, field: Field) -> Self {
        Self(self.read(field))
    }

    #[inline(always)]
    pub fn is_null(self) -> bool {
        self.0 == 0
    }

    /// Of a task: the file behind a descriptor, or null.
    #[inline(always)]
    pub fn file(self, descriptor: u32) -> Self {
        let table = self.follow(Field::Files).follow(Field::FileTable);
        if descriptor >= table.read(Field::MaxFds) {
            return Self(0);
        }
        Self(read_kernel(table.follow(Field::Fds).0 + 8 * u64::from(descriptor)))
    }

    /// Of a file: the top four bits of its mode.
    #[inline(always)]
    pub fn file_type(self) -> u8 {
        (self.follow(Field::Inode).read::<u16>(Field::InodeMode) >> 12) as u8
    }
}

/// A task that the verifier knows to be one, as helpers require.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Task(pub *mut c_void);

impl Task {
    #[inline(always)]
    pub fn current() -> Self {
        // SAFETY: it takes no arguments.
        Self(unsafe { bpf_get_current_task_btf() }.cast())
    }

    #[inline(always)]
    pub fn pointer(self) -> Pointer {
        Pointer(self.0 as u64)
    }

    #[inline(always)]
    pub fn load<T>(self, field: Field) -> T {
        load(self.0, field)
    }

    #[inline(always)]
    fn flag(self, field: Field) -> bool {
        self.load::<u8>(field) >> (setting!(bits[field as usize]) % 8) & 1 != 0
    }

    /// Its id in the initial namespace.
    #[inline(always)]
    pub fn global_tid(self) -> u32 {
        self.load(Field::GlobalTid)
    }

    /// False for nearly every task that is no target, which is thus spared a helper call in each hook.
    #[inline(always)]
    pub fn has_storage(self) -> bool {
        !self.load::<*const c_void>(Field::Storage).is_null()
    }

    #[inline(always)]
    pub fn state(self) -> u32 {
        self.load(Field::State)
    }

    #[inline(always)]
    pub fn is_on_cpu(self) -> bool {
        self.load::<u8>(Field::OnCpu) != 0
    }

    #[inline(always)]
    pub fn is_in_iowait(self) -> bool {
        self.flag(Field::InIowait)
    }

    #[inline(always)]
    pub fn is_idle_loop(self) -> bool {
        self.global_tid() == 0
    }

    #[inline(always)]
    pub fn has_exited(self) -> bool {
        self.load::<u32>(Field::ExitState) != 0
    }

    #[inline(always)]
    pub fn is_exiting(self) -> bool {
        self.load::<u32>(Field::Flags) & PF_EXITING != 0
    }

    /// Whether its process is ending, and it has yet to notice.
    #[inline(always)]
    pub fn is_told_to_exit(self) -> bool {
        const SIGNAL_GROUP_EXIT: u32 = 0x4;
        self.pointer().follow(Field::Signal).read::<u32>(Field::SignalFlags) & SIGNAL_GROUP_EXIT != 0
            && !self.is_exiting()
    }

    /// In exec and exit the saved registers belong to a program that is no longer mapped.
    #[inline(always)]
    pub fn has_user_side(self) -> bool {
        self.load::<u32>(Field::Flags) & (PF_KTHREAD | PF_EXITING) == 0 && !self.flag(Field::InExecve)
    }

    /// It changes whenever the task has run.
    #[inline(always)]
    pub fn switches(self) -> u64 {
        let task = self.pointer();
        task.read::<u64>(Field::VoluntarySwitches) + task.read::<u64>(Field::InvoluntarySwitches)
    }

    /// How many pages of code its process has mapped.
    #[inline(always)]
    pub fn exec_pages(self) -> u64 {
        let mm: *const c_void = self.load(Field::Mm);
        if mm.is_null() { 0 } else { load(mm, Field::ExecPages) }
    }
}

/// A way to read a task's memory.
pub trait Reader: Copy {
    fn read(self, task: Task, into: &mut [u8], address: u64) -> bool;
}

/// For the running task. It cannot fault pages in.
#[derive(Clone, Copy)]
pub struct Current;

impl Reader for Current {
    #[inline(always)]
    fn read(self, _: Task, into: &mut [u8], address: u64) -> bool {
        helpers::read_user_into(into, address)
    }
}

/// For any task, in a program that may sleep.
#[derive(Clone, Copy)]
pub struct Remote {
    /// If set, every read fails at once, where it would hang.
    pub is_stalled: bool,
}

impl Reader for Remote {
    #[inline(always)]
    fn read(self, task: Task, into: &mut [u8], address: u64) -> bool {
        let (into, size) = (into.as_mut_ptr().cast(), into.len() as u32);
        // SAFETY: the helper writes `into` and no more.
        !self.is_stalled
            && unsafe { bpf_copy_from_user_task(into, size, address as *const c_void, task.0.cast(), 0) } == 0
    }
}

/// A task's id as bprof's PID namespace sees it, or 0 if it does not.
///
/// `bpf_get_ns_current_pid_tgid` fails in nested namespaces, so this looks for bprof's level in `struct pid`.
#[inline(always)]
pub fn visible_id(task: Pointer) -> u32 {
    find_visible_id(task.read(Field::ThreadPid))
}

/// An exported function is verified once, and not again for each way that leads to it.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn find_visible_id(pid: u64) -> u32 {
    let pid = Pointer(pid);
    let mut id = 0;
    repeat(pid.read::<u32>(Field::PidLevel) as usize + 1, |level| {
        let number = Pointer(pid.address_of(Field::PidNumbers) + UPID_BYTES * level as u64);
        if number.follow(Field::PidNamespace).read::<u32>(Field::NamespaceInode) != setting!(pid_namespace) {
            return Flow::Continue;
        }
        id = number.read(Field::PidNumber);
        Flow::Break
    });
    id
}

/// A task's id in the PID namespace of another, which is its own or one further out.
#[inline(always)]
pub fn id_seen_by(task: Pointer, viewer: Pointer) -> u32 {
    let level = u64::from(viewer.follow(Field::ThreadPid).read::<u32>(Field::PidLevel));
    Pointer(task.follow(Field::ThreadPid).address_of(Field::PidNumbers) + UPID_BYTES * level).read(Field::PidNumber)
}

#[inline(always)]
pub fn visible_pid(task: Pointer) -> u32 {
    visible_id(task.follow(Field::Leader))
}
