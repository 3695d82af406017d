//! Finds a thread's `PyThreadState`: the one whose `thread_id`, a `pthread_t`, is the task's thread pointer. CPython's
//! own thread-local is no use, because it is null whenever the thread has let go of the GIL.

use aya_ebpf::btf_maps::Array;
use aya_ebpf::macros::btf_map;

use super::{Memory, Walk};
use crate::helpers::{Flow, repeat};
use crate::maps;
use crate::task::Reader;

const MAX_THREADS: usize = 8192;
const REMEMBERED: usize = 2 * MAX_THREADS;
const PAGE_BITS: u32 = 12;

/// Each state that a search has passed, so that the next thread needs none: a check, and its address.
#[btf_map]
static PYTHON_THREADS: Array<[u64; 2], REMEMBERED> = Array::new();

#[repr(C)]
pub struct Search {
    thread_pointer: u64,
    interpreter: u64,
    state: u64,
    next_state: u64,
}

/// The place for the state of the thread with this pointer, and the check for it. Threads' stacks lie an odd number of
/// pages apart, so those of one process seldom share a place.
#[inline(always)]
fn place_of(thread_pointer: u64, salt: u64) -> Option<(&'static mut [u64; 2], u64)> {
    let index = (thread_pointer >> PAGE_BITS).wrapping_add(salt) as u32 % REMEMBERED as u32;
    Some((maps::value(PYTHON_THREADS.get_ptr_mut(index))?, thread_pointer ^ salt))
}

impl Walk {
    /// Sets `frame`, which is 0 if the thread is running no Python.
    #[inline(always)]
    pub(super) fn find_thread<R: Reader>(&mut self, memory: Memory<R>) {
        let (layout, search) = (&self.lesson.layout, &mut self.search);
        self.frame = 0;
        search.thread_pointer = memory.task.pointer().thread_pointer();
        let Some((known, check)) = place_of(search.thread_pointer, self.salt) else { return };
        search.interpreter = memory.word(self.lesson.runtime, layout.runtime_interpreters);
        search.next_state = memory.word(search.interpreter, layout.interpreter_threads);
        // A thread has a state in each interpreter that it has entered, and the newest interpreter comes first.
        let is_alone = memory.word(search.interpreter, layout.interpreter_next) == 0;
        search.state = if is_alone && known[0] == check { known[1] } else { 0 };
        repeat(MAX_THREADS, move |_| self.try_state(memory));
    }

    #[inline(always)]
    fn try_state<R: Reader>(&mut self, memory: Memory<R>) -> Flow {
        let (layout, search) = (&self.lesson.layout, &mut self.search);
        // A read that fails is slow.
        let thread_pointer = if search.state == 0 { 1 } else { memory.word(search.state, layout.thread_id) };
        if let Some((place, check)) = place_of(thread_pointer, self.salt) {
            *place = [check, search.state];
        }
        if thread_pointer == search.thread_pointer {
            self.cframe = match layout.thread_cframe {
                0 => search.state,
                offset => memory.word(search.state, offset),
            };
            self.frame = memory.word(self.cframe, layout.thread_frame);
            if layout.thread_base_frame != 0 && self.frame == memory.word(search.state, layout.thread_base_frame) {
                self.frame = 0;
            }
            // One without frames may have been freed, or be a new thread's that still has its creator's id.
            if self.frame != 0 {
                return Flow::Break;
            }
        }
        search.state = search.next_state;
        if search.state != 0 {
            search.next_state = memory.word(search.state, layout.thread_next);
            return Flow::Continue;
        }
        let next = memory.word(search.interpreter, layout.interpreter_next);
        if next == 0 {
            return Flow::Break;
        }
        (search.interpreter, search.next_state) = (next, memory.word(next, layout.interpreter_threads));
        Flow::Continue
    }

    /// The address of `last_holder` in the thread's GIL; in that of the main interpreter, if it is running no Python.
    #[inline(always)]
    pub(super) fn gil<R: Reader>(&self, memory: Memory<R>) -> u64 {
        let gil = match self.lesson.layout.runtime_gil {
            0 => memory.word(self.search.interpreter, self.lesson.layout.interpreter_gil),
            offset => self.lesson.runtime.wrapping_add(offset.into()),
        };
        gil.wrapping_add(self.lesson.layout.gil_holder.into())
    }
}
