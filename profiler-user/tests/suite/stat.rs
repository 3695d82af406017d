//! `stat`, `list` and the names of events, held against perf.

use regex::Regex;
use serde_json::Value;

use crate::support::{BPROF, CPU_SLACK, Lab, ORDINARY_USER, near, number, text};

fn stat(lab: &Lab, arguments: &[&str]) -> Value {
    serde_json::from_str(&lab.run(&[&[BPROF, "stat", "-j", "-o", "-"], arguments].concat())).unwrap()
}

fn counter<'a>(counts: &'a Value, event: &str) -> &'a Value {
    let mut counters = counts["counters"].as_array().unwrap().iter();
    counters.find(|counter| counter["event"] == event).unwrap_or_else(|| panic!("no {event} in {counts}"))
}

fn stderr(lab: &Lab, words: &[&str]) -> String {
    text(&lab.command(words).output().unwrap().stderr)
}

#[test]
fn counts_and_fields_agree_with_perf() {
    let lab = Lab::new();
    let cpu = lab.build("cpu.c", &[]);
    let fields = |tool| -> Vec<Vec<String>> {
        let lines = stderr(&lab, &[tool, "stat", "-x,", "-e", "page-faults,task-clock,cycles", &cpu, "faults"]);
        lines.lines().map(|line| line.split(',').map(String::from).collect()).collect()
    };
    let (ours, theirs) = (fields(BPROF), fields("perf"));
    near("page-faults", ours[0][0].parse().unwrap(), theirs[0][0].parse().unwrap(), 0.01);
    assert_eq!(ours.len(), 3);
    for (ours, theirs) in ours.iter().zip(&theirs) {
        assert_eq!((&ours[1..3], ours.len()), (&theirs[1..3], theirs.len()));
        assert_eq!(ours[0] == "<not supported>", theirs[0] == "<not supported>");
    }
}

#[test]
fn events_are_encoded_as_perf_encodes_them() {
    let lab = Lab::new();
    let listed = lab.run(&[BPROF, "list", "hw", "cache", "sw"]);
    let generic = listed.lines().skip(1).map(|line| line.split_whitespace().next().unwrap());
    let others = ["cycles:u", "instructions:k", "branches:uk", "cs:h", "r1a8", "r00c0:u", "software/config=2/u"];
    for name in generic.chain(others) {
        let said = stderr(&lab, &["perf", "stat", "-vv", "-e", name, "true"]);
        let first = said.split("perf_event_attr:").nth(1).unwrap_or_else(|| panic!("{name}: {said}"));
        let first = first.split("---").next().unwrap();
        let field = |field: &str| {
            let found = Regex::new(&format!(r"(?m)^ +{field} +(0x)?([0-9a-f]+)")).unwrap().captures(first);
            found.map_or(0, |found| {
                u64::from_str_radix(&found[2], if found.get(1).is_some() { 16 } else { 10 }).unwrap()
            })
        };
        let ours = *bprof::sources::event::Event::parse(name).unwrap().builder().attrs();
        assert_eq!(
            [ours.type_.into(), ours.config, ours.exclude_user(), ours.exclude_kernel(), ours.exclude_hv()],
            ["type", "config", "exclude_user", "exclude_kernel", "exclude_hv"].map(field),
            "{name}"
        );
    }
}

#[test]
fn tracepoints_are_counted_exactly_and_children_on_request() {
    let lab = Lab::new();
    let calls = lab.build("calls.c", &[]);
    let events = "syscalls:sys_enter_getppid,syscalls:sys_*_chdir";
    let alone = stat(&lab, &["-i", "-e", events, &calls]);
    assert_eq!(counter(&alone, "syscalls:sys_enter_getppid")["value"], 200_000, "threads are no children");
    for (options, count) in [(&[][..], 330), (&["-i"], 0)] {
        let counts = stat(&lab, &[options, &["-e", "syscalls:sys_exit_chdir", "sh", "-c", "./calls; true"]].concat());
        assert_eq!(counts["counters"][0]["value"], count);
    }
}

#[test]
fn repeats_have_a_mean_and_a_spread() {
    let lab = Lab::new();
    let cpu = lab.build("cpu.c", &[]);
    let counts = stat(&lab, &["-r", "3", "sh", "-c", &format!("echo >>runs; {cpu} signal")]);
    assert_eq!(std::fs::read(lab.path("runs")).unwrap(), b"\n\n\n");
    near("task-clock", number(&counter(&counts, "task-clock")["value"]), 500, CPU_SLACK);
    near("user and system", number(&counts["user_us"]) + number(&counts["system_us"]), 500_000, CPU_SLACK);
    assert!(counter(&counts, "task-clock")["spread"].as_f64().unwrap() < 0.1);
    assert_eq!(stat(&lab, &["-n", "true"])["counters"], serde_json::json!([]));
}

