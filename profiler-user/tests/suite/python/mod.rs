//! CPython, with no flags.

mod frames;
mod orders;
mod waits;

use self::orders::{DEBIANS, under};
use crate::support::*;

#[test]
#[ignore = "needs other versions of Python on the path, as .ci/run puts them there"]
fn every_version() {
    for version in ["3.9", "3.10", "3.12", "3.13", "3.13t", "3.14", "3.14t", "3.15"] {
        let python = &format!("python{version}");
        frames::check_kinds(python);
        frames::check_lines(python);
        frames::check_reused_addresses(python);
        frames::check_calls_are_possible(python);
        frames::check_depth(python);
        frames::check_namesakes(python);
        check_pools(python);
        check_bottlenecks(python);
        if !version.ends_with('t') {
            waits::check_long_holds(python, &[], 0.1);
        }
    }
}

fn check_pools(python: &str) {
    let recording = Lab::new().with_orders().attach(&[], python, "pools", &["wall"]);
    let hurting = recording.rows("waits").filter(|wait| wait["idle"] == false);
    let (bank, others): (Vec<_>, Vec<_>) = hurting.partition(|wait| wait["site"] == "call_bank orders.py");
    let [bank, others] = [bank, others].map(|waits| waits.iter().map(|wait| number(&wait["total_us"])).sum::<u64>());
    near(python, bank, 4 * number(&recording.json["duration_us"]), 0.1);
    assert!(others < bank / 10, "{python}: {}", recording.screen());
    assert_eq!(recording.wait("consume orders.py")["idle"], true, "{python}");
}

#[test]
fn pools_queues_and_event_loops_that_wait_for_work_are_set_aside() {
    check_pools(DEBIANS);
}

fn check_bottlenecks(python: &str) {
    let recording = Lab::new().with_orders().attach(&[], python, "bottlenecks", &["wall"]);
    for site in
        ["borrow orders.py", "append_to_log orders.py", "produce orders.py", "convert orders.py", "run thread.py"]
    {
        let is_there =
            |wait: &&serde_json::Value| wait["site"].as_str().unwrap().ends_with(site) && wait["idle"] == false;
        let hurts: u64 = recording.rows("waits").filter(is_there).map(|wait| number(&wait["total_us"])).sum();
        let threads = if site.starts_with("append") { 3 } else { 1 };
        most(&format!("{python}: {site}"), hurts, threads * number(&recording.json["duration_us"]), 0.8);
    }
}

#[test]
fn waits_that_look_like_waiting_for_work_and_are_not() {
    check_bottlenecks(DEBIANS);
}

#[test]
fn two_hogs_on_one_cpu_take_short_turns_at_the_gil() {
    let lab = Lab::new().with_orders();
    let target = lab.start(&["taskset", "-c", "0", DEBIANS, "orders.py", "two_hogs"]);
    for hooks in hook_sets() {
        let recording = lab.record_under(hooks, &["offcpu", "-p", &target.pid, "-d", "1"]);
        let wait = recording.rows("waits").find(|wait| wait["reason"] == "gil").unwrap();
        assert!(number(&wait["waits"]) > 50 && number(&wait["max_us"]) < 150_000, "{wait}");
    }
}

#[test]
fn a_wait_for_the_gil_is_known_with_musl_too() {
    let lab = Lab::new();
    let target = lab.start(&[&lab.build_as("gil", "musl-gcc", "gil.c", &["-rdynamic"])]);
    for hooks in hook_sets() {
        let recording = lab.record_until_reported(5, hooks, &["offcpu", "--causes", "-p", &target.pid, "-d", "2"]);
        let wait = recording.rows("waits").find(|wait| wait["reason"] == "gil").unwrap();
        assert!((8..=25).contains(&number(&wait["waits"])), "{wait}");
        near("caused by the holder", under(&recording, r"main \[gil\] \[caused.* hold"), 1_900_000, 0.1);
    }
}

#[test]
fn each_of_two_thousand_threads_has_its_frames() {
    let recording = Lab::new().with_orders().attach(&[], DEBIANS, "crowd", &["offcpu"]);
    near("consumers", under(&recording, r".consume Queue\.get.*"), 2000 * number(&recording.json["duration_us"]), 0.02);
}

#[test]
fn a_waker_has_its_frames() {
    let recording = Lab::new().with_orders().attach(&[], DEBIANS, "pools", &["offcpu", "--wakers"]);
    let woken = under(&recording, r".consume \[lock\] \[woken.* .<lambda> Queue\.put.*");
    most("woken", woken, under(&recording, r".consume \[lock\]"), 0.8);
}

#[test]
fn top_keeps_its_names_and_its_waits_whole_from_one_refresh_to_the_next() {
    let lab = Lab::new().with_orders();
    let target = lab.start(&["timeout", "3", DEBIANS, "orders.py", "long_holds"]);
    let printed = lab.run(&[BPROF, "top", "-m", "wall", "-d", "100ms", "-p", &target.pid]);
    let screen = squeezed(printed.rsplit_once("wall clock").unwrap().1);
    let row = r"% (\d|1\d) (\S+ ms ){2}(2[5-9]|3\d)\d ms fetch_order orders.py \[gil\] held by crunch orders.py";
    assert!(regex::Regex::new(row).unwrap().is_match(&screen), "{screen}");
}
