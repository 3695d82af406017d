//! What a thread waits on: a file, a socket, a lock, a child or a quota, as an id that user space has been told about.
//!
//! It is read from the kernel's own structures during the wait, because descriptors are reused. What is read or written
//! is never looked at. The larger steps are exported functions, which are verified once: they take only numbers, so each
//! finds its `Draft` by its index.

mod draft;
mod files;
mod requests;
mod sets;
mod sockets;

use profiler_common::calls::{self, subject};
use profiler_common::fields::Field;
use profiler_common::records::{id, object};

use self::draft::{Draft, Walk};
pub use self::requests::report_unanswered;
use crate::futex;
use crate::helpers::{self, Flow, mix, repeat};
use crate::scratch::Scratch;
use crate::settings::setting;
use crate::task::{self, Pointer, Reader, Remote, Task};
use crate::thread::Thread;

const MAX_CHILDREN: usize = 64;
const MAX_THREADS: usize = 512;
/// A search looks at one more file for each stretch of this length in the wait, so that it costs about 1% of it.
const NS_PER_FILE: u64 = 1 << 15;
const LEAST_FILES: u64 = 16;

/// The most files of a set that are looked at. A wake-up holds up its CPU meanwhile, and a window's edge does not.
#[derive(Clone, Copy)]
enum Occasion {
    Wake = 256,
    Edge = 65_536,
}

#[inline(always)]
pub fn subject_of(call: u64) -> u8 {
    let index = helpers::opaque(calls::index(call)) % calls::INDICES;
    if call == calls::NONE { subject::NONE } else { setting!(subjects[index]) }
}

/// The longer the wait has lasted, the further a large set of files is searched.
#[inline(always)]
pub fn of_call(task: Task, thread: &Thread, call: u64, length: u64, scratch: &Scratch) -> u64 {
    find(task, thread, call, (length, Occasion::Wake), 0, scratch)
}

/// The same for a wait that is still under way, whose mutex may name its owner.
#[inline(always)]
pub fn of_open_call(task: Task, thread: &Thread, call: u64, length: u64, scratch: &Scratch, reader: Remote) -> u64 {
    // glibc's mutex: the lock word, the count of a recursive one, the owner, the users.
    let mut words = [0u32; 4];
    let is_read = subject_of(call) == subject::FUTEX
        && reader.read(task, bytemuck::bytes_of_mut(&mut words), task.arguments(call)[0]);
    let owner = if is_read && words[3] != 0 { words[2] } else { 0 };
    find(task, thread, call, (length, Occasion::Edge), owner, scratch)
}

#[inline(always)]
fn find(
    task: Task,
    thread: &Thread,
    call: u64,
    (length, occasion): (u64, Occasion),
    owner: u32,
    scratch: &Scratch,
) -> u64 {
    let subject = subject_of(call);
    let Some(draft) = Draft::at(scratch.index).filter(|_| subject != subject::NONE) else { return id::NONE };
    (draft.task, draft.arguments) = (task.pointer().0, task.arguments(call));
    (draft.user_stack_pointer, draft.pid, draft.owner) = (task.user_stack_pointer(), thread.pid, owner);
    if owner != 0 && task::id_seen_by(task.pointer(), task.pointer()) != thread.tid {
        translate_owner(scratch.index);
    }
    find_object(scratch.index, subject.into(), (LEAST_FILES + length / NS_PER_FILE).min(occasion as u64))
}

/// From the target's PID namespace to bprof's.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn translate_owner(index: u64) -> u32 {
    let Some(draft) = Draft::at(index) else { return 0 };
    let threads = Pointer(draft.task).follow(Field::Signal);
    (draft.place, draft.list_head) = (threads.read(Field::Threads), threads.address_of(Field::Threads));
    draft.count = core::mem::take(&mut draft.owner).into();
    repeat(MAX_THREADS, move |_| {
        let thread = Pointer(draft.place).container(Field::ThreadNode);
        if draft.place == draft.list_head {
            return Flow::Break;
        }
        draft.place = thread.read(Field::ThreadNode);
        if u64::from(task::id_seen_by(thread, thread)) != draft.count {
            return Flow::Continue;
        }
        draft.owner = task::visible_id(thread);
        Flow::Break
    });
    0
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn find_object(index: u64, subject: u64, most_files: u64) -> u64 {
    let Some(draft) = Draft::at(index) else { return id::NONE };
    draft.begin();
    match subject as u8 {
        subject::FUTEX => futex(draft),
        subject::CHILD => child(draft),
        subject => {
            draft.file = Pointer(draft.task).file(draft.arguments[0] as u32).0;
            draft.record.is_output = (subject == subject::OUTPUT).into();
            if subject >= subject::POLL {
                sets::choose(index, draft, subject, most_files);
            }
            files::describe_file(index)
        }
    }
}

