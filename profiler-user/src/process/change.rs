//! What can happen to a process's code, whichever source tells of it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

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
    /// For memory that `/proc` shows without a file of its own: the mappings of files on either side of it.
    pub neighbours: Vec<Region>,
}

impl Region {
    /// A runtime maps its jitdump as code, so that profilers learn of it.
    pub fn is_jitdump(&self) -> bool {
        let name = self.file_path().file_name().unwrap_or_default().to_string_lossy();
        name.starts_with("jit-") && name.ends_with(".dump")
    }

    /// Without the kernel's mark for a file that was deleted.
    pub fn file_path(&self) -> &Path {
        let name = self.path.as_os_str().as_bytes();
        Path::new(OsStr::from_bytes(name.strip_suffix(b" (deleted)").unwrap_or(name)))
    }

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
        /// Whether the recording's times are on the monotonic clock, as those in a jitdump are.
        is_monotonic: bool,
    },
}
