//! Goroutines' waits, held against Go's own block profile; and inlined frames in stripped programs.

use std::fs;

use serde_json::Value;

use crate::support::*;

fn build(lab: &Lab, go: &str, flags: &[&str]) {
    lab.run(&[&["env", "GOTOOLCHAIN=local", go, "build"], flags, &[&format!("{PROGRAMS}/orders.go")]].concat());
}

#[track_caller]
fn wait<'a>(recording: &'a Recording, site: &str, reason: &str) -> &'a Value {
    let mut rows = recording.rows("goroutine_waits");
    rows.find(|it| it["site"] == site && it["reason"] == reason)
        .unwrap_or_else(|| panic!("no {site}: {}", recording.screen()))
}

/// The microseconds under a function, from the text of a block profile.
fn blocked_us(text: &str, function: &str) -> u64 {
    let (_, text) = text.split_once("cycles/second=").unwrap();
    let (per_second, records) = text.split_once('\n').unwrap();
    let records = records.split("\n\n").filter(|record| record.contains(&format!("\t{function}+")));
    let cycles: f64 = records.map(|record| record.split(' ').next().unwrap().parse::<f64>().unwrap()).sum();
    (1e6 * cycles / per_second.parse::<f64>().unwrap()) as u64
}

fn check_waits(lab: &Lab, go: &str) {
    let recording = lab.record(&["wall", "--", "./orders", "shop"]);
    let screen = recording.screen();
    for (site, reason) in [("main.reserve", "lock"), ("main.awaitQuote", "channel"), ("main.awaitEither", "select")] {
        let row = wait(&recording, site, reason);
        near(&format!("{go}: {site}"), number(&row["total_us"]), blocked_us(&screen, site), 0.2);
        assert_eq!(row["idle"], false, "{go}: {screen}");
    }
    for (site, reason, goroutines, is_idle) in [
        ("main.recount", "sleep", 1, false),
        ("main.callBank", "network", 1, false),
        ("main.worker", "channel", 99, true),
    ] {
        let row = wait(&recording, site, reason);
        near(&format!("{go}: {site}"), number(&row["total_us"]), goroutines * 3_000_000, 0.2);
        assert_eq!(row["idle"], is_idle, "{go}: {screen}");
    }
    let is_schedulers =
        |row: &&Value| row["idle"] == false && row["reason"] != "runnable" && number(&row["total_us"]) > 100_000;
    assert_eq!(recording.rows("waits").find(is_schedulers), None, "{go}");
}

fn check_inlined(lab: &Lab, go: &str) {
    let folded = lab.record(&["oncpu", "--", "./orders", "inlined"]).folded;
    let inlined = folded.under(&["main.main", "main.checksum", r"main\.scramble_\[i\]", r"main\.mix_\[i\]"]);
    most(&format!("{go}: {folded:?}"), inlined, folded.under(&["main.checksum"]), 0.2);
}

#[test]
fn waits_agree_with_the_block_profile_and_inlined_frames_survive_stripping() {
    let lab = Lab::new();
    for flags in [&[][..], &["-ldflags=-s -w"], &["-buildmode=pie", "-trimpath", "-ldflags=-s -w"]] {
        build(&lab, "go", flags);
        check_waits(&lab, "go");
        check_inlined(&lab, "go");
    }
}

#[test]
fn a_handlers_waits_hurt_and_a_connection_between_requests_does_not() {
    let lab = Lab::new();
    let server = lab.build_go("stats", &["-ldflags=-s -w"]);
    let client = r"while printf 'GET / HTTP/1.1\r\nHost: a\r\n\r\n' >&3; do for _ in 1 2 3; do read -r <&3; done; done";
    let script = format!(
        "ip link set lo up; {server} & until exec 4<>/dev/tcp/127.0.0.1/8080; do sleep 0.1; done 2>/dev/null; \
         for _ in $(seq 8); do (exec 3<>/dev/tcp/127.0.0.1/8080; {client}) & done; \
         sleep 0.3; {BPROF} offcpu -o out.folded -o out.json -d 1 --comm stats"
    );
    let recording =
        lab.recording(lab.command(&[&OWN_PIDS[..], &["--net", "bash", "-c", &script]].concat()).output().unwrap());
    let hurting =
        recording.rows("goroutine_waits").filter(|row| row["idle"] == false && number(&row["total_us"]) > 300_000);
    let hurting: Vec<_> = hurting.map(|row| row["site"].as_str().unwrap()).collect();
    assert_eq!(hurting, ["main.updateStats", "main.callBackend"], "{}", recording.screen());
    assert_eq!(wait(&recording, "net/http.(*conn).serve", "network")["idle"], true);
}

