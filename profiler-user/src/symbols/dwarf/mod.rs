//! From an address to its function, those inlined into it, and their lines. The rest of bprof has this one way in.
//!
//! blazesym reads the DWARF. It does not follow references into the file that `dwz` makes of what several debug
//! files share, as Debian's and Fedora's do, and would lose most inlined functions there: addr2line reads those.

mod contain;
mod dwz;
mod staged;

use object::{Object, ObjectSection};

use self::contain::contained;
use self::dwz::WithSupplement;
use self::staged::Staged;
use super::catalog::Frame;
use super::debug_files::{Search, supplement_link};
use crate::elf::Elf;
use crate::process::Binary;

/// All that it takes to find functions and lines. The locations of variables, often the largest part, are not here.
const SECTIONS: [&str; 10] = [
    ".debug_abbrev",
    ".debug_addr",
    ".debug_aranges",
    ".debug_info",
    ".debug_line",
    ".debug_line_str",
    ".debug_ranges",
    ".debug_rnglists",
    ".debug_str",
    ".debug_str_offsets",
];

pub(super) struct Dwarf(Box<dyn Reader>);

trait Reader {
    /// The real function, then those inlined into it.
    fn scopes(&self, address: u64) -> Option<Vec<Scope>>;
}

/// A function as DWARF states it. Its symbol may be empty.
struct Scope {
    symbol: String,
    file: Option<String>,
    line: Option<u32>,
}

impl Dwarf {
    /// `holder` is the binary itself, or its debug file.
    pub fn open(holder: &Binary, search: &mut Search) -> Option<Self> {
        contained(|| {
            // The files are looked for first, so that a stall in reading the holder is laid to the holder.
            if supplement_link(&holder.elf().filter(has_dwarf)?).is_some() {
                let supplement = search.supplement(holder)?;
                return Some(Self(Box::new(WithSupplement::open(holder, &supplement)?)));
            }
            let with_package = search.package().and_then(|package| Staged::open(holder, Some(&package)).ok());
            Some(Self(Box::new(with_package.or_else(|| Staged::open(holder, None).ok())?)))
        })
    }

    /// The real function, then those inlined into it that have a name.
    pub fn frames(&self, address: u64) -> Option<Vec<Frame>> {
        let scopes = contained(|| self.0.scopes(address))?.into_iter().enumerate();
        let frame = |Scope { symbol, file, line }| Frame::in_source(&symbol, file.unwrap_or_default(), line);
        Some(scopes.filter(|(depth, scope)| *depth == 0 || !scope.symbol.is_empty()).map(|(_, it)| frame(it)).collect())
    }
}

pub(super) fn has_dwarf(elf: &Elf) -> bool {
    elf.section_by_name(".debug_info").and_then(|section| section.file_range()).is_some_and(|(_, size)| size > 0)
}

fn expanded_size(elf: &Elf, sections: &[impl AsRef<str>]) -> usize {
    let size = |name| Some(elf.section_by_name(name)?.compressed_data().ok()?.uncompressed_size as usize);
    sections.iter().filter_map(|name| size(name.as_ref())).fold(0, usize::saturating_add)
}
