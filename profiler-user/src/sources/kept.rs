//! Whose samples count, where perf events see more than the target. With BPF the kernel decides that.

use anyhow::Result;
use rustc_hash::FxHashSet;

use super::perf_records::Record;
use super::tasks;
use crate::events::Comm;
use crate::process::proc;
use crate::units::Pid;

/// How much of a name the kernel keeps.
pub const NAME_BYTES: usize = 15;

#[derive(PartialEq)]
pub enum Kept {
    All,
    /// The events watch whole CPUs: all but bprof's own, and those of other PID namespaces.
    AllOthers,
    /// Children inherit the events, wanted or not. A command's PID is known only from its exec.
    Only(Option<FxHashSet<Pid>>),
    /// The processes that have the name or, if children are followed, have had it or descend from one that has.
    Named {
        name: Comm,
        follows_children: bool,
        pids: FxHashSet<Pid>,
    },
}

impl Kept {
    pub fn named(name: &str, follows_children: bool) -> Self {
        let name = Comm::new(&name.as_bytes()[..name.len().min(NAME_BYTES)]);
        Self::Named { name, follows_children, pids: FxHashSet::default() }
    }

    /// Finds the processes that no record tells of: call it once the events are on, and after records were lost.
    pub fn search(&mut self) -> Result<()> {
        let Self::Named { name, follows_children, pids } = self else { return Ok(()) };
        let has_name = |pid: &Pid| proc::status(pid.leader()).is_some_and(|it| Comm::new(it.name.as_bytes()) == *name);
        let all = procfs::process::all_processes()?.flatten().map(|process| Pid(process.pid as u32));
        let roots: Vec<_> = all.filter(|pid| pids.contains(pid) || has_name(pid)).collect();
        pids.extend(tasks::family(&roots, *follows_children)?);
        Ok(())
    }

    /// False for a sample that does not count. It has to see every record, in order.
    pub fn admits(&mut self, record: &Record) -> bool {
        match (self, record) {
            (Self::AllOthers, Record::Sample(sample)) => return ![Pid(0), Pid::own()].contains(&sample.pid),
            (Self::Only(pids), Record::Sample(sample)) => {
                return pids.as_ref().is_some_and(|it| it.contains(&sample.pid));
            }
            (Self::Named { pids, .. }, Record::Sample(sample)) => return pids.contains(&sample.pid),
            (Self::Only(pids @ None), Record::Named { pid, .. }) => *pids = Some(FxHashSet::from_iter([*pid])),
            (Self::Named { name: wanted, follows_children, pids }, Record::Named { pid, tid, name, .. })
                if pid.leader() == *tid && ![Pid(0), Pid::own()].contains(pid) =>
            {
                if name == wanted {
                    pids.insert(*pid);
                } else if !*follows_children {
                    pids.remove(pid);
                }
            }
            // A child has its parent's name. Its PID may have been a target's.
            (Self::Named { pids, .. }, Record::Forked { pid, parent, .. }) if pid != parent => {
                _ = if pids.contains(parent) && *pid != Pid(0) { pids.insert(*pid) } else { pids.remove(pid) };
            }
            _ => {}
        }
        true
    }
}
