//! The running task's stack, word by word.

use profiler_common::unwind::Memory;

use crate::helpers;

/// One read of 1 KiB costs little more than one of a word, and serves several frames.
#[repr(C)]
pub struct StackWindow {
    start: u64,
    words: [u64; Self::BYTES as usize / 8],
}

impl StackWindow {
    const BYTES: u64 = 1024;
    const EMPTY: u64 = 1;

    #[inline(always)]
    pub fn clear(&mut self) {
        self.start = Self::EMPTY;
    }
}

impl Memory for StackWindow {
    #[inline(always)]
    fn read(&mut self, address: u64) -> Option<u64> {
        // An unaligned address gives a start that no window has, and is left to user space.
        let start = address & !(Self::BYTES - 8);
        if start != self.start {
            let is_read =
                start.is_multiple_of(8) && helpers::read_user_into(bytemuck::bytes_of_mut(&mut self.words), start);
            self.start = if is_read { start } else { Self::EMPTY };
            if !is_read {
                return None;
            }
        }
        Some(self.words[helpers::opaque(address as usize / 8) % (Self::BYTES as usize / 8)])
    }
}
