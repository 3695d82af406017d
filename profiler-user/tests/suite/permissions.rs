//! What bprof does with no privilege, and with exactly the documented capabilities.

use crate::support::*;

fn words<'a>(user: &[&'a str], bprof: &'a str, arguments: &[&'a str]) -> Vec<&'a str> {
    [user, &[bprof, arguments[0], "-o", "out.folded", "-o", "out.json"], &arguments[1..]].concat()
}

#[track_caller]
fn record(lab: &Lab, user: &[&str], arguments: &[&str]) -> Recording {
    lab.recording(lab.command(&words(user, &lab.own_copy(), arguments)).output().unwrap())
}

#[track_caller]
fn refusal(lab: &Lab, user: &[&str], arguments: &[&str]) -> String {
    let output = lab.command(&words(user, &lab.own_copy(), arguments)).output().unwrap();
    assert_eq!(output.status.code(), Some(1), "{}", text(&output.stderr));
    text(&output.stderr)
}

#[test]
fn an_ordinary_user_gets_whole_stacks_and_is_told_what_is_missing() {
    let lab = Lab::new();
    let cpu = lab.build("cpu.c", &[]);
    let recording = record(&lab, &ORDINARY_USER, &["oncpu", "--", "sh", "-c", "./cpu split; true"]);
    recording.folded.check_split();
    assert!(recording.screen().contains("CAP_BPF"), "{}", recording.screen());
    record(&lab, &ORDINARY_USER, &["oncpu", "--", &cpu, "deep", "300"]).folded.check_spin(&["recurse"; 301]);
    let too_deep = record(&lab, &ORDINARY_USER, &["oncpu", "--", &cpu, "deep", "20000"]).folded;
    most("marked", too_deep.under(&[INCOMPLETE, "recurse", "spin"]), too_deep.under(&["spin"]), 1.0);
    let faults = record(&lab, &ORDINARY_USER, &["record", "-e", "faults", "-c", "100", "--", &cpu, "faults"]).folded;
    near("faults", faults.under(&["_start", "main", "touch_pages"]) + faults.under(&[LOST]), 20_000, 0.02);
    let alone = record(&lab, &ORDINARY_USER, &["oncpu", "-i", "--", &lab.build("changes.c", &[]), "fork"]).folded;
    near("the parent", alone.under(&["in_parent"]), 200_000, CPU_SLACK);
    assert_eq!(alone.under(&["in_child"]), 0);
}

#[test]
fn an_ordinary_user_attaches_to_their_own_programs_only() {
    let lab = Lab::new();
    let cpu = lab.build("cpu.c", &[]);
    let own = lab.start(&[&ORDINARY_USER[..], &["sh", "-c", "./cpu serve & wait"]].concat());
    let folded = record(&lab, &ORDINARY_USER, &["oncpu", "-p", &own.pid, "-d", "0.5"]).folded;
    folded.check_spin(&[]);
    assert_eq!(folded.under(&["cpu"]), folded.total());
    let roots = lab.start(&[&cpu, "serve"]);
    assert!(refusal(&lab, &ORDINARY_USER, &["oncpu", "-p", &roots.pid, "-d", "1"]).contains("sudo"));
    for arguments in [&["wall", "--", "touch", "ran"][..], &["oncpu", "--comm", "cpu", "--", "touch", "ran"]] {
        assert!(refusal(&lab, &ORDINARY_USER, arguments).contains("setcap cap_bpf,cap_perfmon"));
    }
    assert!(!lab.path("ran").exists());
}

#[test]
fn samples_that_an_ordinary_user_s_buffer_cannot_hold_show_as_lost() {
    let lab = Lab::new();
    lab.build("cpu.c", &[]);
    let (bprof, script) = (lab.own_copy(), "kill -STOP $PPID; ./cpu split; kill -CONT $PPID");
    let mut recorder = lab.command(&words(&ORDINARY_USER, &bprof, &["oncpu", "--", "sh", "-c", script]));
    let folded = lab.recording(recorder.output().unwrap()).folded;
    near("kept and lost", folded.total(), 1_000_000, CPU_SLACK);
    most("lost", folded.under(&[LOST]), folded.total(), 0.5);
}

