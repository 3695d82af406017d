//! A JIT frame gets the name that its code had in that process at that time, or none.

use bprof::formats::{limits, pprof};

use crate::support::{CPU_SLACK, Folded, INCOMPLETE, Lab, Recording, has, most, near};

const EARLY: &str = r"early_\[j\]";
const LATE: &str = r"late_\[j\]";
const UNNAMED: &str = r"\[jit\]_\[j\]";

/// Runs a script that has its own PIDs, and works in its own `/tmp`. `oncpu` is bprof with its outputs.
fn record(lab: &Lab, script: &str) -> Recording {
    let files = [lab.build("jit.c", &[]), lab.own_copy()].join(" ");
    let script = format!(
        "oncpu() {{ ./bprof oncpu -o out.folded -o out.json -o out.pb.gz \"$@\"; }}; \
         mount -t tmpfs none /tmp; cp {files} /tmp; (cd /tmp; {script}); cp /tmp/out.* ."
    );
    lab.recording(lab.command(&["unshare", "--pid", "--fork", "--mount-proc", "sh", "-ec", &script]).output().unwrap())
}

#[track_caller]
fn check_two_functions(folded: &Folded) {
    for (caller, own, other) in [("run_early", EARLY, LATE), ("run_late", LATE, EARLY)] {
        assert_eq!(folded.under(&[caller, other]), 0, "{folded:?}");
        near(caller, folded.under(&["_start", "main", caller, own]), 500_000, CPU_SLACK);
    }
}

#[test]
fn each_function_at_one_address_has_its_own_time() {
    check_two_functions(&record(&Lab::new(), "oncpu ./jit map").folded);
}

#[test]
fn a_jitdump_gives_names_and_lines_also_if_it_is_written_late() {
    let lab = Lab::new();
    check_two_functions(&record(&lab, "oncpu ./jit dump").folded);
    let saved = limits::unpack(std::fs::read(lab.path("out.pb.gz")).unwrap()).unwrap();
    let profile = pprof::read(&saved, None, None).unwrap();
    let described: Vec<_> = (0..profile.locations.len()).map(|index| crate::names::describe(&profile, index)).collect();
    assert!(
        ["early a.js:10", "late a.js:20"].iter().all(|frame| described.contains(&frame.to_string())),
        "{described:?}"
    );
}

#[test]
fn without_times_an_address_that_was_used_twice_has_no_name() {
    let script = "perf record -q -N -g -e cpu-clock -o perf.data ./jit map; ./bprof report -o out.folded -o out.json";
    let recording = record(&Lab::new(), script);
    most("unnamed", recording.folded.under(&[UNNAMED]), recording.folded.total(), 0.9);
    has(&recording.screen(), &["not known which of them ran"]);
}

#[test]
fn a_jitdump_names_a_perf_data_on_the_same_clock() {
    let script =
        "perf record -q -N -g -k mono -e cpu-clock -o perf.data ./jit dump; ./bprof report -o out.folded -o out.json";
    let folded = record(&Lab::new(), script).folded;
    for name in [EARLY, LATE] {
        near(name, folded.under(&[name]), 500_000, CPU_SLACK);
    }
}

#[test]
fn a_child_keeps_the_names_that_it_was_forked_with() {
    check_two_functions(&record(&Lab::new(), "oncpu ./jit fork").folded);
    let attached = record(&Lab::new(), "mkfifo f; ./jit serve >f & read ready <f; oncpu -p $! -d 0.5").folded;
    most("named", attached.under(&["run_early", EARLY]), attached.total(), 0.9);
}

#[test]
fn the_map_of_an_earlier_process_names_nothing() {
    let stale = "echo '10000000 40 yesterdays' >/tmp/perf-500.map; touch -d yesterday /tmp/perf-500.map";
    let as_500 = "echo 499 >/proc/sys/kernel/ns_last_pid; ./jit unlisted";
    for script in [format!("{stale}; oncpu sh -c \"{as_500}; true\""), format!("{stale}; {as_500} & oncpu -p 500")] {
        let recording = record(&Lab::new(), &script);
        most("unnamed", recording.folded.under(&["main", UNNAMED]), recording.folded.total(), 0.9);
        has(&recording.screen(), &["perf-500.map is from an earlier process"]);
    }
}

#[test]
fn the_map_of_a_later_process_names_nothing() {
    let as_500 = "echo 499 >/proc/sys/kernel/ns_last_pid";
    // The second time, bprof is held up from before the first one's end until the other has written its map.
    for (stop, go_on) in
        [("", ""), ("(sleep 0.8; kill -STOP $PPID) & sleep 0.05;", "(sleep 0.2; kill -CONT $PPID) & sleep 0.05;")]
    {
        let both = format!("{stop} {as_500}; ./jit unlisted; {go_on} {as_500}; ./other map; true");
        let folded = record(&Lab::new(), &format!("cp jit other; oncpu sh -c '{both}'")).folded;
        most("unnamed", folded.under(&["jit", UNNAMED]), folded.under(&["jit"]), 0.9);
        near("the later one", folded.under(&["other", "run_late", LATE]), 500_000, CPU_SLACK);
    }
}

#[test]
fn frames_that_a_frame_pointer_passes_over_are_marked_without_another_runtime_s_remedy() {
    let recording = record(&Lab::new(), "oncpu ./jit frameless");
    let folded = &recording.folded;
    most("marked", folded.under(&["_start", "run_early", INCOMPLETE, UNNAMED]), folded.total(), 0.9);
    most("counted", crate::support::number(&recording.json["quality"]["incomplete"]), folded.total(), 0.9);
    has(&recording.screen(), &["some JIT code keeps no frame pointer"]);
    assert!(!recording.screen().contains("-XX"));
}

#[test]
fn a_child_that_has_its_parent_s_jitdump_mapped_reads_it_as_of_the_fork() {
    let folded =
        record(&Lab::new(), "mkfifo f; ./jit serve dump >f & read ready <f; sleep 0.2; oncpu -p $! -d 0.5").folded;
    most("named", folded.under(&["run_early", EARLY]), folded.total(), 0.9);
}

#[test]
fn a_jitdump_does_not_hide_the_perf_map() {
    check_two_functions(&record(&Lab::new(), "oncpu ./jit map dump").folded);
}

#[test]
fn unlisted_code_gets_no_name_from_an_older_line_or_from_the_code_after_it() {
    let stale = "echo '10000000 40 yesterdays' >/tmp/perf-500.map; sleep 0.1";
    let folded = record(
        &Lab::new(),
        &format!("{stale}; oncpu sh -c 'echo 499 >/proc/sys/kernel/ns_last_pid; ./jit half; true'"),
    )
    .folded;
    most("unnamed", folded.under(&["run_early", UNNAMED]), folded.under(&["run_early"]), 0.9);
    near("the later code", folded.under(&["run_late", LATE]), 500_000, CPU_SLACK);
    assert_eq!(folded.under(&[r"yesterdays_\[j\]"]), 0);
}
