//! When did it happen? Stalls against programs' own clocks and logs, ranges, and the flight recorder.

use std::process::Stdio;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::support::*;

/// Its start since the Unix epoch, and its length, in microseconds.
fn times(recording: &Recording, stall: &Value) -> [u64; 2] {
    [number(&recording.json["start_unix_us"]) + number(&stall["start_us"]), number(&stall["duration_us"])]
}

#[track_caller]
fn check_stall<'r>(lab: &Lab, recording: &'r Recording, site: &str) -> &'r Value {
    let stall = recording.rows("stalls").find(|stall| stall["site"] == site);
    let stall = stall.unwrap_or_else(|| panic!("no stall in {site}: {}", recording.screen()));
    let ([start, length], truth) = (times(recording, stall), &lab.truth()[site]);
    assert!(start.abs_diff(truth[0]) < 30_000, "{site} began at {}: {start}", truth[0]);
    near(site, length, truth[1], 0.15);
    stall
}

#[test]
fn stalls_have_their_times_and_causes_whether_or_not_the_loop_sleeps() {
    let lab = Lab::new();
    let program = lab.build("loops.c", &[]);
    for (hooks, timeout) in hook_sets().into_iter().flat_map(|hooks| [(hooks, "1"), (hooks, "0")]) {
        let recording = lab.record_under(hooks, &["wall", "--", &program, "stalls", timeout]);
        assert_eq!(check_stall(&lab, &recording, "rebuild_index")["state"], "running");
        assert_eq!(check_stall(&lab, &recording, "reserve")["causes"][0]["site"], "recount");
        has(&recording.screen(), &["Longest stalls", "running in rebuild_index", "was running in recount"]);
        assert!(recording.screen().lines().count() <= 36);
    }
    let job = lab.record(&["wall", "--", &program, "phases", "200", "800"]);
    assert_eq!(job.json["stalls"], serde_json::json!([]));
}

#[test]
fn a_stall_from_before_the_recording_is_marked_as_cut_even_if_bprof_is_slow_to_start() {
    let lab = Lab::new();
    let program = lab.build("loops.c", &[]);
    let on_one_cpu = ["taskset", "-c", "0"];
    let _rivals = [0; 3].map(|_| lab.start(&[&on_one_cpu[..], &["sh", "-c", "echo; while :; do :; done"]].concat()));
    let (name, let_go) = (format!("held-{}", std::process::id()), "sleep 0.3; touch let-go; sleep 0.7");
    for option in ["-p", "--comm"] {
        lab.sh(&format!("rm -f let-go; cp {program} {name}"));
        let held = lab.start(&[&format!("./{name}"), "held"]);
        let target = if option == "-p" { &held.pid } else { &name };
        let recording =
            lab.record_under(&on_one_cpu, &["wall", "-o", "out.pb.gz", option, target, "--", "sh", "-c", let_go]);
        let stall = recording.rows("stalls").find(|stall| stall["site"] == "reserve");
        let stall = stall.unwrap_or_else(|| panic!("{option}: {}", recording.screen()));
        assert!(option != "-p" || number(&stall["start_us"]) == 0, "{stall}");
        has(&recording.screen(), &["≥ "]);
        has(&lab.record(&["report", "out.pb.gz", "--to", "900ms"]).screen(), &["≥ "]);
        lab.sh(&format!("mv out.pb.gz out{option}.pb.gz"));
    }
    lab.script("$0 report out-p.pb.gz out--comm.pb.gz -o sum.pb.gz");
    let sum = lab.record(&["report", "sum.pb.gz", "--from", "100ms"]).screen();
    assert_eq!(sum.lines().filter(|line| line.contains("≥ ") && line.contains("reserve")).count(), 2, "{sum}");
}

