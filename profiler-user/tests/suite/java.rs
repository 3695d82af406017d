//! A JVM that was started with no flags has its methods, its locks, its pauses and its threads' names.

use crate::support::*;

const NO_INLINED_SPIN: &str = "-XX:CompileCommand=dontinline,Orders::spin";

fn lab() -> Lab {
    let lab = Lab::new();
    lab.run(&["javac", "--release", "8", "-encoding", "UTF-8", "-d", ".", &format!("{PROGRAMS}/Orders.java")]);
    lab
}

/// The weight under this path. A word that starts with a dot is a method of the fixture.
fn under(recording: &Recording, path: &str) -> u64 {
    let pattern = |word: &str| if word.starts_with('.') { format!(r"Orders.*\{word}_\[[ji]\]") } else { word.into() };
    let patterns: Vec<String> = path.split(' ').map(pattern).collect();
    recording.folded.under(&patterns.iter().map(String::as_str).collect::<Vec<_>>())
}

fn check_kinds(lab: &Lab, java: &str) {
    let recording = lab.record(&["oncpu", "-o", "out.pb.gz", "--", java, NO_INLINED_SPIN, "Orders", "kinds"]);
    for (path, time) in [
        (".stage .most .spin", 750_000),
        (".stage .größe .spin", 250_000),
        (r".compress java\.util\.zip\.Deflater\.deflate.* Java_java_util_zip_Deflater_deflate.*", 300_000),
        (".recurse .spinFor .spin", 200_000),
    ] {
        near(&format!("{java}: {path}"), under(&recording, &format!("JavaMain .main .kinds {path}")), time, 0.3);
    }
    most(java, under(&recording, r"Orders\.most_\[i\]"), under(&recording, ".most"), 0.3);
    recording.folded.check_depth(java, "recurse", 901);
    // Such a frame stays only where it is the one that runs.
    assert!(under(&recording, "call_stub.*|JavaCalls.*") < 20_000, "{java}");
    has(&recording.screen(), &[". Java ", "-XX:+DebugNonSafepoints"]);

    let lines = squeezed(&lab.script(&format!("$0 annotate out.pb.gz -S stage --source-dir {PROGRAMS}")));
    assert!(
        regex::Regex::new(r" [67]\d\.\d% 33 most\(\); (\S+% )?[23]\d\.\d% 34 größe").unwrap().is_match(&lines),
        "{java}: {lines}"
    );
}

fn check_calls(lab: &Lab, java: &str, flags: &[&str]) {
    let recording = lab.record(&[&["oncpu", "-F", "4999", "--", java], flags, &["Orders", "churn"]].concat());
    recording.check_java_calls(&format!("{java} {flags:?}"));
}

fn check_locks(lab: &Lab, java: &str) {
    let server = lab.start(&[java, "Orders", "locks"]);
    let recording = lab.record(&["wall", "-p", &server.pid, "-d", "2", "--causes"]);
    for (waiter, cause) in [(".reserve", ".recount .spinFor"), (".book", r".audit .nap \[sleep\]")] {
        let wait = recording.wait(&format!("Orders{waiter}"));
        assert!(wait["reason"] == "lock" && wait["idle"] == false, "{java}: {wait}");
        most(java, number(&wait["total_us"]), 2_000_000, 0.7);
        let caused = under(&recording, &format!(r"{waiter} \[lock\] \[caused.* {cause}"));
        most(&format!("{java}: {}", recording.screen()), caused, number(&wait["total_us"]), 0.75);
        // Its ten waits are forty sleeps, none longer than 130 ms. Java 8 adds a few brief ones of its own.
        assert!(number(&wait["waits"]) <= 25 && number(&wait["max_us"]) > 180_000, "{java}: {wait}");
    }
    for name in ["inventory-recounting-thread", "checkout-réservation-線", "Reference Handler"] {
        recording.row("threads", name);
    }
}

