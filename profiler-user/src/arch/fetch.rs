//! Reading code for analysis, within limits that a hostile file cannot stretch.

use std::ops::Range;

use profiler_common::arch::Rule;

use crate::elf::Segments;

/// So many are followed from one address.
pub const MAX_INSTRUCTIONS: usize = 4000;
/// Larger files are not swept for the starts of their functions.
const MAX_SWEPT_BYTES: usize = 8 << 20;
/// Longer functions are generated, and are taken on trust.
const MAX_FUNCTION_BYTES: u64 = 1 << 20;

/// Fills a buffer with the code at an address, and says how many bytes there were.
pub type ReadCode<'a> = &'a dyn Fn(u64, &mut [u8]) -> usize;

/// Reads ahead, as a read of JIT code is a system call.
pub struct Fetcher<'a> {
    read: ReadCode<'a>,
    start: u64,
    length: usize,
    bytes: [u8; 1024],
}

impl<'a> Fetcher<'a> {
    pub fn new(read: ReadCode<'a>) -> Self {
        Self { read, start: 0, length: 0, bytes: [0; _] }
    }

    /// At least so many bytes, unless the code ends.
    pub fn at(&mut self, ip: u64, wanted: u64) -> &[u8] {
        if ip < self.start || (ip - self.start).saturating_add(wanted) > self.length as u64 {
            self.start = ip;
            self.length = (self.read)(ip, &mut self.bytes);
        }
        &self.bytes[(ip - self.start) as usize..self.length]
    }
}

/// `code` starts at the function's first instruction.
pub fn function_in<'a>(code: &'a [u8], function: &Range<u64>) -> &'a [u8] {
    &code[..code.len().min(function.end.saturating_sub(function.start).min(MAX_FUNCTION_BYTES) as usize)]
}

/// `rules` ascend by their first address.
pub fn rule_at(rules: &[(u64, Rule)], address: u64) -> Option<&Rule> {
    Some(&rules[..rules.partition_point(|(start, _)| *start <= address)].last()?.1)
}

/// Ascending. `sweep` gets each executable segment with its address, and adds the addresses that it refers to.
pub fn starts_of_functions(file: &[u8], segments: &Segments, sweep: impl Fn(&[u8], u64, &mut Vec<u64>)) -> Vec<u64> {
    let code: Vec<_> = segments.code().map(|code| (segments.bytes_at(file, code.start), code.start)).collect();
    if code.iter().map(|(bytes, _)| bytes.len()).sum::<usize>() > MAX_SWEPT_BYTES {
        return Vec::new();
    }
    let mut targets = vec![segments.entry];
    code.into_iter().for_each(|(bytes, start)| sweep(bytes, start, &mut targets));
    targets.retain(|target| segments.is_code(*target));
    targets.sort_unstable();
    targets.dedup();
    targets
}
