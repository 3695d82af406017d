//! A file as the loader sees it: by its program headers, which hold even where the section table is gone.

use std::ops::Range;

use object::LittleEndian as LE;
use object::elf::{FileHeader32, FileHeader64, PF_W, PF_X, PT_GNU_EH_FRAME, PT_LOAD};
use object::read::elf::{FileHeader, ProgramHeader};
use profiler_common::arch::LARGEST_PAGE_BYTES;

use crate::units::{ElfAddress, FileOffset};

/// Linkers write fewer than ten, and every lookup walks them.
const MAX_SEGMENTS: usize = 64;

#[derive(Debug, Default)]
pub struct Segments {
    loaded: Vec<Segment>,
    /// The writable ones, with the zeros that the file does not hold.
    data: Vec<Range<u64>>,
    /// The processor that it is for, as its header numbers them.
    pub machine: u16,
    pub entry: u64,
    pub eh_frame_hdr: Option<u64>,
}

#[derive(Debug)]
struct Segment {
    addresses: Range<u64>,
    offset: u64,
    executable: bool,
}

impl Segments {
    /// Empty unless `file` is a little-endian ELF file.
    pub fn parse(file: &[u8]) -> Self {
        Self::parse_as::<FileHeader64<LE>>(file)
            .or_else(|| Self::parse_as::<FileHeader32<LE>>(file))
            .unwrap_or_default()
    }

    fn parse_as<Header: FileHeader<Endian = LE>>(file: &[u8]) -> Option<Self> {
        let header = Header::parse(file).ok()?;
        let headers = header.program_headers(LE, file).unwrap_or_default();
        let of_type = |wanted| headers.iter().filter(move |header| header.p_type(LE) == wanted);
        let loaded = of_type(PT_LOAD).take(MAX_SEGMENTS).map(|header| {
            let start: u64 = header.p_vaddr(LE).into();
            Segment {
                addresses: start..start.saturating_add(header.p_filesz(LE).into()),
                offset: header.p_offset(LE).into(),
                executable: header.p_flags(LE) & PF_X != 0,
            }
        });
        let data =
            of_type(PT_LOAD).take(MAX_SEGMENTS).filter(|it| it.p_flags(LE) & (PF_W | PF_X) == PF_W).map(|header| {
                let start: u64 = header.p_vaddr(LE).into();
                start..start.saturating_add(header.p_memsz(LE).into())
            });
        Some(Self {
            data: data.collect(),
            loaded: loaded.collect(),
            machine: header.e_machine(LE),
            entry: header.e_entry(LE).into(),
            eh_frame_hdr: of_type(PT_GNU_EH_FRAME).next().map(|header| header.p_vaddr(LE).into()),
        })
    }

    /// The address of the start of an executable mapping of `length` bytes at `offset` in the file.
    pub fn address_of_mapping(&self, FileOffset(offset): FileOffset, length: u64) -> Option<ElfAddress> {
        // With lld and mold, a page of the file belongs to several segments, at different addresses.
        let segment = self.loaded.iter().find(|segment| {
            let end = segment.offset.saturating_add(segment.addresses.end - segment.addresses.start);
            segment.executable && segment.offset < offset.saturating_add(length) && offset < end
        })?;
        Some(ElfAddress(segment.addresses.start.wrapping_sub(segment.offset).wrapping_add(offset)))
    }

    /// Each address that a mapping of any segment at this offset can have.
    pub fn addresses_at(&self, FileOffset(offset): FileOffset) -> impl Iterator<Item = ElfAddress> {
        let holds = move |segment: &&Segment| {
            let end = segment.offset.saturating_add(segment.addresses.end - segment.addresses.start);
            (segment.offset & !(LARGEST_PAGE_BYTES - 1)..end).contains(&offset)
        };
        let address = move |it: &Segment| ElfAddress(it.addresses.start.wrapping_sub(it.offset).wrapping_add(offset));
        self.loaded.iter().filter(holds).map(address)
    }

    /// The bytes from `address` to the end of its segment.
    pub fn bytes_at<'a>(&self, file: &'a [u8], address: u64) -> &'a [u8] {
        let bytes = || {
            let segment = self.loaded.iter().find(|segment| segment.addresses.contains(&address))?;
            let rest = file.get(segment.offset.checked_add(address - segment.addresses.start)? as usize..)?;
            Some(&rest[..rest.len().min((segment.addresses.end - address) as usize)])
        };
        bytes().unwrap_or_default()
    }

    pub fn code(&self) -> impl Iterator<Item = &Range<u64>> {
        self.loaded.iter().filter(|segment| segment.executable).map(|segment| &segment.addresses)
    }

    pub fn is_data(&self, address: u64) -> bool {
        self.data.iter().any(|data| data.contains(&address))
    }

    pub fn is_code(&self, address: u64) -> bool {
        self.code().any(|code| code.contains(&address))
    }
}
