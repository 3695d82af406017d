//! The profiled processes: what changes in them, and the files that they map.

mod binary;
pub mod cgroups;
mod change;
mod clock;
mod invoker;
mod locate;
pub mod proc;
mod recorded;
mod root;
mod sigbus;

pub use binary::{Binary, BinaryId, VDSO, map_untrusted};
pub use change::{Change, ChangeKind, FileId, Region};
pub use clock::now;
pub use invoker::{Invoker, Login};
pub use locate::{RootId, Roots, open_mapped};
pub use root::{Root, approach_folder_of, open_if_regular};

/// Of bprof itself, after a step that has freed much: glibc keeps it otherwise.
pub fn give_back_free_memory() {
    // SAFETY: it only gives free pages back.
    unsafe { libc::malloc_trim(0) };
}

/// From now on. glibc otherwise keeps freed blocks of up to 32 MiB, where larger ones cannot use their memory, and
/// twice that at the top of each thread's heap, where `give_back_free_memory` does not reach.
pub fn keep_no_large_blocks() {
    for threshold in [libc::M_MMAP_THRESHOLD, libc::M_TRIM_THRESHOLD] {
        // SAFETY: it only changes where later blocks come from, and when free ones are given back.
        unsafe { libc::mallopt(threshold, 4 << 20) };
    }
}
