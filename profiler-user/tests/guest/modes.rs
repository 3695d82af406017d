//! Each mode passes this kernel's verifier, and gives the known answer without `sched_exit_tp`.

use crate::support::{INCOMPLETE, LOST, REAL_TIME_HOOKS, most, near, number};
use crate::{SLACK, STEADY_RATE, lab, sampled};

#[test]
fn oncpu_has_whole_stacks_and_most_are_unwound_in_the_kernel() {
    let recording = lab().record(&["oncpu", "-F", STEADY_RATE, "--", "cpu", "split"]);
    let total = recording.folded.under(&["stage"]);
    near("CPU time", total, 1_000_000, SLACK);
    most("complete stacks", recording.folded.under(&["_start", "main", "stage"]), total, 0.99);
    near("sixty", recording.folded.under(&["sixty"]), total * 6 / 10, 0.25);
    let unwinding = &recording.json["unwinding"];
    assert!(number(&unwinding["in_kernel"]) > 2 * number(&unwinding["in_user_space"]) / 5, "{unwinding}");
}

#[test]
fn oncpu_unwinds_through_signals_recursion_and_system_calls() {
    let lab = lab();
    let deep = [&["_start", "main"][..], &["recurse"; 301], &["spin"]].concat();
    for (scenario, path) in [
        (&["signal"][..], &["_start", "main", "interrupted", "handler", "spin"][..]),
        (&["deep", "300"], &deep),
        (&["kernel"], &["_start", "main", "read_zeros", r"vfs_read_\[k\]"]),
    ] {
        let folded = lab.record(&[&["oncpu", "-F", "99", "--", "cpu"], scenario].concat()).folded;
        most(scenario[0], folded.under(path), folded.under(&[path[2], path[path.len() - 1]]), 0.99);
        most(scenario[0], folded.under(path), folded.under(&["main"]), 0.5);
    }
}

#[test]
fn a_library_that_replaces_another_gets_its_own_name() {
    let folded = lab()
        .record(&["oncpu", "-F", "199", "--", "cpu", "plugins", "/fixtures/first.so", "/fixtures/other.so"])
        .folded;
    for entry in ["first", "other"] {
        sampled(&folded, &["_start", "main", "run_plugin", entry], 300_000);
    }
}

#[test]
fn a_program_that_overlayfs_has_copied_up_keeps_its_names() {
    let lab = lab();
    lab.sh("insmod /modules/overlay.ko; mkdir lower upper work merged; cp /fixtures/cpu lower");
    lab.sh("mount -t overlay none -o lowerdir=lower,upperdir=upper,workdir=work merged; chmod 755 merged/cpu");
    let folded = lab.record(&["oncpu", "-F", "99", "--", "merged/cpu", "split"]).folded;
    lab.sh("umount merged");
    sampled(&folded, &["_start", "main", "stage", "sixty"], 600_000);
}

#[test]
fn other_events_are_sampled_in_their_own_unit() {
    let lab = lab();
    let faults = lab.record(&["record", "-e", "page-faults", "-c", "100", "--", "cpu", "faults"]).folded;
    near("faults", faults.under(&["_start", "main", "touch_pages"]), 20_000, 0.02);
    let calls = lab.record(&["record", "-e", "syscalls:sys_enter_chdir", "--", "calls"]).folded;
    assert_eq!(calls.under(&["_start", "main"]), 330);
}

#[test]
fn offcpu_has_reasons_and_wakers() {
    let lab = lab();
    let folded = lab.record(&["offcpu", "--wakers", "--", "waits", "three"]).folded;
    for (name, end) in [
        ("nap", &[r"\[sleep\]", r"\[woken by interrupt\]"][..]),
        ("take_lock", &[r"\[lock\]", r"\[woken by holder\]", "holder", "hold_lock"]),
        ("read_pipe", &[r"vfs_read_\[k\]", r"\[pipe\]", r"\[woken by holder\]", "write_pipe"]),
    ] {
        let path = [&["_start", "main", "three_waits", name], end].concat();
        near(&format!("{name} in {folded:?}"), folded.under(&path), lab.truth()[name][0], 0.2);
    }
    assert_eq!(folded.under(&[".*(bpf_prog_|bpf_trace_run|__bpf_trace).*"]), 0);
}

#[test]
fn io_uring_on_a_pipe_is_no_wait_for_a_disk() {
    let lab = lab();
    let folded = lab.record(&["offcpu", "--", "machine", "ring"]).folded;
    near("polling", folded.under(&["read_through_ring", r"\[poll\]"]), lab.truth()["read_through_ring"][0], 0.2);
}

