//! Each sample is read against the code that was mapped when it was taken, in a container too.

use std::fs;

use crate::support::{BPROF, CPU_SLACK, Folded, INCOMPLETE, Lab, OWN_PIDS, hook_sets, most, near};

fn build_twins(lab: &Lab) {
    for (entry, bytes) in [("first", 200), ("other", 900)] {
        let flags = ["-shared", "-fPIC", "-Wl,-z,now", &format!("-DENTRY={entry}"), &format!("-DFRAME_BYTES={bytes}")];
        lab.build_as(&format!("{entry}.so"), "gcc", "twin.c", &flags);
    }
}

#[track_caller]
fn check_complete(folded: &Folded, share: f64) {
    most("complete stacks", folded.total() - folded.under(&[r"\[incomplete\]|\[lost\]"]), folded.total(), share);
}

#[test]
fn a_thousand_brief_programs() {
    let lab = Lab::new();
    let script = format!(
        "for i in $(seq 900); do /bin/true; done; for i in $(seq 100); do {} brief; done",
        lab.build("cpu.c", &[])
    );
    let folded = lab.record(&["oncpu", "--", "sh", "-c", &script]).folded;
    near("CPU time in spin", folded.under(&["cpu", "_start", "main", "spin"]), 1_000_000, CPU_SLACK);
    check_complete(&folded, 0.99);
}

#[test]
fn forks_without_exec() {
    let lab = Lab::new();
    let folded = lab.record(&["oncpu", "--", &lab.build("changes.c", &[]), "forks"]).folded;
    near("CPU time in the children", folded.under(&["_start", "main", "brief"]), 1_000_000, CPU_SLACK);
    check_complete(&folded, 0.99);
}

#[test]
fn an_exec_by_a_thread_over_the_same_addresses() {
    let lab = Lab::new();
    let (first, second) = (lab.build("changes.c", &["-static"]), lab.build("cpu.c", &["-static"]));
    for mode in ["oncpu", "wall"] {
        let folded = lab.record(&[mode, "--", &first, "exec", &second, "signal"]).folded;
        let running = |path: &[&str]| folded.under(path) - folded.under(&[path, &[r"\[runnable\]"]].concat());
        near("before", running(&["changes", "_start", "main", "in_parent"]), 200_000, CPU_SLACK);
        near("after", running(&["cpu", "_start", "main", "interrupted", "handler", "spin"]), 500_000, CPU_SLACK);
    }
}

#[test]
fn libraries_that_take_turns_at_one_address() {
    let lab = Lab::new();
    build_twins(&lab);
    let program = lab.build("changes.c", &[]);
    for path in hook_sets() {
        let folded = lab.record_under(path, &["oncpu", "--", &program, "plugins"]).folded;
        for (caller, entry, wrong) in [("run_first", "first", "other"), ("run_other", "other", "first")] {
            near(entry, folded.under(&["_start", "main", caller, entry]), 250_000, CPU_SLACK);
            assert_eq!(folded.under(&[caller, wrong]), 0);
        }
        assert_eq!(folded.under(&[INCOMPLETE, "first|other"]), 0);
    }
}

#[test]
fn a_library_that_is_gone_with_its_process_is_opened_in_time() {
    let lab = Lab::new();
    let program = lab.build("changes.c", &[]);
    // glibc maps a library otherwise if it has to align it.
    for (hooks, alignment) in hook_sets().into_iter().flat_map(|hooks| [(hooks, 4096), (hooks, 65536)]) {
        let flags =
            ["-shared", "-fPIC", "-DENTRY=first", "-DFRAME_BYTES=8", &format!("-Wl,-z,max-page-size={alignment}")];
        lab.build_as("model.so", "gcc", "twin.c", &flags);
        let script = format!("for i in $(seq 20); do cp model.so $i.so; {program} fleeting-library ./$i.so; done");
        let folded = lab.record_under(hooks, &["offcpu", "--", "sh", "-c", &script]).folded;
        most(&format!("{hooks:?} {alignment}"), folded.under(&["main", "doze", r"\[sleep\]"]), 20 * 15_000, 0.75);
    }
}

#[test]
fn code_mapped_straight_over_other_code() {
    let lab = Lab::new();
    build_twins(&lab);
    for path in hook_sets() {
        let folded = lab.record_under(path, &["oncpu", "--", &lab.build("changes.c", &[]), "map-over"]).folded;
        for entry in ["first", "other"] {
            near(entry, folded.under(&["_start", "main", "map_over", entry]), 300_000, CPU_SLACK);
        }
    }
}

#[test]
fn a_reused_pid() {
    let lab = Lab::new();
    lab.build("cpu.c", &["-static"]);
    let program = lab.build("changes.c", &["-static"]);
    let folded = lab.record_under(&OWN_PIDS, &["oncpu", "--threads", "--", &program, "same-pid"]).folded;
    assert!(folded.under(&["cpu/300", "_start", "sort_things", "spin"]) > 300_000);
    near("the second owner", folded.under(&["changes/300", "_start", "main", "in_parent"]), 200_000, CPU_SLACK);
}

