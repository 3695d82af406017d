//! A thread's stack as it was when the sample was taken: pieces of memory, maybe with holes between them.

use std::ops::Range;

use profiler_common::unwind::Memory;

use crate::elf::u64_at;
use crate::units::VirtualAddress;

#[derive(Clone, Debug, Default)]
pub struct StackCopy {
    bytes: Vec<u8>,
    /// Each piece's address, and its range in `bytes`.
    pieces: Vec<(u64, Range<usize>)>,
}

/// A copy as the step reads it.
pub(super) struct StackReader<'a> {
    pub copy: &'a StackCopy,
    /// Set by a read of what was not copied.
    pub missed: bool,
}

impl StackCopy {
    pub fn add(&mut self, VirtualAddress(address): VirtualAddress, bytes: &[u8]) {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(bytes);
        match self.pieces.last_mut() {
            Some((last, part)) if last.wrapping_add(part.len() as u64) == address => part.end = self.bytes.len(),
            _ => self.pieces.push((address, start..self.bytes.len())),
        }
    }

    pub fn size(&self) -> usize {
        self.bytes.capacity()
    }
}

impl Memory for StackReader<'_> {
    fn read(&mut self, address: u64) -> Option<u64> {
        let in_piece = |(start, part): &(u64, Range<usize>)| {
            u64_at(&self.copy.bytes[part.clone()], address.checked_sub(*start)? as usize)
        };
        let word = self.copy.pieces.iter().find_map(in_piece);
        self.missed |= word.is_none();
        word
    }
}
