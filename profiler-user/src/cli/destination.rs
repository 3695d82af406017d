//! Where an output goes. A file is written under another name and then renamed, so that half of one never looks
//! finished. All of this is to be called with the invoker's rights.

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use rustix::fs::{Access, AtFlags, CWD, FileType, accessat};
use tempfile::NamedTempFile;

use super::console::unless_reader_left;

pub type Content<'a> = &'a dyn Fn(&mut dyn Write) -> io::Result<()>;

/// The modes of new files.
pub const BY_UMASK: u32 = 0o666;
pub const PRIVATE: u32 = 0o600;

pub fn is_stdout(path: &Path) -> bool {
    ["-", "/dev/stdout", "/dev/fd/1", "/proc/self/fd/1"].iter().any(|name| path == Path::new(name))
}

/// A pipe, a device or an open descriptor: it can only be written to, not replaced.
pub fn is_stream(path: &Path) -> bool {
    is_stdout(path)
        || ["/dev/stderr", "/dev/fd", "/proc/self/fd"].iter().any(|prefix| path.starts_with(prefix))
        || path.metadata().is_ok_and(|metadata| !metadata.is_file())
}

fn folder(path: &Path) -> &Path {
    path.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."))
}

fn may_write(path: &Path) -> io::Result<()> {
    Ok(accessat(CWD, path, Access::WRITE_OK, AtFlags::EACCESS)?)
}

pub fn check(path: &Path) -> anyhow::Result<()> {
    if is_stdout(path) {
        return Ok(());
    }
    ensure!(!path.is_dir(), "{} is a folder: give -o the name of a file", path.display());
    if let Err(error) = may_write(path)
        && error.kind() != io::ErrorKind::NotFound
    {
        return Err(error).with_context(|| format!("cannot write {} (choose another file with -o)", path.display()));
    }
    if is_stream(path) { Ok(()) } else { check_folder(folder(&path.canonicalize().unwrap_or_else(|_| path.into()))) }
}

pub fn check_folder(folder: &Path) -> anyhow::Result<()> {
    may_write(folder).with_context(|| {
        format!("cannot write in the folder {} (create it, or choose another with -o)", folder.display())
    })
}

/// Writes the file that the user named, replacing what is there.
pub fn replace(path: &Path, content: Content) -> io::Result<()> {
    if is_stdout(path) {
        return stream(io::stdout().lock(), content);
    }
    if is_stream(path) {
        return stream(File::options().append(true).open(path)?, content);
    }
    let path = if path.is_symlink() { follow(path)? } else { path.into() };
    let draft = draft(folder(&path), BY_UMASK, content)?;
    if let Ok(old) = path.metadata() {
        may_write(&path)?;
        draft.as_file().set_permissions(old.permissions())?;
    }
    draft.persist(&path).map(drop).map_err(|failed| failed.error)
}

/// EIO is a hang-up only on a terminal. From a file it is a failing disk.
fn stream(out: impl Write + AsFd, content: Content) -> io::Result<()> {
    let is_file = FileType::from_raw_mode(rustix::fs::fstat(&out)?.st_mode).is_file();
    let outcome = buffered(out, content);
    if is_file { outcome } else { unless_reader_left(outcome) }
}

/// Lets the kernel follow the link, because it refuses those that another user planted in a shared folder.
fn follow(link: &Path) -> io::Result<PathBuf> {
    let opened = File::options().append(true).create(true).open(link)?.metadata()?;
    let path = link.canonicalize()?;
    let named = fs::symlink_metadata(&path)?;
    if (opened.dev(), opened.ino()) != (named.dev(), named.ino()) {
        return Err(io::Error::other("the link changed while it was followed"));
    }
    Ok(path)
}

/// Writes `STEM.ENDING`, or `STEM-2.ENDING` and so on if that exists, and returns the path.
pub fn create(stem: &Path, ending: &str, mode: u32, content: Content) -> io::Result<PathBuf> {
    let mut draft = draft(folder(stem), mode, content)?;
    let mut attempt = 1;
    loop {
        let mut path = stem.as_os_str().to_owned();
        path.push(if attempt == 1 { format!(".{ending}") } else { format!("-{attempt}.{ending}") });
        match draft.persist_noclobber(&path) {
            Ok(_) => return Ok(path.into()),
            Err(failed) if failed.error.kind() == io::ErrorKind::AlreadyExists => draft = failed.file,
            Err(failed) => return Err(failed.error),
        }
        attempt += 1;
    }
}

fn draft(folder: &Path, mode: u32, content: Content) -> io::Result<NamedTempFile> {
    let draft =
        tempfile::Builder::new().prefix(".bprof-").permissions(Permissions::from_mode(mode)).tempfile_in(folder)?;
    buffered(draft.as_file(), content)?;
    Ok(draft)
}

fn buffered(out: impl Write, content: Content) -> io::Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, out);
    content(&mut out)?;
    out.flush()
}
