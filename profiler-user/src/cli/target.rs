//! The options that say what to profile, and their checks.

use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::failure::Failure;
use crate::process::{Invoker, cgroups, proc};
use crate::sources::Target;
use crate::units::{Pid, Tid};

#[derive(clap::Args)]
#[command(next_help_heading = "What to profile")]
pub struct TargetArgs {
    /// These processes, with all their threads and descendants
    #[arg(short, long, value_delimiter = ',', group = "one_target", value_parser = clap::value_parser!(u32).range(1..))]
    pub pid: Vec<u32>,
    /// These threads
    #[arg(short, long, value_delimiter = ',', group = "one_target", value_parser = clap::value_parser!(u32).range(1..))]
    pub tid: Vec<u32>,
    /// Processes of this name and their descendants, also ones that start later
    #[arg(long, alias = "comms", value_name = "NAME", group = "one_target", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub comm: Option<String>,
    /// This cgroup (v2) and those below it: a container or a systemd unit
    #[arg(long, value_name = "PATH", group = "one_target")]
    pub cgroup: Option<PathBuf>,
    /// Every process; the default without another target or a command
    #[arg(short, long = "all-cpus", alias = "all")]
    pub all: bool,
    /// Leave child processes out
    #[arg(short = 'i', long)]
    pub no_inherit: bool,
    /// Under sudo, run the command as root and not as the invoking user
    #[arg(long)]
    pub as_root: bool,
    /// A command to start and profile. With another target, it only times the recording
    #[arg(trailing_var_arg = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,
}

impl TargetArgs {
    /// Who the command runs as.
    pub fn user(&self, invoker: &Invoker) -> Invoker {
        if self.as_root && matches!(invoker, Invoker::Sudo { .. }) { Invoker::Root } else { invoker.clone() }
    }

    /// As in perf, a named target overrides `-a`.
    pub fn check(&self) -> Result<Target> {
        if !self.pid.is_empty() {
            self.pid.iter().try_for_each(|pid| check_process(Pid(*pid)))?;
            Ok(Target::Processes(self.pid.iter().copied().map(Pid).collect()))
        } else if !self.tid.is_empty() {
            if let Some(tid) = self.tid.iter().find(|tid| !proc::is_running(Tid(**tid))) {
                bail!("no thread has the id {tid}. `ps -eL` lists them");
            }
            Ok(Target::Threads(self.tid.iter().copied().map(Tid).collect()))
        } else if let Some(name) = &self.comm {
            Ok(Target::Name(name.clone()))
        } else if let Some(path) = &self.cgroup {
            let folder = cgroup_folder(path)?;
            Ok(Target::Cgroup { id: folder.metadata()?.ino(), path: path.clone(), folder })
        } else {
            Ok(if self.all || self.command.is_empty() { Target::Everything } else { Target::Command })
        }
    }
}

fn check_process(pid: Pid) -> Result<()> {
    let status = proc::status(pid.leader()).with_context(|| {
        format!("no process has the PID {pid}. `pgrep NAME` finds one; in a container, use the PID as it is seen there")
    })?;
    ensure!(status.pid == pid, "{pid} is a thread of process {0}. Use -t {pid} for it, or -p {0} for all", status.pid);
    ensure!(proc::is_alive(pid), "process {pid} has already exited. `pgrep NAME` finds one that runs");
    Ok(())
}

/// `path` is a folder of the cgroup file system, or a path within it as `/proc/PID/cgroup` shows one.
fn cgroup_folder(path: &Path) -> Result<PathBuf> {
    let within = path.strip_prefix("/").unwrap_or(path);
    let mut candidates =
        [path.to_owned()].into_iter().chain(cgroups::MOUNTS.map(|mount| Path::new(mount).join(within)));
    candidates.find(|folder| cgroups::is_cgroup(folder)).with_context(|| {
        format!("{} is no cgroup v2. The line of /proc/PID/cgroup that starts with 0:: has a process's", path.display())
    })
}

/// What to call a target while it is still there to be asked.
pub fn title(target: &Target, command: &[OsString]) -> String {
    let named = || {
        let ids = target.named();
        let name = |id: &Tid| format!("{} ({id})", proc::status(*id).map(|status| status.name).unwrap_or_default());
        let more = if ids.len() > 3 { format!(" and {} more", ids.len() - 3) } else { String::new() };
        ids.iter().take(3).map(name).collect::<Vec<_>>().join(", ") + &more
    };
    match target {
        Target::Command => {
            let program = command.first().map(Path::new).and_then(Path::file_name);
            program.unwrap_or_default().to_string_lossy().into_owned()
        }
        Target::Processes(_) => named(),
        Target::Threads(tids) => format!("thread{} {}", if tids.len() == 1 { "" } else { "s" }, named()),
        Target::Name(name) => format!("processes named {name}"),
        Target::Cgroup { path, .. } => format!("cgroup {}", path.display()),
        Target::Everything => "the whole system".to_owned(),
    }
}

/// Reads `0,2-3`.
pub fn parse_cpus(list: &str) -> Result<Vec<u32>> {
    let usage = |problem: String| Failure::Usage(format!("-C {list}: {problem}"));
    let online = crate::sources::online_cpus()?;
    let mut cpus = Vec::new();
    for part in list.split(',') {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        let range = first.trim().parse().ok().zip(last.trim().parse().ok()).filter(|(first, last)| first <= last);
        let (first, last): (u32, u32) = range.ok_or_else(|| usage("a list of CPUs looks like 0,2-3".to_owned()))?;
        if let Some(cpu) = (first..=last).find(|cpu| !online.contains(cpu)) {
            bail!(usage(format!("CPU {cpu} is not online. `lscpu` lists those that are")));
        }
        cpus.extend(first..=last);
    }
    Ok(cpus)
}
