//! A private copy of the sections that hold a file's DWARF, uncompressed.
//!
//! Given a file, blazesym follows the links in it to any path on the host, and expands its sections without bound.
//! So it never sees a target's file.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use memmap2::{Mmap, UncheckedAdvice};
use object::elf::{FileHeader64, SHT_PROGBITS, SHT_STRTAB, SectionHeader64};
use object::{LittleEndian as LE, Object, ObjectSection, U16, U32, U64, bytes_of, bytes_of_slice};

use super::SECTIONS;
use crate::elf::{Bytes, Elf, copy_section};
use crate::process::Binary;

/// A package's index gives each unit a part of these too, so they have to be there.
const MORE_IN_PACKAGE: [&str; 5] = [".debug_loc", ".debug_loclists", ".debug_macinfo", ".debug_macro", ".debug_types"];
/// A larger copy goes to the temporary folder, where it does not pin memory.
const MAX_IN_MEMORY: usize = 256 << 20;
const MAX_FILE: usize = 16 << 30;

pub(super) struct Staged {
    file: File,
    bytes: Mmap,
    sections: Vec<(String, Range<usize>)>,
}

impl Staged {
    pub fn of(binary: &Binary) -> io::Result<Self> {
        stage(binary, SECTIONS.map(String::from))
    }

    pub fn of_package(package: &Binary) -> io::Result<Self> {
        let sections = SECTIONS.iter().chain(&MORE_IN_PACKAGE).map(|name| format!("{name}.dwo"));
        stage(package, sections.chain([".debug_cu_index".into()]))
    }

    pub fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.file.as_raw_fd()).into()
    }

    /// Empty if there is none.
    pub fn section(&self, name: &str) -> Bytes<'_> {
        let range = self.sections.iter().find(|(own, _)| own == name).map_or(0..0, |(_, range)| range.clone());
        Bytes::new(&self.bytes[range], gimli::LittleEndian)
    }

    pub fn dwarf(&self) -> gimli::Dwarf<Bytes<'_>> {
        let Ok(dwarf) = gimli::Dwarf::load(|id| Ok::<_, std::convert::Infallible>(self.section(id.name())));
        dwarf
    }

    /// Writes a word at each of these offsets into a section.
    pub fn patch(&self, section: &str, offsets: &[usize], word: u64) -> io::Result<()> {
        let start = self.section(section).as_ptr().addr() - self.bytes.as_ptr().addr();
        offsets.iter().try_for_each(|offset| self.file.write_all_at(&word.to_le_bytes(), (start + offset) as u64))?;
        // SAFETY: the pages are only unmapped, and come back from the file when they are read.
        unsafe { self.bytes.unchecked_advise(UncheckedAdvice::DontNeed) }
    }
}

fn expanded_size(elf: &Elf, sections: &[String]) -> usize {
    let size = |name: &String| Some(elf.section_by_name(name)?.compressed_data().ok()?.uncompressed_size as usize);
    sections.iter().filter_map(size).fold(0, usize::saturating_add)
}

/// Writes an ELF file that has only the `wanted` sections of `binary`, uncompressed.
fn stage(binary: &Binary, wanted: impl IntoIterator<Item = String>) -> io::Result<Staged> {
    let elf: &Elf = &binary.elf().ok_or(io::ErrorKind::InvalidData)?;
    let wanted: Vec<String> = wanted.into_iter().collect();
    let mut file = match expanded_size(elf, &wanted) {
        ..MAX_IN_MEMORY => rustix::fs::memfd_create("bprof-dwarf", rustix::fs::MemfdFlags::CLOEXEC)?.into(),
        MAX_IN_MEMORY..MAX_FILE => tempfile::tempfile()?,
        _ => return Err(io::ErrorKind::FileTooLarge.into()),
    };
    let mut header: FileHeader64<LE> = *elf.elf_header();
    file.write_all(bytes_of(&header))?;

    let mut names = b"\0.shstrtab\0".to_vec();
    let mut sections = vec![section_header(0, 0, 0, 0)];
    let mut ranges = Vec::new();
    for name in wanted {
        let offset = align(&mut file)?;
        let size = copy_section(elf, &name, &mut file)?;
        sections.push(section_header(names.len(), SHT_PROGBITS, offset, size));
        names.extend(name.bytes().chain([0]));
        ranges.push((name, offset as usize..(offset + size) as usize));
    }
    sections.push(section_header(1, SHT_STRTAB, align(&mut file)?, names.len() as u64));
    file.write_all(&names)?;

    header.e_shoff = U64::new(LE, align(&mut file)?);
    header.e_shnum = U16::new(LE, sections.len() as u16);
    header.e_shstrndx = U16::new(LE, sections.len() as u16 - 1);
    (header.e_phoff, header.e_phnum) = (U64::new(LE, 0), U16::new(LE, 0));
    file.write_all(bytes_of_slice(&sections))?;
    file.write_all_at(bytes_of(&header), 0)?;
    // SAFETY: the file has no name, and only `patch` changes it, when nothing that was read from it is in use.
    Ok(Staged { bytes: unsafe { Mmap::map(&file) }?, file, sections: ranges })
}

fn align(file: &mut File) -> io::Result<u64> {
    let position = file.stream_position()?;
    file.seek(io::SeekFrom::Start(position.next_multiple_of(8)))
}

fn section_header(name: usize, kind: u32, offset: u64, size: u64) -> SectionHeader64<LE> {
    SectionHeader64 {
        sh_name: U32::new(LE, name as u32),
        sh_type: U32::new(LE, kind),
        sh_flags: U64::new(LE, 0),
        sh_addr: U64::new(LE, 0),
        sh_offset: U64::new(LE, offset),
        sh_size: U64::new(LE, size),
        sh_link: U32::new(LE, 0),
        sh_info: U32::new(LE, 0),
        sh_addralign: U64::new(LE, 4),
        sh_entsize: U64::new(LE, 0),
    }
}
