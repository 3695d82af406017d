//! What profiling needs of the machine and of the user, each with its remedy. Start-up and `bprof doctor` share
//! these checks. Where asking the kernel is cheap, they ask it, because distributions patch the rules.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::{env, fmt, fs, io};

use anyhow::Result;
use perf_event::Builder;
use perf_event::events::Software;
use procfs::process::Process;
use profiler_common::settings::INITIAL_PID_NAMESPACE;
use rustix::thread::CapabilitySet;

use super::bpf;
use super::bpf::KERNEL_BTF;
use super::event::{Event, Support, Tracefs};
use super::kernel_version::KernelVersion;

const ALLOW_BPF: &str = "allow bpf and perf_event_open in the seccomp or security profile that bprof runs under";

pub struct Check {
    pub topic: &'static str,
    pub found: String,
    pub obstacle: Option<Obstacle>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Obstacle {
    pub cause: String,
    /// What lifts it for one run, or until the next boot.
    pub for_now: Option<String>,
    pub for_good: String,
}

impl fmt::Display for Obstacle {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}", self.cause)?;
        match &self.for_now {
            Some(for_now) => write!(out, "\n  for now:  {for_now}\n  for good: {}", self.for_good),
            None => write!(out, "\n  remedy: {}", self.for_good),
        }
    }
}

impl std::error::Error for Obstacle {}

impl Obstacle {
    /// For a note in a summary.
    pub fn in_a_line(&self) -> String {
        format!("{} (remedy: {})", self.cause, self.for_now.as_ref().unwrap_or(&self.for_good))
    }
}

impl Check {
    fn new(topic: &'static str, found: impl Into<String>, holds: bool, obstacle: impl FnOnce() -> Obstacle) -> Self {
        Self { topic, found: found.into(), obstacle: (!holds).then(obstacle) }
    }

    pub fn require(self) -> Result<()> {
        self.obstacle.map_or(Ok(()), |obstacle| Err(obstacle.into()))
    }
}

pub(super) fn obstacle(cause: impl Into<String>, for_now: Option<&str>, for_good: impl Into<String>) -> Obstacle {
    Obstacle { cause: cause.into(), for_now: for_now.map(String::from), for_good: for_good.into() }
}

/// All that recording with BPF needs, the most basic first.
pub const FOR_BPF: [fn() -> Check; 8] =
    [features, kernel, btf, lockdown, own_proc, user_namespace, bpf_privilege, || perf_events(Reach::AllCpus)];

/// All that `oncpu` needs to sample whole CPUs without BPF.
pub const FOR_ALL_CPUS: [fn() -> Check; 3] = [own_proc, other_users, || perf_events(Reach::AllCpus)];

/// Loading the programs checks the features anyway, so here they only go before another obstacle.
pub fn obstacle_to_bpf() -> Option<Obstacle> {
    let other = FOR_BPF[1..].iter().find_map(|check| check().obstacle)?;
    features().obstacle.or(Some(other))
}

pub fn kernel_has_bpf() -> bool {
    [kernel, btf, features].iter().all(|check| check().obstacle.is_none())
}

/// A security module may let the system call through, and still refuse what it asks for.
pub fn as_obstacle_if_forbidden(error: anyhow::Error) -> anyhow::Error {
    let mut causes = error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>());
    // SELinux refuses with EACCES. So does the verifier, but never for a map.
    let is_map = error.chain().any(|cause| cause.is::<aya::maps::MapError>());
    let forbids = |errno| errno == libc::EPERM || is_map && errno == libc::EACCES;
    if !causes.any(|cause| cause.raw_os_error().is_some_and(forbids)) {
        return error;
    }
    obstacle(format!("{error}, as BPF is forbidden"), None, ALLOW_BPF).into()
}

fn features() -> Check {
    let obstacle = bpf::missing_features();
    Check {
        topic: "BPF features",
        found: if obstacle.is_some() { "some are missing" } else { "none is missing" }.into(),
        obstacle,
    }
}

fn kernel() -> Check {
    let (version, release) = KernelVersion::running();
    Check::new("kernel", &release, !version.deadlocks_in_user_reads(), || {
        let cause = format!("Linux {release} has a bug by which a BPF program that reads a stack can hang the machine");
        obstacle(cause, None, "boot a newer kernel: 6.1.36, 6.3.10, or 6.4 and later")
    })
}

