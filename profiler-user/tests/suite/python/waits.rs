//! Python's frames in every mode, and the GIL. The guests run these too.

use super::orders::{DEBIANS, under};
use crate::support::*;

#[test]
fn python_samples_have_their_frames() {
    let recording = Lab::new().with_orders().attach(&[], DEBIANS, "busy_holder", &["oncpu", "-F", "99"]);
    most(
        "whole stacks",
        under(&recording, r"Thread\._bootstrap.* .refresh_cache .spin"),
        recording.folded.total(),
        0.7,
    );
}

#[test]
fn python_threads_that_were_asleep_before_have_their_frames() {
    let lab = Lab::new().with_orders();
    for (mode, mark) in [("offcpu", r"\[lock\]"), ("syscalls", r"\[futex\]")] {
        let recording = lab.attach(&[], DEBIANS, "deadlock", &[mode]);
        for caller in [".<module> .deadlock", r"Thread\.run.*"] {
            let path = format!("{caller} .transfer {mark}");
            near(&path, under(&recording, &path), number(&recording.json["duration_us"]), 0.2);
        }
    }
}

pub fn check_long_holds(python: &str, hooks: &[&str], slack: f64) {
    let recording = Lab::new().with_orders().attach(hooks, python, "long_holds", &["offcpu", "--causes"]);
    let wait = recording
        .rows("waits")
        .find(|wait| wait["reason"] == "gil")
        .unwrap_or_else(|| panic!("{}", recording.screen()));
    assert_eq!(wait["site"], "fetch_order orders.py");
    // The holder keeps it for 300 ms in each 350, which are 60 time-outs.
    let (waited, count) = (number(&wait["total_us"]), number(&wait["waits"]));
    assert!((4..=20).contains(&count) && (250_000..600_000).contains(&number(&wait["max_us"])), "{python}: {wait}");
    near("the time", waited, number(&recording.json["duration_us"]) * 8 / 10, 0.1 + slack);
    most(
        "its cause",
        under(&recording, r".fetch_order \[gil\] \[caused.* .hog .crunch \[sleep\]"),
        waited,
        1.0 - slack,
    );
    has(&recording.screen(), &["[gil] held by crunch orders.py"]);
}

#[test]
fn python_waits_once_for_a_gil_that_is_held_long() {
    // Under emulation the waiter spends a fifth of its time in waking up, and bprof is slow to find the interpreter.
    let slack = if is_guest() { 0.5 } else { 0.1 };
    hook_sets().into_iter().for_each(|hooks| check_long_holds(DEBIANS, hooks, slack));
}

#[test]
fn python_lays_a_wait_for_the_gil_to_what_its_holder_ran() {
    let lab = Lab::new().with_orders();
    for hooks in hook_sets() {
        let recording = lab.attach(hooks, DEBIANS, "busy_holder", &["wall", "--causes", "-F", "199"]);
        let caused = under(&recording, r".fetch_order \[gil\] \[caused.* .refresh_cache .spin");
        most("caused by the holder", caused, under(&recording, r".fetch_order \[gil\]"), 0.7);
    }
}
