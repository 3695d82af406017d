//! What was waited on, read from the kernel's structures. The guests run these too, because those change between kernels.

use crate::support::*;

fn on_port(lab: &Lab, name: &str) -> String {
    format!("127.0.0.1:{}", lab.truth()[name][0])
}

#[test]
fn a_socket_is_named_however_it_is_waited_for() {
    let lab = Lab::new();
    let server = lab.start(&[&lab.fixture("objects"), "sockets"]);
    let [slow, silent, own] = ["slow", "silent", "own"].map(|name| on_port(&lab, name));
    for hooks in hook_sets() {
        let recording = lab.record_under(hooks, &["offcpu", "-p", &server.pid, "-d", "1", "-o", "out.pprof"]);
        for (site, on, is_idle) in [
            ("reply_in_read", &*slow, false),
            ("reply_in_poll", &slow, false),
            ("reply_in_select", &slow, false),
            ("reply_in_epoll", &slow, false),
            ("reply_in_ring", &slow, false),
            ("reply_by_path", "slow.sock", false),
            ("reply_by_name", &format!("@slow-{}", server.pid), false),
            ("hung_in_epoll", &silent, false),
            ("slow_reader", &own, false),
            ("requests_in_epoll", &own, true),
            ("requests_in_read", &own, true),
        ] {
            let wait = recording.wait(site);
            assert_eq!((wait["on"][0]["name"].as_str(), wait["idle"].as_bool()), (Some(on), Some(is_idle)), "{wait}");
            most(site, number(&wait["on"][0]["total_us"]), number(&wait["total_us"]), 0.9);
        }
        lab.sh("gzip -dc <out.pprof >raw; grep -q slow.sock raw; ! grep s3cr3t raw out.json out.folded");
    }
}

/// Where the kernel has only the newer form of a call, the C library makes that.
fn row_of<'a>(recording: &'a Recording, call: &str) -> &'a serde_json::Value {
    let newer = if call == "poll" { "ppoll" } else { "epoll_pwait" };
    recording.row("syscalls", if recording.rows("syscalls").any(|row| row["name"] == call) { call } else { newer })
}

#[test]
fn system_calls_name_their_sockets_too() {
    let lab = Lab::new();
    let server = lab.start(&[&lab.fixture("objects"), "sockets"]);
    let [slow, silent] = ["slow", "silent"].map(|name| on_port(&lab, name));
    let recording = lab.record(&["syscalls", "-p", &server.pid, "-d", "1"]);
    let on = |call: &str, name: &str| {
        let objects = row_of(&recording, call)["on"].as_array().unwrap();
        objects.iter().find(|it| it["name"] == name).map_or(0, |it| number(&it["total_us"]))
    };
    let duration = number(&recording.json["duration_us"]);
    for call in ["read", "poll", "pselect6", "epoll_wait", "io_uring_enter"] {
        near(call, on(call, &slow), duration, 0.25);
    }
    near("the hung request", on("epoll_wait", &silent), duration, 0.25);
    near("the wait for work", number(&row_of(&recording, "epoll_wait")["idle_us"]), duration, 0.25);

    let focused = lab.record(&["syscalls", "-p", &server.pid, "-d", "0.3", "--focus", &silent]).folded;
    most("what --focus finds", focused.under(&["hung_in_epoll"]), focused.total(), 1.0);
}

#[test]
fn the_polls_that_a_storm_keeps_have_their_sockets() {
    let lab = Lab::new();
    let server = lab.start(&[&lab.fixture("objects"), "quick"]);
    let peer = on_port(&lab, "quick");
    let recording = lab.record(&["syscalls", "-p", &server.pid, "-d", "3"]);
    for call in ["poll", "epoll_wait"] {
        let row = row_of(&recording, call);
        assert_eq!(row["on"][0]["name"], peer, "{row}");
        most(call, number(&row["on"][0]["total_us"]), number(&row["total_us"]) - number(&row["idle_us"]), 0.9);
    }
}

#[test]
fn a_deadlock_names_both_locks_and_their_holders() {
    let lab = Lab::new();
    let program = lab.fixture("objects");
    // In a PID namespace its mutexes name their owners by other numbers.
    let server = lab.start(&["unshare", "--pid", "--fork", &program, "deadlock"]);
    let (truth, recording) = (lab.truth(), lab.record(&["wall", "-p", &server.pid, "-d", "0.3"]));
    let tid = |name: &str| {
        let is_it = |tid: &u64| {
            lab.get(&format!("/proc/{tid}/status")).contains(&format!("NSpid:\t{tid}\t{}\n", truth[name][0]))
        };
        recording.rows("threads").map(|thread| number(&thread["tid"])).find(is_it).unwrap()
    };
    let on_heap = format!("{:#x}", truth["on_heap"][0]);
    for (site, lock, holder) in [("deposit", &*on_heap, "withdraw"), ("withdraw", "accounts+0x28", "deposit")] {
        let wait = recording.wait(site);
        assert_eq!((wait["on"][0]["name"].as_str(), &wait["idle"]), (Some(lock), &false.into()), "{wait}");
        has(&recording.screen(), &[&format!("{lock}, held by objects/{}", tid(holder)), "Deadlock: each of"]);
    }
}

#[test]
fn clients_that_wait_show_that_a_server_is_stuck_and_not_idle() {
    let lab = Lab::new();
    let server = lab.start(&[&lab.fixture("objects"), "unanswered"]);
    let recording = lab.record(&["wall", "-p", &server.pid, "-d", "0.3"]);
    assert_eq!([&recording.wait("hung_handler")["idle"], &recording.wait("main")["idle"]], [false, true]);
    has(&recording.screen(), &["2 clients had waited"]);
}

#[test]
fn a_descriptor_that_is_reused_has_each_file_s_path_as_the_target_sees_it() {
    for (mode, table, key, row) in
        [("offcpu", "waits", "site", "await_file"), ("syscalls", "syscalls", "name", "flock")]
    {
        let lab = Lab::new();
        let recording = lab.record(&[mode, "--", &lab.fixture("objects"), "files"]);
        let on = recording.rows(table).find(|it| it[key] == row).unwrap()["on"].as_array().unwrap();
        let time = |path: &str| on.iter().find(|it| it["name"] == path).map_or(0, |it| number(&it["total_us"]));
        near(mode, time(lab.path("first").to_str().unwrap()), lab.truth()["first"][0], 0.2);
        near(mode, time("/data/second"), lab.get("jail/truth").trim().split(' ').nth(1).unwrap().parse().unwrap(), 0.2);
    }
}