#[test]
fn a_main_thread_that_has_exited() {
    let lab = Lab::new();
    let process = lab.start(&[&lab.build("changes.c", &[]), "leaderless"]);
    let folded = lab.record(&["oncpu", "-p", &process.pid, "-d", "0.5"]).folded;
    most("named and complete", folded.under(&["start_thread", "survivor", "in_child"]), folded.total(), 0.99);
}

#[test]
fn a_binary_deleted_replaced_or_never_on_disk() {
    let lab = Lab::new();
    let server = lab.start(&[&lab.build("cpu.c", &[]), "serve"]);
    fs::rename(lab.path(&lab.build("waits.c", &[])), lab.path("cpu")).unwrap();
    lab.record(&["oncpu", "-p", &server.pid, "-d", "0.5"]).folded.check_spin(&[]);
    drop(server);

    let program = lab.build("cpu.c", &[]);
    lab.record(&["oncpu", "--", &lab.build("changes.c", &[]), "memory", &program, "split"]).folded.check_split();
    lab.record(&["oncpu", "--", "sh", "-c", "./cpu split; rm cpu"]).folded.check_split();
}

#[test]
fn a_binary_overwritten_or_truncated_in_place_lends_no_false_name() {
    let lab = Lab::new();
    lab.build("waits.c", &[]);
    for damage in ["cat waits > cpu", "truncate -s 0 cpu"] {
        lab.build("cpu.c", &[]);
        let folded = lab.record(&["oncpu", "--", "sh", "-c", &format!("./cpu signal; {damage}")]).folded;
        let own_or_unnamed =
            folded.under(&["__libc_start_main", r"main|cpu\+0x.*", r"handler|cpu\+0x.*", r"spin|cpu\+0x.*"]);
        near(damage, own_or_unnamed, 500_000, CPU_SLACK);
    }
}

#[test]
fn two_thousand_binaries_with_few_descriptors() {
    let lab = Lab::new();
    let image = fs::read(lab.path(&lab.build("changes.c", &[]))).unwrap();
    for number in 0..2000 {
        fs::write(lab.path(&format!("copy{number}")), &image).unwrap();
    }
    let limit = ["prlimit", "--nofile=256:256"];
    let script = "chmod +x copy*; for copy in copy*; do ./$copy call; done; rm copy*";
    let folded = lab.record_under(&limit, &["syscalls", "--syscall", "getppid", "--", "sh", "-c", script]).folded;
    most("named in each copy", folded.under(&["_start", "main", "make_call"]), folded.under(&[r"copy\d+"]), 0.99);
}

#[test]
fn containers_seen_from_outside() {
    let lab = Lab::new();
    lab.run(&["mkdir", "app", "lower", "scratch", "jail"]);
    lab.build_as("app/server", "gcc", "waits.c", &[]);
    lab.build_as("lower/server", "gcc", "cpu.c", &[]);
    lab.build_as("jail/true", "gcc", "cpu.c", &["-static"]);
    let overlay = "mount -t tmpfs none scratch && mkdir scratch/up scratch/work && \
                   mount -t overlay none -o lowerdir=lower,upperdir=scratch/up,workdir=scratch/work app";
    let enter = format!("{} chroot jail /true", lab.build("changes.c", &[]));
    for start in [
        "mount -t tmpfs none app && cp lower/server app && exec app/server".to_owned(),
        format!("{overlay} && exec app/server"),
        enter,
    ] {
        let container =
            |scenario| [&OWN_PIDS[..], &OWN_PIDS, &["sh", "-c", r#"eval "$0 $1""#, &start, scenario]].concat();
        lab.record(&[&["oncpu", "--"], &container("split")[..]].concat()).folded.check_split();

        // Without CAP_SYS_ADMIN, /proc/PID/map_files is closed, and the path has to lead to the right file.
        let running = lab.start(&container("serve"));
        let limited = ["setpriv", "--bounding-set=-sys_admin,-checkpoint_restore"];
        lab.record_under(&limited, &["oncpu", "-p", &running.pid, "-d", "0.4"]).folded.check_spin(&[]);
    }
}

#[test]
fn a_time_namespace_shifts_no_weight() {
    let lab = Lab::new();
    let recording =
        lab.record_under(&["unshare", "--time", "--monotonic=-20", "--fork"], &["offcpu", "--", "sleep", "0.3"]);
    near("the sleep", recording.folded.under(&["sleep", r"\[sleep\]"]), 300_000, 0.05);
    near("the duration", crate::support::number(&recording.json["duration_us"]), 300_000, 0.3);
}

#[test]
fn a_container_seen_from_inside() {
    let lab = Lab::new();
    let script = format!(
        "{} serve & sleep 0.2; exec {BPROF} wall --threads -p $! -d 0.5 -o out.folded",
        lab.build("cpu.c", &[])
    );
    lab.run(&[&OWN_PIDS[..], &OWN_PIDS, &["sh", "-c", &script]].concat());
    let folded = Folded::read(&lab.path("out.folded"));
    most("under its inner PID", folded.under(&["cpu/2", "_start", "main", "spin"]), folded.total(), 0.99);
}
