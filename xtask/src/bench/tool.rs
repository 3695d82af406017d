//! Runs a profiler, and measures what it uses itself.

use std::fs;
use std::io::Read;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, bail};
use rustix::process::{Pid, WaitOptions, waitpgid};
use xshell::cmd;

use super::Bench;

/// Fields of `/proc/PID/stat`, counted from the one after the name.
const UTIME: usize = 11;
const CUTIME: usize = 13;

/// A shell command, in which `$B` is bprof and `$1` the target's PID.
#[derive(Clone, Copy)]
pub struct Tool {
    pub name: &'static str,
    pub script: &'static str,
}

pub struct Running {
    child: Child,
    /// The size of its largest ring buffer so far.
    ring_bytes: f64,
}

#[derive(Clone, Copy, Default)]
pub struct Usage {
    /// With that of its children.
    pub cpu_seconds: f64,
    /// Its resident memory and its BPF maps.
    pub peak_megabytes: f64,
    pub exit_code: Option<i32>,
}

impl Bench<'_> {
    /// In a mount namespace of its own, where the peers find tracefs.
    pub fn launch(&self, script: &str, pid: u32) -> Result<Running> {
        // A tool that fails must not pass off the last one's outputs as its own.
        ["out.pb.gz", "out.json"].into_iter().try_for_each(|stale| self.sh.remove_path(stale))?;
        let mounts = "mount -t debugfs none /sys/kernel/debug; mount -t tracefs none /sys/kernel/tracing";
        let mut command = Command::new("unshare");
        command.args(["--mount", "sh", "-c", &format!("{mounts}; exec {script} 2>errors"), "sh", &pid.to_string()]);
        command.env("B", &self.bprof).env_remove("SUDO_UID").current_dir(self.sh.current_dir());
        let child = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        Ok(Running { child, ring_bytes: 0.0 })
    }

    /// Does `work` while the tool watches the process.
    pub fn under<T>(&self, tool: Option<Tool>, pid: u32, work: impl FnOnce() -> Result<T>) -> Result<(T, Usage)> {
        let Some(tool) = tool else {
            sleep(Duration::from_millis(300));
            return Ok((work()?, Usage::default()));
        };
        let mut running = self.launch(tool.script, pid)?;
        sleep(Duration::from_millis(if tool.name == "bpftrace" { 2000 } else { 800 }));
        if running.child.try_wait()?.is_some() {
            bail!("{} did not start: {}", tool.name, self.sh.read_file("errors")?);
        }
        let outcome = work();
        let id = running.child.id().to_string();
        let before = running.memory();
        cmd!(self.sh, "kill -INT {id}").quiet().run()?;
        let usage = running.finish()?;
        Ok((outcome?, Usage { peak_megabytes: usage.peak_megabytes.max(before.unwrap_or(0.0)), ..usage }))
    }
}

impl Running {
    /// So far, without its children's.
    pub fn cpu_seconds(&self) -> Result<f64> {
        seconds_in_stat(&self.child.id().to_string(), UTIME)
    }

    pub fn finish(mut self) -> Result<Usage> {
        let (before, mut peak_megabytes) = (children_cpu_seconds()?, 0.0f64);
        while self.child.try_wait()?.is_none() {
            peak_megabytes = peak_megabytes.max(self.memory().unwrap_or(0.0));
            sleep(Duration::from_millis(10));
        }
        // perf does not wait for its addr2line. Under `timeout` they have a process group of their own.
        while waitpgid(Pid::from_child(&self.child), WaitOptions::empty()).is_ok() {}
        Ok(Usage {
            cpu_seconds: children_cpu_seconds()? - before,
            peak_megabytes,
            exit_code: self.child.wait()?.code(),
        })
    }

    fn memory(&mut self) -> Option<f64> {
        let number = |text: &str, key: &str| {
            text.lines().find_map(|line| line.strip_prefix(key)?.split_whitespace().next()?.parse::<f64>().ok())
        };
        let process = format!("/proc/{}", self.child.id());
        let resident = 1024.0 * number(&fs::read_to_string(format!("{process}/status")).ok()?, "VmHWM:")?;
        let (mut seen, mut maps, mut rings) = (Vec::new(), 0.0, 0.0);
        for entry in fs::read_dir(format!("{process}/fdinfo")).ok()?.flatten() {
            let mut info = String::new();
            let _ = fs::File::open(entry.path()).map(|mut file| file.read_to_string(&mut info));
            if let Some(id) = number(&info, "map_id:").filter(|id| !seen.contains(id)) {
                seen.push(id);
                maps += number(&info, "memlock:")?;
                if number(&info, "map_type:") == Some(27.0) {
                    rings = f64::max(rings, number(&info, "max_entries:")?);
                }
            }
        }
        self.ring_bytes = self.ring_bytes.max(rings);
        // A ring is mapped twice, and so is in the resident peak twice. Once it is closed, that stands for all maps.
        Some(if rings == self.ring_bytes { resident + maps - 2.0 * rings } else { resident } / 1e6)
    }
}

fn children_cpu_seconds() -> Result<f64> {
    seconds_in_stat("self", CUTIME)
}

/// That field, and the next one, which has the time in the kernel.
fn seconds_in_stat(process: &str, field: usize) -> Result<f64> {
    let stat = fs::read_to_string(format!("/proc/{process}/stat"))?;
    let after_name = stat.rsplit(") ").next().unwrap_or_default().split(' ');
    Ok(after_name.skip(field).take(2).map(str::parse::<f64>).sum::<Result<f64, _>>()? / 100.0)
}
