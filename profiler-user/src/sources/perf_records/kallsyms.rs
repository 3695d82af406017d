//! Names kernel addresses from `/proc/kallsyms`, where there is no BPF to ask.

use std::cell::OnceCell;
use std::fs;

use crate::events::KernelNames;
use crate::symbols::KernelSymbol;
use crate::units::VirtualAddress;

/// No function is larger, so an address further from a symbol lies in code that has none.
const MAX_FUNCTION_BYTES: u64 = 1 << 16;

pub struct Kallsyms {
    /// Where the kernel's text began in the recording, if that may have been another boot.
    recorded_start: Option<u64>,
    table: OnceCell<Table>,
}

struct Table {
    /// By address. Data has no name.
    symbols: Vec<(u64, Option<KernelSymbol>)>,
    start: u64,
    end: u64,
}

impl Kallsyms {
    pub fn of_running_kernel(recorded_start: Option<u64>) -> Self {
        Self { recorded_start, table: OnceCell::new() }
    }
}

impl KernelNames for Kallsyms {
    fn symbol_at(&mut self, VirtualAddress(address): VirtualAddress) -> Option<KernelSymbol> {
        let read = || Table::parse(&fs::read_to_string("/proc/kallsyms").unwrap_or_default());
        self.table.get_or_init(read).symbol_at(address, self.recorded_start)
    }
}

impl Table {
    fn parse(text: &str) -> Self {
        let mut table = Self { symbols: Vec::new(), start: 0, end: 0 };
        for line in text.lines() {
            let mut columns = line.split_ascii_whitespace();
            let (Some(address), Some(kind), Some(name)) = (columns.next(), columns.next(), columns.next()) else {
                continue;
            };
            // Hidden addresses read as 0.
            let Ok(address @ 1..) = u64::from_str_radix(address, 16) else { continue };
            match name {
                "_text" => table.start = address,
                "_etext" => table.end = address,
                _ => {}
            }
            let module = columns.next().map(|module| module.trim_matches(['[', ']']).into());
            let is_code = matches!(kind, "t" | "T" | "w" | "W") && name != "_etext";
            table.symbols.push((address, is_code.then(|| KernelSymbol { name: name.into(), module })));
        }
        // Of several names for one address the kernel prints the first.
        table.symbols.sort_by_key(|(address, _)| *address);
        table.symbols.dedup_by_key(|(address, _)| *address);
        table
    }

    /// Each boot moves the kernel as a whole, but puts its modules anywhere.
    fn symbol_at(&self, recorded: u64, recorded_start: Option<u64>) -> Option<KernelSymbol> {
        let moved_by = recorded_start.map_or(0, |start| self.start.wrapping_sub(start));
        let address = Some(recorded.wrapping_add(moved_by));
        let address = address.filter(|address| moved_by == 0 || (self.start..self.end).contains(address))?;
        let (start, symbol) =
            &self.symbols[self.symbols.partition_point(|(start, _)| *start <= address).checked_sub(1)?];
        symbol.clone().filter(|_| address - start < MAX_FUNCTION_BYTES)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn after_a_reboot_only_the_kernel_s_own_code_is_named() {
        let table = Table::parse("1000 T _text\n1100 t work\n1200 T _etext\n1300 D data\n9000 t submit\t[brd]\n");
        let name = |address, start| table.symbol_at(address, Some(start)).map(|found| (found.name, found.module));
        assert_eq!(name(0x9010, 0x1000), Some(("submit".into(), Some("brd".into()))));
        assert_eq!(name(0x1310, 0x1000), None);
        assert_eq!(name(0x3110, 0x3000), Some(("work".into(), None)));
        assert_eq!(name(0xb010, 0x3000), None);
        assert_eq!(Table::parse("0000 T _text\n0000 t work\n").symbol_at(0x10, None), None);
    }
}