#[test]
fn offcpu_tells_preemptions_at_one_place_apart() {
    let lab = lab();
    for hooks in [&[], REAL_TIME_HOOKS] {
        let folded = lab.record_under(hooks, &["offcpu", "--", "waits", "lookalikes"]).folded;
        for (caller, taken) in lab.truth_of_functions() {
            near(&caller, folded.under(&["_start", "main", &caller, "make_way"]), taken.iter().sum(), 0.2);
        }
    }
}

#[test]
fn offcpu_shows_where_a_hung_process_is_stuck() {
    let lab = lab();
    let hung = lab.start(&["waits", "hang"]);
    let recording = lab.record(&["offcpu", "-p", &hung.pid, "-d", "1"]);
    let duration = number(&recording.json["duration_us"]);
    near("read_pipe", recording.folded.under(&["_start", "main", "hang", "read_pipe", r"\[pipe\]"]), duration, 0.2);
    near("take_lock", recording.folded.under(&["stuck", "take_lock", r"\[lock\]"]), duration, 0.2);
}

#[test]
fn long_waits_are_kept_in_a_storm_of_short_ones() {
    let lab = lab();
    let folded = lab.record(&["offcpu", "--", "machine", "storm"]).folded;
    near("the long waits", folded.under(&["_start", "main", "rare_wait"]), lab.truth()["rare_wait"].iter().sum(), 0.1);
    most("whole stacks", folded.total() - folded.under(&[&format!("{INCOMPLETE}|{LOST}")]), folded.total(), 0.95);
}

#[test]
fn wall_time_adds_up() {
    let lab = lab();
    let recording = lab.record(&["wall", "-F", "199", "--", "waits", "mixed"]);
    let (thread, truth) = (recording.row("threads", "mixed"), lab.truth());
    let [running, runnable, blocked] = ["running_us", "runnable_us", "blocked_us"].map(|key| number(&thread[key]));
    // The thread starts its own clock only once it has had a CPU.
    near("elapsed", running + runnable + blocked, truth["elapsed"][0], SLACK);
    near("blocked", blocked, truth["nap"][0], 0.2);
    near("runnable", runnable, truth["runnable"][0], 0.15);
    near("preempted in crunch", recording.folded.under(&["mixed", "crunch", r"\[runnable\]"]), runnable, 0.25);
}

#[test]
fn wall_blames_the_head_of_a_chain() {
    let lab = lab();
    let folded = lab.record(&["wall", "-F", "199", "--causes", "--", "waits", "chain"]).folded;
    let blamed = folded.under(&["main", "take_lock", r"\[caused by root\]", "root", "slow_flush"]);
    near("the wait that slow_flush caused", blamed, lab.truth()["slow_flush"][0], 0.15);
}

#[test]
fn syscalls_are_counted_exactly() {
    let lab = lab();
    let recording = lab.record(&["syscalls", "--", "calls"]);
    assert_eq!(recording.row("syscalls", "getppid")["calls"], 200_000);
    let chdir = recording.row("syscalls", "chdir");
    assert_eq!((number(&chdir["calls"]), number(&chdir["errnos"]["ENOENT"])), (330, 321));
    let slow = recording.folded.under(&["_start", "main", "slow_sleep", r"\[clock_nanosleep\]"]);
    near("slow_sleep", slow, lab.truth()["slow_sleep"].iter().sum(), 0.1);
}

#[test]
fn a_call_is_found_by_its_older_name_where_only_the_newer_one_exists() {
    let recording = lab().record(&["syscalls", "--syscall", "mkdir", "--", "mkdir", "first", "second"]);
    assert_eq!(Vec::from_iter(recording.rows("syscalls").map(|row| number(&row["calls"]))), [2]);
}

#[test]
fn no_call_is_missed_where_callers_preempt_each_other_and_bprof() {
    // At a low priority, bprof gives way wherever the kernel lets it.
    let command = ["syscalls", "--", "sh", "-c", "renice 0 $$; calls & calls & calls & wait"];
    let recording = lab().record_under(&["taskset", "1", "sh", "-c", "renice 5 $$; exec \"$@\"", "sh"], &command);
    // The shell makes one call of its own, for `$PPID`.
    assert_eq!(recording.row("syscalls", "getppid")["calls"], 3 * 200_000 + 1, "{}", recording.screen());
}

#[test]
fn no_call_is_missed_of_threads_that_are_born_on_a_full_cpu() {
    let recording = lab().record(&["syscalls", "--", "taskset", "1", "calls", "births"]);
    assert_eq!(recording.row("syscalls", "getppid")["calls"], 8 * 150, "{}", recording.screen());
}
