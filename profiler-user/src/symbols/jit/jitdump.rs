//! The `jit-PID.dump` that runtimes write (`jitdump-specification.txt` in Linux's perf). It has times and lines.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::listing::Entry;
use crate::elf::{string_at, u32_at, u64_at};
use crate::units::Nanos;

const MAGIC: u32 = 0x4a69_5444;
/// The flag for times that are the CPU's own counter.
const COUNTS_CYCLES: u64 = 1;
/// V8's padding in the header. It adds the size of an ELF header to the addresses of its lines, as `perf inject` wants.
const V8: (u32, u64) = (0xdead_beef, 0x40);
const RECORD_HEADER_BYTES: usize = 16;
const NAME_IN_LOAD: usize = RECORD_HEADER_BYTES + 40;

mod kind {
    pub const LOAD: u32 = 0;
    pub const MOVE: u32 = 1;
    pub const LINES: u32 = 2;
}

type Lines = Arc<[(u64, Arc<str>, u32)]>;

#[derive(Default)]
pub(super) struct Jitdump {
    read: usize,
    /// They come before their code: by its address.
    lines: Option<(u64, Lines)>,
    /// By the code's index, for a move.
    loaded: FxHashMap<u64, (Arc<str>, Lines)>,
}

impl Jitdump {
    /// The entries since the last call. Their own times count where `is_credible`; the others are `seen`.
    pub fn read(&mut self, dump: &[u8], seen: [Nanos; 2], is_credible: impl Fn(Nanos) -> bool) -> Vec<Entry> {
        let mut entries = Vec::new();
        let (Some(MAGIC), Some(header_bytes), Some(flags)) = (u32_at(dump, 0), u32_at(dump, 8), u64_at(dump, 32))
        else {
            return entries;
        };
        let shift = if u32_at(dump, 16) == Some(V8.0) { V8.1 } else { 0 };
        self.read = self.read.max(header_bytes as usize);
        while let Some(record) = dump.get(self.read..).and_then(first_record) {
            self.read += record.len();
            let time = u64_at(record, 8).map(Nanos).filter(|time| flags & COUNTS_CYCLES == 0 && is_credible(*time));
            entries.extend(self.take(record, shift).and_then(|(start, size, (name, lines))| {
                let (appeared, is_dated) = (time.map_or(seen, |time| [time; 2]), time.is_some());
                Some(Entry { addresses: start..start.checked_add(size)?, name, appeared, is_dated, lines })
            }));
        }
        entries
    }

    /// The address, the size and the description of code that the record puts somewhere.
    fn take(&mut self, record: &[u8], shift: u64) -> Option<(u64, u64, (Arc<str>, Lines))> {
        let word = |index: usize| u64_at(record, RECORD_HEADER_BYTES + 8 * index);
        match u32_at(record, 0)? {
            kind::LOAD => {
                let name = string_at(record, NAME_IN_LOAD).filter(|name| !name.is_empty())?;
                let lines = self.lines.take_if(|(address, _)| Some(*address) == word(2)).unwrap_or_default().1;
                let code = (String::from_utf8_lossy(name).into(), lines);
                self.loaded.insert(word(4)?, code.clone());
                Some((word(2)?, word(3)?, code))
            }
            kind::MOVE => Some((word(3)?, word(4)?, self.loaded.get(&word(5)?)?.clone())),
            kind::LINES => {
                let rows = record.get(RECORD_HEADER_BYTES + 16..)?;
                self.lines = Some((word(0)?, lines(rows, word(1)?, word(0)?.wrapping_add(shift))));
                None
            }
            _ => None,
        }
    }
}

/// The PID in the header.
pub(super) fn writer(dump: &[u8]) -> Option<u32> {
    u32_at(dump, 20)
}

/// None until all of it has been written.
fn first_record(rest: &[u8]) -> Option<&[u8]> {
    let stated = u32_at(rest, 4).filter(|size| *size as usize >= RECORD_HEADER_BYTES)? as usize;
    let load_of = |at: usize| u32_at(rest, at + RECORD_HEADER_BYTES).filter(|_| u32_at(rest, at) == Some(kind::LOAD));
    // .NET counts the code of a block of stubs, but leaves it out: the same process's next load comes in its place.
    let code = string_at(rest, NAME_IN_LOAD).map(|name| NAME_IN_LOAD + name.len() + 1);
    rest.get(
        ..code.filter(|code| *code < stated && load_of(0).is_some() && load_of(*code) == load_of(0)).unwrap_or(stated),
    )
}

fn lines(mut rows: &[u8], count: u64, start: u64) -> Lines {
    let mut file: Arc<str> = Arc::default();
    let row = |_| {
        let (address, line, name) = (u64_at(rows, 0)?, u32_at(rows, 8)?, string_at(rows, 16)?);
        rows = rows.get(16 + name.len() + 1..)?;
        // One byte of 0xff means the file of the row before.
        if name != [0xff] && name != file.as_bytes() {
            file = String::from_utf8_lossy(name).into();
        }
        Some((address.saturating_sub(start), file.clone(), line))
    };
    let mut lines: Vec<_> = (0..count).map_while(row).collect();
    lines.sort_by_key(|(offset, ..)| *offset);
    lines.into()
}
