//! All that the recorder needs of a target's files and of `/proc`. It only asks, and a worker answers: so a read that
//! never returns costs one answer, and a test can give the answers itself.

use std::sync::Arc;

use profiler_common::arch::{Registers, Rule};
use profiler_common::unwind_table::RANGE_BITS;

use super::files::Files;
use super::mapping::{Backing, Mapping, Mappings};
use crate::process::{Region, Root, RootId, Roots, proc};
use crate::profile::Truncation;
use crate::units::{Nanos, Pid, VirtualAddress};
use crate::unwind::{AddressSpace, Code, StackCopy, UnwindInfo, Unwinder};

/// Each has the `Answer` of the same name.
pub enum Job {
    /// The executable memory of a running process.
    Regions(Pid),
    Mapping(Region, Origin),
    Credentials(Pid),
    /// The rest of a stack, from its copy.
    Frames(Arc<Unfinished>, Snapshot),
    /// Whether threads begin at this address.
    IsEntry(VirtualAddress, Snapshot),
    /// The unwind rules of the 64 KiB of a binary that has this number.
    Rules(Arc<UnwindInfo>, u64),
    /// Which of these processes have no thread left. With `true`, unused files are let go too.
    Ended(Vec<Pid>, bool),
}

pub enum Answer {
    Regions(Vec<Region>),
    Mapping(Mapping, Origin),
    Credentials(Credentials),
    /// All of them, innermost first.
    Frames(Vec<VirtualAddress>, Option<Truncation>),
    IsEntry(bool),
    Rules(Vec<(u64, Rule)>),
    Ended(Vec<Pid>),
    /// The job got stuck, or needs what has stalled.
    Stalled,
}

/// Where a process's files are.
#[derive(Clone, Default)]
pub struct Origin {
    pub root: Option<(RootId, Arc<Root>)>,
    pub is_root_current: bool,
    /// Read once it has JIT code.
    pub credentials: Option<Credentials>,
}

#[derive(Clone, Copy)]
pub struct Credentials {
    /// Its PID in its own namespace.
    pub own_pid: u32,
    pub uid: u32,
}

/// A stack as far as a source has unwound it.
pub struct Unfinished {
    pub frames: Vec<VirtualAddress>,
    pub registers: Registers,
    pub copy: StackCopy,
}

/// A process's code at the time of a stack.
pub struct Snapshot {
    /// Changes on exec.
    pub id: u64,
    /// None in an old recording, whose PIDs mean nothing now.
    pub live_pid: Option<Pid>,
    pub time: Nanos,
    pub mappings: Mappings,
}

impl AddressSpace for Snapshot {
    fn id(&self) -> u64 {
        self.id
    }

    fn time(&self) -> Nanos {
        self.time
    }

    fn code_at(&self, pc: VirtualAddress) -> Code<'_> {
        self.mappings.code_at(pc)
    }

    fn read_code(&self, address: VirtualAddress, into: &mut [u8]) -> usize {
        self.live_pid.map_or(0, |pid| proc::read_memory(pid, address, into))
    }
}

/// Does the jobs. All that it holds are caches, so a new one can take over from one that is stuck.
pub struct JobRunner {
    is_live: bool,
    files: Files,
    roots: Roots,
    unwinder: Unwinder,
}

impl JobRunner {
    /// Without `is_live`, no process is ever asked, and files are looked for in bprof's own root.
    pub fn new(is_live: bool) -> Self {
        Self { is_live, files: Files::default(), roots: Roots::default(), unwinder: Unwinder::default() }
    }

    pub fn run(&mut self, job: Job) -> Answer {
        match job {
            Job::Regions(pid) => Answer::Regions(proc::regions(pid).unwrap_or_default()),
            Job::Mapping(region, origin) => self.open(&region, origin),
            Job::Credentials(pid) => {
                let own = Credentials { own_pid: pid.0, uid: rustix::process::geteuid().as_raw() };
                Answer::Credentials(self.credentials(pid.leader()).unwrap_or(own))
            }
            Job::Frames(stack, space) => {
                let mut frames = stack.frames.clone();
                let truncation = self.unwinder.finish(stack.registers, &stack.copy, &space, &mut frames);
                Answer::Frames(frames, truncation)
            }
            Job::IsEntry(pc, space) => {
                Answer::IsEntry(matches!(space.code_at(pc), Code::File { info, address } if info.is_entry(address.0)))
            }
            Job::Rules(info, _) if info.binary().is_stalled() => Answer::Stalled,
            Job::Rules(info, range) => {
                let start = range << RANGE_BITS;
                Answer::Rules(info.rules_in(start..start.saturating_add(1 << RANGE_BITS)))
            }
            Job::Ended(mut pids, releases) => {
                if releases {
                    self.files.release_unused();
                    self.roots.release_unused();
                }
                pids.retain(|pid| !proc::is_alive(*pid));
                Answer::Ended(pids)
            }
        }
    }

    fn open(&mut self, region: &Region, mut origin: Origin) -> Answer {
        if !std::mem::replace(&mut origin.is_root_current, true) {
            origin.root = self.roots.of(if self.is_live { region.tid } else { Pid::own().leader() }).or(origin.root);
        }
        let mapping = self.files.mapping(region, origin.root.as_ref());
        if matches!(mapping.backing, Backing::Jit) && origin.credentials.is_none() {
            origin.credentials = self.credentials(region.tid);
        }
        Answer::Mapping(mapping, origin)
    }

    fn credentials(&self, tid: crate::units::Tid) -> Option<Credentials> {
        let status = self.is_live.then(|| proc::status(tid))??;
        Some(Credentials { own_pid: status.own_pid, uid: status.uid })
    }
}
