//! CPython's frames. They are on the heap, where no copy of a stack has them, so they are read at once.
//!
//! Only a process that user space has taught is read. Its own thread is not running meanwhile, so its chain of frames
//! stands still.

mod code;
mod frames;
pub mod gil;
mod threads;

use aya_ebpf::btf_maps::{Array, HashMap};
use aya_ebpf::macros::btf_map;
use profiler_common::python::{CODE_BYTES, FRAME_BYTES, Lesson};
use profiler_common::records::{Code, RuntimeFrame, RuntimeStack, tag};
use profiler_common::unwind::MAX_FRAMES;

use crate::helpers;
use crate::maps::{self, ON_DEMAND, SIZED_AT_LOAD};
use crate::ring::{self, Priority};
use crate::scratch::Scratch;
use crate::task::{Current, Reader, Task};

/// By PID. User space takes a lesson back after an exec: by the time of the hook there, it may have given the next one.
/// Until then the old one finds no thread.
#[btf_map]
static LESSONS: HashMap<u32, Lesson, 16_384, ON_DEMAND> = HashMap::new();
/// By `Scratch::index`. A map that allocates on demand cannot wait for memory to be reclaimed, so entries this large
/// would be refused wherever the page cache has filled it.
#[btf_map]
static PYTHON_WALKS: Array<Walk, SIZED_AT_LOAD> = Array::new();

#[repr(C)]
struct Walk {
    header: RuntimeStack,
    /// What is left over is room for the native frames' stack pointers.
    frames: [RuntimeFrame; MAX_FRAMES + MAX_FRAMES / 4 + 1],
    lesson: Lesson,
    hash: u64,
    /// A hash of the process and its generation.
    salt: u64,
    search: threads::Search,
    /// The next frame, and the `_PyCFrame` of its run.
    frame: u64,
    cframe: u64,
    /// The last type that has been found to be that of code objects.
    code_type: u64,
    /// Of `code`.
    code_address: u64,
    frame_words: [u64; FRAME_BYTES / 8],
    code_words: [u64; CODE_BYTES / 8],
    code: Code,
    sending: code::Sending,
}

/// A task's memory.
#[derive(Clone, Copy)]
struct Memory<R> {
    task: Task,
    reader: R,
}

impl<R: Reader> Memory<R> {
    /// 0 if it cannot be read, which ends any list.
    #[inline(always)]
    fn word(self, base: u64, offset: u32) -> u64 {
        let mut word = 0u64;
        self.reader.read(self.task, bytemuck::bytes_of_mut(&mut word), base.wrapping_add(offset.into()));
        word
    }

    /// Fills the first `bytes` of `words`, which are at least one.
    #[inline(always)]
    fn fill<const WORDS: usize>(self, words: &mut [u64; WORDS], bytes: u32, address: u64) -> bool {
        let bytes = helpers::opaque(bytes.wrapping_sub(1) as usize) % (8 * WORDS) + 1;
        self.reader.read(self.task, &mut bytemuck::cast_slice_mut(words)[..bytes], address)
    }
}

/// What lies at this offset in `words`, up to the end of its word.
#[inline(always)]
fn member<const WORDS: usize>(words: &[u64; WORDS], offset: u32) -> u64 {
    words[helpers::opaque(offset as usize / 8) % WORDS] >> (offset % 8 * 8)
}

/// A child runs its parent's program from its first instruction, long before user space hears of it.
#[inline(always)]
pub fn inherit(child: u32, parent: Option<u32>) {
    match parent.and_then(|parent| maps::value(LESSONS.get_ptr_mut(parent))) {
        Some(lesson) => _ = LESSONS.insert(child, &*lesson, 0),
        None => _ = LESSONS.remove(child),
    }
}

/// As `walk`, for the running task. An exported function is verified once, and not again for each way that leads to it.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn walk_python(index: u64) -> u64 {
    Scratch::at(index).map_or(0, |scratch| walk(Task::current(), scratch, Current))
}

/// Reads the frames of the stack that has been begun in `scratch`. Gives their hash, or 0 if the process is not taught.
#[inline(always)]
pub fn walk(task: Task, scratch: &mut Scratch, reader: impl Reader) -> u64 {
    let stack = &scratch.user.stack.header;
    let Some(lesson) = maps::value(LESSONS.get_ptr_mut(stack.pid)) else { return 0 };
    let Some(walk) = maps::value(PYTHON_WALKS.get_ptr_mut(scratch.index as u32)) else { return 0 };
    // An assignment would go by way of the program's stack.
    helpers::read_kernel_into(bytemuck::bytes_of_mut(&mut walk.lesson), core::ptr::from_mut(lesson) as u64);
    (walk.salt, walk.hash) = (stack.id, 0);
    (walk.header.slot, walk.header.time_ns, walk.header.depth) = (stack.slot, stack.time_ns, 0);
    walk.code.pid = stack.pid;

    let memory = Memory { task, reader };
    walk.find_thread(memory);
    scratch.user.gil = walk.gil(memory);
    walk.climb(memory, &mut scratch.user);
    helpers::mix(walk.hash, walk.header.ending.into()) | 1
}

/// Sends what `walk` found, with the stack pointers of the native frames. 0 if the ring has no room.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn send_python(index: u64) -> u64 {
    let Some(scratch) = Scratch::at(index) else { return 0 };
    let Some(walk) = maps::value(PYTHON_WALKS.get_ptr_mut(index as u32)) else { return 0 };
    let depth = helpers::opaque(walk.header.depth as usize);
    let native_depth = helpers::opaque(scratch.user.stack.header.depth as usize);
    if depth > MAX_FRAMES || native_depth > MAX_FRAMES {
        return 0;
    }
    let room = &mut bytemuck::cast_slice_mut(&mut walk.frames[depth..depth + MAX_FRAMES / 4])[..4 * native_depth];
    helpers::read_kernel_into(room, scratch.user.stack.pointers.as_ptr() as u64);
    walk.header.tag = tag::RUNTIME_STACK;
    let bytes = size_of::<RuntimeStack>() + size_of::<RuntimeFrame>() * depth + 4 * native_depth;
    ring::send_part(walk, bytes, Priority::Normal, false).into()
}
