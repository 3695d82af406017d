//! The first screen names a planted problem, and sets the harmless waits aside: also without a single name.

use serde_json::Value;

use crate::support::*;

fn watch(lab: &Lab, mode: &str, words: &[&str]) -> Recording {
    let server = lab.start(words);
    let recording = lab.record(&[mode, "-p", &server.pid, "-d", "1", "-o", "out.txt", "-o", "out.svg"]);
    assert!(lab.get("out.txt").lines().count() <= 36, "{}", lab.get("out.txt"));
    recording
}

/// The blocked waits that are not set aside, the heaviest first.
fn hurting(recording: &Recording) -> Vec<&Value> {
    recording.rows("waits").filter(|wait| wait["idle"] == false && wait["reason"] != "runnable").collect()
}

#[test]
fn a_lock_in_a_pool_leads_and_its_parked_workers_step_aside() {
    let lab = Lab::new();
    let program = lab.build("servers.c", &[]);
    for mode in ["wall", "offcpu"] {
        let recording = watch(&lab, mode, &[&program, "pool"]);
        let sites: Vec<_> = hurting(&recording).iter().map(|wait| &wait["site"]).collect();
        assert!(sites[..2] == ["reserve_stock", "write_ledger"] && !sites.contains(&&"pace".into()), "{sites:?}");
        assert_eq!(recording.json["causes"][0]["site"], "write_ledger");
        has(&recording.screen(), &["inventory_lock, held by worker (16 threads)", "(--idle): next_task [lock], pace"]);
        let graph = lab.get("out.svg");
        let share_of_lock = graph.split("<title>reserve_stock (").nth(1).unwrap().split([' ', '%']).nth(2).unwrap();
        assert!(share_of_lock.parse::<f64>().unwrap() > 50.0, "{share_of_lock}");
    }
    let screen = watch(&lab, "syscalls", &[&program, "pool"]).screen();
    has(&screen, &["futex from reserve_stock", "on inventory_lock", "held by worker (16 threads)"]);
    has(&screen, &["futex (idle) from next_task 100%"]);
}

#[test]
fn a_stripped_pool_s_wait_for_a_result_is_told_from_its_wait_for_work() {
    let lab = Lab::new();
    let (named, stripped) = (lab.build("servers.c", &[]), "./stripped");
    lab.run(&["strip", "-o", stripped, &named]);
    let symbols = lab.run(&["nm", &named]);
    let site = |name: &str| {
        let address = symbols.lines().find(|line| line.ends_with(&format!(" {name}"))).unwrap();
        format!("stripped+0x{}", address.split(' ').next().unwrap().trim_start_matches('0'))
    };
    for mode in ["wall", "offcpu"] {
        let recording = watch(&lab, mode, &[stripped, "future"]);
        let sites: Vec<_> = hurting(&recording).iter().map(|wait| &wait["site"]).collect();
        assert_eq!(sites[..2], [&site("price_of"), &site("fetch_rate")], "{}", recording.screen());
        assert!(["next_task", "quoter", "pace"].iter().all(|name| recording.wait(&site(name))["idle"] == true));
    }
}

#[test]
fn parents_step_aside_unless_their_children_are_not_profiled() {
    let lab = Lab::new();
    let recording = lab.record(&["wall", "--", "sh", "-c", "sh -c 'sleep 0.2; true'; true"]);
    assert_eq!(hurting(&recording)[0]["reason"], "sleep");
    assert!(hurting(&recording).iter().all(|wait| wait["reason"] != "child"), "{}", recording.json["waits"]);

    let shell = lab.start(&["sh", "-c", "echo; while :; do sleep 0.1; done"]);
    let recording = lab.record(&["wall", "--no-inherit", "-p", &shell.pid, "-d", "0.5"]);
    let wait = hurting(&recording)[0];
    assert_eq!([&wait["reason"], &wait["on"][0]["name"]], ["child", "sleep"], "{wait}");
}

#[test]
fn whoever_took_the_cpu_is_named_and_so_is_what_it_ran() {
    let lab = Lab::new();
    let [victim, hog] = ["victim", "hog"].map(|name| lab.build_as(name, "gcc", "servers.c", &[]));
    let [victim, hog] = [victim, hog].map(|program| lab.start(&[&program, "pinned"]));
    let recording = lab.record(&["wall", "-p", &victim.pid, "-d", "1"]);
    let wait = recording.wait("");
    assert_eq!(wait["on"][0]["name"], format!("hog ({})", hog.pid));
    most("the hog", number(&wait["on"][0]["total_us"]), number(&wait["total_us"]), 0.7);
    has(&recording.screen(), &["running, mostly in parse"]);

    let folded = lab.record(&["wall", "--causes", "-p", &format!("{},{}", victim.pid, hog.pid), "-d", "1"]).folded;
    let runnable = ["victim", r"\[runnable\]"];
    let caused = folded.under(&[&runnable[..], &[r"\[caused by hog\]", "parse"]].concat());
    most("what the hog did with it", caused, folded.under(&runnable), 0.7);
}

#[test]
fn a_rare_stall_is_not_lost_in_the_mean() {
    let lab = Lab::new();
    let recording = lab.record(&["wall", "--", &lab.build("servers.c", &[]), "rare"]);
    let (wait, mut lengths) = (recording.wait("append_log"), lab.truth()["append_log"].clone());
    lengths.sort_unstable();
    assert_eq!(wait["idle"], false);
    near("the longest", number(&wait["max_us"]), lengths[1999], 0.05);
    // The program's own times include its waits for a CPU.
    assert!((300..=lengths[1979] * 107 / 100).contains(&number(&wait["p99_us"])), "{wait}");
}

#[test]
fn a_flood_of_objects_is_bounded_and_keeps_its_time() {
    let lab = Lab::new();
    let recording = lab.record(&["offcpu", "--", &lab.fixture("objects"), "many"]);
    let (wait, on) = (recording.wait("await_file"), recording.wait("await_file")["on"].as_array().unwrap());
    assert!(on.len() == 501 && on[0]["name"] == "[others]", "{} objects, first {}", on.len(), on[0]);
    most("with an object", on.iter().map(|it| number(&it["total_us"])).sum(), number(&wait["total_us"]), 0.95);
}

#[test]
fn two_runs_are_compared_as_they_are_and_only_a_true_change_fails() {
    let lab = Lab::new();
    let program = lab.build("servers.c", &[]);
    for (name, parse) in [("old", "300"), ("again", "300"), ("new", "900")] {
        lab.run(&[BPROF, "oncpu", "-o", &format!("{name}.pb.gz"), "--", &program, "job", parse, "300"]);
    }
    let changes: Value = serde_json::from_str(&lab.script("$0 diff old.pb.gz new.pb.gz --format json")).unwrap();
    assert_eq!(changes["changes"][0]["name"], "parse");
    near("parse", number(&changes["changes"][0]["new"]), 900_000_000, CPU_SLACK);
    near("parse before", number(&changes["changes"][0]["old"]), 300_000_000, CPU_SLACK);
    has(
        &lab.refusal("$0 diff old.pb.gz new.pb.gz --fail-above 20% >&2", 3),
        &["Grown by more than 20%: the total", "parse (+"],
    );
    lab.script("$0 diff old.pb.gz again.pb.gz --fail-above 20%; $0 diff new.pb.gz old.pb.gz --fail-above 20%");
    has(&lab.refusal("$0 diff old.pb.gz new.pb.gz --fail-above 20", 2), &["as in 20%"]);
}
