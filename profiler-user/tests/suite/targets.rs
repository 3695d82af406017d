//! Each way to say what to profile takes that, all of it, and nothing else.

use crate::support::{BPROF, CPU_SLACK, Folded, Lab, OWN_PIDS, most, near, number, text};

/// Runs a script in a PID namespace of its own, and reads the `out.folded` that it leaves.
fn in_own_namespace(lab: &Lab, script: &str) -> Folded {
    lab.run(&[&OWN_PIDS[..], &["sh", "-c", script]].concat());
    Folded::read(&lab.path("out.folded"))
}

#[test]
fn a_command_is_profiled_in_its_known_shares_and_mostly_unwound_in_the_kernel() {
    let lab = Lab::new();
    let recording = lab.record(&["oncpu", "--", &lab.build("cpu.c", &[]), "split"]);
    recording.folded.check_split();
    let [kernel, user] = ["in_kernel", "in_user_space"].map(|half| number(&recording.json["unwinding"][half]));
    most("stacks unwound in the kernel", kernel, kernel + user, 0.9);
}

#[test]
fn the_frequency_sets_the_number_of_samples_and_not_the_time() {
    let lab = Lab::new();
    let recording = lab.record(&["oncpu", "-F", "200", "--", &lab.build("cpu.c", &[]), "split"]);
    near("CPU time", recording.folded.total(), 1_000_000, CPU_SLACK);
    let screen = recording.screen();
    let samples = screen.split_once(" samples").unwrap().0.rsplit_once(' ').unwrap().1;
    near("samples", samples.parse().unwrap(), recording.folded.total() / 5000, 0.1);
}

#[test]
fn work_with_the_sampling_period_has_its_true_time() {
    let lab = Lab::new();
    let program = lab.build("cpu.c", &[]);
    for (rate, period) in [(&[][..], "1003009"), (&["-F", "1000"], "1000000"), (&["-c", "500000"], "1000000")] {
        let folded = lab.record(&[&["oncpu"], rate, &["--", &program, "beat", period]].concat()).folded;
        near(&format!("{rate:?}"), folded.under(&["main", "on_the_beat"]), lab.truth()["on_the_beat"][0], 0.25);
    }
}

#[test]
fn a_precise_event_is_sampled_with_whole_stacks() {
    let lab = Lab::new();
    let program = lab.build("cpu.c", &[]);
    for event in ["cpu-clock:p", "cpu-clock:P"] {
        lab.record(&["oncpu", "-e", event, "--", &program, "signal"]).folded.check_spin(&["handler"]);
    }
    let folded = lab.record(&["oncpu", "-e", "cpu-clock:p", "--", &program, "kernel"]).folded;
    most("both halves", folded.under(&["_start", "read_zeros", r"vfs_read_\[k\]"]), folded.total(), 0.8);
}

#[test]
fn a_pid_means_its_children_too_unless_they_are_left_out() {
    let lab = Lab::new();
    let parent = lab.start(&["sh", "-c", &format!("{} serve & wait", lab.build("cpu.c", &[]))]);
    lab.record(&["oncpu", "-p", &parent.pid, "-d", "500ms"]).folded.check_spin(&[]);
    let alone = lab.record(&["oncpu", "-i", "-p", &parent.pid, "-d", "0.3"]);
    assert_eq!(alone.folded.total(), 0);
    assert!(alone.screen().contains("bprof offcpu"), "an empty recording says why: {}", alone.screen());
}

#[test]
fn children_of_a_command_can_be_left_out() {
    let lab = Lab::new();
    let folded = lab.record(&["oncpu", "-i", "--", &lab.build("changes.c", &[]), "fork"]).folded;
    near("the parent", folded.under(&["in_parent"]), 200_000, CPU_SLACK);
    assert_eq!(folded.under(&["in_child"]), 0);
}