/// `group` is a `task_group`.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn describe_quota(index: u64, group: u64) -> u64 {
    let Some(draft) = Draft::at(index) else { return id::NONE };
    draft.begin();
    let node = Pointer(group).follow(Field::GroupCgroup).follow(Field::CgroupNode);
    (draft.record.kind, draft.place) = (object::QUOTA, node.0);
    draft.introduce(mix(node.0, node.read(Field::NodeId)), Draft::add_parts::<CgroupPath>)
}

struct CgroupPath;

impl Walk for CgroupPath {
    #[inline(always)]
    fn step(draft: &mut Draft) -> Flow {
        let node = Pointer(draft.place);
        draft.place = node.read(Field::NodeParent);
        if draft.place == 0 { Flow::Break } else { draft.add_part(node.read(Field::NodeName)) }
    }
}

/// A mutex is told from the futexes that threads park on by the value that it waits at: 2 in glibc, Rust and Go, and
/// one with the top bit in musl and for robust mutexes. musl's condition variables wait at 2 too, but on the stack.
#[inline(always)]
fn futex(draft: &mut Draft) -> u64 {
    let [address, operation, value] = draft.arguments;
    let is_contended = value as u32 == 2 || (value as i32) < -1;
    let is_on_stack = futex::is_on_stack(address, draft.user_stack_pointer);
    let is_mutex = futex::locks_with_priority(operation) || futex::waits(operation) && is_contended && !is_on_stack;
    let record = &mut draft.record;
    (record.kind, record.owner) = if is_mutex { (object::MUTEX, draft.owner) } else { (object::CONDITION, 0) };
    (record.number, record.pid) = (address, draft.pid);
    // After an exec the address means something else.
    let program = Pointer(draft.task).follow(Field::Mm).read(Field::StartStack);
    let hash = [record.pid.into(), record.owner.into(), program].into_iter().fold(address, mix);
    draft.introduce(hash, |_| {})
}

/// The child that the call names, or else one that has ended, or else the only one.
#[inline(always)]
fn child(draft: &mut Draft) -> u64 {
    /// `waitid` says with this that its second argument is a PID. No child is process 1.
    const P_PID: u32 = 1;
    let [first, second, _] = draft.arguments;
    draft.wanted_pid = if first as u32 == P_PID { second as u32 } else { first as u32 }.into();
    (draft.place, draft.file, draft.rank) = (Pointer(draft.task).read(Field::Children), 0, 0);
    let walk = &mut *draft;
    repeat(MAX_CHILDREN, move |number| {
        if walk.place == Pointer(walk.task).address_of(Field::Children) {
            return Flow::Break;
        }
        let child = Pointer(walk.place).container(Field::Sibling);
        walk.place = child.read(Field::Sibling);
        let is_named = u64::from(task::id_seen_by(child, Pointer(walk.task))) == walk.wanted_pid;
        if is_named || child.read::<u32>(Field::ExitState) != 0 {
            (walk.file, walk.rank) = (child.0, 1);
        } else if walk.rank == 0 {
            walk.file = if number == 0 { child.0 } else { 0 };
        }
        if is_named { Flow::Break } else { Flow::Continue }
    });
    if draft.file == 0 {
        return id::NONE;
    }
    let (comm, mut name) = (Pointer(draft.file).address_of(Field::Comm), [0u64; 2]);
    helpers::read_kernel_string(&mut name, comm);
    draft.record.kind = object::CHILD;
    draft.introduce(mix(name[0], name[1]), |draft| _ = draft.add_part(comm))
}
