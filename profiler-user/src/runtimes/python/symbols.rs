//! Looks up CPython's few symbols.

use std::ops::Range;

use object::{Object, ObjectSection, ObjectSymbol};

use crate::elf::{Elf, exported};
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
            Some(symbol.address()..symbol.address().checked_add(symbol.size())?)
        };
        exported(&self.elf, name).or_else(unexported)
    }
}
