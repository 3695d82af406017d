//! Finds the DWARF call frame information for an address, in `.eh_frame` or `.debug_frame`.

use std::ops::Range;

use gimli::{BaseAddresses, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, LittleEndian, UnwindContext, UnwindSection};
use object::{Object, ObjectSection};
use profiler_common::arch::Rule;

use super::expression::Computed;
use crate::arch::{DWARF_VENDOR, Span, row};
use crate::elf::{Bytes, Elf, Segments, read_section, u32_at};

type Fde<'a> = gimli::FrameDescriptionEntry<Bytes<'a>>;

/// Real ones have a few dozen bytes, and each is read again for every function that shares it.
const MAX_CIE_SIZE: usize = 1024;

#[derive(Debug)]
pub(super) struct Cfi {
    section: Section,
    index: Index,
}

#[derive(Debug)]
enum Section {
    EhFrame { address: u64 },
    DebugFrame(Vec<u8>),
}

#[derive(Debug)]
enum Index {
    /// The linker's sorted table in `.eh_frame_hdr`, used in place.
    Linked { header: u64, count: usize },
    /// Each function's start, and the offset of its entry.
    Built(Vec<(u64, usize)>),
}

impl Cfi {
    pub fn eh_frame(file: &[u8], segments: &Segments) -> Option<Self> {
        Self::with_linked_index(file, segments).or_else(|| {
            let elf = Elf::parse(file).ok()?;
            let section = elf.section_by_name(".eh_frame")?;
            let bases = BaseAddresses::default().set_eh_frame(section.address());
            let index = build_index(&EhFrame::new(section.data().ok()?, LittleEndian), &bases, segments);
            Some(Self { section: Section::EhFrame { address: section.address() }, index })
        })
    }

    pub fn debug_frame(elf: &Elf, segments: &Segments) -> Option<Self> {
        let bytes = read_section(elf, ".debug_frame")?;
        let index = build_index(&debug_frame_in(&bytes), &BaseAddresses::default(), segments);
        Some(Self { section: Section::DebugFrame(bytes), index })
    }

    fn with_linked_index(file: &[u8], segments: &Segments) -> Option<Self> {
        let header = segments.eh_frame_hdr?;
        let bytes = segments.bytes_at(file, header);
        // Every linker writes these encodings: a 4-byte pointer and count, then pairs of offsets from the header.
        if !bytes.starts_with(&[1, 0x1b, 0x03, 0x3b]) {
            return None;
        }
        let bases = BaseAddresses::default().set_eh_frame_hdr(header);
        let address = EhFrameHdr::new(bytes, LittleEndian).parse(&bases, 8).ok()?.eh_frame_ptr().direct().ok()?;
        let count = u32_at(bytes, 8)? as usize;
        (count > 0 && 12 + count * 8 <= bytes.len())
            .then_some(Self { section: Section::EhFrame { address }, index: Index::Linked { header, count } })
    }

    /// The addresses of the last function that starts at or before `address`. It may end before it, too.
    pub fn function_before(&self, file: &[u8], segments: &Segments, address: u64) -> Option<Range<u64>> {
        let (_, offset) = self.entries_from(file, segments, address).next()?;
        let fde = match &self.section {
            Section::EhFrame { address } => {
                let (section, bases) = eh_frame_at(file, segments, *address);
                parse_fde(&section, &bases, offset)
            }
            Section::DebugFrame(bytes) => parse_fde(&debug_frame_in(bytes), &BaseAddresses::default(), offset),
        }?;
        (fde.initial_address() <= address).then(|| fde.initial_address()..fde.end_address())
    }

    /// Appends the rules that touch `range`.
    pub fn spans(&self, file: &[u8], segments: &Segments, range: &Range<u64>, spans: &mut Vec<Span>) {
        let entries = self.entries_from(file, segments, range.start).take_while(|(start, _)| *start < range.end);
        match &self.section {
            Section::EhFrame { address } => {
                let (section, bases) = eh_frame_at(file, segments, *address);
                append_spans(&section, &bases, entries, range, spans);
            }
            Section::DebugFrame(bytes) => {
                append_spans(&debug_frame_in(bytes), &BaseAddresses::default(), entries, range, spans);
            }
        }
    }

    /// The row at `address`, if its CFA is an expression.
    pub fn computed(&self, file: &[u8], segments: &Segments, address: u64) -> Option<Computed> {
        let (_, offset) = self.entries_from(file, segments, address).next()?;
        match &self.section {
            Section::EhFrame { address: section } => {
                let (section, bases) = eh_frame_at(file, segments, *section);
                computed_in(&section, &bases, offset, address)
            }
            Section::DebugFrame(bytes) => {
                computed_in(&debug_frame_in(bytes), &BaseAddresses::default(), offset, address)
            }
        }
    }

