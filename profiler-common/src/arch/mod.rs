//! All that is particular to an architecture. Each has a folder that exports the same names.
//!
//! The kernel programs are built once for each, with `bpf_target_arch` set.

#[cfg_attr(any(target_arch = "aarch64", bpf_target_arch = "aarch64"), path = "aarch64/mod.rs")]
#[cfg_attr(any(target_arch = "x86_64", bpf_target_arch = "x86_64"), path = "x86_64/mod.rs")]
mod native;

pub use native::*;

/// The smallest size of a page.
pub const PAGE_BYTES: u64 = 4096;

/// Whether `call` has one of the numbers of its own ABI.
#[inline(always)]
fn is_one_of<const N: usize, const M: usize>(call: u64, native: [u32; N], compat: [u32; M]) -> bool {
    let is_it = |number| call as u32 == number;
    if call & crate::calls::COMPAT == 0 { native.into_iter().any(is_it) } else { compat.into_iter().any(is_it) }
}
