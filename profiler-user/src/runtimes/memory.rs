//! A live process's memory. The process keeps running, so any read may fail, or give what is no longer there.

use bytemuck::Pod;

use crate::process::proc;
use crate::units::{Pid, VirtualAddress};

const MAX_C_STRING_BYTES: usize = 128;
/// Less than a page, so that no hole can lie between two neighbours.
const MAX_BYTES_BETWEEN: u64 = 512;

#[derive(Clone, Copy)]
pub struct Memory(pub Pid);

/// Bytes that identify something, as they were when that was read.
#[derive(Default)]
pub struct Witness {
    /// What is read to check it. Each span costs nearly as much as a call, so neighbours share one.
    spans: Vec<(u64, usize)>,
    /// Where each part of `bytes` lies in those, and its length.
    parts: Vec<(usize, usize)>,
    bytes: Vec<u8>,
}

impl Memory {
    /// Says how many bytes it got.
    pub fn fill(self, address: u64, into: &mut [u8]) -> usize {
        proc::read_memory(self.0, VirtualAddress(address), into)
    }

    pub fn bytes(self, address: u64, length: usize) -> Option<Vec<u8>> {
        Some(self.up_to(address, length)).filter(|bytes| bytes.len() == length)
    }

    pub fn up_to(self, address: u64, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        let read = self.fill(address, &mut bytes);
        bytes.truncate(read);
        bytes
    }

    /// The member at this offset of the structure at `base`.
    pub fn get<T: Pod>(self, base: u64, offset: u64) -> Option<T> {
        let mut value = T::zeroed();
        (self.fill(base.wrapping_add(offset), bytemuck::bytes_of_mut(&mut value)) == size_of::<T>()).then_some(value)
    }

    /// None also if it is null.
    pub fn pointer(self, base: u64, offset: u64) -> Option<u64> {
        self.get(base, offset).filter(|pointer| *pointer != 0)
    }

    pub fn c_string(self, address: u64) -> Option<String> {
        let bytes = self.up_to(address, MAX_C_STRING_BYTES);
        Some(std::ffi::CStr::from_bytes_until_nul(&bytes).ok()?.to_string_lossy().into())
    }

    /// The spans one after another, up to the first that cannot be read.
    pub fn gather(self, spans: &[(u64, usize)]) -> Vec<u8> {
        proc::gather_memory(self.0, spans)
    }
}

impl Witness {
    pub fn saw(&mut self, address: u64, bytes: &[u8]) {
        let follows = |(start, _): &mut (u64, usize)| address.wrapping_sub(*start) < MAX_BYTES_BETWEEN;
        let (start, length) = self.spans.pop_if(follows).unwrap_or((address, 0));
        let before: usize = self.spans.iter().map(|(_, length)| length).sum();
        let offset = address.wrapping_sub(start) as usize;
        self.spans.push((start, length.max(offset + bytes.len())));
        self.parts.push((before + offset, bytes.len()));
        self.bytes.extend(bytes);
    }

    /// Reads a member, and remembers it.
    pub fn get<T: Pod>(&mut self, memory: Memory, base: u64, offset: u64) -> Option<T> {
        memory.get(base, offset).inspect(|value| self.saw(base.wrapping_add(offset), bytemuck::bytes_of(value)))
    }

    pub fn holds(&self, memory: Memory) -> bool {
        let read = memory.gather(&self.spans);
        self.parts.iter().flat_map(|(at, length)| read.get(*at..at + length).unwrap_or_default()).eq(&self.bytes)
    }
}

/// The member at this offset of a structure that has been read.
pub fn member<T: Pod>(structure: &[u8], offset: u64) -> Option<T> {
    structure.get(offset as usize..)?.get(..size_of::<T>()).map(bytemuck::pod_read_unaligned)
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

    use super::*;

    #[test]
    fn a_witness_notices_a_change_of_each_byte_that_it_saw_and_of_no_other() {
        let (bytes, memory) = (Vec::from_iter((0..3000).map(|_| AtomicU8::new(0))), Memory(Pid::own()));
        let (seen, mut witness) = ([100, 400, 102, 2000, 2004, 7], Witness::default());
        for offset in seen {
            witness.get::<u32>(memory, bytes.as_ptr().expose_provenance() as u64, offset);
        }
        for (at, byte) in (0..).zip(&bytes) {
            byte.store(1, Relaxed);
            assert_eq!(witness.holds(memory), !seen.iter().any(|start| (*start..start + 4).contains(&at)), "byte {at}");
            byte.store(0, Relaxed);
        }
    }
}
