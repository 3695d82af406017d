//! Opens what lies behind each executable region: once, as soon as it is mapped. It runs on a worker.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use profiler_common::arch::PAGE_BYTES;
use rustc_hash::{FxHashMap, FxHashSet};

use super::mapping::{Backing, Mapping};
use super::moved_text::Original;
use crate::elf::Segments;
use crate::process::{self, Binary, BinaryId, FileId, Region, Root, RootId};
use crate::runtimes::python::Interpreter;
use crate::runtimes::{self, Engine};
use crate::symbols::UnopenedFile;
use crate::units::FileOffset;
use crate::unwind::UnwindInfo;
use crate::workers::{self, Resource};

/// How many different files with one build ID are told apart: the stripped one, the whole one, patched ones.
const MAX_VARIANTS: usize = 4;
/// How far before its code an image's header is looked for.
const MAX_BYTES_BEFORE_CODE: usize = 128 << 20;

#[derive(Default)]
pub struct Files {
    /// The snapshots of one btrfs share a device and inode numbers, so the root and the path are part of the key.
    opened: FxHashMap<(Option<RootId>, PathBuf, FileId), Arc<UnwindInfo>>,
    /// The latest copy of each variant. A hundred containers thus have one libc to load, unwind and name.
    by_build_id: FxHashMap<Vec<u8>, Vec<Weak<Binary>>>,
    /// By the file that they lie in, and their offset.
    images: FxHashMap<(BinaryId, usize), Arc<UnwindInfo>>,
    runtimes: FxHashMap<(BinaryId, u64), (Weak<Binary>, Runtimes)>,
    unopened: FxHashSet<Arc<UnopenedFile>>,
    vdso: Option<Arc<UnwindInfo>>,
}

/// Those that are in one file.
#[derive(Clone)]
pub struct Runtimes {
    pub interpreter: Option<Arc<Interpreter>>,
    pub engine: Option<Arc<dyn Engine>>,
}

impl Files {
    pub fn mapping(&mut self, region: &Region, root: Option<&(RootId, Arc<Root>)>) -> Mapping {
        let (path, jit) = (region.file_path(), Mapping::new(region, region.start.0, Backing::Jit));
        let info = match (&region.file, region.path.as_os_str().as_bytes()) {
            // A 32-bit process has another vDSO.
            (FileId::None, b"[vdso]") => self.vdso().filter(|_| region.start.0 > u32::MAX.into()),
            (FileId::None, b"[vsyscall]" | b"[uprobes]") => None,
            (FileId::None, _) | (_, b"/dev/zero (deleted)" | b"/dev/zero" | b"/anon_hugepage (deleted)") => return jit,
            // .NET's, which is terabytes long, and often mapped too briefly to be opened.
            (_, b"/memfd:doublemapper (deleted)") => return jit,
            _ => self.open(region, path, root),
        };
        let offset = if region.file == FileId::None { FileOffset(0) } else { region.offset };
        let Some(info) = info else {
            let file =
                UnopenedFile { path: path.into(), has_stalled: resource_of(region).is_some_and(Resource::is_stalled) };
            let file = self.unopened.get(&file).cloned().unwrap_or_else(|| Arc::new(file));
            self.unopened.insert(file.clone());
            return Mapping::new(region, offset.0, Backing::Unopened(file));
        };
        match info.binary().segments().address_of_mapping(offset, region.length) {
            Some(address) => Mapping::new(region, address.0, Backing::Elf(info)),
            None => self.embedded(info.binary(), region).unwrap_or(jit),
        }
    }

    pub fn runtimes(&mut self, info: &UnwindInfo) -> Runtimes {
        let find = || {
            let (interpreter, engine) = (Interpreter::find(info).map(Arc::new), runtimes::find_engine(info.binary()));
            (Arc::downgrade(info.binary()), Runtimes { interpreter, engine })
        };
        self.runtimes.entry(info.binary().module_key()).or_insert_with(find).1.clone()
    }

