//! Debian's JVM and Node, and Go. Emulated, they take seconds to warm up, so these ask what is called and not for how long.

use crate::support::*;
use crate::{SLACK, lab};

const JAVA: [&str; 4] = ["java", "-cp", "/fixtures", "-XX:+UseSerialGC"];
const ORDERS_JS: &str = "/fixtures/orders.js";

#[test]
fn java_s_calls_are_possible_and_complete_in_every_tier() {
    for flags in [&["-Xint"][..], &["-XX:TieredStopAtLevel=3"], &["-XX:-TieredCompilation", "-Xbatch"]] {
        let command = [&["oncpu", "-F", "499", "--"], &JAVA[..], flags, &["Orders", "churn", "3000"]].concat();
        lab().record(&command).check_java_calls(&format!("{flags:?}"));
    }
}

#[test]
fn java_s_locks_have_their_methods_their_causes_and_their_threads() {
    let lab = lab();
    let server = lab.start(&[&JAVA[..], &["Orders", "locks"]].concat());
    let recording = lab.record(&["wall", "-F", "99", "-p", &server.pid, "-d", "3", "--causes"]);
    let wait = recording.wait("Orders.reserve");
    assert!(wait["reason"] == "lock" && wait["idle"] == false, "{wait}");
    most("the wait", number(&wait["total_us"]), number(&recording.json["duration_us"]), 0.6);
    let caused = recording.folded.under(&[r"Orders\.reserve.*", r"\[lock\]", r"\[caused.*", r"Orders\.recount.*"]);
    most(&recording.screen(), caused, number(&wait["total_us"]), 0.6);
    recording.row("threads", "inventory-recounting-thread");
}

#[test]
fn node_s_calls_are_possible_and_complete_in_every_tier() {
    for flags in [&["--no-opt", "--no-sparkplug"][..], &["--no-opt", "--always-sparkplug"], &[]] {
        let command = [&["oncpu", "-F", "499", "--", "node"], flags, &[ORDERS_JS, "churn", "3000", "3000"]].concat();
        lab().record(&command).check_node_calls(&format!("{flags:?}"));
    }
}

#[test]
fn node_s_blocked_loop_is_at_its_function() {
    let lab = lab();
    let server = lab.start(&["node", ORDERS_JS, "blocked"]);
    let recording = lab.record(&["offcpu", "-p", &server.pid, "-d", "2", "--no-inherit"]);
    let wait = recording.wait("convert orders.js:101");
    assert!(wait["idle"] == false && number(&wait["total_us"]) > 200_000, "{}", recording.screen());
}

#[test]
fn goroutines_wait_where_they_do_for_as_long_as_they_do() {
    let lab = lab();
    let hung = lab.start(&["orders", "deadlock"]);
    // On a busy host, the emulator can take a second to read the program's tables.
    let recording = lab.record(&["offcpu", "-p", &hung.pid, "-d", "3"]);
    let duration = number(&recording.json["duration_us"]);
    for (path, goroutines) in [
        (&["runtime.goexit", "main.transfer.*", r"\[lock\]"][..], 2),
        (&["runtime.goexit", "main.worker.*", r"\[channel\]"], 3),
        (&["runtime.goexit", "main.main", r"\[sleep\]"], 1),
    ] {
        near(
            &format!("{path:?} in {:?}", recording.folded),
            recording.folded.under(path),
            goroutines * duration,
            SLACK,
        );
    }
}

#[test]
fn go_s_stacks_are_whole_through_its_scheduler_and_through_c() {
    let lab = lab();
    // Until the kernel has the tables, the copy of a thread's stack lacks the goroutine's.
    let record = |command: &[&str]| {
        lab.record(&[&["oncpu", "-F", "499", "-o", "out.pb.gz", "--"], command].concat());
        lab.record(&["report", "out.pb.gz", "--from", "-1.2s"]).folded
    };
    let folded = record(&["orders", "garbage"]);
    let cut = Vec::from_iter(folded.0.iter().filter(|(frames, _)| frames.iter().any(|it| it == "[incomplete]")));
    // Each piece of code is loaded only once it has run, which is slow here.
    most(&format!("{cut:?}"), folded.total() - folded.under(&[INCOMPLETE]), folded.total(), 0.97);
    for callee in ["runtime.systemstack", "runtime.nanotime1"] {
        assert!(folded.under(&["runtime.goexit", "main.garbage", callee, ".*"]) > 0, "{callee}");
    }
    let folded = record(&["cgo", "3s"]);
    let in_c = ["runtime.goexit", "main.outer", "runtime.asmcgocall", "c_outer", "c_leaf"];
    most(&format!("{folded:?}"), folded.under(&in_c), folded.under(&["c_leaf"]), 0.98);
}

#[test]
fn with_musl_the_holder_of_the_gil_is_found_and_its_thread_is_whole() {
    let lab = lab();
    let target = lab.start(&["gil"]);
    let folded = lab.record(&["offcpu", "--causes", "-p", &target.pid, "-d", "2"]).folded;
    // Under emulation the waiter spends much of the rest in waking up.
    let waited = folded.under(&["main", r"\[gil\]"]);
    most(&format!("{folded:?}"), waited, 2_000_000, 0.4);
    most(&format!("{folded:?}"), folded.under(&["main", r"\[gil\]", r"\[caused.*", "hold"]), waited, 0.8);
    most(&format!("{folded:?}"), folded.total() - folded.under(&[INCOMPLETE]), folded.total(), 0.99);
}
