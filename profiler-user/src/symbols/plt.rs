//! Names for PLT stubs, which have no symbols: a stub is named after the function whose GOT slot it jumps through.

use std::ops::Range;

use object::read::elf::SectionHeader;
use object::{LittleEndian, Object, ObjectSection, SymbolIndex};
use rustc_hash::FxHashMap;

use crate::arch::code;
use crate::elf::Elf;
use crate::process::Binary;

#[derive(Default)]
pub(super) struct Plt {
    /// Each section of stubs, and the size of a stub in it.
    sections: Vec<(Range<u64>, u64)>,
    slots: std::cell::OnceCell<FxHashMap<u64, Callee>>,
}

#[derive(Clone, Copy)]
pub(super) enum Callee {
    /// An entry of `.dynsym`.
    Import(SymbolIndex),
    /// The address of the function that picks an implementation at start-up, and bears its name.
    Resolver(u64),
}

impl Plt {
    pub fn parse(elf: &Elf) -> Self {
        let sections = [".plt", ".plt.sec", ".plt.got", ".iplt"].into_iter().filter_map(|name| {
            let section = elf.section_by_name(name)?;
            let (head, size) =
                code::plt_layout(section.data().ok()?, section.elf_section_header().sh_entsize(LittleEndian));
            Some((section.address().checked_add(head)?..section.address().checked_add(section.size())?, size))
        });
        Self { sections: sections.collect(), ..Self::default() }
    }

    /// The stub that holds `address`.
    pub fn stub(&self, address: u64) -> Option<Range<u64>> {
        let (section, size) = self.sections.iter().find(|(section, _)| section.contains(&address))?;
        let start = address - (address - section.start) % size;
        Some(start..start.saturating_add(*size))
    }

    pub fn callee(&self, binary: &Binary, stub: &Range<u64>) -> Option<Callee> {
        let slot = code::plt_slot(binary.bytes_at(stub.start), stub.start, stub.end)?;
        self.slots.get_or_init(|| binary.elf().map(|elf| slots(&elf)).unwrap_or_default()).get(&slot).copied()
    }
}

fn slots(elf: &Elf) -> FxHashMap<u64, Callee> {
    let tables = [".rela.plt", ".rela.dyn"].into_iter().filter_map(|name| elf.section_by_name(name));
    let tables = tables.filter_map(|section| section.elf_section_header().rela(LittleEndian, elf.data()).ok()?);
    let slots = tables.flat_map(|(relocations, _)| relocations).filter_map(|relocation| {
        let callee = match relocation.r_type(LittleEndian, false) {
            code::RESOLVER_RELOCATION => Callee::Resolver(relocation.r_addend.get(LittleEndian) as u64),
            kind if code::IMPORT_RELOCATIONS.contains(&kind) => {
                Callee::Import(SymbolIndex(relocation.r_sym(LittleEndian, false) as usize))
            }
            _ => return None,
        };
        Some((relocation.r_offset.get(LittleEndian), callee))
    });
    slots.collect()
}
