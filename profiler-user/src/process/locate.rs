//! Finds the very file that a process has mapped. Its path alone proves nothing: the file may have been replaced,
//! and in a container the same path is another file.

use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use perf_event::events::Software;
use rustc_hash::FxHashMap;
use rustix::fs::{AtFlags, CWD, Mode, OFlags, StatxFlags};
use rustix::process::Resource;

use super::root::open_if_regular;
use super::{Binary, FileId, Region, Root};
use crate::elf::{u32_at, u64_at};
use crate::units::Tid;
use crate::workers;

/// A root directory's mount and inode.
pub type RootId = (u64, u64);

/// One descriptor for each root, however many processes share it.
#[derive(Default)]
pub struct Roots(FxHashMap<RootId, Arc<Root>>);

impl Roots {
    /// None if the thread is gone, or too many roots are held.
    pub fn of(&mut self, tid: Tid) -> Option<(RootId, Arc<Root>)> {
        let path = format!("/proc/{tid}/root");
        let stat =
            rustix::fs::statx(CWD, &path, AtFlags::STATX_DONT_SYNC, StatxFlags::INO | StatxFlags::MNT_ID).ok()?;
        let id = (stat.stx_mnt_id, stat.stx_ino);
        if !self.0.contains_key(&id) {
            // A held root keeps a finished container's file system from being unmounted.
            self.release_unused();
            if self.0.len() as u64 >= rustix::process::getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / 8 {
                return None;
            }
            self.0.insert(id, Arc::new(Root::at(&path).ok()?));
        }
        Some((id, self.0[&id].clone()))
    }

    pub fn release_unused(&mut self) {
        self.0.retain(|_, root| Arc::strong_count(root) > 1);
    }
}

/// `root` is the process's, as last seen, and `path` the file's name there.
pub fn open_mapped(region: &Region, path: &Path, root: Option<&Arc<Root>>) -> Option<Binary> {
    let open = || Binary::new(find(region, root.map(|root| &**root))?, path.into(), root.cloned()).ok();
    match region.file {
        // FUSE, and an overlay above it, have no block device.
        FileId::Inode { device, .. } if rustix::fs::major(device) == 0 => {
            workers::isolated(root.map(AsFd::as_fd), open)
        }
        _ => open(),
    }
}

fn find(region: &Region, root: Option<&Root>) -> Option<File> {
    if let FileId::Recorded { build_id, inode, generation, .. } = &region.file {
        return super::recorded::open(&region.path, build_id, *inode, *generation);
    }
    let (tid, start, end) = (region.tid, region.start.0, region.end().0);
    let follow =
        |link: String| open_if_regular(&rustix::fs::open(link, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?);
    let within = |directory: &str| Root::at(directory)?.open(&region.path);
    let ways: [&dyn Fn() -> std::io::Result<File>; 5] = [
        // The one way to a deleted library, but it needs CAP_SYS_ADMIN and a mapping that is still there.
        &|| follow(format!("/proc/{tid}/map_files/{start:x}-{end:x}")),
        &|| root.ok_or(std::io::ErrorKind::NotFound)?.open(&region.path),
        &|| within(&format!("/proc/{tid}/root")),
        &|| follow(format!("/proc/{tid}/exe")),
        // `/proc/PID/maps` shows the paths of a chroot as bprof sees them.
        &|| within("/"),
    ];
    ways.iter().filter_map(|open| open().ok()).find(|file| is_same(file, &region.file))
}

pub(super) fn is_same(file: &File, mapped: &FileId) -> bool {
    const OVERLAYFS: i64 = 0x794c_7630;
    const BTRFS: i64 = 0x9123_683e;
    let (FileId::Inode { device, inode }, Ok(found)) = (mapped, file.metadata()) else { return false };
    // On these two, `stat` gives another device than the mapping does, and overlayfs puts its layer in the top bits.
    (found.dev(), found.ino()) == (*device, *inode)
        || match rustix::fs::fstatfs(file).map(|system| system.f_type) {
            // Before Linux 6.18, a file that was copied up has its old inode in `stat` and its new one in a mapping.
            Ok(OVERLAYFS) => found.ino() << 16 == inode << 16 || inode_when_mapped(file) == Some((*device, *inode)),
            Ok(BTRFS) => found.ino() == *inode,
            _ => false,
        }
}

/// The device and the inode that perf's records give for a mapping of the file. Nothing else tells them.
fn inode_when_mapped(file: &File) -> Option<(u64, u64)> {
    const DEVICE_IN_RECORD: usize = 32;
    let mut builder = perf_event::Builder::new(Software::DUMMY);
    let mut records = builder.mmap(true).mmap2(true).mmap_data(true).build().ok()?.sampled(8192).ok()?;
    records.enable().ok()?;
    let mapping = super::map_untrusted(file).ok()?;
    std::iter::from_fn(|| Some(records.next_record()?.to_vec())).find_map(|record| {
        let (major, minor) = (u32_at(&record, DEVICE_IN_RECORD)?, u32_at(&record, DEVICE_IN_RECORD + 4)?);
        let is_ours = u64_at(&record, 8) == Some(mapping.as_ptr() as u64);
        is_ours.then_some((rustix::fs::makedev(major, minor), u64_at(&record, DEVICE_IN_RECORD + 8)?))
    })
}
