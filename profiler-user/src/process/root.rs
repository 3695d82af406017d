//! A target's view of the file system. Targets choose their paths, so every path of theirs is opened through here.

use std::fs::File;
use std::hash::BuildHasher;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::fs::{FileType, Mode, OFlags, ResolveFlags};

use crate::workers::{self, Resource};

/// A root directory, held open so that it outlives the process and its mount namespace.
#[derive(Debug)]
pub struct Root(OwnedFd);

impl Root {
    /// `/` for bprof's own, `/proc/PID/root` for a process's, or any folder that paths must not leave.
    pub fn at(directory: impl AsRef<Path>) -> io::Result<Self> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        Ok(Self(rustix::fs::open(directory.as_ref(), flags, Mode::empty())?))
    }

    /// Opens a regular file for reading. Neither `..` nor a symbolic link leads out of the root.
    pub fn open(&self, path: impl AsRef<Path>) -> io::Result<File> {
        let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        // The kernel gives up on `..` when any rename or mount races with the walk, and asks for another try.
        for _ in 0..16 {
            match rustix::fs::openat2(&self.0, path.as_ref(), flags, Mode::empty(), resolve) {
                Err(rustix::io::Errno::AGAIN) => {}
                handle => return open_if_regular(&handle?),
            }
        }
        Err(io::ErrorKind::WouldBlock.into())
    }

    /// Gives `read` a file that may lie on any file system of the target's. `read` can use no other descriptor.
    pub fn read_with<T>(&self, path: &Path, read: impl FnOnce(File) -> Option<T>) -> Option<T> {
        approach_folder_of(path, Some(self))?;
        workers::isolated(Some(self.as_fd()), || read(self.open(path).ok()?))
    }
}

impl AsFd for Root {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// To be called before a path is looked up, in a target's root or in bprof's own. None if its folder has stalled.
pub fn approach_folder_of(path: &Path, root: Option<&Root>) -> Option<()> {
    // The many folders below a `.build-id` stall together.
    let folder: Vec<_> = path.parent()?.iter().take_while(|part| *part != ".build-id").collect();
    let folder = Resource::Folder(rustc_hash::FxBuildHasher.hash_one((root.map(|root| root.0.as_raw_fd()), folder)));
    workers::approach(folder)
}

/// Opening a FIFO would hang and opening a device has effects, so the type is checked on an `O_PATH` handle first.
pub fn open_if_regular(handle: &OwnedFd) -> io::Result<File> {
    if FileType::from_raw_mode(rustix::fs::fstat(handle)?.st_mode) != FileType::RegularFile {
        return Err(io::Error::other("not a regular file"));
    }
    // Without NONBLOCK, a lease that the target holds on the file would stall the open.
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(rustix::fs::open(format!("/proc/self/fd/{}", handle.as_raw_fd()), flags, Mode::empty())?.into())
}
