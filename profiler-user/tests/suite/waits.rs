//! Waits: their lengths, reasons, wakers and causes, with the newest hooks and with those of Linux 6.1.

use std::time::Duration;

use rustix::process::Signal;

use crate::support::*;

fn elapsed(thread: &serde_json::Value) -> u64 {
    ["running_us", "runnable_us", "blocked_us"].iter().map(|part| number(&thread[part])).sum()
}

/// Holds all the weight against the program's own clock, and each state against the scheduler's statistics.
#[track_caller]
fn check_totals(lab: &Lab, recording: &Recording) {
    let (folded, truth) = (&recording.folded, lab.truth());
    let [lived, ran, queued] = ["all_lived", "all_ran", "all_queued"].map(|name| truth[name][0]);
    // A thread cannot time its own exit, where thousands may queue for a lock.
    let alive = |pattern| folded.under(&[pattern]) - folded.under(&[r"do_exit_\[k\]", pattern]);
    let waited = alive(r"\[(runnable|lock|sleep|pipe|disk|page fault|other)\]");
    let running = recording.rows("threads").map(|thread| number(&thread["running_us"])).sum();
    near("all time", waited + running, lived, 0.02);
    if recording.json["mode"] == "wall" {
        near("the stacks of all time", alive(".*"), lived, 0.02);
    }
    let slack = lived / 50 + (CPU_SLACK * ran as f64) as u64;
    for (state, got, want) in [("running", running, ran), ("runnable", alive(r"\[runnable\]"), queued)] {
        assert!(got.abs_diff(want) <= slack, "{state}: {got}, and the scheduler says {want}");
    }
}

#[test]
#[ignore = "needs a kernel with sched_exit_tp, 6.16 or later"]
fn the_sets_of_hooks_differ() {
    let lab = Lab::new();
    let attached = |prefix| {
        let script = r"sed -n 's/^\(tp_name\|target_btf_id\):\t//p' /proc/$PPID/fdinfo/* | sort";
        text(&lab.record_under(prefix, &["offcpu", "--", "sh", "-c", script]).output.stdout)
    };
    let [newest, oldest] = hook_sets()[..] else { panic!("this kernel has only the old hooks") };
    assert_ne!(attached(newest), attached(oldest));
    assert_ne!(attached(oldest), attached(REAL_TIME_HOOKS));
}

#[test]
fn a_bystanders_mappings_do_not_wake_bprof() {
    let lab = Lab::new();
    let target = lab.start(&["sh", "-c", "echo; exec sleep 600"]);
    let mut bystander = lab.start(&[&lab.build("storm.c", &[]), "mappings", "1", "1000"]);
    let profiler = lab.start(&["sh", "-c", &format!("echo; exec {BPROF} offcpu -o out.svg -p {}", target.pid)]);
    let status = format!("/proc/{}/task/*/status", profiler.pid);
    let sleeps = || {
        let count =
            format!("until grep -q bprof-drain {status}; do sleep 0.1; done; cat $(grep -l bprof-drain {status})");
        let status = lab.run(&["sh", "-c", &count]);
        status.lines().find_map(|it| it.strip_prefix("voluntary_ctxt_switches:")?.trim().parse::<u128>().ok()).unwrap()
    };
    let (began, before) = (std::time::Instant::now(), sleeps());
    for _ in 0..200 {
        bystander.go_on();
        bystander.read_line();
        std::thread::sleep(Duration::from_millis(6));
    }
    // It ticks ten times a second.
    let woken = sleeps() - before;
    assert!(woken < 50 + began.elapsed().as_millis() / 100, "{woken} times in {:?}", began.elapsed());
}

fn blocked(folded: &Folded, patterns: &[&str]) -> u64 {
    folded.under(patterns) - folded.under(&[patterns, &[r"\[runnable\]"]].concat())
}

#[test]
fn waits_have_their_length_and_their_waker() {
    let lab = Lab::new();
    let program = lab.build("waits.c", &[]);
    for path in all_hook_sets() {
        let recording = lab.record_under(path, &["offcpu", "--wakers", "--", &program, "three"]);
        let (folded, truth) = (&recording.folded, lab.truth());
        for (name, rest) in [
            ("nap", &[r"\[sleep\]", r"\[woken by interrupt\]"][..]),
            ("take_lock", &[r"\[lock\]", r"\[woken by holder\]", "holder", "hold_lock", r"try_to_wake_up_\[k\]"]),
            ("read_pipe", &[r"\[pipe\]", r"\[woken by holder\]", "holder", "write_pipe"]),
        ] {
            near(name, folded.under(&[&["_start", "main", "three_waits", name], rest].concat()), truth[name][0], 0.04);
        }
        assert!(!recording.screen().contains("came too late"), "{}", recording.screen());
        assert_eq!(folded.under(&[".*(bpf_prog_|bpf_trace_run|__bpf_trace|__traceiter).*"]), 0);
        check_totals(&lab, &recording);
    }
}

