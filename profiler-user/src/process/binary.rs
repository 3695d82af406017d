//! A file of code, held from the moment a target maps it, so that it can be read after it is deleted or replaced.
//!
//! It is held by a mapping alone: closing a descriptor can wait for the file system, and unmapping cannot.

use std::fs::File;
use std::hash::BuildHasher;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use memmap2::{Mmap, UncheckedAdvice};
use object::Object;
use rustc_hash::FxBuildHasher;
use rustix::fs::MemfdFlags;

use super::{Root, sigbus};
use crate::elf::{Elf, GoFunction, GoTable, Segments, Symbol, SymbolTable};
use crate::workers::{self, Resource};

/// The path of the kernel's own library.
pub const VDSO: &str = "[vdso]";
/// Larger files are not read through to see whether they are copies of each other.
const MAX_COMPARED_BYTES: usize = 128 << 20;

/// Stands for a binary's contents: copies share it, and it is never used again for other contents.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BinaryId(pub u64);

#[derive(Debug)]
pub struct Binary {
    id: BinaryId,
    path: PathBuf,
    path_hash: u64,
    root: Option<Arc<Root>>,
    owner: u32,
    resource: Resource,
    /// The inode and the time of its last change, which overlayfs passes on from a layer. None if a server states them.
    stamp: Option<(u64, i64, i64)>,
    file: Arc<Mmap>,
    /// Where in the file it begins.
    start: usize,
    /// Reading it would fill its holes, at the cost of whoever owns it.
    has_holes_in_memory: bool,
    fingerprint: u64,
    build_id: Option<Vec<u8>>,
    segments: Segments,
    symbols: OnceLock<Arc<SymbolTable>>,
    go: OnceLock<Option<GoTable>>,
}

impl Binary {
    /// `path` is the file's name within `root`, the root of the process that mapped it.
    pub fn new(file: File, path: PathBuf, root: Option<Arc<Root>>) -> io::Result<Self> {
        let metadata = file.metadata()?;
        let resource = Resource::File { device: metadata.dev(), inode: metadata.ino() };
        workers::approach(resource).ok_or(io::ErrorKind::TimedOut)?;
        let stamp = is_local(&file).then(|| (metadata.ino(), metadata.ctime(), metadata.ctime_nsec()));
        let image = Self::image(Arc::new(map_untrusted(&file)?), 0, path, resource);
        let has_holes_in_memory = is_in_memory(&file) && metadata.blocks().saturating_mul(512) < metadata.len();
        Ok(Self { root, owner: metadata.uid(), stamp, has_holes_in_memory, ..image })
    }

    /// The ELF image that begins at this offset of the file, as in an archive that stores it uncompressed.
    pub fn embedded_at(&self, start: usize) -> Self {
        let image = Self::image(self.file.clone(), start, self.path.clone(), self.resource);
        Self { root: self.root.clone(), owner: self.owner, ..image }
    }

