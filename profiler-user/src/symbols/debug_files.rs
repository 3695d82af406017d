//! Finds the files that hold a binary's debug information. Their names come from the binary, so they are opened
//! only within a root, and used only if they prove to belong to it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use gimli::Reader;
use object::Object;

use super::{Options, hex};
use crate::elf::{Elf, read_section, string_at};
use crate::process::{Binary, Root, approach_folder_of};

const SYSTEM_DIR: &str = "/usr/lib/debug";
/// A larger file is not read through for its checksum.
const MAX_CHECKSUMMED: usize = 4 << 30;

pub(super) struct Search<'a> {
    binary: &'a Binary,
    options: &'a Options,
    /// The file that had the right name and is not used, and why.
    pub refusal: Option<String>,
}

enum Candidate {
    /// A path that the target controls, in its own root.
    Target(PathBuf),
    /// A path below one of bprof's own folders of debug files.
    Host(PathBuf),
}

impl<'a> Search<'a> {
    pub fn new(binary: &'a Binary, options: &'a Options) -> Self {
        Self { binary, options, refusal: None }
    }

    pub fn refuse(&mut self, path: &Path, why: &str) {
        self.refusal = Some(format!("{} {why}", path.display()));
    }

    /// The separate debug file: by build ID, by debug link, or from a debuginfod server.
    pub fn debug_file(&mut self, elf: &Elf) -> Option<Binary> {
        let id = self.binary.build_id();
        let link = elf.gnu_debuglink().ok().flatten();
        let mut candidates = id.map(|id| self.in_debug_dirs(&build_id_path(id))).unwrap_or_default();
        if let Some(name) = link.and_then(|(name, _)| path_of(name).file_name()) {
            let folder = self.binary.path().parent().unwrap_or(Path::new("/"));
            candidates.extend([folder.join(name), folder.join(".debug").join(name)].map(Candidate::Target));
            candidates.extend(self.in_debug_dirs(&folder.join(name)));
            candidates.extend(self.in_debug_dirs(Path::new(name)));
        }
        let belongs = |file: &Binary| match id.zip(file.build_id()) {
            Some((wanted, found)) => wanted == found,
            None => link.is_some_and(|(_, wanted)| checksum(file.bytes()) == Some(wanted)),
        };
        self.first_or_fetched(candidates, belongs, id)
    }

    /// The file into which `dwz` moved what several debug files share. `holder` is the file that refers to it.
    pub fn supplement(&mut self, holder: &Binary) -> Option<Binary> {
        let (path, id) = supplement_link(&holder.elf()?)?;
        let path = holder.path().parent()?.join(path);
        let mut candidates = self.in_debug_dirs(&build_id_path(&id));
        if let Some(name) = path.file_name() {
            candidates.extend(self.in_debug_dirs(Path::new(name)));
        }
        // Packages refer to it by its installed path, or by one that leads up to the same `.dwz` folder.
        let below_dwz: PathBuf = path.iter().skip_while(|part| *part != ".dwz").collect();
        candidates.extend(self.in_debug_dirs(&below_dwz));
        self.refuse(&path, "is missing, and holds what dwz took out of the debug file");
        candidates.push(Candidate::Target(path));
        let belongs = |file: &Binary| {
            file.build_id() == Some(&id)
                || file.elf().as_ref().and_then(supplement_link).is_some_and(|(_, own)| own == id)
        };
        self.first_or_fetched(candidates, belongs, Some(&id))
    }

    /// The package of split DWARF. Its units are looked up by a hash of their contents, so a stale one is harmless.
    pub fn package(&mut self) -> Option<Binary> {
        let path = self.binary.path().with_added_extension("dwp");
        let mut candidates = self.in_debug_dirs(Path::new(path.file_name()?));
        candidates.insert(0, Candidate::Target(path));
        self.first(candidates, |file| file.elf().is_some())
    }

