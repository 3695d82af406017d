//! The threads to open per-task perf events on. Such events need no privilege, and new threads inherit them.

use std::io;

use anyhow::{Result, ensure};
use perf_event::events::Software;
use perf_event::{Builder, Counter};
use rustc_hash::{FxHashMap, FxHashSet};

use super::checks;
use super::event::Support;
use crate::process::proc;
use crate::units::{Pid, Tid};

pub struct Tasks {
    pub tids: Vec<Tid>,
    /// The events start at the next exec.
    pub from_exec: bool,
    follows_threads: bool,
    follows_children: bool,
}

impl Tasks {
    /// A thread that is about to exec, or to fork for it.
    pub fn at_exec(tid: Tid, follows_children: bool) -> Self {
        Self { tids: vec![tid], from_exec: true, follows_threads: true, follows_children }
    }

    pub fn threads(tids: &[Tid]) -> Result<Self> {
        tids.iter().try_for_each(|tid| require_access(*tid))?;
        let tids = FxHashSet::from_iter(tids.iter().copied()).into_iter().collect();
        Ok(Self { tids, from_exec: false, follows_threads: false, follows_children: false })
    }

    /// Descendants that have become another user's are left out.
    pub fn processes(pids: &[Pid], follows_children: bool) -> Result<Self> {
        pids.iter().try_for_each(|pid| require_access(pid.leader()))?;
        let family = family(pids, follows_children)?;
        let tids = family.into_iter().filter(|pid| is_accessible(pid.leader())).flat_map(proc::threads).collect();
        Ok(Self { tids, from_exec: false, follows_threads: true, follows_children })
    }

    /// Before Linux 5.13, events cannot pass to new threads without passing to children too.
    pub fn can_leave_out_children() -> bool {
        let opened = Builder::new(Software::DUMMY).inherit(true).inherit_thread(true).build();
        !opened.is_err_and(|error| error.raw_os_error() == Some(libc::EINVAL))
    }

    /// True if children that are not wanted will get the events.
    pub fn pass_to_children_if_need_be(&mut self) -> bool {
        let is_forced = !self.follows_children && !Self::can_leave_out_children();
        self.follows_children |= is_forced;
        is_forced
    }

    /// One event for each thread that is still there.
    pub fn open(&self, builder: &mut Builder) -> io::Result<Vec<Counter>> {
        builder.enable_on_exec(self.from_exec).inherit(self.follows_threads);
        builder.inherit_thread(self.follows_threads && !self.follows_children);
        let opened = self.tids.iter().map(|tid| builder.observe_pid(tid.0 as i32).build());
        opened.filter(|opened| !opened.as_ref().is_err_and(|error| error.raw_os_error() == Some(libc::ESRCH))).collect()
    }
}

/// These processes and, if children are followed, all their descendants; never bprof itself.
pub fn family(pids: &[Pid], follows_children: bool) -> Result<FxHashSet<Pid>> {
    let mut children: FxHashMap<Pid, Vec<Pid>> = FxHashMap::default();
    if follows_children {
        // Unlike `stat`, `status` does not wait for a process that is stuck in an exec.
        for status in procfs::process::all_processes()?.filter_map(|it| proc::status(Tid(it.ok()?.pid as u32))) {
            children.entry(status.parent).or_default().push(status.pid);
        }
    }
    let (mut unvisited, mut family) = (pids.to_vec(), FxHashSet::default());
    while let Some(pid) = unvisited.pop() {
        if pid != Pid::own() && family.insert(pid) {
            unvisited.extend(children.remove(&pid).unwrap_or_default());
        }
    }
    Ok(family)
}

fn is_accessible(tid: Tid) -> bool {
    let opened = Builder::new(Software::DUMMY).observe_pid(tid.0 as i32).build();
    !opened.is_err_and(|error| Support::from_error(&error) == Some(Support::Denied))
}

fn require_access(tid: Tid) -> Result<()> {
    checks::perf_events(checks::Reach::OwnPrograms).require()?;
    ensure!(is_accessible(tid), "{tid} is another user's, or has forbidden others to trace it. Run bprof with sudo");
    Ok(())
}
