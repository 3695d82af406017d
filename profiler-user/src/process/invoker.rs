//! The user on whose behalf bprof runs. Under sudo, or with file capabilities, bprof has rights that this user
//! lacks, and must not lend them to the command that it starts or to the files that it writes.

use std::ffi::{CStr, CString, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::{env, io, thread};

use rustix::process::{Gid, Uid, geteuid};
use rustix::thread::{CapabilitySet, CapabilitySets};

#[derive(Clone, Debug)]
pub enum Invoker {
    /// Root, for its own sake.
    Root,
    Sudo {
        uid: Uid,
        gid: Gid,
        groups: Vec<Gid>,
    },
    /// An ordinary user, perhaps with capabilities.
    User,
}

pub struct Login {
    pub name: OsString,
    pub home: PathBuf,
}

impl Invoker {
    pub fn detect() -> Self {
        if !geteuid().is_root() {
            return Self::User;
        }
        let id = |name| env::var(name).ok()?.parse::<u32>().ok().filter(|id| *id != u32::MAX);
        match (id("SUDO_UID"), id("SUDO_GID")) {
            (Some(uid @ 1..), Some(gid)) => {
                Self::Sudo { uid: Uid::from_raw(uid), gid: Gid::from_raw(gid), groups: groups_of_sudo_user(gid) }
            }
            _ => Self::Root,
        }
    }

    /// Under sudo, where the environment tells of root.
    pub fn login(&self) -> Option<Login> {
        let Self::Sudo { uid, .. } = self else { return None };
        // SAFETY: the entry and its strings stay valid until the next such call, and no other thread makes one.
        unsafe {
            let entry = libc::getpwuid(uid.as_raw()).as_ref()?;
            let text = |pointer| OsStr::from_bytes(CStr::from_ptr(pointer).to_bytes()).to_owned();
            Some(Login { name: text(entry.pw_name), home: text(entry.pw_dir).into() })
        }
    }

    /// Gives up, for the calling thread and for good, all that the invoker could not do. Safe between fork and exec.
    pub fn assume(&self) -> io::Result<()> {
        match self {
            Self::Root => return Ok(()),
            Self::User => {}
            Self::Sudo { uid, gid, groups } => {
                rustix::thread::set_thread_groups(groups)?;
                rustix::thread::set_thread_res_gid(*gid, *gid, *gid)?;
                rustix::thread::set_thread_res_uid(*uid, *uid, *uid)?;
            }
        }
        let none = CapabilitySet::empty();
        Ok(rustix::thread::set_capabilities(
            None,
            CapabilitySets { effective: none, permitted: none, inheritable: none },
        )?)
    }

    /// Does `work` with the invoker's rights alone. Credentials belong to threads, so it gets one of its own.
    pub fn act<T: Send>(&self, work: impl FnOnce() -> anyhow::Result<T> + Send) -> anyhow::Result<T> {
        thread::scope(|scope| {
            let worker = scope.spawn(|| {
                self.assume()?;
                work()
            });
            worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }
}

fn groups_of_sudo_user(gid: u32) -> Vec<Gid> {
    const NGROUPS_MAX: usize = 65_536;
    let mut groups = vec![gid; NGROUPS_MAX];
    let mut count = 1;
    if let Some(name) = env::var("SUDO_USER").ok().and_then(|name| CString::new(name).ok()) {
        count = NGROUPS_MAX as libc::c_int;
        // SAFETY: `groups` has room for `count` entries, and `name` ends in a NUL.
        unsafe { libc::getgrouplist(name.as_ptr(), gid, groups.as_mut_ptr(), &mut count) };
    }
    groups.into_iter().take(count as usize).map(Gid::from_raw).collect()
}