fn btf() -> Check {
    let readable = fs::File::open(KERNEL_BTF).is_ok();
    Check::new("BTF", if readable { KERNEL_BTF } else { "missing" }, readable, || {
        let remedy = if fs::exists("/sys/kernel").unwrap_or(false) {
            "boot a kernel built with CONFIG_DEBUG_INFO_BTF=y, as the large distributions' are"
        } else {
            "sudo mount -t sysfs none /sys"
        };
        obstacle(format!("the kernel's BTF, which describes its structures, is not at {KERNEL_BTF}"), None, remedy)
    })
}

fn lockdown() -> Check {
    let modes = fs::read_to_string("/sys/kernel/security/lockdown").unwrap_or_default();
    let mode = modes.split(['[', ']']).nth(1).unwrap_or("none reported");
    Check::new("lockdown", mode, mode != "confidentiality", || {
        let cause = "kernel lockdown is set to confidentiality, which forbids BPF to read the kernel's memory";
        obstacle(cause, None, "boot with lockdown=integrity on the kernel's command line")
    })
}

pub fn own_proc() -> Check {
    // NSpid has a number for each namespace from that of /proc down to ours.
    let status = Process::myself().and_then(|myself| myself.status());
    let own = status.is_ok_and(|status| status.nspid.is_none_or(|numbers| numbers.len() == 1));
    let found = match (own, is_initial_namespace("pid", INITIAL_PID_NAMESPACE.into())) {
        (false, _) => "not that of /proc",
        (true, true) => "the host's",
        (true, false) => "a container's: only its own processes can be profiled",
    };
    Check::new("PID namespace", found, own, || {
        obstacle(
            "/proc is missing or belongs to another PID namespace, so its numbers mean other processes",
            Some("sudo unshare --mount-proc bprof ..."),
            "mount a /proc of its own where the namespace is made",
        )
    })
}

fn user_namespace() -> Check {
    let initial = is_initial_namespace("user", 0xEFFF_FFFD);
    Check::new("user namespace", if initial { "the host's" } else { "a container's" }, initial, || {
        let cause = "CAP_BPF and CAP_PERFMON count only in the host's user namespace, and bprof runs in another";
        obstacle(cause, None, "run bprof on the host, where -p and --cgroup reach into containers")
    })
}

/// The kernel gives its first namespaces fixed inode numbers. One built without that kind has no other.
fn is_initial_namespace(kind: &str, inode: u64) -> bool {
    fs::metadata(format!("/proc/self/ns/{kind}")).map_or(true, |namespace| namespace.ino() == inode)
}

fn has(capabilities: CapabilitySet) -> bool {
    rustix::thread::capabilities(None).is_ok_and(|sets| sets.effective.contains(capabilities))
}

/// The command that gives this binary the capabilities for BPF, and `more`.
fn setcap(more: &str) -> String {
    let binary = env::current_exe().unwrap_or_else(|_| "bprof".into());
    format!("sudo setcap cap_bpf,cap_perfmon{more}=ep {}", binary.display())
}

fn needs_capability(cause: impl Into<String>, more: &str) -> Obstacle {
    if rustix::process::geteuid().is_root() {
        let flags = format!(",cap_bpf,cap_perfmon{more}").to_uppercase().replace(",CAP_", " --cap-add ");
        return obstacle(cause, None, format!("start the container with{flags}"));
    }
    obstacle(cause, Some("sudo bprof ..."), setcap(more))
}

fn bpf_privilege() -> Check {
    let lacking = [(CapabilitySet::BPF, "CAP_BPF"), (CapabilitySet::PERFMON, "CAP_PERFMON")]
        .into_iter()
        .filter_map(|(capability, name)| (!has(capability) && !has(CapabilitySet::SYS_ADMIN)).then_some(name));
    let lacking = lacking.collect::<Vec<_>>().join(" and ");
    if !lacking.is_empty() {
        return Check::new("capabilities", format!("lacks {lacking}"), false, || {
            needs_capability(format!("BPF needs {lacking}, which this process lacks"), "")
        });
    }
    // SAFETY: there is no such command, and no memory is passed.
    unsafe { libc::syscall(libc::SYS_bpf, 0xff, 0usize, 0usize, 0usize, 0usize) };
    let reachable =
        !matches!(io::Error::last_os_error().raw_os_error(), Some(libc::EPERM | libc::EACCES | libc::ENOSYS));
    Check::new("capabilities", "enough for BPF", reachable, || {
        obstacle("the bpf system call is blocked", None, ALLOW_BPF)
    })
}