    /// What the region would be in the files that are mapped beside it.
    pub fn beside(&mut self, region: &Region, root: Option<&(RootId, Arc<Root>)>) -> Vec<Original> {
        let mut originals = Vec::new();
        for neighbour in &region.neighbours {
            let Some(info) = self.open(neighbour, neighbour.file_path(), root) else { continue };
            let mappings = info
                .binary()
                .segments()
                .addresses_at(neighbour.offset)
                .map(|address| Mapping::new(neighbour, address.0, Backing::Elf(info.clone())));
            originals.extend(mappings.map(|mapping| Original { mapping, is_program: false }));
        }
        originals
    }

    /// The mapping as a part of an ELF image that begins on an earlier page of the file.
    fn embedded(&mut self, outer: &Binary, region: &Region) -> Option<Mapping> {
        // A JIT maps its own memory twice through such a file.
        let offset = Some(region.offset.0 as usize).filter(|_| !outer.has_holes_in_memory())?;
        let mut starts = (offset.saturating_sub(MAX_BYTES_BEFORE_CODE)..=offset).rev().step_by(PAGE_BYTES as usize);
        let found = starts.find_map(|start| {
            let image = outer.bytes().get(start..).filter(|image| image.starts_with(b"\x7fELF"))?;
            Some((
                start,
                Segments::parse(image).address_of_mapping(FileOffset((offset - start) as u64), region.length)?,
            ))
        });
        outer.release_pages();
        let (start, address) = found?;
        let info = self
            .images
            .entry((outer.id(), start))
            .or_insert_with(|| Arc::new(UnwindInfo::new(Arc::new(outer.embedded_at(start)))));
        Some(Mapping::new(region, address.0, Backing::Elf(info.clone())))
    }

    /// Lets go of the files that no process maps and no window has a frame in.
    pub fn release_unused(&mut self) {
        let is_used = |info: &Arc<UnwindInfo>| Arc::strong_count(info) > 1 || Arc::strong_count(info.binary()) > 1;
        self.opened.retain(|_, info| is_used(info));
        self.images.retain(|_, info| is_used(info));
        self.runtimes.retain(|_, (binary, _)| binary.strong_count() > 0);
        self.unopened.retain(|file| Arc::strong_count(file) > 1);
        self.by_build_id.retain(|_, variants| variants.iter().any(|binary| binary.strong_count() > 0));
    }

    fn open(&mut self, region: &Region, path: &Path, root: Option<&(RootId, Arc<Root>)>) -> Option<Arc<UnwindInfo>> {
        let key = (root.map(|(id, _)| *id), path.to_owned(), region.file.clone());
        let known = self.opened.get(&key);
        if resource_of(region).is_some_and(Resource::is_stalled) || known.is_some_and(|it| it.binary().is_stalled()) {
            return None;
        }
        if let Some(info) = known.filter(|info| info.binary().is_unchanged()) {
            return Some(info.clone());
        }
        resource_of(region).into_iter().for_each(workers::touch);
        let binary = process::open_mapped(region, path, root.map(|(_, root)| root))?;
        let info = Arc::new(UnwindInfo::new(self.identify(binary)));
        self.opened.insert(key, info.clone());
        Some(info)
    }

    fn identify(&mut self, mut binary: Binary) -> Arc<Binary> {
        let Some(build_id) = binary.build_id() else { return Arc::new(binary) };
        let variants = self.by_build_id.entry(build_id.into()).or_default();
        variants.retain(|other| other.upgrade().is_some_and(|other| !binary.share_id_if_copy_of(&other)));
        variants.truncate(MAX_VARIANTS - 1);
        let binary = Arc::new(binary);
        variants.insert(0, Arc::downgrade(&binary));
        binary
    }

    fn vdso(&mut self) -> Option<Arc<UnwindInfo>> {
        if self.vdso.is_none() {
            let binary = Binary::from_bytes(process::VDSO, process::proc::vdso()?).ok()?;
            self.vdso = Some(Arc::new(UnwindInfo::new(Arc::new(binary))));
        }
        self.vdso.clone()
    }
}

fn resource_of(region: &Region) -> Option<Resource> {
    let FileId::Inode { device, inode } = region.file else { return None };
    Some(Resource::File { device, inode })
}
