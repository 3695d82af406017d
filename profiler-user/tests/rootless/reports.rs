//! `report`'s choices, and `diff`.

use bprof::profile::{Mode, State};

use crate::made::{MS, Made};
use crate::support::{BPROF, Lab, has, saved};

#[test]
fn filters_and_orders_work_as_in_perf() {
    let lab = Lab::new();
    lab.put("in.folded", "db;main;read;copy_[k] 5\ndb;main;sort 30\nweb;main;read 10\n");
    for (options, stacks) in [
        ("--focus ^read", "db;main;read;copy_[k] 5\nweb;main;read 10\n"),
        ("--focus read --exclude cop", "web;main;read 10\n"),
        ("--comms web,none --reverse", "read;main;web 10\n"),
        ("--dsos [kernel]", "db;main;read;copy_[k] 5\n"),
        ("--dsos [kernel.kallsyms]", "db;main;read;copy_[k] 5\n"),
        ("--symbols read,sort", "db;main;sort 30\nweb;main;read 10\n"),
    ] {
        assert_eq!(
            lab.script(&format!("set -f; $0 report -i in.folded {options} --format folded")),
            stacks,
            "{options}"
        );
    }
    has(&lab.script("$0 report in.folded --focus sort"), &["--focus sort kept 66.7%"]);
    has(&lab.script("$0 report in.folded --sort comm,dso"), &["66.7% 30 db 22.2% 10 web 11.1% 5 db [kernel]"]);
    has(&lab.script("$0 report in.folded --children"), &["module 0.0% 0 100.0% main"]);
}

#[test]
fn a_report_never_overwrites_its_input() {
    let lab = Lab::new();
    lab.put("in.folded", "a;b 1\na;c 2\n");
    has(&lab.refusal("$0 report in.folded --focus b -o ./in.folded", 2), &["which is the input"]);
    assert_eq!(lab.script("cat in.folded"), "a;b 1\na;c 2\n");
    has(&lab.refusal("cp in.folded in.txt; $0 diff in.folded in.txt -o in.txt", 2), &["which is the input"]);
    assert_eq!(lab.get("in.txt"), lab.get("in.folded"));
}

#[test]
fn with_no_file_the_newest_recording_is_taken() {
    let lab = Lab::new();
    has(&lab.refusal("$0 report", 1), &["no bprof-*.pb.gz"]);
    let copy = format!(
        "cp {} bprof-z.pb.gz; touch -d yesterday bprof-z.pb.gz; cp {} bprof-a.pb.gz",
        saved("oncpu"),
        saved("wall")
    );
    has(&lab.script(&format!("{copy}; $0 report")), &["wall clock"]);
    has(&lab.script("echo 'piped;in 1' | $0 report"), &["standard input"]);
}

#[test]
fn a_diff_ranks_changes_and_draws_what_vanished() {
    let lab = Lab::new();
    lab.put("old.folded", "app;main;steady 250\napp;main;gone 150\napp;main;grows 100\n");
    lab.put("new.folded", "app;main;steady 500\napp;main;grows 400\napp;main;fresh 100\n");
    has(
        &lab.script("$0 diff old.folded new.folded -o diff.svg -o diff.json"),
        &[
            "total: old values are multiplied by 2.000",
            "by itself -30.0% 300 0 vanished gone +20.0% 200 400 +100% grows +10.0% 0 100 appeared fresh of all",
        ],
    );
    has(&lab.get("diff.svg"), &["gone (300 to 0 samples, vanished)", "steady (500 to 500 samples, same)"]);
    has(&lab.get("diff.json"), &[r#""name": "gone", "new": 0, "noise": 73, "old": 300"#]);
    has(&lab.script("$0 diff old.folded new.folded --normalize none"), &["250 500 +100% steady"]);
    has(&lab.run(&[BPROF, "diff", &saved("wall"), &saved("wall")]), &["duration", "Nothing changed"]);
}

#[test]
fn a_change_within_the_sampling_s_noise_is_called_that_and_fails_nothing() {
    let lab = Lab::new();
    let diff = |times: u64| {
        lab.put("old.folded", format!("app;steady {}\napp;rare {}\n", 1000 * times, 20 * times));
        lab.put("new.folded", format!("app;steady {}\napp;rare {}\n", 1000 * times, 30 * times));
        "$0 diff old.folded new.folded --normalize none --fail-above 20% >&2"
    };
    has(&lab.refusal(diff(1), 0), &["Every change is within the sampling's noise", "20 30 noise rare"]);
    has(&lab.refusal(diff(10), 3), &["200 300 +50% rare", "Grown by more than 20%: rare (+50%)"]);
}

#[test]
fn waits_for_a_cpu_fail_only_by_the_total() {
    let lab = Lab::new();
    for (name, preempted) in [("old", 10), ("busier", 60), ("starved", 600)] {
        let mut made = Made::new(Mode::Wall);
        let thread = made.thread("app");
        made.add(thread, "main work", State::Running, 900 * MS).count = 900;
        made.add(thread, "main work k:irqentry_exit", State::Runnable, preempted * MS);
        lab.put(&format!("{name}.pb.gz"), made.saved());
    }
    has(&lab.script("$0 diff old.pb.gz busier.pb.gz --fail-above 20%"), &["irqentry_exit"]);
    has(&lab.refusal("$0 diff old.pb.gz starved.pb.gz --fail-above 20% >&2", 3), &["20%: the total (+65%)"]);
}

#[test]
fn unlike_profiles_are_not_compared() {
    let lab = Lab::new();
    let (cpu, wall) = (saved("oncpu"), saved("wall"));
    lab.script(&format!("$0 report {cpu} -o cpu.folded"));
    has(&lab.refusal(&format!("$0 diff cpu.folded {cpu}"), 1), &["measures samples and the new one time", "--unit"]);
    has(&lab.script(&format!("$0 diff cpu.folded {cpu} --unit us")), &["multiplied by 1.000"]);
    has(&lab.refusal(&format!("$0 diff {wall} {cpu}"), 1), &["bprof wall", "bprof oncpu"]);
}

#[test]
fn the_noise_of_a_script_follows_from_its_periods() {
    let lab = Lab::new();
    let sample = |event: &str, function: &str| format!("app 10 5.2: 1000 {event}:\n\t20 {function}+0x2 (/app)\n\n");
    for (name, rare) in [("old", 20), ("new", 30)] {
        let kinds = [("cycles", "steady", 1000), ("cycles", "rare", rare), ("cycles:u", "steady", 500)];
        lab.put(name, kinds.map(|(event, function, times)| sample(event, function).repeat(times)).concat());
    }
    assert_eq!(lab.script("$0 report old --format folded"), "app;rare 20000\napp;steady 1000000\n");
    has(&lab.script("$0 diff old new --normalize none --fail-above 20%"), &["within the sampling's noise"]);
}