#[test]
fn stalls_agree_with_the_slowlog_of_a_busy_redis() {
    let lab = Lab::new();
    let script = "redis-server --port 0 --unixsocket socket --save '' --enable-debug-command yes >log & server=$!
        until redis-cli -s socket debug populate 1500000 >log 2>&1; do sleep 0.1; done
        redis-cli -s socket slowlog reset >log
        redis-benchmark -s socket -q -c 20 -t get -n 1000000000 >log & echo $server; read -r _
        for _ in 1 2 3; do sleep 0.7; redis-cli -s socket keys 'none*'; done >log; echo done; wait";
    let mut redis = lab.start(&["sh", "-c", script]);
    let recorder = lab.recorder(&[], &["wall", "-p", &redis.first_line]).stdout(Stdio::piped()).spawn().unwrap();
    sleep(Duration::from_secs(1));
    redis.go_on();
    redis.read_line();
    sleep(Duration::from_millis(300));
    kill_process(Pid::from_child(&recorder), Signal::INT).unwrap();
    let recording = lab.recording(recorder.wait_with_output().unwrap());

    let log: Value =
        serde_json::from_str(&lab.run(&["redis-cli", "-s", "socket", "--json", "slowlog", "get", "100"])).unwrap();
    let logged: Vec<&Value> = log.as_array().unwrap().iter().filter(|entry| entry[3][0] == "keys").rev().collect();
    let mut stalls: Vec<_> =
        recording.rows("stalls").filter(|it| it["site"] == "keysCommand").map(|it| times(&recording, it)).collect();
    stalls.sort_unstable();
    assert_eq!([logged.len(), stalls.len()], [3, 3], "{}", recording.screen());
    for (entry, [start, length]) in logged.into_iter().zip(stalls) {
        // The log has the second in which a command ended.
        assert!(((start + length) / 1_000_000).abs_diff(number(&entry[1])) <= 1, "{entry}: {start}");
        near("KEYS", length, number(&entry[2]), 0.25);
    }
}

#[test]
fn stalls_agree_with_the_log_of_a_jvms_collector() {
    let lab = Lab::new();
    lab.run(&["javac", "-d", ".", &format!("{PROGRAMS}/Garbage.java")]);
    let jvm = lab.start(&["java", "-Xmx500m", "-Xlog:gc:file=gc.log:timemillis", "Garbage"]);
    let recording = lab.record(&["wall", "-p", &jvm.pid, "-d", "4"]);
    let (log, began) = (lab.get("gc.log"), number(&recording.json["start_unix_us"]));
    let entry = regex::Regex::new(r"\[(\d+)ms\].* Pause Full .* ([\d.]+)ms").unwrap();
    let pauses = entry.captures_iter(&log).map(|it| [1, 2].map(|at| (1000.0 * it[at].parse::<f64>().unwrap()) as u64));
    let pauses: Vec<[u64; 2]> =
        pauses.filter(|[end, length]| end - length > began && *end < began + 4_000_000).collect();
    assert!(pauses.len() >= 2, "{log}");
    for [end, length] in pauses {
        let stalls = recording.rows("stalls").filter(|it| it["reason"] == "pause").map(|it| times(&recording, it));
        let [start, found] = stalls.min_by_key(|[start, _]| start.abs_diff(end - length)).unwrap();
        assert!(start.abs_diff(end - length) < 30_000, "{log}{}", recording.screen());
        near("a pause", found, length, 0.25);
    }
}

#[test]
fn every_way_of_recording_has_a_time_axis() {
    let lab = Lab::new();
    let program = lab.build("loops.c", &[]);
    let check = |recording: Recording| {
        let turn = format!("{}us", lab.truth()["emit"][0] - number(&recording.json["start_unix_us"]));
        let [before, after] = ["--to", "--from"].map(|side| lab.record(&["report", "out.pb.gz", side, &turn]).folded);
        most("parse, before", before.under(&["parse"]), before.under(&["parse|emit"]), 0.9);
        most("emit, after", after.under(&["emit"]), after.under(&["parse|emit"]), 0.9);
        near("both parts", before.total() + after.total(), recording.folded.total(), 0.001);
    };
    let rest = ["-o", "out.pb.gz", "--", &program, "phases", "500", "500"];
    for mode in ["oncpu", "wall", "syscalls"] {
        check(lab.record(&[&[mode][..], &rest].concat()));
    }
    lab.sh("rm -f out.* truth");
    let bprof = [&lab.own_copy(), "oncpu", "-o", "out.folded", "-o", "out.json"];
    check(lab.recording(lab.command(&[&ORDINARY_USER[..], &bprof, &rest].concat()).output().unwrap()));
}

