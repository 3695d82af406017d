//! Looks a symbol up by its name. Every file that a target maps is asked, so a miss has to be quick.

use std::ops::Range;

use object::LittleEndian as LE;
use object::read::elf::{Sym, VersionTable};

use super::Elf;

/// The addresses of a symbol that the file exports.
pub fn exported(elf: &Elf, name: &str) -> Option<Range<u64>> {
    let (name, symbols) = (name.as_bytes(), elf.elf_dynamic_symbol_table());
    let found = match elf.elf_section_table().gnu_hash(LE, elf.data()).ok()? {
        Some((table, _)) => {
            table.find(LE, name, object::elf::gnu_hash(name), None, symbols, &VersionTable::default())?.1
        }
        None => symbols.iter().find(|symbol| symbol.name(LE, symbols.strings()) == Ok(name))?,
    };
    let start = found.st_value(LE);
    found.is_definition(LE, symbols.strings()).then_some(start..start.checked_add(found.st_size(LE))?)
}
