//! Moves the DWARF of functions that the linker removed out of the way.
//!
//! The linker leaves it at address 0, or at a small offset from there. A position-independent program's code begins a
//! few pages up, so a long function that was removed lies over it.

use std::io;

use gimli::constants::{DW_AT_low_pc, DW_FORM_addr, DW_TAG_subprogram};
use gimli::{AttributeValue, UnitHeader};
use object::{Object, ObjectSection, SectionFlags};

use super::staged::Staged;
use crate::elf::{Bytes, Elf, u64_at};

/// No code lies here, and no length that is added to it overflows.
const FAR_AWAY: u64 = 1 << 62;

/// By the sections, because a segment of code may hold the file's header too.
pub(super) fn first_code(elf: &Elf) -> u64 {
    let is_code = |flags| matches!(flags, SectionFlags::Elf { sh_flags } if sh_flags & u64::from(object::elf::SHF_EXECINSTR) != 0);
    elf.sections().filter(|section| is_code(section.flags())).map(|section| section.address()).min().unwrap_or(0)
}

/// Also those addresses of functions that DWARF 5 keeps in a table of their own. False if nothing was removed.
pub(super) fn hide_lines(dwarf: &Staged, first_code: u64) -> io::Result<bool> {
    /// `DW_LNE_set_address`, which begins each function's lines. With the zeros after it, nothing else looks so.
    const SET_ADDRESS: [u8; 3] = [0, 9, 2];
    let lines = dwarf.section(".debug_line").slice();
    let operands = memchr::memmem::find_iter(lines, &SET_ADDRESS).map(|start| start + SET_ADDRESS.len());
    let removed: Vec<usize> = operands.filter(|at| u64_at(lines, *at).is_some_and(|it| it < first_code)).collect();
    dwarf.patch(".debug_line", &removed, FAR_AWAY)?;

    let (addresses, _) = dwarf.section(".debug_addr").slice().as_chunks::<8>();
    let zeros = addresses.iter().enumerate().filter(|(_, address)| first_code > 0 && **address == [0; 8]);
    dwarf.patch(".debug_addr", &zeros.map(|(index, _)| 8 * index).collect::<Vec<_>>(), FAR_AWAY)?;
    Ok(!removed.is_empty())
}

pub(super) fn hide_functions(staged: &Staged, first_code: u64) -> io::Result<()> {
    let (dwarf, mut removed) = (staged.dwarf(), Vec::new());
    let mut units = dwarf.units();
    while let Ok(Some(unit)) = units.next() {
        // A damaged unit costs only itself.
        let _ = find_removed(&dwarf, &unit, first_code, &mut removed);
    }
    staged.patch(".debug_info", &removed, FAR_AWAY)
}

/// Appends where in the section each removed function has its address.
fn find_removed(
    dwarf: &gimli::Dwarf<Bytes>,
    unit: &UnitHeader<Bytes>,
    first_code: u64,
    into: &mut Vec<usize>,
) -> gimli::Result<()> {
    let abbreviations = dwarf.abbreviations(unit)?;
    let mut entries = unit.entries_raw(&abbreviations, None)?;
    while !entries.is_empty() && unit.address_size() == 8 {
        let Some(abbreviation) = entries.read_abbreviation()? else { continue };
        if abbreviation.tag() != DW_TAG_subprogram {
            entries.skip_attributes(abbreviation.attributes())?;
            continue;
        }
        for specification in abbreviation.attributes() {
            let offset = entries.next_offset().to_debug_info_offset(unit);
            let attribute = entries.read_attribute(*specification)?;
            if (specification.name(), specification.form()) == (DW_AT_low_pc, DW_FORM_addr)
                && matches!(attribute.raw_value(), AttributeValue::Addr(address) if address < first_code)
            {
                into.extend(offset.map(|offset| offset.0));
            }
        }
    }
    Ok(())
}
