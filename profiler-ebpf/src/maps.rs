//! What all maps have in common. Each map stands in the file that owns it.

use aya_ebpf::bindings::BPF_F_NO_PREALLOC;

pub const ON_DEMAND: usize = BPF_F_NO_PREALLOC as usize;
/// The loader sets the size.
pub const SIZED_AT_LOAD: usize = 1;

/// A map's value, for the rest of this run of the program.
#[inline(always)]
pub fn value<T>(found: Option<*mut T>) -> Option<&'static mut T> {
    // SAFETY: the kernel keeps a value alive until the program ends. Each that is written belongs to one CPU or thread.
    found.map(|value| unsafe { &mut *value })
}