#[test]
fn a_tid_means_that_thread_alone() {
    let lab = Lab::new();
    let hung = lab.start(&[&lab.build("waits.c", &[]), "hang"]);
    let tid = bprof::process::proc::threads(bprof::units::Pid(hung.pid.parse().unwrap())).max().unwrap().to_string();
    let folded = lab.record(&["offcpu", "--threads", "-t", &tid, "-d", "0.3"]).folded;
    assert_eq!(folded.under(&["waits", &format!("waits/{tid}"), "stuck", "take_lock"]), folded.total());
    near("its wait", folded.total(), 300_000, 0.1);

    let refused = lab.command(&[BPROF, "offcpu", "-p", &tid]).output().unwrap();
    assert!(text(&refused.stderr).contains(&format!("-t {tid}")), "{refused:?}");
}

#[test]
fn a_recording_ends_with_its_target() {
    let lab = Lab::new();
    let target = lab.start(&["sh", "-c", "echo; exec sleep 2"]);
    let recording = lab.record(&["offcpu", "-p", &target.pid]);
    most("the sleep", recording.folded.under(&["sleep", r"\[sleep\]"]), recording.folded.total(), 0.9);
}

#[test]
fn lbr_is_taken_for_the_own_unwinder() {
    let lab = Lab::new();
    let recording = lab.record(&["record", "--call-graph", "lbr", "--", &lab.build("cpu.c", &[]), "split"]);
    recording.folded.check_split();
    assert!(recording.screen().contains("not limited to 32 frames"));
}

#[test]
fn a_duration_ends_the_command_too() {
    let lab = Lab::new();
    lab.record(&["oncpu", "-d", "0.5", "--", &lab.build("cpu.c", &[]), "serve"]).folded.check_spin(&[]);
}

#[test]
fn a_name_takes_present_and_later_processes_however_long_it_is() {
    let lab = Lab::new();
    for (name, other) in [("short", "shorter"), ("a-name-of-many-letters", "a-name-of-many-letters-too")] {
        lab.build_as(name, "gcc", "cpu.c", &[]);
        lab.build_as(other, "gcc", "cpu.c", &[]);
        let later = format!("./{other} signal; ./{name} callback");
        let script =
            format!("./{name} serve & sleep 0.1; {BPROF} oncpu --comm {name} -o out.folded -- sh -c '{later}'");
        let folded = in_own_namespace(&lab, &script);
        assert!(folded.under(&["main", "compare", "spin"]) > 200_000, "the later process");
        assert!(folded.under(&["main", "spin"]) > folded.under(&["compare"]) + 200_000, "the present one");
        assert_eq!(folded.under(&["handler"]), 0, "{other} is another name");
    }
}

#[test]
fn the_long_name_of_a_script_or_a_link_is_compared_in_full() {
    let lab = Lab::new();
    lab.build("cpu.c", &[]);
    lab.put("a-script-of-many-letters", "#!/bin/sh\nwhile :; do :; done\n");
    lab.sh("chmod +x a-script*; ln -s cpu a-link-of-many-letters");
    for name in ["a-script-of-many-letters", "a-link-of-many-letters"] {
        let (early, late) = (format!("./{name} serve & sleep 0.1;"), format!("timeout 0.4 ./{name} serve"));
        for (before, during) in [(&*early, "sleep 0.4"), ("", &late)] {
            let time = |wanted: &str| {
                let script = format!("{before} {BPROF} oncpu --comm {wanted} -o out.folded -- {during}; true");
                in_own_namespace(&lab, &script).total()
            };
            near(name, time(name), 400_000, 0.5);
            assert_eq!(time(&name.replace("letters", "letter2")), 0, "{name}");
        }
    }
}

#[test]
fn the_whole_system_is_bprofs_own_namespace_and_those_below() {
    let lab = Lab::new();
    let _outsider = lab.start(&[&lab.build_as("outsider", "gcc", "cpu.c", &[]), "serve"]);
    let nested = format!("{} {} serve", OWN_PIDS.join(" "), lab.build("cpu.c", &[]));
    let folded = in_own_namespace(&lab, &format!("{nested} & sleep 0.2; {BPROF} oncpu --threads -d 1 -o out.folded"));
    folded.check_spin(&[]);
    assert_eq!(folded.under(&["outsider|bprof"]), 0);
    assert_eq!(folded.under(&["cpu", "cpu/[2-9]"]), folded.under(&["cpu"]), "the PID as bprof's namespace sees it");
}

