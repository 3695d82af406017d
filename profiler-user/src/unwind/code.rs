//! What lies at an address of a process, as unwinding needs to know it.

use profiler_common::arch::Registers;
use rustc_hash::FxHashMap;

use super::{Outcome, StackReader, UnwindInfo};
use crate::units::{ElfAddress, Nanos, VirtualAddress};

/// Each cache starts afresh at this size.
const MAX_CACHED: usize = 100_000;

#[derive(Clone, Copy)]
pub enum Code<'a> {
    File {
        info: &'a UnwindInfo,
        address: ElfAddress,
    },
    /// A mapped file that could not be opened, or has stalled.
    Unopened,
    Jit,
    Unknown,
}

/// A process's code, as it was mapped when the sample was taken.
pub trait AddressSpace {
    /// Changes on exec.
    fn id(&self) -> u64;
    /// When the sample was taken.
    fn time(&self) -> Nanos;
    fn code_at(&self, pc: VirtualAddress) -> Code<'_>;
    /// False if its runtime is known to keep a frame pointer in all its JIT code.
    fn may_omit_frame_pointers(&self) -> bool;
    /// Reads the live memory of JIT code, and says how many bytes it got: 0 if the process is gone.
    fn read_code(&self, address: VirtualAddress, into: &mut [u8]) -> usize;
}

/// A runtime's own knowledge of the frames of its JIT code.
pub trait JitLayout {
    /// None if it has none of this frame.
    fn leave(&mut self, frame: &Registers, stack: &mut StackReader) -> Option<Outcome>;
}

/// The cache, emptied if it is full.
pub fn with_room<K, V>(cache: &mut FxHashMap<K, V>) -> &mut FxHashMap<K, V> {
    if cache.len() >= MAX_CACHED {
        cache.clear();
    }
    cache
}
