//! Every kind of frame, in every link layout, recorded for real.

use crate::support::{INCOMPLETE, Lab, most};

const LLD: [&str; 2] = ["-fuse-ld=lld", "-B/usr/lib/llvm-19/bin"];
const TURNS: &str = "40000000";

/// The callers of `leaf` in `frames.c`.
const PATHS: [&[&str]; 10] = [
    &["_start", "main", "large"],
    &["_start", "main", "variable"],
    &["_start", "main", "realigned"],
    &["_start", "main", "by_hand", "by_hand_aligned"],
    &["_start", "main", "computed"],
    &["_start", "main", "generated", r"\[jit\].*"],
    &["_start", "main", "through_libc", "compare"],
    &["_start", "main", "interrupted", "handler"],
    &["_start", "main", "ends_in_call", "never_returns"],
    &["in_thread|in_context"],
];

fn check(compiler: &str, flags: &[&str], loader: &[&str]) {
    let lab = Lab::new();
    let program = lab.build_as("frames", compiler, "frames.c", flags);
    let folded = lab.record(&[&["oncpu", "--"], loader, &[&program, TURNS, "all"]].concat()).folded;
    let weights = PATHS.map(|path| folded.under(&[path, &["leaf"]].concat()));
    assert!(!weights.contains(&0), "{weights:?} in {folded:?}");
    assert_eq!(weights.iter().sum::<u64>(), folded.under(&["leaf"]), "{folded:?}");
    assert_eq!(folded.under(&[INCOMPLETE, "leaf"]), 0, "{folded:?}");
}

#[test]
fn position_independent_or_not() {
    check("gcc", &["-pie"], &[]);
    check("gcc", &["-no-pie"], &[]);
}

#[test]
fn statically_linked() {
    check("gcc", &["-static"], &[]);
    check("gcc", &["-static-pie"], &[]);
}

#[test]
fn linked_by_lld_or_mold() {
    check("gcc", &LLD, &[]);
    check("gcc", &["-fuse-ld=mold"], &[]);
}

#[test]
fn on_musl() {
    check("musl-gcc", &[], &[]);
    check("musl-gcc", &["-static"], &[]);
}

#[test]
fn started_through_the_loader() {
    check("gcc", &[], &["/lib64/ld-linux-x86-64.so.2"]);
}

#[test]
fn with_debug_frame_alone_or_no_index() {
    check("gcc", &["-g", "-fno-asynchronous-unwind-tables"], &[]);
    check("gcc", &["-Wl,--no-eh-frame-hdr"], &[]);
}

/// Only the kernel can follow a stack into another, so the first samples, which are copies, stop at the handler.
#[test]
fn a_signal_handler_on_its_own_stack_leads_to_the_interrupted_code() {
    let lab = Lab::new();
    let folded = lab.record(&["oncpu", "--", &lab.build("frames.c", &["-DOWN_STACK"]), "400000000"]).folded;
    most("complete", folded.under(&["_start", "main", "interrupted", "handler"]), folded.under(&["handler"]), 0.7);
}

#[test]
fn the_vdso_is_unwound_and_named() {
    let lab = Lab::new();
    let folded = lab.record(&["oncpu", "--", &lab.build("cpu.c", &[]), "vdso"]).folded;
    most(
        "in the vDSO",
        folded.under(&["_start", "main", "read_clock", "clock_gettime", "clock_gettime"]),
        folded.total(),
        0.5,
    );
    assert_eq!(folded.under(&[INCOMPLETE, "clock_gettime"]), 0);
}

#[test]
fn a_32_bit_program_gets_its_leaf_and_a_mark() {
    let lab = Lab::new();
    let folded = lab
        .record(&["oncpu", "--", &lab.build("cpu.c", &["-m32", "-idirafter/usr/include/x86_64-linux-gnu"]), "split"])
        .folded;
    most("marked leaves", folded.under(&[INCOMPLETE, "sixty|thirty|ten"]), folded.total(), 0.9);
}
