//! The code symbols of one file, by address.

use std::ops::Range;

use object::elf::{SHF_EXECINSTR, STB_LOCAL, STB_WEAK, STT_FUNC, STT_GNU_IFUNC, STT_NOTYPE};
use object::read::elf::{ElfFile, FileHeader, SectionHeader, Sym};
use object::{LittleEndian as LE, SectionIndex};

use super::string_at;

/// How far back a lookup goes, past aliases and labels, for the symbol that encloses an address.
const MAX_NESTED: usize = 64;

#[derive(Debug, Default)]
pub struct SymbolTable {
    entries: Vec<Entry>,
    /// It has a `.symtab`, which lists the functions that are not exported too.
    pub is_full: bool,
}

#[derive(Debug)]
struct Entry {
    start: u64,
    /// For a symbol without a size, the end of its section.
    end: u64,
    name_in_file: usize,
    sized: bool,
    local: bool,
    is_alias: bool,
    function: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Symbol<'a> {
    pub name: &'a [u8],
    pub addresses: Range<u64>,
    /// False if the symbol states no size, so that `addresses` only runs up to the next one.
    pub sized: bool,
    /// False for a mere label.
    pub function: bool,
}

impl SymbolTable {
    pub fn parse<Header: FileHeader<Endian = LE>>(elf: &ElfFile<Header>) -> Self {
        let sections = elf.elf_section_table();
        let mut entries = Vec::new();
        for table in [elf.elf_symbol_table(), elf.elf_dynamic_symbol_table()] {
            let Ok(strings) = sections.section(table.string_section()) else { continue };
            entries.extend(table.iter().filter_map(|symbol| {
                let section = sections.section(SectionIndex(symbol.st_shndx(LE).into())).ok()?;
                let is_code = section.sh_flags(LE).into() & u64::from(SHF_EXECINSTR) != 0
                    && matches!(symbol.st_type(), STT_FUNC | STT_GNU_IFUNC | STT_NOTYPE);
                let (start, size): (u64, u64) = (symbol.st_value(LE).into(), symbol.st_size(LE).into());
                let (section_start, names): (u64, u64) = (section.sh_addr(LE).into(), strings.sh_offset(LE).into());
                let section_end = section_start.checked_add(section.sh_size(LE).into())?;
                let inside = (section_start..section_end).contains(&start);
                let name_in_file = names.checked_add(symbol.st_name(LE).into())? as usize;
                // Some assemblers mark where code and data begin, with labels such as `$x` and `$d`.
                let is_mark = symbol.st_type() == STT_NOTYPE && elf.data().get(name_in_file) == Some(&b'$');
                (is_code && inside && symbol.st_name(LE) != 0 && !is_mark).then_some(Entry {
                    start,
                    end: if size == 0 { section_end } else { start.checked_add(size)? },
                    name_in_file,
                    sized: size != 0,
                    local: symbol.st_bind() == STB_LOCAL,
                    is_alias: symbol.st_bind() == STB_WEAK || symbol.st_type() == STT_GNU_IFUNC,
                    function: symbol.st_type() != STT_NOTYPE,
                })
            }));
        }
        entries.sort_unstable_by_key(|entry| entry.start);
        Self { entries, is_full: !elf.elf_symbol_table().is_empty() }
    }

    /// The names of all functions that begin at `start`, each with whether it is meant as a second name: a weak
    /// one, or that of an indirect function, which stands at its resolver.
    pub fn aliases<'a>(&self, file: &'a [u8], start: u64) -> impl Iterator<Item = (&'a [u8], bool)> {
        let from = &self.entries[self.entries.partition_point(|entry| entry.start < start)..];
        let aliases =
            from.iter().take(MAX_NESTED).take_while(move |entry| entry.start == start).filter(|entry| entry.function);
        aliases.filter_map(|entry| Some((without_version(string_at(file, entry.name_in_file)?), entry.is_alias)))
    }

    /// The innermost symbol whose size covers `address`, or else one without a size that comes just before it.
    pub fn find<'a>(&self, file: &'a [u8], address: u64) -> Option<Symbol<'a>> {
        let (before, after) = self.entries.split_at(self.entries.partition_point(|entry| entry.start <= address));
        let nearby = || before.iter().rev().take(MAX_NESTED);
        let found = nearby().find(|entry| entry.sized && address < entry.end).or_else(|| {
            let last = before.last().filter(|last| address < last.end)?;
            // A label at or inside a function says nothing of the code after that function.
            nearby().all(|entry| !entry.sized || entry.end <= last.start).then_some(last)
        })?;
        let aliases = nearby().take_while(|it| it.start >= found.start);
        let aliases = aliases.filter(|it| it.start == found.start && it.sized == found.sized && address < it.end);
        let (entry, name) = aliases
            .filter_map(|entry| Some((entry, without_version(string_at(file, entry.name_in_file)?))))
            .filter(|(_, name)| !name.is_empty())
            .min_by_key(|(entry, name)| {
                let underscores = name.iter().take_while(|byte| **byte == b'_').count();
                (!entry.function, underscores, entry.local, name.len(), *name)
            })?;
        let end = after.first().filter(|_| !entry.sized).map_or(entry.end, |next| next.start.min(entry.end));
        Some(Symbol { name, addresses: entry.start..end, sized: entry.sized, function: entry.function })
    }
}

fn without_version(name: &[u8]) -> &[u8] {
    memchr::memchr(b'@', name).map_or(name, |end| &name[..end])
}
