//! The parts of an ELF file that both unwinding and naming read. Every byte here is untrusted.

mod exports;
mod go;
mod section;
mod segments;
mod symbol_table;

pub use exports::exported;
pub use go::{GoFunction, GoLine, GoTable};
pub use section::{copy_section, read_section};
pub use segments::Segments;
pub use symbol_table::{Symbol, SymbolTable};

pub type Elf<'a> = object::read::elf::ElfFile64<'a, object::LittleEndian>;

/// A section, for gimli.
pub type Bytes<'a> = gimli::EndianSlice<'a, gimli::LittleEndian>;

/// Longer names are cut, so that a table of unterminated strings costs no more than an honest one.
pub const MAX_NAME: usize = 16 << 10;

/// The string at `offset`, up to its NUL.
pub fn string_at(bytes: &[u8], offset: usize) -> Option<&[u8]> {
    let rest = bytes.get(offset..)?;
    let rest = &rest[..rest.len().min(MAX_NAME)];
    Some(memchr::memchr(0, rest).map_or(rest, |end| &rest[..end]))
}

pub fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

pub fn u64_at(bytes: &[u8], offset: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}
