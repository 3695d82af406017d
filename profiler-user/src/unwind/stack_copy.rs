//! A thread's stack, or other memory, as it was when the sample was taken: pieces, maybe with holes between them.

use bytes::Bytes;
use profiler_common::unwind::Memory;

use crate::elf::u64_at;
use crate::units::VirtualAddress;

/// A clone shares the bytes.
#[derive(Clone, Debug, Default)]
pub struct StackCopy {
    /// Ascending by their addresses.
    pieces: Vec<(u64, Bytes)>,
}

/// A copy as the step reads it.
pub struct StackReader<'a> {
    copy: &'a StackCopy,
    /// Set by a read of what was not copied.
    pub(super) missed: bool,
    /// The piece that was last read, with its address.
    piece: (u64, &'a [u8]),
    /// If it is set, it gets the address and the value of each word that is read.
    pub reads: Option<Vec<(u64, u64)>>,
}

impl StackCopy {
    pub fn add(&mut self, VirtualAddress(address): VirtualAddress, bytes: impl Into<Bytes>) {
        self.pieces.insert(self.pieces.partition_point(|(start, _)| *start <= address), (address, bytes.into()));
    }

    pub fn size(&self) -> usize {
        self.pieces.iter().map(|(_, bytes)| bytes.len()).sum()
    }

    /// Up to `length` bytes, as far as there is no hole.
    pub fn read(&self, VirtualAddress(address): VirtualAddress, length: usize) -> Vec<u8> {
        let mut bytes = Vec::new();
        // Pieces may overlap.
        for (start, piece) in &self.pieces {
            let from = address.wrapping_add(bytes.len() as u64).checked_sub(*start);
            let rest = from.and_then(|from| piece.get(from as usize..)).unwrap_or_default();
            bytes.extend(&rest[..rest.len().min(length - bytes.len())]);
        }
        bytes
    }

    /// From `address` to the end of its piece.
    fn bytes_at(&self, address: u64) -> Option<&[u8]> {
        let (start, bytes) = self.piece_at(address)?;
        bytes.get((address - start) as usize..)
    }

    fn piece_at(&self, address: u64) -> Option<(u64, &[u8])> {
        let (start, bytes) = self.pieces[..self.pieces.partition_point(|(start, _)| *start <= address)].last()?;
        Some((*start, bytes))
    }

    fn word_at(&self, address: u64) -> Option<u64> {
        let head = self.bytes_at(address)?;
        u64_at(head, 0).or_else(|| {
            let tail = self.bytes_at(address.checked_add(head.len() as u64)?)?.get(..8 - head.len())?;
            u64_at(&[head, tail].concat(), 0)
        })
    }
}

impl<'a> StackReader<'a> {
    pub fn new(copy: &'a StackCopy) -> Self {
        Self { copy, missed: false, piece: (0, &[]), reads: None }
    }
}

impl Memory for StackReader<'_> {
    fn read(&mut self, address: u64) -> Option<u64> {
        let word = u64_at(self.piece.1, address.wrapping_sub(self.piece.0) as usize).or_else(|| {
            self.piece = self.copy.piece_at(address)?;
            self.copy.word_at(address)
        });
        self.missed |= word.is_none();
        self.reads.iter_mut().for_each(|reads| reads.extend(word.map(|word| (address, word))));
        word
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_may_lie_across_two_pieces_but_not_across_a_hole() {
        let mut copy = StackCopy::default();
        for (address, bytes) in [(104, &[5, 6, 7, 8, 9, 10][..]), (100, &[1, 2, 3, 4]), (111, &[0; 8])] {
            copy.add(VirtualAddress(address), bytes);
        }
        let words = [99, 100, 102, 103, 111, 112].map(|address| copy.word_at(address));
        assert_eq!(words, [None, Some(0x0807_0605_0403_0201), Some(0x0a09_0807_0605_0403), None, Some(0), None]);
    }
}
