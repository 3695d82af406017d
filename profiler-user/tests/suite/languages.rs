//! Complete and named stacks in each language, with its runtime.

use std::fs;

use crate::support::{Folded, INCOMPLETE, Lab, PROGRAMS, Recording, most};

fn record(lab: &Lab, command: &[&str]) -> Recording {
    let recording = lab.record(&[&["oncpu", "--"], command].concat());
    let folded = &recording.folded;
    // Go keeps some callers on another stack, which is marked in the middle of this one.
    let cut = folded.under(&[INCOMPLETE])
        - folded.under(&[
            r"runtime\.goexit|runtime\.mstart.*|runtime\.mcall|runtime\.morestack",
            INCOMPLETE,
            r"runtime\..*",
        ]);
    most("complete stacks", folded.total() - cut, folded.total(), 0.99);
    recording
}

/// Runs a program that writes a perf map, and removes that afterwards.
fn record_with_map(lab: &Lab, command: &[&str]) -> Folded {
    let recording = record(lab, &[&["sh", "-c", r#"echo $$ >pid; exec "$@""#, "sh"], command].concat());
    fs::remove_file(format!("/tmp/perf-{}.map", fs::read_to_string(lab.path("pid")).unwrap().trim())).unwrap();
    recording.folded
}

#[test]
fn cpp_names_are_short() {
    let lab = Lab::new();
    let folded = record(&lab, &[&lab.build_as("templates", "g++", "templates.cc", &["-O1"])]).folded;
    most("named", folded.under(&["_start", "main", "shapes::Box::matches"]), folded.total(), 0.8);
}

#[test]
fn rust_names_are_short_in_both_manglings() {
    let lab = Lab::new();
    for flags in [&[][..], &["-Csymbol-mangling-version=v0"]] {
        lab.run(&[&["rustc", "-Copt-level=1", &format!("{PROGRAMS}/generics.rs")], flags].concat());
        let folded = record(&lab, &["./generics"]).folded;
        most("named", folded.under(&["_start", "generics::main", "generics::tally"]), folded.total(), 0.8);
    }
}

#[test]
fn go_stripped_or_not() {
    let lab = Lab::new();
    for flags in [&[][..], &["-ldflags=-s -w"], &["-buildmode=pie", "-ldflags=-s -w"]] {
        let folded = record(&lab, &[&lab.build_go("spin", flags)]).folded;
        let under = |path: &[&str]| folded.under(&[&["runtime.goexit", "main.main", "main.repeat"], path].concat());
        most("Go code", under(&["main.leaf"]), folded.under(&["main.leaf"]), 0.99);
        most("the vDSO", under(&["main.clock", "time.now", ".*clock_gettime"]), under(&["main.clock"]), 0.3);
        assert!(under(&["main.allocate", "runtime.systemstack"]) > 0, "{folded:?}");
    }
}

#[test]
fn go_through_c_and_back() {
    let lab = Lab::new();
    let folded = record(&lab, &[&lab.build_go("cgo", &[])]).folded;
    let in_c = ["runtime.goexit", "main.outer", "runtime.asmcgocall", "c_outer", "c_leaf"];
    most("C under Go", folded.under(&in_c), folded.under(&["c_leaf"]), 0.98);
    let back_in_go = ["runtime.goexit", "main.outer", INCOMPLETE, "runtime.cgocallback", "main.goLeaf"];
    most("Go under C", folded.under(&back_in_go), folded.under(&["main.goLeaf"]), 0.98);
}

#[test]
fn node_mixes_javascript_and_native_frames() {
    let (lab, script) = (Lab::new(), format!("{PROGRAMS}/spin.js"));
    let flags = ["node", "--perf-basic-prof", "--interpreted-frames-native-stack", "--no-turbo-inlining", &script];
    let folded = record_with_map(&lab, &flags);
    let path = ["node::Start", r"outer .*_\[j\]", r"revive .*_\[j\]", r"leaf .*_\[j\]"];
    most("JavaScript under native code", folded.under(&path), folded.total(), 0.4);
    most(
        "without flags",
        record(&lab, &["node", &script]).folded.under(&["node::Start", "revive .*", "leaf .*"]),
        folded.total(),
        0.3,
    );
}

#[test]
fn java_without_frame_pointers_skips_no_caller_unmarked() {
    let lab = Lab::new();
    lab.run(&["javac", "-d", ".", &format!("{PROGRAMS}/Spin.java")]);
    let flags = "-XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit -XX:-Inline -Xcomp -XX:CompileOnly=Spin";
    let folded = record_with_map(&lab, &format!("java {flags} Spin").split(' ').collect::<Vec<_>>());
    let leaf = r"Spin.leaf_\[j\]";
    most(
        "under its callers",
        folded.under(&[r"Spin.main_\[j\]", r"Spin.outer_\[j\]", leaf]),
        folded.under(&[leaf]),
        0.99,
    );
}

#[test]
fn node_s_jitdump_and_its_text_on_huge_pages_are_named() {
    let (lab, script) = (Lab::new(), format!("{PROGRAMS}/spin.js"));
    let folded =
        record(&lab, &["node", "--perf-prof", "--use-largepages=silent", "--no-turbo-inlining", &script]).folded;
    most("JavaScript under native code", folded.under(&["node::Start", r"leaf .*_\[j\]"]), folded.total(), 0.4);
}

#[test]
#[ignore = "needs python3.12, which Debian 12 lacks"]
fn python_s_trampolines_are_machinery_like_the_rest() {
    let lab = Lab::new();
    // The variable is for pyenv, whose shim is not to be profiled.
    let python = lab.run(&["env", "PYENV_VERSION=3.12", "python3.12", "-c", "import sys; print(sys.executable)"]);
    let folded = record_with_map(&lab, &[python.trim(), "-X", "perf", &format!("{PROGRAMS}/spin.py")]);
    most("Python functions", folded.under(&["outer spin.py.*", "leaf spin.py.*"]), folded.total(), 0.8);
    assert_eq!(folded.under(&["outer spin.py.*", "py::.*"]), 0);
}