fn check_pauses(lab: &Lab, java: &str, collector: &str) {
    let recording = lab.record(&["wall", "--", java, collector, "-Xmx300m", "-verbose:gc", "Orders", "garbage"]);
    let logged = regex::Regex::new(r"(?m)(?:Pause .* ([\d.]+)ms$)|(?:\[(?:Full )?GC [^c].* ([\d.]+) secs\]$)").unwrap();
    let length = |line: regex::Captures| match line.get(1) {
        Some(millis) => 1e3 * millis.as_str().parse::<f64>().unwrap(),
        None => 1e6 * line[2].parse::<f64>().unwrap(),
    };
    // Java 11 logs a full collection once more, as the young one that led to it: with an earlier number.
    let (screen, id) = (recording.screen(), regex::Regex::new(r"GC\((\d+)\) Pause").unwrap());
    let mut latest = 0;
    let once = screen.lines().filter(|line| {
        id.captures(line)
            .map(|it| it[1].parse().unwrap())
            .is_none_or(|id: u32| std::mem::replace(&mut latest, id) <= id)
    });
    let lengths: Vec<u64> = once.filter_map(|line| Some(length(logged.captures(line)?) as u64)).collect();
    let (what, pauses) = (format!("{java} {collector}"), &recording.json["pauses"]);
    // The log leaves out the stopping and waking of the threads.
    near(&what, number(&pauses["total_us"]), lengths.iter().map(|length| length + 1000).sum(), 0.15);
    near(&what, under(&recording, r".garbage \[pause\]"), lengths.iter().sum(), 0.2);
    most(&what, number(&pauses["max_us"]), *lengths.iter().max().unwrap(), 0.9);
    has(&recording.screen(), &["Pauses stopped the JVM for", "Garbage collection takes"]);
}

#[test]
fn methods_have_their_callers_and_lines_in_every_tier() {
    let lab = lab();
    check_kinds(&lab, "java");
    for flags in [&[][..], &["-Xint"], &["-XX:TieredStopAtLevel=3"], &["-XX:-Inline", "-XX:+PreserveFramePointer"]] {
        check_calls(&lab, "java", flags);
    }
}

#[test]
fn an_inlined_leaf_is_shown_only_if_the_jvm_describes_all_its_code() {
    let lab = lab();
    let inlined_spin = |flags: &[&str]| {
        let recording =
            lab.record(&[&["oncpu", "-o", "out.pb.gz", "--", "java"], flags, &["Orders", "kinds"]].concat());
        let is_told = |screen: &str| screen.contains("includes what is inlined");
        assert_eq!(is_told(&lab.script("$0 report out.pb.gz")), is_told(&recording.screen()));
        (under(&recording, r".stage Orders\.spin_\[i\]"), is_told(&recording.screen()))
    };
    let (guessed, is_told) = inlined_spin(&[]);
    assert!(guessed < 20_000 && is_told, "{guessed}");
    let (described, is_told) = inlined_spin(&["-XX:+UnlockDiagnosticVMOptions", "-XX:+DebugNonSafepoints"]);
    assert!(described > 300_000 && !is_told, "{described}");
}

#[test]
fn code_and_methods_at_reused_addresses_have_their_own_names() {
    lab().record(&["oncpu", "--", "java", "Orders", "generated"]).check_generated("java");
}

#[test]
fn a_lock_is_a_wait_at_the_programs_method_and_has_its_holders_work_as_the_cause() {
    check_locks(&lab(), "java");
}

#[test]
fn pauses_agree_with_the_collectors_log() {
    let lab = lab();
    for collector in ["-XX:+UseSerialGC", "-XX:+UseParallelGC", "-XX:+UseG1GC"] {
        check_pauses(&lab, "java", collector);
    }
}

fn check_pools(lab: &Lab, java: &str) {
    let server = lab.start(&[java, "Orders", "pools"]);
    let recording = lab.record(&["offcpu", "-p", &server.pid, "-d", "1"]);
    let hurting = recording.rows("waits").filter(|wait| wait["idle"] == false && number(&wait["total_us"]) > 100_000);
    let hurting: Vec<_> =
        hurting.map(|wait| (wait["site"].as_str().unwrap(), wait["reason"].as_str().unwrap())).collect();
    assert!(matches!(hurting[..], [("Orders.nap", "sleep"), ("Orders.callBank", _)]), "{java}: {}", recording.screen());
}

#[test]
fn an_idle_pool_is_set_aside_and_a_stuck_or_a_full_one_is_not() {
    check_pools(&lab(), "java");
}

fn check_exit(lab: &Lab, java: &str) {
    let recording = lab.record(&["offcpu", "--", java, "Orders", "stuck"]);
    let hurting = recording.rows("waits").filter(|wait| wait["idle"] == false && number(&wait["total_us"]) > 800_000);
    let hurting: Vec<_> = hurting.map(|wait| wait["site"].as_str().unwrap()).collect();
    assert!(hurting.starts_with(&["Orders.borrow", "Orders.callBank"]), "{java}: {}", recording.screen());
    assert!(hurting.iter().all(|site| site.starts_with("Orders.")), "{java}: {}", recording.screen());
    assert!(under(&recording, r"\[incomplete\]") < 100_000, "{java}: {}", recording.screen());
    assert!(recording.json["pauses"]["max_us"].as_u64().unwrap_or(0) < 200_000, "{java}: {}", recording.screen());
}

