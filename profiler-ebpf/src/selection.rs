//! Whether a task is one that the user asked for: by its id, its ancestors, its name or its cgroup.

use aya_ebpf::btf_maps::HashMap;
use aya_ebpf::macros::btf_map;
use profiler_common::arch::PAGE_BYTES;
use profiler_common::fields::Field;
use profiler_common::settings::{NAME_BYTES, select};

use crate::helpers::{self, Flow, repeat};
use crate::maps::SIZED_AT_LOAD;
use crate::settings::setting;
use crate::task::{self, Pointer, Reader, Task};

/// The PIDs or TIDs that the user named, the processes that had the name at the start, or the command until its exec.
#[btf_map]
pub static LISTED: HashMap<u32, u8, SIZED_AT_LOAD> = HashMap::new();

/// How far up the trees of processes and of cgroups a target is looked for.
const MAX_ANCESTORS: usize = 1024;
/// A file's name has at most 255 bytes, and then a NUL.
const PATH_TAIL_BYTES: usize = 256;

#[repr(C)]
pub struct Search {
    /// Where a walk up a tree, or back through `path_tail`, stands.
    at: u64,
    found: u64,
    name: [u64; NAME_BYTES / 8],
    path_tail: [u8; PATH_TAIL_BYTES],
}

/// Whether a task that exists when the recording begins is a target. With `select::NAME`, a process is found only
/// once its named ancestor has been: so user space asks twice.
#[inline(always)]
pub fn is_selected(task: Task, search: &mut Search, reader: impl Reader) -> bool {
    match setting!(select) {
        select::ALL => true,
        select::THREADS => LISTED.get_ptr(task::visible_id(task.pointer())).is_some(),
        select::CGROUP => in_cgroup(task, search),
        select::NAME if has_name(task, search, reader) => {
            let _ = LISTED.insert(task::visible_pid(task.pointer()), 0, 0);
            true
        }
        select::PROCESSES | select::NAME => descends_from_a_listed_process(task, search),
        _ => false,
    }
}

#[inline(always)]
pub fn may_profile(task: Task) -> bool {
    let pid = task::visible_pid(task.pointer());
    pid != 0 && pid != setting!(own_pid) && !task.has_exited() && !is_helper(task)
}

/// bprof opens some files in child processes of its own. Unlike its command, they have no exit signal.
#[inline(always)]
pub fn is_helper(task: Task) -> bool {
    task.load::<u32>(Field::ExitSignal) == 0
        && task::visible_pid(task.pointer().follow(Field::Parent)) == setting!(own_pid)
}

#[inline(always)]
fn descends_from_a_listed_process(task: Task, search: &mut Search) -> bool {
    search.ascend(task.pointer(), if setting!(follow_children) == 0 { 1 } else { MAX_ANCESTORS }, |task| {
        let pid = task::visible_pid(task);
        (pid != 0 && LISTED.get_ptr(pid).is_some(), if pid == 0 { Pointer(0) } else { task.follow(Field::Parent) })
    })
}

#[inline(always)]
pub fn in_cgroup(task: Task, search: &mut Search) -> bool {
    search.ascend(task.pointer().cgroup(), MAX_ANCESTORS, |cgroup| {
        // The parent is a `cgroup_subsys_state`, which is the first member of its cgroup.
        (cgroup.cgroup_id() == setting!(cgroup_id), cgroup.follow(Field::CgroupParent))
    })
}

const FIRST_SEVEN_BYTES: u64 = u64::MAX >> 8;

#[inline(always)]
fn starts_like_the_wanted(name: &[u64]) -> bool {
    name[0] == setting!(name[0]) && (name[1] ^ setting!(name[1])) & FIRST_SEVEN_BYTES == 0
}

/// The kernel keeps 15 bytes of a name. They come from the path that was executed, which has the rest, also for a
/// script or a link. A name that the process gave itself has no more than those 15.
#[inline(always)]
pub fn has_name(task: Task, search: &mut Search, reader: impl Reader) -> bool {
    let mut comm = [0u64; 2];
    helpers::read_kernel_string(&mut comm, task.pointer().follow(Field::Leader).address_of(Field::Comm));
    if !starts_like_the_wanted(&comm) {
        return false;
    }
    if setting!(name[1]) & !FIRST_SEVEN_BYTES == 0 {
        return true;
    }
    let is_read = search.read_executed_name(task, reader);
    if !starts_like_the_wanted(&search.name) {
        // As after `fexecve`, where the name comes from the file itself.
        let file = task.pointer().follow(Field::Mm).follow(Field::ExeFile);
        search.read_name(file.follow(Field::Dentry).read(Field::DentryName));
        if !starts_like_the_wanted(&search.name) {
            return is_read;
        }
    }
    (0..NAME_BYTES / 8).all(|word| search.name[word] == setting!(name[word]))
}

impl Search {
    /// `visit` says whether a node is the one sought, and gives its parent.
    #[inline(always)]
    fn ascend(&mut self, from: Pointer, most: usize, visit: impl Fn(Pointer) -> (bool, Pointer)) -> bool {
        (self.at, self.found) = (from.0, 0);
        let search = &mut *self;
        repeat(most, move |_| {
            let (found, parent) = visit(Pointer(search.at));
            (search.at, search.found) = (parent.0, found.into());
            if found || parent.is_null() { Flow::Break } else { Flow::Continue }
        });
        self.found != 0
    }

    #[inline(always)]
    fn read_name(&mut self, address: u64) {
        self.name = [0; NAME_BYTES / 8];
        helpers::read_kernel_string(&mut self.name, address);
    }

    /// exec puts the path after the environment, so that it ends one word below the top of the stack (`AT_EXECFN`).
    /// False if that page cannot be read, as in the middle of an exec or an exit.
    #[inline(always)]
    fn read_executed_name(&mut self, task: Task, reader: impl Reader) -> bool {
        let path_start: u64 = task.pointer().follow(Field::Mm).read(Field::EnvironmentEnd);
        let path_end = (path_start | (PAGE_BYTES - 1)).wrapping_sub(7);
        let is_read = reader.read(task, &mut self.path_tail, path_end.wrapping_sub(PATH_TAIL_BYTES as u64));
        self.at = PATH_TAIL_BYTES as u64 - 1;
        let search = &mut *self;
        repeat(PATH_TAIL_BYTES - 1, move |_| {
            let before = helpers::opaque(search.at.wrapping_sub(1) as usize) % PATH_TAIL_BYTES;
            if matches!(search.path_tail[before], 0 | b'/') {
                return Flow::Break;
            }
            search.at = before as u64;
            Flow::Continue
        });
        self.read_name((self.path_tail.as_ptr() as u64).wrapping_add(self.at % PATH_TAIL_BYTES as u64));
        is_read
    }
}
