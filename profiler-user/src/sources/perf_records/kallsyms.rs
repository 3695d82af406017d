//! Names kernel addresses from `/proc/kallsyms`, where there is no BPF to ask.

use std::fs;
use std::sync::{Arc, LazyLock};

use crate::events::KernelNames;
use crate::symbols::KernelSymbol;
use crate::units::VirtualAddress;
use crate::workers;

/// No function is larger, so an address further from a symbol lies in code that has none.
const MAX_FUNCTION_BYTES: u64 = 1 << 16;

pub struct Kallsyms {
    /// Where the kernel's text began in the recording, if that may have been another boot.
    recorded_start: Option<u64>,
    table: Arc<LazyLock<Table>>,
}

struct Table {
    text: String,
    /// Each address, ascending, and where its line begins in `text`.
    lines: Vec<(u64, usize)>,
    start: u64,
    end: u64,
}

impl Kallsyms {
    pub fn of_running_kernel(recorded_start: Option<u64>) -> Self {
        let read = || Table::parse(fs::read_to_string("/proc/kallsyms").unwrap_or_default());
        Self { recorded_start, table: Arc::new(LazyLock::new(read)) }
    }

    /// The kernel takes some 50 ms to print them.
    pub fn read_ahead(self) -> Self {
        let table = self.table.clone();
        let _ = workers::spawn("bprof-kallsyms", move || _ = LazyLock::force(&table));
        self
    }
}

impl KernelNames for Kallsyms {
    fn symbol_at(&mut self, VirtualAddress(address): VirtualAddress) -> Option<KernelSymbol> {
        self.table.symbol_at(address, self.recorded_start)
    }
}

impl Table {
    fn parse(text: String) -> Self {
        let (mut lines, mut start, mut end, mut offset) = (Vec::new(), 0, 0, 0);
        for line_end in memchr::memchr_iter(b'\n', text.as_bytes()) {
            let line = &text[offset..=line_end];
            // Hidden addresses read as 0.
            if let Some(digits) = memchr::memchr(b' ', line.as_bytes())
                && let Ok(address @ 1..) = u64::from_str_radix(&line[..digits], 16)
            {
                match line.get(digits + 3..) {
                    // perf goes by the second where the kernel does not list the first.
                    Some("_text\n") => start = address,
                    Some("_stext\n") if start == 0 => start = address,
                    Some("_etext\n") => end = address,
                    _ => {}
                }
                lines.push((address, offset));
            }
            offset += line.len();
        }
        // Of several names for one address the kernel prints the first.
        lines.sort_by_key(|(address, _)| *address);
        lines.dedup_by_key(|(address, _)| *address);
        Self { text, lines, start, end }
    }

    /// Each boot moves the kernel as a whole, but puts its modules anywhere.
    fn symbol_at(&self, recorded: u64, recorded_start: Option<u64>) -> Option<KernelSymbol> {
        let moved_by = recorded_start.map_or(0, |start| self.start.wrapping_sub(start));
        let address = Some(recorded.wrapping_add(moved_by));
        let address = address.filter(|address| moved_by == 0 || (self.start..self.end).contains(address))?;
        let (start, offset) = self.lines[self.lines.partition_point(|(start, _)| *start <= address).checked_sub(1)?];
        let mut columns = self.text[offset..].lines().next()?.split_ascii_whitespace().skip(1);
        let (kind, name) = (columns.next()?, columns.next()?);
        let module = columns.next().map(|module| module.trim_matches(['[', ']']).into());
        let is_code = matches!(kind, "t" | "T" | "w" | "W") && name != "_etext";
        (is_code && address - start < MAX_FUNCTION_BYTES).then(|| KernelSymbol { name: name.into(), module })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn after_a_reboot_only_the_kernel_s_own_code_is_named() {
        let table =
            Table::parse("1000 T _text\n1100 t work\n1200 T _etext\n1300 D data\n9000 t submit\t[brd]\n".into());
        let name = |address, start| table.symbol_at(address, Some(start)).map(|found| (found.name, found.module));
        assert_eq!(name(0x9010, 0x1000), Some(("submit".into(), Some("brd".into()))));
        assert_eq!(name(0x1310, 0x1000), None);
        assert_eq!(name(0x3110, 0x3000), Some(("work".into(), None)));
        assert_eq!(name(0xb010, 0x3000), None);
        assert!(
            Table::parse("1000 T _stext\n1100 t work\n1200 T _etext\n".into())
                .symbol_at(0x3110, Some(0x3000))
                .is_some()
        );
        assert_eq!(Table::parse("0000 T _text\n0000 t work\n".into()).symbol_at(0x10, None), None);
    }
}
