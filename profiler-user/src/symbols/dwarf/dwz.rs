//! DWARF that `dwz` has split, through addr2line.

use gimli::{DwarfSections, EndianSlice, LittleEndian};

use super::{Reader, SECTIONS, Scope, expanded_size};
use crate::elf::read_section;
use crate::process::Binary;

/// These sections are held in memory.
const MAX_BYTES: usize = 2 << 30;

type Context<'a> = addr2line::Context<EndianSlice<'a, LittleEndian>>;

self_cell::self_cell! {
    pub(super) struct WithSupplement {
        owner: [DwarfSections<Vec<u8>>; 2],
        #[not_covariant]
        dependent: Context,
    }
}

impl WithSupplement {
    pub fn open(holder: &Binary, supplement: &Binary) -> Option<Self> {
        let load = |binary: &Binary| {
            let elf = binary.elf().filter(|elf| expanded_size(elf, &SECTIONS) <= MAX_BYTES)?;
            let needed = |name| SECTIONS.contains(&name).then(|| read_section(&elf, name)).flatten();
            DwarfSections::load(|id| Ok::<_, ()>(needed(id.name()).unwrap_or_default())).ok()
        };
        let shared = Self::try_new([load(holder)?, load(supplement)?], |[own, shared]| {
            Context::from_dwarf(own.borrow_with_sup(Some(shared), |bytes| EndianSlice::new(bytes, LittleEndian)))
        });
        shared.ok()
    }
}

impl Reader for WithSupplement {
    fn scopes(&self, address: u64) -> Option<Vec<Scope>> {
        self.with_dependent(|_, context| {
            let mut found = context.find_frames(address).skip_all_loads().ok()?;
            let mut scopes = Vec::new();
            while let Some(frame) = found.next().ok()? {
                let symbol = frame.function.map(|function| function.name.to_string_lossy()).unwrap_or_default();
                let (file, line) = frame.location.map(|source| (source.file, source.line)).unwrap_or_default();
                scopes.push(Scope { symbol: symbol.into(), file: file.map(String::from), line });
            }
            scopes.reverse();
            Some(scopes)
        })
    }
}
