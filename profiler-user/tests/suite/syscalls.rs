//! System calls: exact counts, latencies and callers, also for the odd ones.

use serde_json::json;

use crate::support::{LOST, Lab, Recording, near, number, squeezed};

fn counts(recording: &Recording, name: &str) -> [u64; 3] {
    ["calls", "errors", "unfinished"].map(|key| number(&recording.row("syscalls", name)[key]))
}

#[test]
fn counts_are_exact_and_latencies_true() {
    let lab = Lab::new();
    let recording = lab.record(&["syscalls", "--", &lab.build("calls.c", &[])]);
    assert_eq!(counts(&recording, "getppid"), [200_000, 0, 0]);
    assert_eq!(counts(&recording, "chdir"), [330, 321, 0]);
    assert_eq!(recording.row("syscalls", "chdir")["errnos"], json!({"ENOENT": 321}));

    let mut taken: Vec<u64> = lab.truth().into_values().flatten().collect();
    taken.sort_unstable();
    let sleep = recording.row("syscalls", "clock_nanosleep");
    near("total", number(&sleep["total_us"]), taken.iter().sum(), 0.02);
    for (key, want) in [("p50_us", taken[49]), ("p90_us", taken[89]), ("p99_us", taken[98]), ("max_us", taken[99])] {
        near(key, number(&sleep[key]), want, 0.07);
    }
    for (caller, taken) in lab.truth() {
        let width = recording.folded.under(&["_start", "main", &caller, r"\[clock_nanosleep\]"]);
        near(&caller, width, taken.iter().sum(), 0.05);
    }
    let sampled = recording.folded.under(&["count", r"\[getppid\]"]);
    near("a sampled call's width", sampled, number(&recording.row("syscalls", "getppid")["total_us"]), 0.001);
    assert_eq!(recording.folded.under(&[LOST]), 0);
}

#[test]
fn odd_calls_are_counted_rightly() {
    let lab = Lab::new();
    let recording = lab.record(&["syscalls", "-i", "--", &lab.build("odd_calls.c", &[])]);
    assert_eq!(counts(&recording, "readv"), [2, 0, 0], "a restart enters the kernel again, and is no error");
    assert_eq!(counts(&recording, "rt_sigreturn"), [2, 0, 0]);
    assert_eq!(counts(&recording, "nanosleep"), [2, 0, 0], "restart_syscall continues the call");
    near("the stopped sleep", recording.folded.under(&["stopped_sleep", r"\[nanosleep\]"]), 280_000, 0.1);
    assert_eq!(counts(&recording, "syscall_1000"), [3, 3, 0]);
    assert_eq!(counts(&recording, "syscall_123456"), [1, 1, 0]);
    assert_eq!(counts(&recording, "getpgrp"), [5, 5, 0], "refused by seccomp");
    assert_eq!(counts(&recording, "exit"), [1, 0, 0]);
    assert_eq!(counts(&recording, "exit_group"), [1, 0, 0]);
    assert_eq!(counts(&recording, "clone3"), [1, 0, 0], "it returns twice");
    assert_eq!(counts(&recording, "execve"), [1, 0, 0]);
    assert!(
        recording.folded.under(&["odd_calls", "main", "become_true", r"\[execve\]"]) > 0,
        "its caller is the old program"
    );
}

#[test]
fn calls_under_way_at_either_edge_are_unfinished() {
    let lab = Lab::new();
    let hung = lab.start(&[&lab.build("waits.c", &[]), "hang"]);
    std::thread::sleep(std::time::Duration::from_millis(100));
    let recording = lab.record(&["syscalls", "-p", &hung.pid, "-d", "0.4"]);
    assert_eq!([counts(&recording, "read"), counts(&recording, "futex")], [[0, 0, 1]; 2]);
    let is_idle = |call| recording.row("syscalls", call)["idle_us"] == recording.row("syscalls", call)["total_us"];
    assert!(is_idle("read") && !is_idle("futex"), "only a lock is no wait for work: {}", recording.screen());
    let duration = number(&recording.json["duration_us"]);
    near("the time seen", recording.folded.under(&["main", "hang", "read_pipe", r"\[read\]"]), duration, 0.03);

    let mut reader = lab.start(&["sh", "-c", "echo; exec head -n 1"]);
    let feed = format!("sleep 0.3; echo > /proc/{}/fd/0; sleep 1", reader.pid);
    let recording = lab.record(&["syscalls", "-p", &reader.pid, "--", "sh", "-c", &feed]);
    reader.read_line();
    assert_eq!(counts(&recording, "read"), [0, 0, 1]);
    near("the time seen", number(&recording.row("syscalls", "read")["total_us"]), 300_000, 0.2);
}

#[test]
fn parked_threads_step_aside_in_the_picture() {
    let lab = Lab::new();
    let script =
        format!("{} parked 3 >/dev/null & sleep 0.4; echo; while :; do sleep 0.1; done", lab.build("crowds.c", &[]));
    let shell = lab.start(&["sh", "-c", &script]);
    let recording = lab.record(&["syscalls", "-o", "out.svg", "-p", &shell.pid, "-d", "0.5"]);
    assert!(recording.folded.under(&["parked", r"\[pause\]"]) > 1_000_000);
    assert!(squeezed(&recording.screen()).contains("pause (idle) from parked"), "{}", recording.screen());
    assert!(!std::fs::read_to_string(lab.path("out.svg")).unwrap().contains("<title>parked"));
}

#[test]
fn filters_narrow_the_table_and_the_graph() {
    let lab = Lab::new();
    let program = lab.build("calls.c", &[]);
    let record = |filter: &[&str]| lab.record(&[&["syscalls"], filter, &["--", &program]].concat());

    let named = record(&["--syscall", "chdir,getppid", "--errors"]);
    assert_eq!(named.rows("syscalls").count(), 1);
    assert_eq!(counts(&named, "chdir"), [321, 321, 0]);

    let slow = record(&["--syscall", "clock_nanosleep", "--min", "140ms"]);
    assert_eq!(counts(&slow, "clock_nanosleep"), [3, 0, 0]);
    assert_eq!(slow.folded.under(&["slow_sleep"]), slow.folded.total());
    assert!(
        slow.screen().lines().any(|line| line.contains("slowest") && line.contains("slow_sleep")),
        "{}",
        slow.screen()
    );
}
