//! DWARF through blazesym.
//!
//! Given a file, blazesym follows the links in it to any path on the host, and expands its sections without bound.
//! So it never sees a target's file: only a private copy of the sections that it needs.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, symlink};
use std::path::PathBuf;

use blazesym::helper::ElfResolver;
use blazesym::symbolize::{CodeInfo, FindSymOpts, Symbolize};
use object::elf::{FileHeader64, SHT_PROGBITS, SHT_STRTAB, SectionHeader64};
use object::{LittleEndian as LE, U16, U32, U64, bytes_of, bytes_of_slice};

use super::{Reader, SECTIONS, Scope, expanded_size};
use crate::elf::{Elf, copy_section};
use crate::process::Binary;

/// A package's index gives each unit a part of these too, so they have to be there.
const MORE_IN_PACKAGE: [&str; 5] = [".debug_loc", ".debug_loclists", ".debug_macinfo", ".debug_macro", ".debug_types"];
/// A larger copy goes to the temporary folder, where it does not pin memory.
const MAX_IN_MEMORY: usize = 256 << 20;
const MAX_FILE: usize = 16 << 30;

pub(super) struct Staged(ElfResolver);

impl Staged {
    pub fn open(holder: &Binary, package: Option<&Binary>) -> io::Result<Self> {
        let main = stage(holder, SECTIONS.map(String::from))?;
        let open = |path| ElfResolver::open(path).map(Self).map_err(io::Error::other);
        let Some(package) = package else { return open(path_of(&main)) };

        // blazesym looks for the package only beside the file, under its name.
        let sections = SECTIONS.iter().chain(&MORE_IN_PACKAGE).map(|name| format!("{name}.dwo"));
        let (package, folder) = (stage(package, sections.chain([".debug_cu_index".into()]))?, tempfile::tempdir()?);
        symlink(path_of(&main), folder.path().join("main"))?;
        symlink(path_of(&package), folder.path().join("main.dwp"))?;
        open(folder.path().join("main"))
    }
}

impl Reader for Staged {
    fn scopes(&self, address: u64) -> Option<Vec<Scope>> {
        let symbol = self.0.find_sym(address, &FindSymOpts::CodeInfoAndInlined).ok()?.ok()?;
        let scope = |name: &str, source: Option<&CodeInfo>| Scope {
            symbol: name.into(),
            file: source.map(|source| source.to_path().to_string_lossy().into_owned()),
            line: source.and_then(|source| source.line),
        };
        let inlined = symbol.inlined.iter().map(|inlined| scope(&inlined.name, inlined.code_info.as_ref()));
        Some([scope(symbol.name, symbol.code_info.as_deref())].into_iter().chain(inlined).collect())
    }
}

fn path_of(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// Writes an ELF file that has only the `wanted` sections of `binary`, uncompressed.
fn stage(binary: &Binary, wanted: impl IntoIterator<Item = String>) -> io::Result<File> {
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
    for name in wanted {
        let offset = align(&mut file)?;
        sections.push(section_header(names.len(), SHT_PROGBITS, offset, copy_section(elf, &name, &mut file)?));
        names.extend(name.bytes().chain([0]));
    }
    sections.push(section_header(1, SHT_STRTAB, align(&mut file)?, names.len() as u64));
    file.write_all(&names)?;

    header.e_shoff = U64::new(LE, align(&mut file)?);
    header.e_shnum = U16::new(LE, sections.len() as u16);
    header.e_shstrndx = U16::new(LE, sections.len() as u16 - 1);
    (header.e_phoff, header.e_phnum) = (U64::new(LE, 0), U16::new(LE, 0));
    file.write_all(bytes_of_slice(&sections))?;
    file.write_all_at(bytes_of(&header), 0)?;
    Ok(file)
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