#[test]
fn a_running_process_is_counted_with_its_children_in_intervals() {
    let lab = Lab::new();
    let parent = lab.start(&["sh", "-c", &format!("{} serve & wait", lab.build("cpu.c", &[]))]);
    let lines = lab.run(&[BPROF, "stat", "-j", "-I", "200", "-d", "500ms", "-p", &parent.pid]);
    let intervals: Vec<Value> = lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(intervals.len(), 3);
    assert!(intervals.iter().all(|counts| number(&counter(counts, "task-clock")["value"]) > 0));
    let total: u64 = intervals.iter().map(|counts| number(&counts["duration_us"])).sum();
    near("the intervals' sum", total, number(&intervals[2]["interval_end_us"]), 0.001);
    for alone in [["-i", "-p"], ["--no-inherit", "-t"]] {
        let counts = stat(&lab, &[&alone[..], &[&parent.pid, "sleep", "0.1"]].concat());
        assert_eq!(counter(&counts, "task-clock")["value"], 0);
    }
}

#[test]
fn detailed_is_told_from_a_duration() {
    let counts = stat(&Lab::new(), &["-d", "true", "-d", "1"]);
    assert_ne!(counter(&counts, "L1-dcache-loads")["value"], 0);
}

#[test]
fn without_privilege_what_cannot_be_counted_is_not_zero() {
    let lab = Lab::new();
    let (bprof, cpu) = (lab.own_copy(), lab.build("cpu.c", &[]));
    let counts = lab.run(&[&ORDINARY_USER[..], &[&bprof, "stat", "-j", "-o", "-", &cpu, "faults"]].concat());
    let counts: Value = serde_json::from_str(&counts).unwrap();
    let sees_kernel = counts["notes"] == serde_json::json!([]);
    near(
        "faults",
        number(&counter(&counts, if sees_kernel { "page-faults" } else { "page-faults:u" })["value"]),
        20_000,
        0.01,
    );
    assert_eq!(counter(&counts, "context-switches")["value"].is_null(), !sees_kernel);
}

#[test]
fn failures_name_their_cause_and_start_nothing() {
    let lab = Lab::new();
    for (arguments, status, cause) in [
        (&["stat", "-e", "no-such-event", "touch", "ran"][..], 1, "bprof list"),
        (&["stat", "-e", "sched:no_such_point", "touch", "ran"], 1, "no tracepoint"),
        (&["stat", "-e", "cycles:z", "touch", "ran"], 1, "modifier z"),
        (&["stat", "-e", "nowhere/event=1/", "touch", "ran"], 1, "no such PMU"),
        (&["stat", "-o", "no/folder.json", "touch", "ran"], 1, "folder no"),
        (&["stat", "-A", "touch", "ran"], 2, "-A"),
        (&["stat", "-r", "0", "touch", "ran"], 2, "--repeat"),
        (&["stat", "no-such-program"], 127, "no-such-program"),
        (&["stat", "sh", "-c", "exit 3"], 3, "time elapsed"),
        (&["list", "no-such-event"], 1, "no event matches"),
    ] {
        let output = lab.command(&[&[BPROF], arguments].concat()).output().unwrap();
        let said = text(&output.stderr);
        assert!(output.status.code() == Some(status) && said.contains(cause), "{arguments:?}: {said}");
    }
    // Without descriptors for its counters, the command that waits for them must not run.
    let said = stderr(&lab, &["prlimit", "--nofile=40", BPROF, "stat", "-e", &["cs"; 50].join(","), "touch", "ran"]);
    assert!(said.contains("ulimit -n") && !lab.path("ran").exists(), "{said}");
}

#[test]
fn the_list_marks_what_works() {
    let lab = Lab::new();
    let listed = lab.run(&[BPROF, "list", "sched:*_switch", "cpu-cycles", "page-faults"]);
    let lines: Vec<_> = listed.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    let has_cycles = !counter(&stat(&lab, &["true"]), "cycles")["value"].is_null();
    let cycles = format!("cycles or cpu-cycles hardware {}", if has_cycles { "works" } else { "not supported" });
    for line in [&cycles, "page-faults or faults software works", "sched:sched_switch tracepoint works"] {
        assert!(lines.iter().any(|listed| listed == line), "{line}: {listed}");
    }
    let recording = lab.record(&["record", "-e", "cycles", "--", &lab.build("cpu.c", &[]), "signal"]);
    recording.folded.check_spin(&["handler"]);
    assert_eq!(recording.screen().contains("CPU clock was sampled instead"), !has_cycles);
}
