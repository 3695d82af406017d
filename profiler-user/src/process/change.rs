//! What can happen to a process's code, whichever source tells of it.

use std::path::PathBuf;

use crate::units::{FileOffset, Nanos, Pid, Tid, VirtualAddress};

#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    pub time: Nanos,
    pub pid: Pid,
    pub kind: ChangeKind,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ChangeKind {
    /// It was running before its changes were watched, so `/proc` has to say what it has mapped.
    Found,
    Forked {
        parent: Pid,
    },
    Executed,
    /// Nothing tells of an unmapping: a region stays until another is mapped over it.
    Mapped(Region),
    /// Its other threads may live on.
    LeaderExited,
}

/// Executable memory.
#[derive(Clone, Debug, PartialEq)]
pub struct Region {
    /// A thread of the process that was alive at the time.
    pub tid: Tid,
    pub start: VirtualAddress,
    pub length: u64,
    pub offset: FileOffset,
    /// As the kernel prints it: also `[vdso]`, `//anon`, or with ` (deleted)` at the end.
    pub path: PathBuf,
    pub file: FileId,
}

impl Region {
    pub fn end(&self) -> VirtualAddress {
        VirtualAddress(self.start.0.saturating_add(self.length))
    }
}

/// How to know the mapped file from another at its path.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum FileId {
    /// The memory has no file.
    None,
    Inode {
        device: u64,
        inode: u64,
    },
    /// In another tool's recording, which may have a build ID, or a device and an inode with its generation.
    Recorded {
        build_id: Vec<u8>,
        inode: Option<(u64, u64)>,
        generation: u32,
    },
}
