//! What `/proc` says about a process. It may vanish at any moment, which is no error.

use std::ffi::OsStr;
use std::fs;
use std::io::Read;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::PidfdFlags;
use rustix::time::ClockId;

use super::{FileId, Region};
use crate::units::{FileOffset, Pid, Tid, VirtualAddress};
use crate::workers::{self, Resource};

/// The executable memory of a process, read through any live thread: an exited leader shows none.
pub fn regions(pid: Pid) -> Option<Vec<Region>> {
    approach_memory(pid)?;
    let through = |tid: Tid| {
        let maps = fs::read(format!("/proc/{pid}/task/{tid}/maps")).ok().filter(|maps| !maps.is_empty())?;
        Some(executable_regions(&maps, tid))
    };
    through(pid.leader()).or_else(|| threads(pid).find_map(through))
}

/// A process can hold the lock on its mappings while it waits for a file. None if a worker is stuck behind that.
fn approach_memory(pid: Pid) -> Option<()> {
    workers::approach(Resource::Memory(pid))
}

/// Whether its mappings are hidden from this user.
pub fn is_forbidden(tid: Tid) -> bool {
    fs::File::open(format!("/proc/{tid}/maps")).is_err_and(|error| error.kind() == std::io::ErrorKind::PermissionDenied)
}

pub fn threads(pid: Pid) -> impl Iterator<Item = Tid> {
    let entries = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten();
    entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok().map(Tid))
}

fn executable_regions(maps: &[u8], tid: Tid) -> Vec<Region> {
    /// Linkers leave up to a huge page between segments.
    const MAX_DISTANCE: u64 = 2 << 20;
    let all: Vec<(Region, bool)> =
        maps.split(|byte| *byte == b'\n').filter_map(|line| parse_region(line, tid)).collect();
    let has_file = |region: &Region| region.file != FileId::None && region.file_path() == region.path;
    let executable = all.iter().enumerate().filter(|(_, (_, is_executable))| *is_executable);
    let with_neighbours = |(index, (region, _)): (usize, &(Region, bool))| {
        let is_near = |other: &Region| {
            other.end().0.abs_diff(region.start.0).min(other.start.0.abs_diff(region.end().0)) <= MAX_DISTANCE
        };
        let beside = [index.wrapping_sub(1), index + 1].into_iter().filter_map(|index| Some(&all.get(index)?.0));
        let neighbours = beside.filter(|other| {
            !has_file(region) && other.file != FileId::None && other.file != region.file && is_near(other)
        });
        Region { neighbours: neighbours.cloned().collect(), ..region.clone() }
    };
    executable.map(with_neighbours).collect()
}

/// With whether it is executable. Paths are bytes, and the `procfs` crate refuses a whole file for one that is not UTF-8.
fn parse_region(line: &[u8], tid: Tid) -> Option<(Region, bool)> {
    let mut columns = line.splitn(6, |byte| *byte == b' ');
    let mut next = || str::from_utf8(columns.next()?).ok();
    let (range, permissions, offset, device, inode) = (next()?, next()?, next()?, next()?, next()?);
    let hex = |digits| u64::from_str_radix(digits, 16).ok();
    let ((start, end), (major, minor)) = (range.split_once('-')?, device.split_once(':')?);
    let file = match inode.parse().ok()? {
        0 => FileId::None,
        inode => FileId::Inode { device: rustix::fs::makedev(hex(major)? as u32, hex(minor)? as u32), inode },
    };
    let (start, end, offset) = (hex(start)?, hex(end)?, hex(offset)?);
    let path = OsStr::from_bytes(columns.next().unwrap_or_default().trim_ascii_start()).into();
    let (start, length, offset) = (VirtualAddress(start), end - start, FileOffset(offset));
    Some((Region { tid, start, length, offset, path, file, neighbours: Vec::new() }, permissions.contains('x')))
}

/// A few lines of a thread's `status`.
pub struct Status {
    pub name: String,
    pub pid: Pid,
    pub parent: Pid,
    /// The PID as the process's own namespace sees it.
    pub own_pid: u32,
    pub uid: u32,
    pub is_zombie: bool,
}

pub fn status(tid: Tid) -> Option<Status> {
    let bytes = fs::read(format!("/proc/{tid}/status")).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    let line = |key: &str| text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(":\t"));
    let last_number = |key| line(key)?.split('\t').next_back()?.parse().ok();
    Some(Status {
        name: line("Name")?.to_owned(),
        pid: Pid(last_number("Tgid")?),
        parent: Pid(last_number("PPid")?),
        own_pid: last_number("NStgid")?,
        uid: last_number("Uid")?,
        is_zombie: line("State")?.starts_with(['Z', 'X']),
    })
}

pub struct Start {
    /// On the monotonic clock, which stands still while the machine sleeps: so it may be negative.
    pub time: i128,
    /// Its parent, if it has not executed a program of its own.
    pub forked_from: Option<Pid>,
}

pub fn start(pid: Pid) -> Option<Start> {
    const FORKED_WITHOUT_EXEC: u32 = 0x40;
    let stat = procfs::process::Process::new(pid.0 as i32).ok()?.stat().ok()?;
    let clock = |id| Duration::try_from(rustix::time::clock_gettime(id)).map_or(0, |time| time.as_nanos() as i128);
    let since_boot = i128::from(stat.starttime) * 1_000_000_000 / i128::from(procfs::ticks_per_second());
    Some(Start {
        time: since_boot - clock(ClockId::Boottime) + i128::from(super::now().0),
        forked_from: (stat.flags & FORKED_WITHOUT_EXEC != 0 && stat.ppid > 0).then_some(Pid(stat.ppid as u32)),
    })
}

