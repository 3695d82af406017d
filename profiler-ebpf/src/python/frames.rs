//! Follows a thread's chain of frames outwards.

use profiler_common::python::runs;
use profiler_common::records::{RuntimeFrame, runtime_ending};
use profiler_common::unwind::MAX_FRAMES;

use super::{Memory, Walk, member};
use crate::helpers::{self, Flow, mix, repeat};
use crate::stacks::user;
use crate::task::Reader;

/// `_PyCFrame.previous`, in 3.11.
const CFRAME_PREVIOUS: u32 = 16;
/// The low bits of a reference say how it is counted, from 3.14.
const TAG_BITS: u64 = 7;

impl Walk {
    #[inline(always)]
    pub(super) fn climb<R: Reader>(&mut self, memory: Memory<R>, native: &mut user::Walk) {
        // Nothing lies at an odd address.
        (self.header.ending, self.code_type, self.code_address) = (runtime_ending::TOO_DEEP, 1, 1);
        // Each frame may have a shim.
        repeat(2 * MAX_FRAMES + 2, move |_| match self.step(memory, native) {
            Ok(()) => Flow::Continue,
            Err(ending) => {
                self.header.ending = ending;
                Flow::Break
            }
        });
    }

    /// The error is a `runtime_ending`.
    #[inline(always)]
    fn step<R: Reader>(&mut self, memory: Memory<R>, native: &mut user::Walk) -> Result<(), u32> {
        let frame = self.frame;
        if frame == 0 {
            // For an instruction or two, a generator is the current frame and has no caller.
            let is_whole = self.lesson.layout.runs == runs::OF_ONE || self.open_run().is_none();
            return Err(if is_whole { runtime_ending::WHOLE } else { runtime_ending::UNREADABLE });
        }
        if !memory.fill(&mut self.frame_words, self.lesson.layout.frame_bytes, frame) {
            return Err(runtime_ending::UNREADABLE);
        }
        self.frame = member(&self.frame_words, self.lesson.layout.frame_previous);
        let mark = member(&self.frame_words, self.lesson.layout.frame_mark) as u8;
        if self.lesson.layout.runs == runs::SHIMMED && mark >= runs::SHIM_OWNER {
            self.end_run(frame, native);
            return Ok(());
        }

        let address = member(&self.frame_words, self.lesson.layout.frame_code) & !TAG_BITS;
        let code = self.identify_code(address, memory, &mut native.buffer).ok_or(runtime_ending::UNREADABLE)?;
        let position = self.position(address, memory);
        let depth = helpers::opaque(self.header.depth as usize);
        if depth >= MAX_FRAMES {
            return Err(runtime_ending::TOO_DEEP);
        }
        self.frames[depth] = RuntimeFrame { code, position, marker: 0 };
        self.header.depth += 1;
        self.hash = mix(mix(self.hash, code), position.into());

        if self.lesson.layout.runs == runs::FLAGGED
            && member(&self.frame_words, self.lesson.layout.frame_mark) as u8 != 0
        {
            self.end_run(self.cframe, native);
            self.cframe = memory.word(self.cframe, CFRAME_PREVIOUS);
        }
        Ok(())
    }

    /// Of the instruction in the code at this address.
    #[inline(always)]
    fn position<R: Reader>(&self, code: u64, memory: Memory<R>) -> u32 {
        let layout = &self.lesson.layout;
        let start = if layout.runs == runs::OF_ONE {
            0
        } else if layout.frame_copy == 0 {
            code.wrapping_add(layout.code_size.into())
        } else {
            // The array of copies begins with its length.
            let copy = member(&self.frame_words, layout.frame_copy) as u32;
            memory.word(memory.word(code, layout.code_copies), copy.wrapping_add(1).wrapping_mul(8))
        };
        member(&self.frame_words, layout.frame_instruction).wrapping_sub(start) as u32
    }

    /// The last frame, unless it ends a run already.
    #[inline(always)]
    fn open_run(&mut self) -> Option<&mut RuntimeFrame> {
        self.frames.get_mut(helpers::opaque((self.header.depth as usize).wrapping_sub(1))).filter(|it| it.marker == 0)
    }

    #[inline(always)]
    fn end_run(&mut self, marker: u64, native: &user::Walk) {
        if let Some(last) = self.open_run() {
            last.marker = marker as u32 | 1;
            // Threads with equal stacks at other addresses share the id.
            self.hash = mix(self.hash, marker.wrapping_sub(native.stack.header.registers.sp()));
        }
    }
}