#[test]
fn sampling_can_be_narrowed_to_cpus() {
    let lab = Lab::new();
    let program = lab.build("cpu.c", &[]);
    let on = |cpus| lab.record(&["oncpu", "-C", cpus, "--", "taskset", "-c", "1", &program, "signal"]).folded;
    near("on its CPU", on("1").under(&["spin"]), 500_000, CPU_SLACK);
    assert_eq!(on("0").under(&["spin"]), 0);
}

#[test]
fn bad_settings_are_refused_before_the_command_starts() {
    let lab = Lab::new();
    let cases: [(&[&str], i32, &str); 9] = [
        (&["oncpu", "-p", "4194303"], 1, "4194303"),
        (&["oncpu", "-t", "4194303"], 1, "ps -eL"),
        (&["oncpu", "--cgroup", "/no/such"], 1, "/no/such"),
        (&["oncpu", "-o", "no/folder/out.svg"], 1, "no/folder"),
        (&["oncpu", "-F", "0"], 2, "0"),
        (&["oncpu", "-C", "9999"], 2, "9999"),
        (&["oncpu", "-d", "soon"], 2, "500ms"),
        (&["oncpu", "--call-graph", "orc"], 2, "the methods are"),
        (&["syscalls", "--syscall", "raed"], 2, "raed"),
    ];
    for (arguments, status, word) in cases {
        let output = lab.command(&[&[BPROF], arguments, &["--", "touch", "ran"]].concat()).output().unwrap();
        assert!(
            output.status.code() == Some(status) && text(&output.stderr).contains(word),
            "{arguments:?}: {output:?}"
        );
    }
    let missing = lab.command(&[BPROF, "oncpu", "--", "no-such-program"]).output().unwrap();
    assert!(missing.status.code() == Some(127) && text(&missing.stderr).contains("no-such-program"), "{missing:?}");
    assert_eq!(std::fs::read_dir(lab.path("")).unwrap().count(), 0, "nothing ran and nothing was written");
}

#[test]
fn a_kernel_without_btf_is_named_as_the_cause() {
    let lab = Lab::new();
    let script = format!("mount -t tmpfs none /sys/kernel/btf && exec {BPROF} offcpu -- touch ran");
    let output = lab.command(&["unshare", "--mount", "sh", "-c", &script]).output().unwrap();
    assert!(output.status.code() == Some(1) && text(&output.stderr).contains("CONFIG_DEBUG_INFO_BTF"), "{output:?}");
    assert!(!lab.path("ran").exists());
}

#[test]
fn as_pid_1_bprof_does_not_take_an_orphan_for_its_command() {
    let lab = Lab::new();
    let script = format!("(sh -c 'sleep 0.1; exec {} signal' &); sleep 0.7", lab.build("cpu.c", &[]));
    let folded = lab.record_under(&OWN_PIDS, &["wall", "-i", "--", "sh", "-c", &script]).folded;
    assert_eq!(folded.under(&["sh"]), folded.total());
}

#[test]
fn a_strangers_page_faults_are_not_the_targets() {
    let lab = Lab::new();
    let program = lab.build("cpu.c", &[]);
    let _stranger = lab.start(&["sh", "-c", &format!("echo; while {program} faults; do :; done")]);
    let faults = |rate: &[&str]| {
        lab.record(&[&["oncpu", "-e", "faults"], rate, &["--", &program, "callback"]].concat()).folded.total()
    };
    let all = faults(&["-c", "1"]);
    assert!((30..300).contains(&all), "{all}");
    near("at a frequency", faults(&[]), all, 0.3);
    assert_eq!(faults(&["-c", "500"]), 0);
}