#[test]
fn an_exhausted_pool_hurts_and_so_does_what_a_command_waits_for() {
    let lab = Lab::new();
    build(&lab, "go", &[]);
    let recording = lab.record(&["offcpu", "--", "./orders", "fan"]);
    for (site, reason, time) in
        [("main.connectionPool.Get", "channel", 4_500_000), ("main.download", "sleep", 1_000_000)]
    {
        let wait = wait(&recording, site, reason);
        assert_eq!(wait["idle"], false, "{}", recording.screen());
        near(site, number(&wait["total_us"]), time, 0.2);
    }
}

#[test]
fn the_briefest_recording_has_the_goroutines_or_says_that_it_lacks_them() {
    let lab = Lab::new();
    build(&lab, "go", &[]);
    let hung = lab.start(&["./orders", "deadlock"]);
    let recording = lab.record(&["offcpu", "-p", &hung.pid, "-d", "1ms"]);
    let is_told = recording.screen().contains("before bprof had seen every goroutine");
    assert!(is_told || recording.folded.under(&["main.refund.*", r"\[lock\]"]) > 0, "{}", recording.screen());
}

#[test]
fn a_deadlocked_program_shows_every_goroutine() {
    let lab = Lab::new();
    build(&lab, "go", &[]);
    let hung = lab.start(&[&OWN_PIDS[..], &["./orders", "deadlock"]].concat());
    let recording = lab.record(&["offcpu", "-p", &hung.pid, "-d", "1"]);
    let duration = number(&recording.json["duration_us"]);
    for (path, goroutines) in [
        (&["main.refund.*", "main.transfer.*", r"\[lock\]"][..], 1),
        (&["main.transfer.*", r"\[lock\]"], 2),
        (&["main.worker.*", r"\[channel\]"], 3),
        (&["main.main", r"\[sleep\]"], 1),
    ] {
        near(&format!("{path:?}"), recording.folded.under(path), goroutines * duration, 0.05);
    }
    assert!(recording.rows("goroutine_waits").all(|row| row["idle"] == false), "{}", recording.screen());
}

#[test]
fn a_few_busy_goroutines_are_found_among_a_hundred_thousand() {
    let lab = Lab::new();
    build(&lab, "go", &[]);
    let server = lab.start(&["./orders", "crowd"]);
    let recording = lab.record(&["offcpu", "-p", &server.pid, "-d", "4"]);
    let duration = number(&recording.json["duration_us"]);
    near("the crowd", number(&wait(&recording, "main.worker", "channel")["total_us"]), 100_000 * duration, 0.02);
    let busy = recording.folded.under(&[r"main\.(reserve|awaitQuote|awaitEither).*"]);
    near("the workers", busy, 8 * duration, 0.15);
}

#[test]
fn an_unknown_version_says_so_and_has_no_goroutines() {
    let lab = Lab::new();
    build(&lab, "go", &[]);
    let program = fs::read(lab.path("orders")).unwrap();
    let later = regex::bytes::Regex::new(r"go1\.\d\d").unwrap().replace_all(&program, b"go1.99");
    fs::write(lab.path("orders"), later).unwrap();
    let hung = lab.start(&["./orders", "deadlock"]);
    let recording = lab.record(&["offcpu", "-p", &hung.pid, "-d", "0.5"]);
    has(&recording.screen(), &["orders is Go 1.99"]);
    assert_eq!(recording.rows("goroutine_waits").count(), 0);
}

#[test]
#[ignore = "needs go1.20 to go1.25, which Debian 12 lacks"]
fn every_layout() {
    let lab = Lab::new();
    for go in ["go1.20", "go1.23", "go1.25"] {
        build(&lab, go, &["-ldflags=-s -w"]);
        check_waits(&lab, go);
        check_inlined(&lab, go);
    }
}