#[test]
fn cap_bpf_and_cap_perfmon_are_enough_for_every_mode() {
    let lab = Lab::new();
    let [cpu, waits, calls] = ["cpu.c", "waits.c", "calls.c"].map(|source| lab.build(source, &[]));
    let folded = record(&lab, &WITH_BPF, &["oncpu", "--", &cpu, "kernel"]).folded;
    most("both halves", folded.under(&["_start", "read_zeros", r"vfs_read_\[k\]"]), folded.total(), 0.8);
    for mode in ["offcpu", "wall"] {
        let _ = std::fs::remove_file(lab.path("truth"));
        let folded = record(&lab, &WITH_BPF, &[mode, "--", &waits, "three"]).folded;
        near(mode, folded.under(&["_start", "main", "take_lock"]), lab.truth()["take_lock"][0], 0.05);
    }
    assert_eq!(record(&lab, &WITH_BPF, &["syscalls", "--", &calls]).row("syscalls", "getppid")["calls"], 200_000);
    let hung = lab.start(&[&ORDINARY_USER[..], &[&waits, "hang"]].concat());
    let folded = record(&lab, &WITH_BPF, &["offcpu", "-p", &hung.pid, "-d", "0.3"]).folded;
    most("a sleeping thread", folded.under(&["_start", "main", "hang", "read_pipe"]), folded.total(), 0.45);
}

#[test]
fn cap_sys_ptrace_adds_other_users_programs() {
    let lab = Lab::new();
    let server = lab.start(&[&lab.build("cpu.c", &[]), "serve"]);
    let arguments = ["oncpu", "-p", &server.pid, "-d", "0.5"];
    let more = WITH_BPF.map(|word| word.replace("+bpf", "+bpf,+sys_ptrace"));
    record(&lab, &more.each_ref().map(String::as_str), &arguments).folded.check_spin(&[]);
}

#[test]
fn doctor_s_remedy_works() {
    let lab = Lab::new();
    let bprof = lab.own_copy();
    let verdict = || {
        let said = lab.run(&[&ORDINARY_USER[..], &[&bprof, "doctor"]].concat());
        let line = said.lines().find(|line| line.contains("offcpu, wall, syscalls")).unwrap();
        (line.ends_with("yes"), said.clone())
    };
    let (works, said) = verdict();
    assert!(!works, "{said}");
    let remedy = said.lines().find_map(|line| line.strip_prefix("  for good: sudo setcap")).unwrap();
    lab.run(&["sh", "-c", &format!("setcap {remedy}")]);
    assert!(verdict().0, "{}", verdict().1);

    let script = format!("grep CapPrm /proc/self/status; {} signal", lab.build("cpu.c", &[]));
    let granted = lab.run(&words(&ORDINARY_USER, &bprof, &["wall", "--", "sh", "-c", &script]));
    assert!(granted.contains("0000000000000000"), "the command has capabilities: {granted}");
    assert!(Folded::read(&lab.path("out.folded")).under(&["_start", "main", "handler", "spin"]) > 0);
}

#[test]
fn a_foreign_proc_or_user_namespace_is_named() {
    let lab = Lab::new();
    for (prefix, cause) in [
        (["unshare", "--pid", "--fork"], "another PID namespace"),
        (["unshare", "--user", "--map-root-user"], "user namespace"),
    ] {
        assert!(refusal(&lab, &prefix, &["offcpu", "--", "true"]).contains(cause));
    }
}

#[test]
fn a_kernel_that_has_the_features_works_whatever_it_calls_itself() {
    let lab = Lab::new();
    let cpu = lab.build("cpu.c", &[]);
    lab.put("release", "5.14.0-503.el9_5.x86_64\n");
    let disguise = r#"mount --bind release /proc/sys/kernel/osrelease && exec "$@""#;
    let there = [&OWN_PIDS[..], &["sh", "-c", disguise, "sh"]].concat();
    let folded = record(&lab, &there, &["wall", "--", &cpu, "split"]).folded;
    most("stage", folded.under(&["_start", "main", "stage"]), 1_000_000, 0.8);
    let wanted = ["kernel 5.14.0", "wall's programs load and attach", "offcpu, wall, syscalls yes"];
    has(&lab.run(&[&there[..], &[BPROF, "doctor"]].concat()), &wanted);
}

#[test]
fn on_a_kernel_that_bpf_could_deadlock_no_program_is_loaded() {
    let lab = Lab::new();
    let cpu = lab.build("cpu.c", &[]);
    lab.put("release", "6.2.16-generic\n");
    let disguise = r#"mount --bind release /proc/sys/kernel/osrelease && exec "$@""#;
    let there = [&OWN_PIDS[..], &["sh", "-c", disguise, "sh"]].concat();
    let script = format!("cat /proc/$PPID/fdinfo/* >descriptors; {cpu} split");
    for target in [&[][..], &["-a"]] {
        let recording = record(&lab, &there, &[&["oncpu"], target, &["--", "sh", "-c", &script]].concat());
        recording.folded.check_split();
        assert!(recording.screen().contains("without BPF"), "{}", recording.screen());
        assert!(lab.get("descriptors").contains("tfd:") && !lab.get("descriptors").contains("prog_id"));
    }
    for mode in ["offcpu", "wall", "syscalls"] {
        assert!(refusal(&lab, &there, &[mode, "--", "touch", "ran"]).contains("boot a newer kernel"));
    }
    assert!(!lab.path("ran").exists());
}
