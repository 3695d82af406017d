//! Maglev's code has no table of positions. What is inlined at a call is known only from how the frame would be taken
//! apart if the code were thrown away during it.

use gimli::Reader;

use super::heap::Heap;
use crate::elf::{Bytes, u32_at};

const TABLE_HEADER_BYTES: u64 = 16;
const MAX_CALLS: u32 = 1 << 18;
/// The first two instructions of a translation each begin a frame of the interpreter.
const FRAMES: u8 = 2;

/// An instruction of a translation, with its first two operands.
type Instruction = (u8, [u64; 2]);

/// What changes from version to version.
#[derive(Clone, Copy)]
pub struct Format {
    /// Where the number of safepoints lies in their table. The sizes of their parts follow it.
    count: u64,
    /// For each instruction of a translation, the number of its operands. The last repeats those of an earlier translation.
    operands: &'static str,
    first_begin: u8,
}

impl Format {
    pub fn of(node: u32) -> Option<Self> {
        let (count, operands, first_begin) = match node {
            22 => (0, "5333213432103311111111111111111101111121", 12),
            23 => (0, "53332134332100331111111111111111111101111121", 14),
            24 => (4, "643321343331003311101111111111111111101111121", 14),
            _ => return None,
        };
        Some(Self { count, operands, first_begin })
    }

    /// Each offset that a call returns to, with the number of its deoptimisation. Thrown away, the code has others.
    pub fn calls(self, heap: &Heap, table: u64) -> Option<Vec<(u32, u32)>> {
        let [count, sizes] = heap.memory.get::<[u32; 2]>(table, self.count).filter(|[count, _]| *count < MAX_CALLS)?;
        let [registers, offset, number] = [1, 4, 7].map(|shift| (sizes >> shift & 7).min(4) as usize);
        let (count, entry_bytes) =
            (if sizes & 1 == 0 { 0 } else { count as usize }, 2 * offset + number + 1 + registers);
        let entries = heap.memory.bytes(table.wrapping_add(TABLE_HEADER_BYTES), count * entry_bytes)?;
        let mut calls = Vec::new();
        for entry in entries.chunks_exact(entry_bytes) {
            let part = |start: usize, bytes: usize| u32_at(&[&entry[start..start + bytes], &[0; 4]].concat(), 0);
            // These two count from 1.
            if let Some(deoptimisation) = part(offset, number)?.checked_sub(1) {
                let offsets = [part(0, offset)?, part(offset + number, offset)?.wrapping_sub(1)];
                calls.extend(offsets.map(|offset| (offset, deoptimisation)));
            }
        }
        calls.sort_unstable();
        Some(calls)
    }

    /// Of each frame in the translation at `start`, outermost first: the index of its function among the literals, and its
    /// offset in that function's bytecode.
    pub fn frames(self, translations: &[u8], start: usize) -> Option<Vec<(u64, u32)>> {
        let (look_back, own) = self.translation(translations.get(start..)?)?;
        let basis = self.translation(translations.get(start.checked_sub(look_back)?..)?)?.1;
        let (repeat, mut all) = (self.operands.len() as u8 - 1, Vec::new());
        for (code, operands) in own {
            match code.checked_sub(repeat) {
                None => all.push((code, operands)),
                Some(0) => all.extend(basis.get(all.len()..)?.get(..operands[0] as usize)?),
                Some(short) => all.extend(basis.get(all.len()..)?.get(..usize::from(short) - 1)?),
            }
        }
        // A sign is the lowest bit.
        let frames = all.into_iter().filter(|(code, _)| *code < FRAMES);
        Some(
            frames
                .map(|(_, [offset, function])| (function >> 1, if offset & 1 == 0 { offset >> 1 } else { 0 } as u32))
                .collect(),
        )
    }

    /// How far back the translation begins that it repeats parts of, and its instructions.
    fn translation(self, bytes: &[u8]) -> Option<(usize, Vec<Instruction>)> {
        let mut bytes = Bytes::new(bytes, gimli::LittleEndian);
        let mut instructions = std::iter::from_fn(|| {
            let (code, mut operands) = (bytes.read_u8().ok()?, [0; 2]);
            for index in 0..self.operands.as_bytes().get(usize::from(code)).map_or(0, |digit| digit - b'0') {
                let operand = bytes.read_uleb128().ok()?;
                operands.get_mut(usize::from(index)).into_iter().for_each(|place| *place = operand);
            }
            Some((code, operands))
        });
        let is_begin = |(code, _): &Instruction| code.wrapping_sub(self.first_begin) < 2;
        let (_, [look_back, _]) = instructions.next().filter(is_begin)?;
        Some((look_back as usize, instructions.take_while(|it| !is_begin(it)).collect()))
    }
}