/// Whether the files of other users' processes can be read, which names and unwinding need.
pub fn other_users() -> Check {
    let allowed = has(CapabilitySet::SYS_PTRACE);
    Check::new("other users", if allowed { "has CAP_SYS_PTRACE" } else { "lacks CAP_SYS_PTRACE" }, allowed, || {
        needs_capability("reading other users' processes needs CAP_SYS_PTRACE", ",cap_sys_ptrace")
    })
}

/// How far perf events may look.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// The user's own programs, while they are in user space.
    OwnPrograms,
    /// The same, in the kernel too.
    Kernel,
    AllCpus,
}

pub fn perf_events(reach: Reach) -> Check {
    let mut probe = Builder::new(Software::DUMMY);
    let (what, highest) = match reach {
        Reach::OwnPrograms => ("on your own programs", 2),
        Reach::Kernel => ("in the kernel", 1),
        Reach::AllCpus => ("on whole CPUs", 0),
    };
    probe.exclude_kernel(reach != Reach::Kernel);
    if reach == Reach::AllCpus {
        probe.any_pid().one_cpu(rustix::thread::sched_getcpu());
    }
    let denied = probe.build().is_err_and(|error| Support::from_error(&error) == Some(Support::Denied));
    let level = sysctl("perf_event_paranoid");
    Check::new("perf_event_paranoid", level.map_or("missing".into(), |level| level.to_string()), !denied, || {
        let privileged = has(CapabilitySet::PERFMON);
        match level {
            None => obstacle("this kernel has no perf events", None, "boot a kernel built with CONFIG_PERF_EVENTS=y"),
            // Above 2, a level that Debian and Ubuntu added, CAP_PERFMON is not enough.
            Some(level @ 3..) if privileged && !has(CapabilitySet::SYS_ADMIN) => set_sysctl(
                format!("kernel.perf_event_paranoid is {level}, which leaves perf events to CAP_SYS_ADMIN"),
                "perf_event_paranoid=2",
            ),
            Some(level) if level > highest && !privileged => set_sysctl(
                format!("perf events {what} need root, or kernel.perf_event_paranoid at most {highest}; it is {level}"),
                &format!("perf_event_paranoid={highest}"),
            ),
            Some(_) => obstacle(
                format!("perf events {what} are blocked by a container's or a security module's policy"),
                None,
                "allow perf_event_open there; in Docker, --cap-add PERFMON does",
            ),
        }
    })
}

/// Whether kernel frames can be named without BPF.
pub fn kernel_names() -> Check {
    let lines = fs::File::open("/proc/kallsyms").into_iter().flat_map(|file| BufReader::new(file).lines());
    let first_function = lines.map_while(Result::ok).find(|line| line.contains(" T "));
    let shown = first_function.is_some_and(|line| !line.starts_with("0000000000000000"));
    let level = sysctl("kptr_restrict").unwrap_or(0);
    Check::new("kptr_restrict", level.to_string(), shown, || match level {
        2.. => {
            set_sysctl("kernel.kptr_restrict is 2, which hides the kernel's symbols even from root", "kptr_restrict=1")
        }
        _ => needs_capability("naming kernel frames needs BPF, or CAP_SYSLOG", ""),
    })
}

pub fn tracepoints() -> Check {
    let failure = Tracefs::open().and_then(|tracefs| tracefs.id("sched:sched_switch")).err();
    Check::new("tracefs", if failure.is_none() { "readable" } else { "not readable" }, failure.is_none(), || {
        let remedy = "mount tracefs at /sys/kernel/tracing with the options gid=YOUR_GROUP,mode=750, in /etc/fstab";
        obstacle("the ids of tracepoints are in tracefs, which this user cannot read", Some("sudo bprof ..."), remedy)
    })
}

pub fn hardware_counters() -> Check {
    let support = Event::parse("cycles").map_or(Support::Missing, |cycles| cycles.support());
    let found = match support {
        Support::Works => "present",
        Support::Missing => "none",
        Support::Denied => "unknown without access to perf events",
    };
    Check::new("hardware counters", found, support != Support::Missing, || {
        let remedy = "in a virtual machine, have the host pass its PMU through (QEMU: -cpu host,pmu=on)";
        obstacle("this machine offers no hardware counters", None, remedy)
    })
}

pub fn sysctl(name: &str) -> Option<i32> {
    fs::read_to_string(format!("/proc/sys/kernel/{name}")).ok()?.trim().parse().ok()
}

fn set_sysctl(cause: impl Into<String>, setting: &str) -> Obstacle {
    let for_good = format!("echo kernel.{setting} | sudo tee -a /etc/sysctl.d/60-bprof.conf");
    obstacle(cause, Some(&format!("sudo sysctl kernel.{setting}")), for_good)
}
