//! Where BPF cannot be used, root still has `oncpu` and `top` for every kind of target. These are the tests for Linux 5.10,
//! which lacks the features. A newer kernel poses as one whose BPF could hang the machine.

use std::fs;

use crate::support::{BPROF, Lab, has, most, text};
use crate::{lab, sampled};

const RELEASE: &str = "/proc/sys/kernel/osrelease";

struct OldKernel {
    lab: Lab,
    is_posing: bool,
}

impl OldKernel {
    fn new() -> Self {
        let (lab, is_posing) = (lab(), !fs::read_to_string(RELEASE).unwrap().starts_with("5."));
        if is_posing {
            lab.sh(&format!("echo 6.2.16 >release; mount --bind release {RELEASE}"));
        }
        Self { lab, is_posing }
    }
}

impl Drop for OldKernel {
    fn drop(&mut self) {
        if self.is_posing {
            let _ = self.lab.command(&["umount", RELEASE]).status();
        }
    }
}

#[test]
fn a_command_is_sampled_and_the_other_modes_name_what_is_missing() {
    let OldKernel { lab, is_posing } = &OldKernel::new();
    let cause = if *is_posing { "can hang the machine" } else { "bpf_loop" };
    let recording = lab.record(&["oncpu", "-F", "99", "--", "cpu", "split"]);
    sampled(&recording.folded, &["_start", "main", "stage"], 1_000_000);
    has(&recording.screen(), &["without BPF", cause]);
    for mode in ["offcpu", "wall", "syscalls"] {
        let refusal = lab.command(&[BPROF, mode, "--", "touch", "ran"]).output().unwrap();
        has(&text(&refusal.stderr), &[cause, "remedy: boot"]);
        assert!(!refusal.status.success() && !lab.path("ran").exists());
    }
    let wanted =
        ["oncpu, top: -a, --cgroup, --comm yes", "offcpu, wall, syscalls no", "other users' programs yes", cause];
    has(&lab.run(&[BPROF, "doctor"]), &wanted);
    let counted = lab.command(&[BPROF, "stat", "-i", "--", "true"]).output().unwrap();
    has(&text(&counted.stderr), &[if *is_posing { "task-clock" } else { "needs Linux 5.13" }]);
}

#[test]
fn every_kind_of_target_is_sampled() {
    let OldKernel { lab, .. } = &OldKernel::new();
    lab.sh(
        "cp /fixtures/cpu stranger; echo +pids >/sys/fs/cgroup/cgroup.subtree_control; mkdir -p /sys/fs/cgroup/plain",
    );
    let (target, _stranger) = (lab.start(&["cpu", "serve"]), lab.start(&["./stranger", "serve"]));
    fs::write("/sys/fs/cgroup/plain/cgroup.procs", &target.pid).unwrap();
    let pid = &*target.pid;
    for choice in
        [&["-p", pid][..], &["-p", pid, "-i"], &["-t", pid], &["--comm", "cpu"], &["--cgroup", "/plain"], &["-a"]]
    {
        let folded = lab.record(&[&["oncpu", "-F", "99", "-d", "1"], choice].concat()).folded;
        let share = if choice == ["-a"] { 0.25 } else { 0.95 };
        most(&format!("{choice:?}"), folded.under(&["cpu", "_start", "main", "spin"]), folded.total(), share);
        assert_eq!(folded.under(&["stranger", "_start", "main", "spin"]) > 0, choice == ["-a"]);
    }
    let screens = lab.run(&["sh", "-c", &format!("{BPROF} top -F 99 --comm cpu --stdio | head -60")]);
    has(&screens, &["spin cpu"]);
}

#[test]
fn a_name_is_followed_into_later_processes_and_their_children() {
    let OldKernel { lab, .. } = &OldKernel::new();
    lab.put("launcher", "#!/busybox/sh\ncpu signal\ntrue\n");
    lab.sh("chmod +x launcher");
    let record = |more: &[&str]| {
        let command = ["--", "sh", "-c", "./launcher; cpu split"];
        lab.record(&[&["oncpu", "-F", "99", "--comm", "launcher"], more, &command].concat()).folded
    };
    let folded = record(&[]);
    most("its child", folded.under(&["cpu", "_start", "handler"]), folded.total(), 0.6);
    assert_eq!([folded.under(&["stage"]), record(&["-i"]).under(&["cpu"])], [0, 0]);
}
