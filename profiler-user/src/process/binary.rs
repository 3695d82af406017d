//! A file of code, held from the moment a target maps it, so that it can be read after it is deleted or replaced.

use std::fs::File;
use std::hash::BuildHasher;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::Mmap;
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSegment};
use rustix::fs::MemfdFlags;
use rustix::process::Resource;

use super::{Root, sigbus};

/// How many binaries hold a descriptor. A mapping alone keeps a file alive, so the rest go without.
static DESCRIPTORS_HELD: AtomicU64 = AtomicU64::new(0);

#[derive(Debug)]
pub struct Binary {
    path: PathBuf,
    root: Option<Arc<Root>>,
    owner: u32,
    bytes: Mmap,
    file: Option<File>,
    fingerprint: u64,
}

impl Binary {
    /// `path` is the file's name within `root`, the root of the process that mapped it.
    pub fn new(file: File, path: PathBuf, root: Option<Arc<Root>>) -> io::Result<Self> {
        let bytes = map_untrusted(&file)?;
        let owner = file.metadata()?.uid();
        let budget = rustix::process::getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / 4;
        let take_one = |held| (held < budget).then_some(held + 1);
        let file = DESCRIPTORS_HELD.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take_one).ok().map(|_| file);
        Ok(Self { path, root, owner, fingerprint: fingerprint(&bytes), bytes, file })
    }

    /// A file of bprof's own view of the file system.
    pub fn at(path: &Path) -> io::Result<Self> {
        let root = Root::at("/")?;
        let path = std::path::absolute(path)?;
        Self::new(root.open(&path)?, path, Some(Arc::new(root)))
    }

    /// An image that has no file, such as the vDSO.
    pub fn from_bytes(name: &str, bytes: &[u8]) -> io::Result<Self> {
        Self::new(file_of(bytes)?, name.into(), None)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn root(&self) -> Option<&Root> {
        self.root.as_deref()
    }

    pub fn owner(&self) -> u32 {
        self.owner
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// None if it is damaged, 32-bit, or no ELF file at all.
    pub fn elf(&self) -> Option<ElfFile64<'_, LittleEndian>> {
        ElfFile64::parse(self.bytes()).ok()
    }

    /// A descriptor with the same contents, for libraries that want a path.
    pub fn open(&self) -> io::Result<File> {
        self.file.as_ref().map_or_else(|| file_of(&self.bytes), File::try_clone)
    }

    /// False once the file has been overwritten in place: what it says is then no longer about the profiled code.
    pub fn is_unchanged(&self) -> bool {
        fingerprint(&self.bytes) == self.fingerprint
    }

    /// The ELF address of the start of an executable mapping of `length` bytes at `offset` in the file.
    pub fn address_of_mapping(&self, offset: u64, length: u64) -> Option<u64> {
        let elf = object::File::parse(self.bytes()).ok()?;
        // With lld and mold, a page of the file belongs to several segments, at different addresses.
        let segment = elf.segments().find(|segment| {
            let (start, size) = segment.file_range();
            segment.permissions().executable()
                && start < offset.saturating_add(length)
                && offset < start.saturating_add(size)
        })?;
        Some(segment.address().wrapping_sub(segment.file_range().0).wrapping_add(offset))
    }
}

impl Drop for Binary {
    fn drop(&mut self) {
        if self.file.is_some() {
            DESCRIPTORS_HELD.fetch_sub(1, Ordering::Relaxed);
        }
    }
}

pub fn map_untrusted(file: &File) -> io::Result<Mmap> {
    sigbus::survive();
    // SAFETY: others can change the file, but its bytes are only ever parsed, as untrusted input.
    unsafe { Mmap::map(file) }
}

/// The first page holds the build ID, and the last ones the section table and the names of symbols.
fn fingerprint(bytes: &[u8]) -> u64 {
    let edge = bytes.len().min(8192);
    rustc_hash::FxBuildHasher.hash_one((&bytes[..edge], &bytes[bytes.len() - edge..]))
}

fn file_of(bytes: &[u8]) -> io::Result<File> {
    let mut file = File::from(rustix::fs::memfd_create("bprof", MemfdFlags::CLOEXEC)?);
    file.write_all(bytes)?;
    Ok(file)
}
