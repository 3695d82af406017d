//! The unwind tables that user space loads into the kernel: for each process, where its binaries are mapped; for
//! each 64 KiB of a binary that a stack has passed through, a run of entries; for each entry, a rule.

use bytemuck::{Pod, Zeroable};

pub const RANGE_BITS: u32 = 16;
pub const MAX_MAPPINGS: usize = 96;
pub const MAX_RANGES: usize = 16_384;
pub const MAX_RULES: usize = 1 << 16;
/// The entries lie in blocks, because an array map pads each value to 8 bytes and is written one value at a time.
pub const BLOCK_ENTRIES: usize = 1024;
pub const MAX_BLOCKS: usize = 2048;

/// The kernel's view of a process's code. A new `generation` voids all that was loaded or counted under the old one.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Generation {
    pub id: u64,
    /// `mm->exec_vm` when last seen. It falls when code is unmapped.
    pub exec_pages: u64,
}

/// Within a generation it only grows, so a reader that races with an update sees nothing false.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Mappings {
    pub generation: u64,
    pub count: u64,
    pub entries: [Mapping; MAX_MAPPINGS],
}

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Mapping {
    pub start: u64,
    pub end: u64,
    /// The ELF address of `start`.
    pub address: u64,
    pub binary: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct RangeKey {
    pub binary: u64,
    /// The ELF address, shifted right by `RANGE_BITS`.
    pub range: u64,
}

/// A run of entries, ascending. The first is at offset 0.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Run {
    pub first: u32,
    pub count: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Entry {
    /// From the start of the range.
    pub offset: u16,
    pub rule: u16,
}

pub type Block = [Entry; BLOCK_ENTRIES];
