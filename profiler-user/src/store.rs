//! A folder that is kept below a size, by dropping its oldest files: the agent's windows, or its unsent requests.

use std::collections::VecDeque;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use rustix::fs::{Access, AtFlags, CWD};

const DRAFT: &str = ".bprof-agent-";
/// What the smallest file takes on most disks.
const BLOCK_BYTES: u64 = 4096;

pub struct Store {
    folder: PathBuf,
    most_bytes: u64,
    /// The oldest first, each with its size.
    files: VecDeque<(String, u64)>,
    bytes: u64,
    _lock: File,
}

impl Store {
    /// Only files whose names `is_own` knows are ever counted or removed. Those have to sort by age.
    pub fn open(folder: &Path, is_own: fn(&str) -> bool, most_bytes: u64) -> Result<Self> {
        let unusable = || format!("cannot write in the folder {}: choose another with --dir", folder.display());
        let lock = create(folder).and_then(|()| File::open(folder)).with_context(unusable)?;
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            bail!("another agent uses the folder {}: stop it, or choose another with --dir", folder.display());
        }
        rustix::fs::accessat(CWD, folder, Access::WRITE_OK, AtFlags::EACCESS).with_context(unusable)?;
        let mut files = Vec::new();
        for entry in fs::read_dir(folder).with_context(unusable)?.flatten() {
            let (Ok(name), Ok(file)) = (entry.file_name().into_string(), entry.metadata()) else { continue };
            if name.starts_with(DRAFT) {
                let _ = fs::remove_file(entry.path());
            } else if is_own(&name) && file.is_file() {
                files.push((name, file.len().next_multiple_of(BLOCK_BYTES)));
            }
        }
        files.sort();
        let bytes = files.iter().map(|(_, size)| size).sum();
        if bytes > most_bytes {
            log::warn!("{} holds more than --keep, so its oldest files will be removed", folder.display());
        }
        Ok(Self { folder: folder.into(), most_bytes, files: files.into(), bytes, _lock: lock })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.files.iter().map(|(name, _)| name.as_str())
    }

    /// The file appears whole or not at all, and stays even if it alone is too large. Gives how many had to go for it.
    pub fn add(&mut self, name: &str, contents: &[u8]) -> io::Result<usize> {
        let size = (contents.len() as u64).next_multiple_of(BLOCK_BYTES);
        // First, as the disk may be full.
        let dropped = self.make_room(size);
        let write = || {
            // Someone may have cleared the disk of it.
            create(&self.folder)?;
            let mut draft = draft(&self.folder)?;
            draft.write_all(contents)?;
            Ok(draft.persist_noclobber(self.folder.join(name))?)
        };
        // The draft's random name would make each such error a new one.
        write().map_err(|error: io::Error| error.kind())?;
        self.bytes += size;
        self.files.push_back((name.into(), size));
        Ok(dropped)
    }

    fn make_room(&mut self, size: u64) -> usize {
        let before = self.files.len();
        while let Some((oldest, _)) = self.files.front().filter(|_| self.bytes + size > self.most_bytes).cloned() {
            self.remove(&oldest);
        }
        before - self.files.len()
    }

    pub fn remove(&mut self, name: &str) {
        let index = self.files.iter().position(|(known, _)| known == name);
        if let Some((_, size)) = index.and_then(|index| self.files.remove(index)) {
            self.bytes -= size;
            let _ = fs::remove_file(self.folder.join(name));
        }
    }

    /// Whoever else may write in the folder must not have bprof read another file in its place.
    pub fn read(&self, name: &str) -> io::Result<Vec<u8>> {
        let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
        let mut file = File::options().read(true).custom_flags(flags).open(self.folder.join(name))?;
        let (about, mut contents) = (file.metadata()?, Vec::new());
        if !about.is_file() || about.uid() != rustix::process::geteuid().as_raw() {
            return Err(io::Error::other("another user has written it"));
        }
        file.read_to_end(&mut contents).map(|_| contents)
    }
}

/// What it holds tells of every user's programs, so it is private.
fn create(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// Its group may read it, where the folder and the umask let that.
fn draft(folder: &Path) -> io::Result<tempfile::NamedTempFile> {
    let permissions = std::os::unix::fs::PermissionsExt::from_mode(0o640);
    tempfile::Builder::new().prefix(DRAFT).permissions(permissions).tempfile_in(folder)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_go_first_also_after_a_restart_and_other_files_stay() {
        let folder = tempfile::tempdir().unwrap();
        let open = || Store::open(folder.path(), |name| name.ends_with(".own"), 3 * BLOCK_BYTES);
        fs::write(folder.path().join("0.other"), [0; 100_000]).unwrap();
        let mut store = open().unwrap();
        assert!(open().is_err_and(|error| error.to_string().contains("another agent")));
        assert_eq!(["1.own", "2.own", "3.own"].map(|name| store.add(name, b"x").unwrap()), [0; 3]);
        drop(store);

        let mut store = open().unwrap();
        assert_eq!(store.add("4.own", &[0; 5000]).unwrap(), 2);
        let mut left = Vec::from_iter(fs::read_dir(folder.path()).unwrap().map(|entry| entry.unwrap().file_name()));
        left.sort();
        assert_eq!(left, ["0.other", "3.own", "4.own"]);

        std::os::unix::fs::symlink("0.other", folder.path().join("5.own")).unwrap();
        assert!(store.read("5.own").is_err() && store.read("3.own").unwrap() == b"x");
    }
}
