//! What each setting of `perf_event_paranoid` and `kptr_restrict` leaves possible, and that `doctor` agrees.

use crate::support::{BPROF, ORDINARY_USER, WITH_BPF, most, text};
use crate::{lab, set};

const PARANOID: &str = "/proc/sys/kernel/perf_event_paranoid";
const IN_READ: [&str; 4] = ["_start", "main", "read_zeros", r"vfs_read_\[k\]"];

#[test]
fn an_ordinary_user_gets_what_perf_event_paranoid_allows() {
    let lab = lab();
    for level in -1..=4 {
        let _paranoid = set(PARANOID, level);
        let run = |words: &[&str]| lab.command(&[&ORDINARY_USER[..], &[BPROF], words].concat()).output().unwrap();
        let doctor = run(&["doctor"]);
        assert_eq!(doctor.status.success(), level <= 2, "{level}: {}", text(&doctor.stdout));
        assert_eq!(run(&["stat", "-a", "true"]).status.success(), level <= 0, "{level}");
        assert_eq!(run(&["stat", "true"]).status.success(), level <= 2, "{level}");
        if level > 2 {
            let refusal = text(&run(&["oncpu", "--", "true"]).stderr);
            assert!(refusal.contains("sudo sysctl kernel.perf_event_paranoid=2"), "{refusal}");
            continue;
        }
        let scenario = if level <= 1 { "kernel" } else { "signal" };
        let recording = lab.record_under(&ORDINARY_USER, &["oncpu", "-F", "99", "--", "cpu", scenario]);
        let path = if level <= 1 { &IN_READ[..] } else { &["_start", "main", "handler", "spin"] };
        most(&format!("at {level}"), recording.folded.under(path), recording.folded.under(&["main"]), 0.4);
        assert_eq!(recording.screen().contains("time in the kernel"), level == 2, "{}", recording.screen());
    }
}

#[test]
fn capabilities_are_enough_up_to_level_2_and_root_at_any() {
    for (level, user) in [(2, &WITH_BPF[..]), (4, &[])] {
        let _paranoid = set(PARANOID, level);
        let folded = lab().record_under(user, &["wall", "-F", "99", "--", "cpu", "kernel"]).folded;
        most(&format!("at {level}"), folded.under(&IN_READ), folded.under(&["read_zeros"]), 0.4);
    }
    // Kernels differ on whether CAP_PERFMON passes level 3. If it does not, the remedy has to be named.
    let _paranoid = set(PARANOID, 3);
    let lab = lab();
    let attempt = lab.recorder(&WITH_BPF, &["offcpu", "--", "sleep", "0.1"]).output().unwrap();
    let said = text(&attempt.stderr);
    assert!(attempt.status.success() || said.contains("sudo sysctl kernel.perf_event_paranoid=2"), "{said}");
}

#[test]
fn another_user_s_process_is_named_right_or_refused() {
    let (lab, _paranoid) = (lab(), set(PARANOID, 2));
    let roots = lab.start(&["cpu", "serve"]);
    let attempt = lab.recorder(&WITH_BPF, &["oncpu", "-F", "99", "-d", "1", "-p", &roots.pid]).output().unwrap();
    // Newer kernels let CAP_PERFMON read any process's mappings.
    if attempt.status.success() {
        lab.recording(attempt).folded.check_spin(&[]);
    } else {
        assert!(text(&attempt.stderr).contains("cap_sys_ptrace"), "{}", text(&attempt.stderr));
    }
}

#[test]
fn hidden_kernel_addresses_stay_hidden() {
    let (_hidden, _paranoid) = (set("/proc/sys/kernel/kptr_restrict", 2), set(PARANOID, 1));
    let arguments = ["oncpu", "-F", "99", "--", "cpu", "kernel"];
    let with_bpf = lab().record(&arguments).folded;
    most("named through BPF", with_bpf.under(&IN_READ), with_bpf.under(&["read_zeros"]), 0.4);

    let plain = lab().record_under(&ORDINARY_USER, &arguments).folded;
    let unnamed = plain.under(&["_start", "main", "read_zeros", r"\[kernel\]_\[k\]"]);
    most("unnamed", unnamed, plain.under(&["read_zeros"]), 0.4);
    assert_eq!(plain.under(&[".*ffff.*"]), 0);
}