    fn image(file: Arc<Mmap>, start: usize, path: PathBuf, resource: Resource) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let bytes = &file[start..];
        let build_id = Elf::parse(bytes).ok().and_then(|elf| elf.build_id().ok()?);
        Self {
            id: BinaryId(NEXT_ID.fetch_add(1, Ordering::Relaxed)),
            path_hash: FxBuildHasher.hash_one(&path),
            path,
            root: None,
            owner: 0,
            resource,
            stamp: None,
            has_holes_in_memory: false,
            fingerprint: fingerprint(bytes),
            build_id: build_id.filter(|id| (2..=64).contains(&id.len())).map(Vec::from),
            segments: Segments::parse(bytes),
            symbols: OnceLock::new(),
            go: OnceLock::new(),
            file,
            start,
        }
    }

    /// A file of bprof's own view of the file system.
    pub fn at(path: &Path) -> io::Result<Self> {
        let root = Root::at("/")?;
        let path = std::path::absolute(path)?;
        Self::new(root.open(&path)?, path, Some(Arc::new(root)))
    }

    /// An image that has no file, such as the vDSO.
    pub fn from_bytes(name: &str, bytes: &[u8]) -> io::Result<Self> {
        let mut file = File::from(rustix::fs::memfd_create("bprof", MemfdFlags::CLOEXEC)?);
        file.write_all(bytes)?;
        Self::new(file, name.into(), None)
    }

    /// Takes the id of `other` if it is a copy of it. Equal build IDs do not show that: stripping and patching keep
    /// one, and a target may put any into its own file.
    pub fn share_id_if_copy_of(&mut self, other: &Self) -> bool {
        let shape = |binary: &Self| (binary.file.len(), binary.fingerprint, binary.stamp.is_some());
        let is_copy = self.stamp.is_some()
            && shape(self) == shape(other)
            && !other.is_stalled()
            && (self.stamp == other.stamp || self.file.len() <= MAX_COMPARED_BYTES && self.has_bytes_of(other));
        if is_copy {
            self.id = other.id;
        }
        is_copy
    }

    fn has_bytes_of(&self, other: &Self) -> bool {
        const CHUNK: usize = 1 << 20;
        (0..self.file.len()).step_by(CHUNK).all(|start| {
            let range = start..self.file.len().min(start + CHUNK);
            // One file at a time, so that a stall is laid to the right one.
            let own = self.bytes()[range.clone()].to_vec();
            let is_equal = own == other.bytes()[range.clone()];
            for binary in [self, other] {
                // SAFETY: the pages are only unmapped, and come back from the file when they are read.
                let _ = unsafe { binary.file.unchecked_advise_range(UncheckedAdvice::DontNeed, start, range.len()) };
            }
            is_equal
        })
    }

    pub fn id(&self) -> BinaryId {
        self.id
    }

    /// Equal for the binaries that are one module in a profile: copies, at the same path.
    pub fn module_key(&self) -> (BinaryId, u64) {
        (self.id, self.path_hash)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn is_c_library(&self) -> bool {
        let name = self.path.file_name().unwrap_or_default().as_encoded_bytes();
        ["libc.so", "libc-2.", "ld-musl-"].iter().any(|start| name.starts_with(start.as_bytes()))
    }

    pub fn root(&self) -> Option<&Root> {
        self.root.as_deref()
    }

    pub fn has_holes_in_memory(&self) -> bool {
        self.has_holes_in_memory
    }

    pub fn owner(&self) -> u32 {
        self.owner
    }

    pub fn build_id(&self) -> Option<&[u8]> {
        self.build_id.as_deref()
    }

    pub fn segments(&self) -> &Segments {
        &self.segments
    }

    /// Whether a worker is stuck on the file. The methods above are safe all the same; those below read it.
    pub fn is_stalled(&self) -> bool {
        self.resource.is_stalled()
    }

    pub fn bytes(&self) -> &[u8] {
        workers::touch(self.resource);
        &self.file[self.start..]
    }

    /// Gives up the memory of the pages that have been read so far.
    pub fn release_pages(&self) {
        // SAFETY: the pages are only unmapped, and come back from the file when they are read.
        let _ = unsafe { self.file.unchecked_advise(UncheckedAdvice::DontNeed) };
    }

    /// The bytes from an ELF address to the end of its segment.
    pub fn bytes_at(&self, address: u64) -> &[u8] {
        self.segments.bytes_at(self.bytes(), address)
    }

    /// None if it is damaged, 32-bit, or no ELF file at all.
    pub fn elf(&self) -> Option<Elf<'_>> {
        Elf::parse(self.bytes()).ok()
    }

    /// False once the file has been overwritten in place: what it says is then no longer about the profiled code.
    pub fn is_unchanged(&self) -> bool {
        fingerprint(self.bytes()) == self.fingerprint
    }

    pub fn symbol(&self, address: u64) -> Option<Symbol<'_>> {
        let parse = || self.elf().map(|elf| SymbolTable::parse(&elf)).unwrap_or_default().into();
        self.symbols.get_or_init(parse).find(self.bytes(), address)
    }

    /// None unless unwinding has needed them.
    pub fn parsed_symbols(&self) -> Option<Arc<SymbolTable>> {
        self.symbols.get().cloned()
    }

    pub fn go(&self) -> Option<&GoTable> {
        self.go.get_or_init(|| GoTable::parse(&self.elf()?)).as_ref()
    }

    pub fn go_function(&self, address: u64) -> Option<GoFunction<'_>> {
        // The table also lists C code that was linked in, but knows no more of it than where it begins.
        let function = self.go()?.function_at(self.bytes(), address)?;
        function.frame_sizes().next().is_some().then_some(function)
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
    FxBuildHasher.hash_one((&bytes[..edge], &bytes[bytes.len() - edge..]))
}

fn is_in_memory(file: &File) -> bool {
    rustix::fs::fstatfs(file).is_ok_and(|system| [libc::TMPFS_MAGIC, libc::HUGETLBFS_MAGIC].contains(&system.f_type))
}

fn is_local(file: &File) -> bool {
    /// FUSE, NFS, CIFS, SMB2, 9P and Ceph.
    const REMOTE: [u32; 6] = [0x6573_5546, 0x6969, 0xff53_4d42, 0xfe53_4d42, 0x0102_1997, 0x00c3_6400];
    rustix::fs::fstatfs(file).is_ok_and(|system| !REMOTE.contains(&(system.f_type as u32)))
}