#[test]
fn each_kind_of_wait_gets_its_reason() {
    let lab = Lab::new();
    let program = lab.build("reasons.c", &[]);
    let on_disk = concat!(env!("CARGO_TARGET_TMPDIR"), "/reasons.data");
    for path in hook_sets() {
        let folded = lab.record_under(path, &["offcpu", "--", &program, on_disk]).folded;
        for (site, reason) in [
            ("on_mutex", "lock"),
            ("on_file_lock", "lock"),
            ("on_kernel_lock", "lock"),
            ("on_timer", "sleep"),
            ("on_pipe", "pipe"),
            ("on_socket", "network"),
            ("on_poll", "poll"),
            ("on_child", "child"),
            ("on_stop", "stopped"),
            ("on_flush", "disk"),
            ("on_fault", "page fault"),
        ] {
            let classified = folded.under(&["_start", "main", site, &format!(r"\[{reason}\]")]);
            most(&format!("{site} as {reason}, {path:?}"), classified, blocked(&folded, &[site]), 0.8);
        }
    }
}

#[test]
fn data_over_loopback_is_ended_by_its_sender_and_not_by_an_interrupt() {
    let lab = Lab::new();
    let on_disk = concat!(env!("CARGO_TARGET_TMPDIR"), "/loopback.data");
    let folded = lab.record(&["offcpu", "--wakers", "-i", "--", &lab.build("reasons.c", &[]), on_disk]).folded;
    most(
        "woken by the sender",
        folded.under(&["on_socket", r"\[woken by sender\]"]),
        blocked(&folded, &["on_socket"]),
        0.99,
    );
    assert_eq!(folded.under(&[r"\[woken by sender\]", "main"]), 0, "a waker that is no target shows no user frames");
}

#[test]
fn a_hung_process_shows_where_each_thread_is_stuck() {
    let lab = Lab::new();
    let hung = lab.start(&[&lab.build("waits.c", &[]), "hang"]);
    let switches = || lab.run(&["sh", "-c", &format!("grep -h ctxt_switches /proc/{}/task/*/status", hung.pid)]);
    std::thread::sleep(Duration::from_millis(100));
    let before = switches();
    for path in hook_sets() {
        let recording = lab.record_under(path, &["offcpu", "-p", &hung.pid, "-d", "0.5"]);
        let duration = number(&recording.json["duration_us"]);
        near(
            "read_pipe",
            recording.folded.under(&["_start", "main", "hang", "read_pipe", r"\[pipe\]"]),
            duration,
            0.03,
        );
        near("take_lock", recording.folded.under(&["stuck", "take_lock", r"\[lock\]"]), duration, 0.03);
        assert_eq!(recording.folded.under(&[INCOMPLETE]), 0);
    }
    assert_eq!(switches(), before, "no thread was woken or stopped");
}

#[test]
fn a_stop_from_before_the_recording_has_its_stack_and_time_adds_up_across_it() {
    let lab = Lab::new();
    let server = lab.start(&[&lab.build("cpu.c", &[]), "serve"]);
    for path in hook_sets() {
        std::thread::sleep(Duration::from_millis(50));
        server.signal(Signal::STOP);
        let resume = format!("sleep 0.4; kill -CONT {}; sleep 0.4", server.pid);
        let recording = lab.record_under(path, &["wall", "-p", &server.pid, "--", "sh", "-c", &resume]);
        near("the stop", recording.folded.under(&["_start", "main", "spin", r"\[stopped\]"]), 400_000, 0.2);
        near("elapsed", elapsed(recording.row("threads", "cpu")), number(&recording.json["duration_us"]), 0.01);
        near("both sleeps", recording.folded.total(), 800_000, 0.1);
    }
}

#[test]
fn a_stopped_thread_is_not_idle() {
    let lab = Lab::new();
    let server = lab.start(&[&lab.build("cpu.c", &[]), "serve"]);
    server.signal(Signal::STOP);
    assert_eq!(lab.record(&["wall", "-p", &server.pid, "-d", "0.2"]).row("threads", "cpu")["idle"], false);
}

#[test]
fn running_runnable_and_blocked_agree_with_the_scheduler() {
    let lab = Lab::new();
    let program = lab.build("waits.c", &[]);
    for path in hook_sets() {
        let recording = lab.record_under(path, &["wall", "--", &program, "mixed"]);
        let (thread, truth) = (recording.row("threads", "mixed"), lab.truth());
        near("elapsed", elapsed(thread), truth["elapsed"][0], 0.03);
        near("blocked", number(&thread["blocked_us"]), truth["nap"][0], 0.03);
        near("runnable", number(&thread["runnable_us"]), truth["runnable"][0], 0.05);
        near("preempted", recording.folded.under(&["mixed", "crunch", r"\[runnable\]"]), truth["runnable"][0], 0.1);
        check_totals(&lab, &recording);
    }
}

