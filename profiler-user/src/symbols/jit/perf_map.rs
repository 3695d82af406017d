//! The `/tmp/perf-PID.map` that runtimes write: lines of `START SIZE NAME`, in hexadecimal. It has no times, so an
//! entry's time is that of the look at the file that first found it.

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxBuildHasher;

use super::listing::Entry;
use crate::elf::MAX_NAME;
use crate::units::Nanos;

#[derive(Default)]
pub(super) struct PerfMap {
    /// How much has been read, and a hash of the end of that, by which a file that was written anew is told.
    read: usize,
    tail: u64,
    /// When the part that has been read was written.
    written: Nanos,
}

/// The times that go with one look at the file.
pub(super) struct Look {
    pub previous: Nanos,
    /// The file's last write was between these two.
    pub written: [Nanos; 2],
    /// False if the runtime writes all entries at once, whenever it is asked to.
    pub is_log: bool,
}

impl PerfMap {
    pub fn is_unread(&self) -> bool {
        self.read == 0
    }

    /// Passes over all that the file has now.
    pub fn skip(&mut self, map: &[u8]) {
        (self.read, self.tail) = (map.len(), tail_hash(map));
    }

    /// The entries since the last call.
    pub fn read(&mut self, map: &[u8], look: &Look) -> Vec<Entry> {
        let has_grown = map.get(..self.read).is_some_and(|old| tail_hash(old) == self.tail);
        let new = &map[if has_grown { self.read } else { 0 }..];
        // What follows the last newline is still being written.
        let new = &new[..new.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1)];
        let is_log = look.is_log && (has_grown || self.read == 0);
        let earliest = if is_log || self.written == Nanos(0) { look.previous } else { self.written };
        let (appeared, lines) = ([earliest.min(look.written[0]), look.written[1]], Arc::default());
        let entry = |(addresses, name): (Range<u64>, &[u8])| {
            let name = String::from_utf8_lossy(name).into();
            Entry { addresses, name, appeared, is_dated: false, lines: Arc::clone(&lines) }
        };
        let mut entries: Vec<Entry> = new.split(|byte| *byte == b'\n').filter_map(parse_line).map(entry).collect();
        let end = new.as_ptr_range().end.addr() - map.as_ptr().addr();
        // A writer that buffers would have ended within a line.
        if let Some(last) = entries.last_mut().filter(|_| is_log && end == map.len()) {
            last.appeared = look.written;
        }
        self.written = if entries.is_empty() { self.written } else { look.written[1] };
        self.skip(&map[..end]);
        entries
    }
}

fn tail_hash(bytes: &[u8]) -> u64 {
    FxBuildHasher.hash_one(&bytes[bytes.len().saturating_sub(4096)..])
}

fn parse_line(line: &[u8]) -> Option<(Range<u64>, &[u8])> {
    let mut rest = &line[..line.len().min(MAX_NAME)];
    let mut number = || {
        rest = rest.trim_ascii_start();
        let digits = str::from_utf8(rest.split_off(..rest.iter().position(u8::is_ascii_whitespace)?)?).ok()?;
        u64::from_str_radix(digits.strip_prefix("0x").unwrap_or(digits), 16).ok()
    };
    let (start, size) = (number()?, number()?);
    Some((start..start.checked_add(size)?, rest.trim_ascii())).filter(|(_, name)| !name.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bad_lines_are_skipped_and_each_line_is_read_once() {
        let mut file =
            b"1000 100 old\nnonsense\n\n0x1080  0x10 new one\r\nffffffffffffffff 9 wraps\n2000 10\n3000 10 ha".to_vec();
        let (mut map, look) =
            (PerfMap::default(), Look { previous: Nanos(1), written: [Nanos(5), Nanos(6)], is_log: true });
        let mut read = |file: &[u8]| {
            Vec::from_iter(map.read(file, &look).iter().map(|it| format!("{:x?} {}", it.addresses, it.name)))
        };
        assert_eq!(read(&file), ["1000..1100 old", "1080..1090 new one"]);
        file.extend(b"lf\n");
        assert_eq!(read(&file), ["3000..3010 half"]);
        assert_eq!(read(b"10 1 anew\n"), ["10..11 anew"]);
    }
}