#[test]
fn waits_that_only_the_exit_ends_have_their_methods_and_the_exit_is_no_pause() {
    check_exit(&lab(), "java");
}

#[test]
fn a_jvm_in_a_container_is_read_and_so_is_an_ordinary_users_own() {
    let lab = lab();
    let server = lab.start(&[&OWN_PIDS[..], &["java", "Orders", "locks"]].concat());
    let recording = lab.record(&["syscalls", "-p", &server.pid, "-d", "1"]);
    most("in a container", under(&recording, r".reserve \[futex\]"), 1_000_000, 0.5);
    drop(server);

    let bprof = lab.own_copy();
    let command = [&bprof, "oncpu", "-o", "own.folded", "--", "java", NO_INLINED_SPIN, "Orders", "kinds"];
    lab.run(&[&ORDINARY_USER[..], &command].concat());
    let own = Recording { folded: Folded::read(&lab.path("own.folded")), ..recording };
    near("without BPF", under(&own, ".main .kinds .stage .most .spin"), 750_000, 0.3);
}

#[test]
#[ignore = "needs java8 to java25, which Debian 12 lacks"]
fn every_version() {
    let lab = lab();
    for java in ["java8", "java11", "java21", "java25"] {
        check_kinds(&lab, java);
        [&[][..], &["-Xint"]].into_iter().for_each(|flags| check_calls(&lab, java, flags));
        lab.record(&["oncpu", "--", java, "Orders", "generated"]).check_generated(java);
        check_locks(&lab, java);
        check_pools(&lab, java);
        check_exit(&lab, java);
        check_pauses(&lab, java, "-XX:+UseSerialGC");
    }
}

/// A sample of the compiler's thread leads to the method that it is writing. That happens most in 21, and with long methods.
#[test]
#[ignore = "needs java21, which Debian 12 lacks"]
fn a_method_that_was_met_half_written_has_what_is_inlined() {
    let lab = Lab::new();
    let calls = "inlined();".repeat(200);
    let methods: String = (0..80).map(|n| format!("static void long{n}() {{ {calls} }}")).collect();
    let runs: String = (0..80).map(|n| format!("for (long end = now() + 20; now() < end; ) long{n}();")).collect();
    let source = format!(
        "public class Orders {{
            static volatile long sink;
            static long now() {{ return System.nanoTime() / 1_000_000; }}
            static void spin() {{ long x = sink; for (int i = 0; i < 30; i++) x = x * 31 + (x >>> 7); sink = x; }}
            static void inlined() {{ spin(); }}
            {methods}
            public static void main(String[] arguments) {{ {runs} }}
        }}"
    );
    std::fs::write(lab.path("Orders.java"), source).unwrap();
    lab.run(&["javac", "Orders.java"]);
    let recording =
        lab.record(&["oncpu", "-F", "4999", "--", "java21", NO_INLINED_SPIN, "-XX:TieredStopAtLevel=3", "Orders"]);
    let inlined = under(&recording, r".long\d+ Orders\.inlined_\[i\] .spin");
    let skipping = under(&recording, r".long\d+ .spin") - under(&recording, r".long\d+ .inlined .spin");
    assert!(inlined > 100_000 && skipping < 1000, "{inlined} us with it, {skipping} us without");
}

#[test]
#[ignore = "needs java21 and java25, which Debian 12 lacks"]
fn a_virtual_thread_has_the_frames_on_its_carrier_and_the_rest_is_marked() {
    let lab = lab();
    for java in ["java21", "java25"] {
        let recording = lab.record(&["oncpu", "--", java, NO_INLINED_SPIN, "Orders", "virtual"]);
        let carrier = r"java\.util\.concurrent\.ForkJoinWorkerThread\.run.* jdk\.internal\.vm\.Continuation\.run.*";
        near(java, under(&recording, &format!("{carrier} .request .fresh .spin")), 300_000, 0.3);
        let resumed = |middle: &str| under(&recording, &format!("{carrier} {middle} .resumed .spin"));
        near(java, resumed(INCOMPLETE).max(resumed(r"java\.lang\.VirtualThread\.run.* .request")), 300_000, 0.3);
    }
}