    /// The index, from the last function that starts at or before `address`.
    fn entries_from<'a>(
        &'a self,
        file: &'a [u8],
        segments: &Segments,
        address: u64,
    ) -> Box<dyn Iterator<Item = (u64, usize)> + 'a> {
        match (&self.index, &self.section) {
            (&Index::Linked { header, count }, &Section::EhFrame { address: section }) => {
                let (words, _) = segments.bytes_at(file, header)[12..].as_chunks::<4>();
                let pairs = &words.as_chunks::<2>().0[..count];
                let pointer = move |word| header.wrapping_add_signed(i32::from_le_bytes(word).into());
                let first = pairs.partition_point(|[start, _]| pointer(*start) <= address).saturating_sub(1);
                let decode =
                    move |&[start, fde]: &[[u8; 4]; 2]| (pointer(start), pointer(fde).wrapping_sub(section) as usize);
                Box::new(pairs[first..].iter().map(decode))
            }
            (Index::Built(entries), _) => {
                let first = entries.partition_point(|(start, _)| *start <= address).saturating_sub(1);
                Box::new(entries[first..].iter().copied())
            }
            (Index::Linked { .. }, Section::DebugFrame(_)) => Box::new(std::iter::empty()),
        }
    }
}

fn eh_frame_at<'a>(file: &'a [u8], segments: &Segments, address: u64) -> (EhFrame<Bytes<'a>>, BaseAddresses) {
    let mut section = EhFrame::new(segments.bytes_at(file, address), LittleEndian);
    section.set_vendor(DWARF_VENDOR);
    (section, BaseAddresses::default().set_eh_frame(address))
}

fn debug_frame_in(bytes: &[u8]) -> DebugFrame<Bytes<'_>> {
    let mut section = DebugFrame::new(bytes, LittleEndian);
    section.set_vendor(DWARF_VENDOR);
    section
}

trait Frames<'a>: UnwindSection<Bytes<'a>> + gimli::Section<Bytes<'a>> {
    /// It is parsed again for each FDE, so its length is checked first.
    fn small_cie(
        &self,
        bases: &BaseAddresses,
        offset: Self::Offset,
    ) -> gimli::Result<gimli::CommonInformationEntry<Bytes<'a>>> {
        let length = self.reader().slice().get(gimli::UnwindOffset::into(offset)..).and_then(<[u8]>::first_chunk);
        match length.map(|length| u32::from_le_bytes(*length) as usize) {
            Some(..=MAX_CIE_SIZE) => self.cie_from_offset(bases, offset),
            _ => Err(gimli::Error::UnsupportedOffset),
        }
    }
}

impl<'a> Frames<'a> for EhFrame<Bytes<'a>> {}
impl<'a> Frames<'a> for DebugFrame<Bytes<'a>> {}

fn parse_fde<'a, S: Frames<'a>>(section: &S, bases: &BaseAddresses, offset: usize) -> Option<Fde<'a>> {
    section.fde_from_offset(bases, offset.into(), S::small_cie).ok()
}

fn computed_in<'a>(section: &impl Frames<'a>, bases: &BaseAddresses, offset: usize, address: u64) -> Option<Computed> {
    let (fde, mut context) = (parse_fde(section, bases, offset)?, UnwindContext::new());
    let row = fde.unwind_info_for_address(section, bases, &mut context, address).ok()?;
    Computed::of_row(section, row, fde.cie().return_address_register())
}

fn build_index<'a, S: Frames<'a>>(section: &S, bases: &BaseAddresses, segments: &Segments) -> Index {
    let mut index = Vec::new();
    let mut entries = section.entries(bases);
    while let Ok(Some(entry)) = entries.next() {
        if let CieOrFde::Fde(partial) = entry
            && let Ok(fde) = partial.parse(S::small_cie)
            // The entries of functions that the linker discarded are left pointing at 0.
            && fde.initial_address() != 0
            && fde.len() != 0
            && segments.is_code(fde.initial_address())
        {
            index.push((fde.initial_address(), fde.offset()));
        }
    }
    index.sort_unstable();
    Index::Built(index)
}

fn append_spans<'a, S: Frames<'a>>(
    section: &S,
    bases: &BaseAddresses,
    entries: impl Iterator<Item = (u64, usize)>,
    range: &Range<u64>,
    spans: &mut Vec<Span>,
) {
    let mut context = UnwindContext::new();
    let mut covered = 0;
    for (start, offset) in entries {
        // Entries that repeat or overlap would make the work grow faster than the file.
        let fde = parse_fde(section, bases, offset).filter(|fde| fde.initial_address() == start && start >= covered);
        let Some(fde) = fde.filter(|fde| fde.len() != 0) else { continue };
        covered = fde.end_address();
        if fde.is_signal_trampoline() && row::is_kernel_signal_frame(section, bases, &fde, &mut context) {
            spans.push((start..covered, Rule::SIGNAL));
            continue;
        }
        let Ok(mut rows) = fde.rows(section, bases, &mut context) else { continue };
        while let Ok(Some(row)) = rows.next_row()
            && row.start_address() < range.end
        {
            if row.end_address() > range.start.max(row.start_address()) {
                let rule = row::to_rule(section, row, fde.cie().return_address_register()).unwrap_or(Rule::UNKNOWN);
                spans.push((row.start_address()..row.end_address().min(covered), rule));
            }
        }
    }
}
