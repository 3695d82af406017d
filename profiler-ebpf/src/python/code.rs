//! Code objects, as ids that user space has been told about. Their names are copied at first sight, because the object
//! or its whole process may be gone a moment later.

use profiler_common::arch::PAGE_BYTES;
use profiler_common::python::CODE_BYTES;
use profiler_common::records::{CopySlot, MAX_LINES_BYTES, MAX_NAME_CHARACTERS, id, role, tag};

use super::{Memory, Walk, member};
use crate::helpers::{self, Flow, mix, repeat};
use crate::ring::{self, Priority};
use crate::stacks::copy;
use crate::task::Reader;

/// Before 3.12, this much of the end of each of its parts tells a code object from the last at its address.
const HASHED_BYTES: usize = 64;
/// No header of a string or of bytes is longer.
const HEADER_BYTES: u64 = 72;
const MAX_PIECES: usize = ((8 * MAX_NAME_CHARACTERS + MAX_LINES_BYTES) / PAGE_BYTES + 3 * 2) as usize;

#[repr(C)]
pub struct Sending {
    /// The next of `Code::parts`, and the end of the one before it.
    part: u64,
    end: u64,
    text: [u64; HASHED_BYTES / 8],
}

impl Walk {
    /// None if there is no code object at this address, or no room in the ring.
    #[inline(always)]
    pub(super) fn identify_code<R: Reader>(
        &mut self,
        address: u64,
        memory: Memory<R>,
        buffer: &mut copy::Buffer,
    ) -> Option<u64> {
        // In a recursion.
        if address == self.code_address {
            return Some(self.code.id);
        }
        self.code_address = address;
        let layout = &self.lesson.layout;
        memory.fill::<{ CODE_BYTES / 8 }>(&mut self.code_words, layout.code_lines + 8, address).then_some(())?;
        let its_type = member(&self.code_words, layout.object_type);
        if its_type != self.code_type {
            (memory.word(its_type, layout.object_type + 24) == layout.code_size.into()).then_some(())?;
            self.code_type = its_type;
        }
        self.code.first_line = member(&self.code_words, layout.code_first_line) as u32;
        self.code.parts[0] = member(&self.code_words, layout.code_name);
        self.code.parts[1] = member(&self.code_words, layout.code_file);
        self.code.parts[2] = member(&self.code_words, layout.code_lines);
        self.code.id = mix(mix(self.salt, address), self.code.first_line.into());
        self.code.id = mix(mix(mix(self.code.id, self.code.parts[0]), self.code.parts[1]), self.code.parts[2]);
        // The allocator gives a new code object the old one's address, and its names theirs.
        if layout.code_version != 0 {
            self.code.id = mix(self.code.id, (member(&self.code_words, layout.code_version) as u32).into());
        } else {
            self.hash_parts(memory);
        }
        self.code.id |= id::HASHED;
        ring::introduce(self.code.id, || self.send_code(memory, buffer)).then_some(self.code.id)
    }

    /// Of each of `Code::parts`: its length and its last bytes.
    #[inline(always)]
    fn hash_parts<R: Reader>(&mut self, memory: Memory<R>) {
        const IS_ASCII: u64 = 1 << 6;
        /// What the header of any other string has more.
        const LONGER_HEADER: u64 = 24;
        repeat(self.code.parts.len(), move |part| {
            let Some(&object) = self.code.parts.get(helpers::opaque(part)) else { return Flow::Break };
            // The length, the hash, and a string's state.
            let (layout, text) = (&self.lesson.layout, &mut self.sending.text);
            memory.fill(text, 24, object.wrapping_add(layout.object_type.into()).wrapping_add(8));
            let (start, bytes) = if part < 2 {
                let longer = LONGER_HEADER * u64::from(text[2] & IS_ASCII == 0);
                (u64::from(layout.string_text) + longer, text[0].wrapping_mul(text[2] >> 2 & 7))
            } else {
                (u64::from(layout.object_type) + 24, text[0])
            };
            // With its final NUL, it is never empty.
            let hashed = bytes.min(HASHED_BYTES as u64 - 1);
            *text = [0; HASHED_BYTES / 8];
            memory.fill(text, hashed as u32 + 1, object.wrapping_add(start).wrapping_add(bytes - hashed));
            self.code.id = text.iter().copied().fold(mix(self.code.id, bytes), mix);
            Flow::Continue
        });
    }

    #[inline(always)]
    fn send_code<R: Reader>(&mut self, memory: Memory<R>, buffer: &mut copy::Buffer) -> bool {
        self.code.slot = CopySlot { role: self.header.slot.role | role::CODE, ..self.header.slot };
        (self.code.tag, self.code.time_ns) = (tag::CODE, self.header.time_ns);
        (self.sending.part, self.sending.end) = (0, 0);
        buffer.begin(self.code.slot, self.code.time_ns, 0);
        let walk = &mut *self;
        repeat(MAX_PIECES, move |_| {
            if buffer.address() >= walk.sending.end {
                let Some(&object) = walk.code.parts.get(helpers::opaque(walk.sending.part as usize)) else {
                    return Flow::Break;
                };
                let length = memory.word(object, walk.lesson.layout.object_type + 8);
                // A character of a name takes up to four bytes.
                let bytes = if walk.sending.part < 2 {
                    4 * length.min(MAX_NAME_CHARACTERS)
                } else {
                    length.min(MAX_LINES_BYTES)
                };
                (walk.sending.part, walk.sending.end) =
                    (walk.sending.part + 1, object.wrapping_add(HEADER_BYTES + bytes));
                buffer.begin(walk.code.slot, walk.code.time_ns, object);
            }
            // User space reads what is missing by itself.
            buffer.send_piece(memory.task, walk.sending.end, memory.reader, Priority::Normal);
            Flow::Continue
        });
        ring::send(&self.code, Priority::Normal)
    }
}
