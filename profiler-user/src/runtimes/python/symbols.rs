//! Looks up CPython's few symbols. Every file that a target maps is asked, so the answer for the others has to be quick.

use std::ops::Range;

use object::read::elf::{Sym, VersionTable};
use object::{LittleEndian as LE, Object, ObjectSection, ObjectSymbol};

use crate::elf::Elf;
use crate::process::Binary;

pub(super) struct Symbols<'a> {
    elf: Elf<'a>,
    /// The address of the section that holds `_PyRuntime` alone, from 3.10. It survives any stripping.
    section: Option<u64>,
}

impl<'a> Symbols<'a> {
    pub fn of(binary: &'a Binary) -> Option<Self> {
        let elf = binary.elf()?;
        Some(Self { section: elf.section_by_name(".PyRuntime").map(|section| section.address()), elf })
    }

    pub fn runtime(&self) -> Option<u64> {
        self.find("_PyRuntime").map(|runtime| runtime.start).or(self.section)
    }

    pub fn find(&self, name: &str) -> Option<Range<u64>> {
        // A program that CPython was linked into need not export it.
        let unexported = || {
            self.section?;
            let symbol = self.elf.symbols().find(|it| it.is_definition() && it.name_bytes() == Ok(name.as_bytes()))?;
            Some((symbol.address(), symbol.size()))
        };
        let (start, size) = self.exported(name.as_bytes()).or_else(unexported)?;
        Some(start..start.checked_add(size)?)
    }

    fn exported(&self, name: &[u8]) -> Option<(u64, u64)> {
        let (sections, file, symbols) =
            (self.elf.elf_section_table(), self.elf.data(), self.elf.elf_dynamic_symbol_table());
        let found = match sections.gnu_hash(LE, file).ok()? {
            Some((table, _)) => {
                table.find(LE, name, object::elf::gnu_hash(name), None, symbols, &VersionTable::default())?.1
            }
            None => symbols.iter().find(|symbol| symbol.name(LE, symbols.strings()) == Ok(name))?,
        };
        found.is_definition(LE, symbols.strings()).then(|| (found.st_value(LE), found.st_size(LE)))
    }
}
