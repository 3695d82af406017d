//! Debian's own programs, and the commands that read their code.

use crate::support::*;
use crate::{lab, sampled};

/// At least 99.5% of the stacks reach the thread's entry, in each half of the unwinder.
fn check_complete(lab: &Lab, name: &str, target: &[&str]) {
    for unwinder in ["kernel", "user"] {
        lab.record(&[&["oncpu", "-F", "499", "-o", "out.pb.gz", "--unwind", unwinder], target].concat());
        // Python's frames are read once the interpreter has been found, which on a busy host takes an emulator up to 0.4 s.
        let recording = lab.record(&["report", "out.pb.gz", "--from", if name == "python3" { "0.8s" } else { "0.3s" }]);
        let (all, cut) = (recording.folded.under(&[name]), recording.folded.under(&[name, INCOMPLETE]));
        println!(
            "{name}, {unwinder}: {:.2}% of {} ms is complete",
            100.0 - 100.0 * cut as f64 / all as f64,
            all / 1000
        );
        let worst = recording.folded.0.iter().filter(|(frames, _)| frames.iter().any(|it| it == "[incomplete]"));
        most(&format!("{name}: {:?}", Vec::from_iter(worst.take(20))), all - cut, all.max(500_000), 0.995);
    }
}

fn check_script(name: &str, script: &str) {
    let lab = lab();
    let target = lab.start(&["/bin/bash", "-c", script]);
    check_complete(&lab, name, &["-d", "2.5", "-p", &target.pid]);
}

#[test]
fn bash_is_complete() {
    check_script(
        "bash",
        "f() { local a=${1//x/y}; [[ $a =~ ^y ]] && echo $a >/dev/null; }; echo; while :; do f x$RANDOM; done",
    );
}

#[test]
fn xz_is_complete() {
    check_script("xz", "echo; exec /bin/xz -T1 -3 </lib/jvm/default-java/lib/modules >/dev/null");
}

#[test]
fn python_is_complete() {
    let work =
        "import json, re\nprint(flush=True)\nwhile 1: re.findall(r'\\d+', json.dumps(sorted(range(999), key=str)))";
    check_script("python3", &format!("exec python3 -c \"{work}\""));
}

#[test]
fn redis_is_complete() {
    let client = "redis-benchmark -s socket -l -q -P 32 -c 4 -n 5000 -t set,get,lpush,zadd,lrange_100 >/dev/null";
    let start = format!("(until [ -e socket ]; do sleep 0.1; done; echo; exec {client}) &");
    check_script(
        "redis-server",
        &format!("{start} exec redis-server --port 0 --unixsocket socket --save '' >/dev/null"),
    );
}

#[test]
fn annotate_has_the_instructions_that_objdump_would() {
    let lab = lab();
    lab.record(&["oncpu", "-F", "199", "-o", "out.pb.gz", "--", "cpu", "split"]);
    let text = lab.script("$0 annotate out.pb.gz -S sixty");
    has(&text, &["<clock_gettime@plt>", " ret"]);
    assert!(!text.contains(".inst") && !text.contains("(bad)"), "{text}");
    // Nearly all of its time is in one loop, which ends in a jump back.
    let hot = text.lines().filter_map(|line| line.trim().split_once('%')?.0.parse::<f64>().ok());
    assert!(hot.sum::<f64>() > 90.0, "{text}");
}

#[test]
fn perf_data_is_read_with_copies_and_with_frame_pointers() {
    let lab = lab();
    for (stacks, program) in [("dwarf", "cpu"), ("fp", "cpu-framed")] {
        lab.sh(&format!("perf record -q -N -B -o perf.data -e cpu-clock -F 299 --call-graph {stacks} {program} split"));
        let folded = lab.record(&["report", "perf.data"]).folded;
        sampled(&folded, &["_start", "main", "stage", "sixty"], 600_000);
        assert!(folded.under(&[r".*_\[k\]"]) > 0 && folded.under(&[r"\[kernel\]_\[k\]"]) == 0, "{folded:?}");
        most(stacks, folded.total() - folded.under(&[INCOMPLETE]), folded.total(), 0.9);
    }
}

#[test]
fn a_profile_from_another_architecture_opens_whole() {
    let lab = lab();
    lab.put("saved.pb.gz", include_bytes!("../saved/syscalls.pb.gz"));
    lab.put("expected", include_bytes!("../saved/syscalls.folded"));
    let (mut opened, mut expected) =
        (lab.record(&["report", "saved.pb.gz", "--threads", "--native"]).folded, Folded::read(&lab.path("expected")));
    [&mut opened, &mut expected].into_iter().for_each(|folded| folded.0.sort());
    assert_eq!(opened, expected);
}

#[test]
fn doctor_finds_that_all_is_well_and_top_shows_the_hot_function() {
    let lab = lab();
    has(&lab.run(&[BPROF, "doctor"]), &["offcpu, wall, syscalls yes"]);
    let target = lab.start(&["cpu", "serve"]);
    has(&lab.run(&["sh", "-c", &format!("{BPROF} top -F 99 -p {} --stdio | head -40", target.pid)]), &["spin cpu"]);
}