#[test]
fn the_flight_recorder_keeps_the_last_part_and_saves_on_a_signal() {
    let lab = Lab::new();
    let program = lab.build("loops.c", &[]);
    let mut recorder = lab.recorder(&[], &["wall", "--last", "1s", "--", &program, "phases", "2500", "1500"]);
    let mut recorder = recorder.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    std::io::Read::read_exact(recorder.stdout.as_mut().unwrap(), &mut [0; 6]).unwrap();
    sleep(Duration::from_millis(1600));
    kill_process(Pid::from_child(&recorder), Signal::USR1).unwrap();
    let last = lab.recording(recorder.wait_with_output().unwrap());
    let earlier = Folded::read(&lab.path(lab.run(&["sh", "-c", "ls out-*.folded"]).trim()));
    for (kept, phase) in [(&earlier, "parse"), (&last.folded, "emit")] {
        near(phase, kept.under(&[phase]), 1_000_000, 0.15);
        most(phase, kept.under(&[phase]), kept.total(), 0.97);
    }
    assert_eq!(last.json["duration_us"], 1_000_000);
}

#[test]
fn the_first_long_stall_ends_the_recording() {
    let lab = Lab::new();
    let program = lab.build("loops.c", &[]);
    let (began, server) = (Instant::now(), lab.start(&[&program, "once", "4000"]));
    let recording = lab.record(&["wall", "-p", &server.pid, "--until-stall", "250ms", "--last", "3s", "-d", "40"]);
    assert!(began.elapsed() < Duration::from_secs(20));
    check_stall(&lab, &recording, "rebuild_index");
    assert_eq!(recording.json["duration_us"], 3_000_000);
    has(&lab.script("$0 wall --until-stall 1s --last 1s true 2>&1 || echo $?"), &["--last is too short", "2"]);
}

#[test]
#[ignore = "needs node24, which Debian 12 lacks"]
fn the_firefox_profiler_reads_samples_and_markers() {
    let lab = Lab::new();
    let program = lab.build("loops.c", &[]);
    let recording = lab.record(&["wall", "-o", "out.firefox.json.gz", "--", &program, "stalls", "1"]);
    let stall = check_stall(&lab, &recording, "reserve");
    let inside = [50_000, 130_000].map(|offset| (number(&stall["start_us"]) + offset) as f64 / 1e6);
    lab.sh("npm install --silent --ignore-scripts --prefix . @firefox-devtools/profiler-cli@0.10.0");
    // Without a network, it cannot ask Mozilla's server for symbols. Its first answer may be that it was slow to start.
    let script = format!(
        "cli() {{ node24 node_modules/.bin/profiler-cli \"$@\"; }}; export HOME=$PWD
        cli load out.firefox.json.gz || sleep 10
        cli thread select t-0; cli thread samples --json >whole.json; cli thread markers --list
        cli zoom push {},{}; cli thread samples --json >zoomed.json; cli stop",
        inside[0], inside[1]
    );
    let markers = lab.run(&[&OWN_PIDS[..], &["--net", "sh", "-c", &script]].concat());
    has(&markers, &["Stall", "running in rebuild_index", "[lock]", "ended by counter/"]);
    let samples = |file: &str, function: &str| {
        let read: Value = serde_json::from_str(&lab.get(file)).unwrap();
        let mut functions = read["topFunctionsByTotal"].as_array().unwrap().iter();
        number(&functions.find(|it| it["name"] == function).unwrap()["totalSamples"])
    };
    near("rebuild_index", 1000 * samples("whole.json", "rebuild_index"), lab.truth()["rebuild_index"][1], 0.1);
    near("inside the wait", samples("zoomed.json", "reserve"), 80, 0.05);
}
