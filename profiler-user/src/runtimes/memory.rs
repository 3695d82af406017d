//! A live process's memory. The process keeps running, so any read may fail, or give what is no longer there.

use bytemuck::Pod;

use crate::process::proc;
use crate::units::{Pid, VirtualAddress};

const MAX_C_STRING_BYTES: usize = 128;

#[derive(Clone, Copy)]
pub struct Memory(pub Pid);

/// Bytes that identify something, as they were when that was read.
#[derive(Default)]
pub struct Witness {
    spans: Vec<(u64, usize)>,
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
        self.spans.push((address, bytes.len()));
        self.bytes.extend(bytes);
    }

    /// Reads a member, and remembers it.
    pub fn get<T: Pod>(&mut self, memory: Memory, base: u64, offset: u64) -> Option<T> {
        memory.get(base, offset).inspect(|value| self.saw(base.wrapping_add(offset), bytemuck::bytes_of(value)))
    }

    pub fn holds(&self, memory: Memory) -> bool {
        memory.gather(&self.spans) == self.bytes
    }
}

/// The member at this offset of a structure that has been read.
pub fn member<T: Pod>(structure: &[u8], offset: u64) -> Option<T> {
    structure.get(offset as usize..)?.get(..size_of::<T>()).map(bytemuck::pod_read_unaligned)
}
