//! Python's frames are all there, in their places among the native ones, under their own names.

use std::collections::BTreeSet;
use std::fs;

use object::{Object, ObjectSection, ObjectSymbol};

use super::orders::{DEBIANS, under};
use crate::support::*;

fn run(lab: &Lab, command: &[&str], scenario: &[&str]) -> Recording {
    lab.record(&[&["oncpu", "-o", "out.pb.gz", "--"], command, &["orders.py"], scenario].concat())
}

pub fn check_kinds(python: &str) {
    let lab = Lab::new().with_orders();
    let recording = run(&lab, &[python], &["kinds"]);
    for (path, time) in [
        (".total .spin", 300_000),
        (".größe .spin", 100_000),
        (".sort_key .spin", 100_000),
        (".prices .spin", 100_000),
        (r"(.*\.)?run_forever.* .checkout .quote .spin", 100_000),
        ("ffi_call qsort_r .compare .spin", 100_000),
        (".compress deflate", 100_000),
    ] {
        near(&format!("{python}: {path}"), under(&recording, &format!("_start .<module> .kinds {path}")), time, 0.3);
    }
    let all = under(&recording, ".kinds");
    most(
        python,
        all - under(&recording, r"\[incomplete\] .kinds") - under(&recording, r".kinds \[incomplete\]"),
        all,
        0.99,
    );
    assert_eq!(under(&recording, ".kinds _PyEval.*"), 0, "{python}");
    assert!(recording.screen().contains(". Python 3."), "{}", recording.screen());

    lab.script("$0 report out.pb.gz --native -o out.folded");
    let native = Recording { folded: Folded::read(&lab.path("out.folded")), ..recording };
    let path = "Py_RunMain _PyEval_EvalFrameDefault .kinds qsort_r _PyEval_EvalFrameDefault .compare";
    most(python, under(&native, path), under(&native, ".compare"), 0.98);
}

pub fn check_lines(python: &str) {
    let lab = Lab::new().with_orders();
    run(&lab, &[python], &["lines"]);
    let text = squeezed(&lab.script("$0 annotate out.pb.gz -S long --source-dir ."));
    for line in [r" 7\d\.\d% 3002 spin\(300\)", r" 2\d\.\d% 3005 spin\(100\)"] {
        assert!(regex::Regex::new(line).unwrap().is_match(&text), "{python}: {text}");
    }
}

pub fn check_reused_addresses(python: &str) {
    let recording = run(&Lab::new().with_orders(), &[python], &["generated"]);
    let times: Vec<u64> = (10..50).map(|number| under(&recording, &format!("made_{number}.* .spin"))).collect();
    assert!(times.iter().all(|time| (4000..25_000).contains(time)), "{python}: {times:?}");
}

pub fn check_namesakes(python: &str) {
    let lab = Lab::new().with_orders();
    let recording = run(&lab, &[python], &["namesakes"]);
    for folder in ["shop", "blog"] {
        near(python, recording.folded.under(&[&format!("index {folder}/views.py.*")]), 200_000, CPU_SLACK);
        let text = squeezed(&lab.script(&format!("$0 annotate out.pb.gz -S 'index {folder}/views.py'")));
        // A sample in the function itself adds a column, or a line.
        let halves = format!(r"/apps/{folder}/views.py .*[45]\d\.\d% 2 .*[45]\d\.\d% 12$");
        assert!(regex::Regex::new(&halves).unwrap().is_match(&text), "{python}: {text}");
    }
}

pub fn check_calls_are_possible(python: &str) {
    let lab = Lab::new().with_orders();
    let recording = lab.record(&["oncpu", "-F", "9973", "--", python, "orders.py", "churn"]);
    let possible =
        ["<module> churn", "churn relay", "relay source", "source leaf", "churn fail", "fail leaf", "churn __init__"];
    let mut seen = BTreeSet::new();
    for (frames, _) in recording.folded.0.iter().filter(|(frames, _)| !frames.iter().any(|it| it == "[incomplete]")) {
        let own = frames.iter().filter_map(|frame| frame.strip_suffix(" orders.py_[j]")?.rsplit('.').next());
        let own: Vec<&str> = own.collect();
        assert!(own.first().is_none_or(|first| *first == "<module>"), "{python}: {frames:?}");
        seen.extend(own.windows(2).filter(|_| own.len() > 2 || own[1] == "churn").map(|pair| pair.join(" ")));
    }
    assert_eq!(seen, possible.map(String::from).into(), "{python}");
    let all = recording.folded.total();
    // 3.12 unlinks a generator's frame just before it leaves it, which is 1% of this loop.
    most(&format!("{python}: {}", recording.screen()), all - under(&recording, INCOMPLETE), all, 0.9);
}