/// Whether a time namespace shifts its monotonic clock against bprof's.
pub fn has_own_clock(pid: Pid) -> bool {
    let offsets = |process: &str| fs::read(format!("/proc/{process}/timens_offsets")).ok().filter(|it| !it.is_empty());
    offsets(&pid.to_string()).is_some_and(|theirs| Some(theirs) != offsets("self"))
}

/// Whether any of its threads still runs.
pub fn is_alive(pid: Pid) -> bool {
    is_running(pid.leader()) || threads(pid).any(is_running)
}

/// A pidfd, which is far cheaper to ask again and again than `is_alive`.
pub struct Handle(OwnedFd);

impl Handle {
    pub fn of(pid: Pid) -> Option<Self> {
        rustix::process::pidfd_open(rustix::process::Pid::from_raw(pid.0 as i32)?, PidfdFlags::empty()).ok().map(Self)
    }

    pub fn is_alive(&self) -> bool {
        poll(&mut [PollFd::new(&self.0, PollFlags::IN)], Some(&Timespec::default())) == Ok(0)
    }
}

/// Also as a zombie. It is much cheaper than `is_running`.
pub fn exists(tid: Tid) -> bool {
    let tid = rustix::process::Pid::from_raw(tid.0 as i32);
    tid.is_some_and(|tid| rustix::process::test_kill_process(tid) != Err(rustix::io::Errno::SRCH))
}

pub fn is_running(tid: Tid) -> bool {
    status(tid).is_some_and(|status| !status.is_zombie)
}

/// Where in its own code a thread has entered the kernel.
#[derive(Clone, Copy, PartialEq)]
pub struct Asleep {
    pub sp: u64,
    pub ip: u64,
}

/// None if it runs.
pub fn asleep(pid: Pid, tid: Tid) -> Option<Asleep> {
    approach_memory(pid)?;
    // One read gives all of it, and a crowd of threads makes each further call count.
    let mut line = [0; 256];
    let length =
        fs::File::open(format!("/proc/{pid}/task/{tid}/syscall")).and_then(|mut it| it.read(&mut line)).ok()?;
    let line = str::from_utf8(&line[..length]).ok()?;
    let mut values = line.split_whitespace().rev().map(|it| u64::from_str_radix(it.strip_prefix("0x")?, 16).ok());
    Some(Asleep { ip: values.next()??, sp: values.next()?? })
}

/// Reads a live process's memory, as far as it can.
pub fn read_memory(pid: Pid, address: VirtualAddress, into: &mut [u8]) -> usize {
    if approach_memory(pid).is_none() {
        return 0;
    }
    let local = libc::iovec { iov_base: into.as_mut_ptr().cast(), iov_len: into.len() };
    let remote = libc::iovec { iov_base: address.0 as *mut _, iov_len: into.len() };
    // SAFETY: the call writes within `into`.
    unsafe { libc::process_vm_readv(pid.0 as i32, &local, 1, &remote, 1, 0) }.max(0) as usize
}

/// Whether the process is past running its own code. Its threads may still be on their way out.
pub fn has_lost_its_memory(pid: Pid) -> bool {
    let mut byte = 0u8;
    let [local, remote] =
        [(&raw mut byte).cast(), std::ptr::null_mut()].map(|iov_base| libc::iovec { iov_base, iov_len: 1 });
    // SAFETY: the call writes at most `byte`.
    let has_failed = || unsafe { libc::process_vm_readv(pid.0 as i32, &local, 1, &remote, 1, 0) } < 0;
    approach_memory(pid).is_some()
        && has_failed()
        && std::io::Error::last_os_error().raw_os_error() == Some(libc::ESRCH)
}

/// Reads these addresses and lengths one after another, up to the first that cannot be read.
pub fn gather_memory(pid: Pid, spans: &[(u64, usize)]) -> Vec<u8> {
    let mut bytes = vec![0u8; spans.iter().map(|(_, length)| length).sum()];
    let local = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
    let remote: Vec<_> = spans.iter().map(|&(at, iov_len)| libc::iovec { iov_base: at as *mut _, iov_len }).collect();
    // SAFETY: the call writes within `bytes`.
    let read = || unsafe { libc::process_vm_readv(pid.0 as i32, &local, 1, remote.as_ptr(), remote.len() as _, 0) };
    bytes.truncate(approach_memory(pid).map_or(0, |()| read().max(0) as usize));
    bytes
}

/// The image that the kernel maps into every 64-bit process.
pub fn vdso() -> Option<&'static [u8]> {
    let own = regions(Pid::own())?.into_iter().find(|region| region.path.as_os_str() == super::VDSO)?;
    // SAFETY: it is mapped, read-only, for as long as the process lives.
    Some(unsafe { std::slice::from_raw_parts(own.start.0 as *const u8, own.length as usize) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_keeps_its_spaces_and_odd_bytes() {
        let line = b"7f00-8f00 r-xp 00002000 fe:01 77      /opt/my app/caf\xe9.so (deleted)";
        let region = &executable_regions(line, Tid(1))[0];
        assert_eq!(region.path.as_os_str().as_bytes(), b"/opt/my app/caf\xe9.so (deleted)");
        assert_eq!((region.start.0, region.length, region.offset.0), (0x7f00, 0x1000, 0x2000));
        assert_eq!(region.file, FileId::Inode { device: rustix::fs::makedev(0xfe, 1), inode: 77 });
        assert_eq!(executable_regions(b"1000-2000 rwxp 00000000 00:00 0 ", Tid(1))[0].file, FileId::None);
        assert!(executable_regions(b"1000-2000 rw-p 00000000 00:00 0 ", Tid(1)).is_empty());
    }
}