#[test]
fn a_wait_is_charged_to_the_head_of_its_chain() {
    let lab = Lab::new();
    let program = lab.build("waits.c", &[]);
    let blamed = |folded: &Folded, rest| folded.under(&["main", "take_lock", r"\[caused by root\]", rest]);
    for path in hook_sets() {
        let folded = lab.record_under(path, &["wall", "--causes", "--", &program, "chain"]).folded;
        for name in ["compute", "slow_flush"] {
            near(name, blamed(&folded, name), lab.truth()[name][0], 0.08);
        }
        assert!(blamed(&folded, "crunch") < 20_000, "work after the unlock is no cause");
    }
    let folded = lab.record(&["offcpu", "--causes", "--", &program, "chain"]).folded;
    near("without CPU samples", blamed(&folded, r"\[running\]"), 200_000, 0.2);
}

#[test]
fn filters_keep_what_they_name() {
    let lab = Lab::new();
    let program = lab.build("waits.c", &[]);
    let sites = |filter: &[&str]| {
        let folded = lab.record(&[&["offcpu"], filter, &["--", &program, "three"]].concat()).folded;
        assert_eq!(folded.under(&[LOST]), 0);
        ["nap", "read_pipe", "take_lock"].map(|site| blocked(&folded, &["three_waits", site]) > 0)
    };
    assert_eq!(sites(&["--min", "350ms", "--max", "0.5"]), [false, true, false]);
    assert_eq!(sites(&["--state", "blocked"]), [true; 3]);
    assert_eq!(sites(&["--state", "runnable,uninterruptible"]), [false; 3]);
}

#[test]
fn long_waits_in_a_storm_are_exact() {
    let lab = Lab::new();
    let program = lab.build("waits.c", &[]);
    for path in hook_sets() {
        let recording = lab.record_under(path, &["offcpu", "--", &program, "needle"]);
        near(
            "three long waits",
            recording.folded.under(&["main", "rare_wait"]),
            lab.truth()["rare_wait"].iter().sum(),
            0.02,
        );
        assert_eq!(recording.folded.under(&[LOST]), 0);
        check_totals(&lab, &recording);
    }
}

#[test]
fn preemptions_at_one_place_are_told_apart_by_their_callers() {
    let lab = Lab::new();
    for flag in ["-fomit-frame-pointer", "-fno-omit-frame-pointer"] {
        let program = lab.build("waits.c", &[flag]);
        for path in all_hook_sets() {
            let folded = lab.record_under(path, &["offcpu", "--", &program, "lookalikes"]).folded;
            for (caller, taken) in lab.truth_of_functions() {
                near(&caller, folded.under(&["_start", "main", &caller, "make_way"]), taken.iter().sum(), 0.05);
            }
        }
    }
}

#[test]
fn a_storm_with_a_rhythm_is_sampled_without_bias() {
    let lab = Lab::new();
    let folded = lab.record(&["wall", "--", &lab.build("crowds.c", &[]), "rhythm", "40000"]).folded;
    for (site, taken) in lab.truth_of_functions() {
        near(&site, folded.under(&["main", &site]), taken[0], 0.15);
    }
}

#[test]
fn five_thousand_threads_lose_nothing() {
    let lab = Lab::new();
    let program = lab.build("crowds.c", &[]);
    let recording = lab.record(&["wall", "--", &program, "threads", "5000"]);
    assert_eq!(recording.rows("threads").count(), 5001);
    near("dozing", recording.folded.under(&["member", "doze"]), lab.truth()["doze"][0], 0.03);
    most("asleep", recording.folded.under(&["member", "doze", r"\[sleep\]"]), 5000 * 200_000, 0.97);
    assert_eq!(recording.folded.under(&[LOST]), 0);
    check_totals(&lab, &recording);
    // Neither the start nor the end of a thread may cost the others their rules.
    let [in_kernel, copied] = ["in_kernel", "in_user_space"].map(|half| number(&recording.json["unwinding"][half]));
    most("unwound in the kernel", in_kernel, in_kernel + copied, 0.7);

    let parked = lab.start(&[&program, "parked", "5000"]);
    let recording = lab.record(&["offcpu", "-p", &parked.pid, "-d", "0.5"]);
    assert_eq!(recording.rows("threads").count(), 5001);
    most("parked", recording.folded.under(&["start_thread", "parked", r"\[sleep\]"]), recording.folded.total(), 0.999);
}

#[test]
fn a_hundred_thousand_stacks_lose_nothing() {
    let lab = Lab::new();
    let program = lab.build("crowds.c", &[]);
    let waits = lab.record(&["offcpu", "--", &program, "waiting-paths", "100000"]);
    assert_eq!(waits.folded.under(&[LOST]) + waits.folded.under(&[INCOMPLETE]), 0);
    check_totals(&lab, &waits);

    let faults =
        lab.record(&["oncpu", "-e", "page-faults", "-c", "1", "--", &program, "faulting-paths", "100000"]).folded;
    let kept = faults.0.iter().filter(|(frames, _)| frames[1] == "_start" && frames.last().unwrap() == "fault").count();
    assert_eq!((kept, faults.under(&[LOST]), faults.under(&[INCOMPLETE])), (100_000, 0, 0));
}