pub fn check_depth(python: &str) {
    let recording = run(&Lab::new().with_orders(), &[python], &["deep", "1000"]);
    let depth = |frames: &[String]| frames.iter().filter(|frame| frame.starts_with("recurse ")).count();
    let whole = recording.folded.0.iter().filter(|(frames, _)| depth(frames) == 1000).map(|(_, weight)| weight).sum();
    most(python, whole, under(&recording, ".recurse"), 0.98);
    near(python, under(&recording, ".<module> .deep .recurse .spin"), 300_000, CPU_SLACK);
}

#[test]
fn debians_python() {
    for check in
        [check_kinds, check_lines, check_reused_addresses, check_namesakes, check_calls_are_possible, check_depth]
    {
        check(DEBIANS);
    }
}

#[test]
fn a_stack_that_is_too_deep_keeps_its_innermost_frames_and_is_marked() {
    let recording = run(&Lab::new().with_orders(), &[DEBIANS], &["deep", "2000"]);
    near("marked", under(&recording, r"\[incomplete\] .recurse .spin"), 300_000, CPU_SLACK);
    assert_eq!(under(&recording, ".<module> .recurse .spin"), 0);
}

#[test]
fn brief_processes_and_forked_workers_have_their_names() {
    let lab = Lab::new().with_orders();
    let forked = run(&lab, &[DEBIANS], &["forks"]);
    near("forked", under(&forked, ".forks .brief .spin"), 300_000, CPU_SLACK);
    let started = run(&lab, &["sh", "-c", r#"for _ in $(seq 10); do "$@"; done"#, "sh", DEBIANS], &["brief"]);
    near("started", under(&started, ".brief .spin"), 300_000, CPU_SLACK);
}

#[test]
fn a_greenlet_has_a_stack_of_its_own() {
    let recording = run(&Lab::new().with_orders(), &[DEBIANS], &["greenlets"]);
    near("in the greenlet", under(&recording, ".serve .spin"), 300_000, CPU_SLACK);
    assert_eq!(under(&recording, r"\[incomplete\]|.*<module>.* .serve .spin"), 0);
}

#[test]
fn python_may_be_renamed_deleted_and_in_a_container() {
    let lab = Lab::new().with_orders();
    let script = format!("cp {DEBIANS} worker; exec 3<worker; rm worker; exec /proc/self/fd/3 orders.py busy_holder");
    let target = lab.start(&[&OWN_PIDS[..], &["sh", "-c", &script]].concat());
    let recording = lab.record(&["oncpu", "-p", &target.pid, "-d", "1"]);
    most("whole stacks", under(&recording, ".refresh_cache .spin"), recording.folded.total(), 0.9);
    assert_eq!(under(&recording, ".refresh_cache _PyEval.*"), 0);
}

#[test]
fn python_may_be_embedded_as_a_library_or_linked_in() {
    let lab = Lab::new().with_orders();
    let version = lab.run(&[DEBIANS, "-c", "import sys; print('python%d.%d' % sys.version_info[:2], end='')"]);
    let (headers, shared) = (format!("-I/usr/include/{version}"), format!("-l{version}"));
    let archive = format!("-l:lib{version}.a");
    // An extension module needs the interpreter's symbols exported.
    for flags in [&[&*headers, &shared][..], &[&headers, &archive, "-no-pie", "-rdynamic", "-lm", "-lz", "-lexpat"]] {
        let recording = lab.record(&["oncpu", "--", &lab.build("host.c", flags)]);
        near(flags[1], under(&recording, "_start <module>.* host_dispatch .total .spin"), 300_000, CPU_SLACK);
        assert_eq!(under(&recording, ".total _PyEval.*"), 0);
    }
}

#[test]
fn an_unknown_version_gives_native_frames_and_says_so() {
    let lab = Lab::new().with_orders();
    let mut bytes = fs::read(DEBIANS).unwrap();
    let elf = object::File::parse(&*bytes).unwrap();
    let symbol = elf.dynamic_symbols().find(|symbol| symbol.name() == Ok("Py_Version")).unwrap();
    let section = elf.section_by_index(symbol.section_index().unwrap()).unwrap();
    let minor = (section.file_range().unwrap().0 + symbol.address() - section.address()) as usize + 2;
    bytes[minor] = 42;
    lab.put("later", bytes);
    lab.sh("chmod +x later");
    let recording = run(&lab, &["./later"], &["deep", "1"]);
    has(&recording.screen(), &["later is Python 3.42, and bprof reads 3.9 to 3.15"]);
    assert_eq!(under(&recording, r"[^;]*_\[j\]"), 0);
    most("native frames", under(&recording, "Py_BytesMain _PyEval_EvalFrameDefault"), recording.folded.total(), 0.7);
}

#[test]
fn an_ordinary_user_is_told_why_there_are_no_python_frames() {
    let lab = Lab::new().with_orders();
    let command = [&lab.own_copy(), "oncpu", "-o", "out.txt", "--", DEBIANS, "orders.py", "deep", "1"];
    lab.run(&[&ORDINARY_USER[..], &command].concat());
    has(&lab.get("out.txt"), &["cannot read the frames of Python's interpreter here: that takes BPF"]);
}
