//! V8's table from instructions to positions in the source.

use gimli::Reader;

use crate::elf::Bytes;

/// An offset in a script, and which inlining it lies in. Both count from 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Position(pub u64);

impl Position {
    pub fn offset(self) -> Option<u32> {
        // The lowest bit marks a position in V8's own source.
        ((self.0 >> 1) as u32 & 0x3fff_ffff).checked_sub(1).filter(|_| self.0 & 1 == 0)
    }

    pub fn inlining(self) -> Option<usize> {
        usize::from((self.0 >> 31) as u16).checked_sub(1)
    }
}

/// Each entry is two steps from the last. The sign of the first only says whether a statement begins there.
pub fn parse(table: &[u8]) -> Vec<(u32, Position)> {
    let (mut offset, mut position) = (0u32, 0u64);
    let mut table = Bytes::new(table, gimli::LittleEndian);
    let mut zigzag = move || table.read_uleb128().ok();
    let next = || {
        offset = offset.wrapping_add((zigzag()? >> 1) as u32);
        let step = zigzag()?;
        position = position.wrapping_add(step >> 1 ^ (step & 1).wrapping_neg());
        Some((offset, Position(position)))
    };
    std::iter::from_fn(next).collect()
}

/// Of the instruction at this offset.
pub fn at(table: &[(u32, Position)], offset: u64) -> Position {
    table[..table.partition_point(|(start, _)| u64::from(*start) <= offset)].last().map_or(Position(0), |(_, it)| *it)
}