    fn in_debug_dirs(&self, path: &Path) -> Vec<Candidate> {
        if path.iter().any(|part| part == "..") {
            return Vec::new();
        }
        let path = path.strip_prefix("/").unwrap_or(path);
        let in_target = Candidate::Target(Path::new(SYSTEM_DIR).join(path));
        host_dirs(self.options).map(|dir| Candidate::Host(dir.join(path))).chain([in_target]).collect()
    }

    /// A file that is found makes up for those that were refused before it.
    fn first_or_fetched(
        &mut self,
        candidates: Vec<Candidate>,
        belongs: impl Fn(&Binary) -> bool,
        id: Option<&[u8]>,
    ) -> Option<Binary> {
        let file = self
            .first(candidates, belongs)
            .or_else(|| self.options.debuginfod.as_ref()?.fetch(id?, self.binary.path()))?;
        self.refusal = None;
        Some(file)
    }

    fn first(&mut self, candidates: Vec<Candidate>, belongs: impl Fn(&Binary) -> bool) -> Option<Binary> {
        candidates.into_iter().find_map(|candidate| {
            let file = match candidate {
                Candidate::Host(path) => approach_folder_of(&path, None).and_then(|()| Binary::at(&path).ok())?,
                Candidate::Target(path) => open_as(self.binary.owner(), self.binary.root()?, &path)?
                    .inspect_err(|why| self.refuse(&path, why))
                    .ok()?,
            };
            // A debug link may bear the binary's own name, for use in another folder.
            if file.path() == self.binary.path() {
                return None;
            }
            if !belongs(&file) {
                let name = super::file_name(self.binary.path());
                let stale = format!("is for another build of {name}: install the matching debug symbols");
                self.refuse(file.path(), if file.elf().is_some() { &stale } else { "is damaged: install it again" });
                return None;
            }
            Some(file)
        })
    }
}

/// The debug file of a binary that is not at hand.
pub(super) fn by_build_id(id: &[u8], binary: &Path, options: &Options) -> Option<Binary> {
    let mut files = host_dirs(options).filter_map(|dir| Binary::at(&dir.join(build_id_path(id))).ok());
    files.find(|file| file.build_id() == Some(id)).or_else(|| options.debuginfod.as_ref()?.fetch(id, binary))
}

/// The path and the identity of the supplement, in GNU's form or in DWARF 5's.
pub(super) fn supplement_link(elf: &Elf) -> Option<(PathBuf, Vec<u8>)> {
    let (path, id) = match elf.gnu_debugaltlink().ok()? {
        Some((path, id)) => (path_of(path).into(), id.to_vec()),
        None => {
            let section = read_section(elf, ".debug_sup")?;
            let path = string_at(&section, 3)?;
            let mut rest = gimli::EndianSlice::new(section.get(4 + path.len()..)?, gimli::LittleEndian);
            let length = rest.read_uleb128().ok()?;
            (path_of(path).into(), rest.get(..length as usize)?.to_vec())
        }
    };
    (2..=64).contains(&id.len()).then_some((path, id))
}

fn host_dirs(options: &Options) -> impl Iterator<Item = &Path> {
    options.debug_dirs.iter().map(PathBuf::as_path).chain([Path::new(SYSTEM_DIR)])
}

/// bprof can read more than the binary's owner, who must not learn from a profile what another's file holds.
fn open_as(owner: u32, root: &Root, path: &Path) -> Option<Result<Binary, &'static str>> {
    root.read_with(path, |file| {
        let metadata = file.metadata().ok()?;
        if owner != 0 && metadata.uid() != owner && metadata.mode() & 0o004 == 0 {
            return Some(Err(
                "is not the binary's owner's to read: make it readable for all, or give its folder to --debug-dir",
            ));
        }
        Binary::new(file, path.into(), None).ok().map(Ok)
    })
}

fn build_id_path(id: &[u8]) -> PathBuf {
    format!(".build-id/{}/{}.debug", hex(&id[..1]), hex(&id[1..])).into()
}

fn path_of(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

fn checksum(bytes: &[u8]) -> Option<u32> {
    let mut crc = flate2::Crc::new();
    crc.update((bytes.len() <= MAX_CHECKSUMMED).then_some(bytes)?);
    Some(crc.sum())
}
