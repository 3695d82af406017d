//! Whatever ends or disturbs a recording, the profile is kept and the target is unharmed.

use std::fs;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};

use crate::support::{BPROF, CPU_SLACK, Folded, LOST, Lab, OLDEST_HOOKS, WITH_BPF, has, most, near, number, text};

/// Returns once the recording is under way, which its timing command shows.
fn begin(lab: &Lab, prefix: &[&str], arguments: &[&str]) -> Child {
    let _ = fs::remove_file(lab.path("begun"));
    let words = [arguments, &["--", "sh", "-c", ": > begun; exec sleep 60 >/dev/null 2>&1"]].concat();
    let mut child = lab.recorder(prefix, &words).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    while !lab.path("begun").exists() {
        assert!(child.try_wait().unwrap().is_none(), "bprof has ended");
        pause(10);
    }
    child
}

fn send(child: &Child, signal: Signal) {
    rustix::process::kill_process(Pid::from_child(child), signal).unwrap();
}

fn pause(milliseconds: u64) {
    std::thread::sleep(Duration::from_millis(milliseconds));
}

#[test]
fn each_stop_signal_keeps_the_profile_also_twice_and_also_if_ignored() {
    let lab = Lab::new();
    let server = lab.start(&[&lab.build("cpu.c", &[]), "serve"]);
    for prefix in [&[][..], &["env", "--ignore-signal=INT,TERM,HUP"]] {
        for signal in [Signal::INT, Signal::TERM, Signal::HUP] {
            let profiler = lab.recorder(prefix, &["oncpu", "-p", &server.pid]).stdout(Stdio::piped()).spawn().unwrap();
            let descriptors = || fs::read_dir(format!("/proc/{}/fd", profiler.id())).unwrap().flatten();
            let has_events = || {
                descriptors()
                    .flat_map(|entry| fs::read_link(entry.path()))
                    .any(|file| file == *"anon_inode:[perf_event]")
            };
            while !has_events() {
                pause(50);
            }
            pause(300);
            send(&profiler, signal);
            pause(2);
            send(&profiler, signal);
            lab.recording(profiler.wait_with_output().unwrap()).folded.check_spin(&[]);
        }
    }
}

#[test]
fn a_signal_reaches_the_command_whose_status_is_passed_on() {
    let lab = Lab::new();
    let profiler = begin(&lab, &[], &["offcpu"]);
    pause(200);
    send(&profiler, Signal::TERM);
    assert_eq!(profiler.wait_with_output().unwrap().status.code(), Some(128 + 15));
    assert!(Folded::read(&lab.path("out.folded")).under(&["sleep", r"\[sleep\]"]) > 100_000);

    let failed = lab.recorder(&[], &["oncpu", "--", &lab.build("cpu.c", &[]), "fail"]).output().unwrap();
    assert_eq!(failed.status.code(), Some(3));
    assert!(failed.stdout.is_empty() && text(&failed.stderr).contains("spin"), "the summary goes to standard error");
    Folded::read(&lab.path("out.folded")).check_spin(&[]);
}

#[test]
fn after_sigkill_nothing_stays_attached_and_the_command_runs_on() {
    let lab = Lab::new();
    let mut profiler = begin(&lab, &[], &["wall"]);
    let pid = profiler.id();
    let programs = lab.run(&["sh", "-c", &format!("sed -n 's/^prog_id:\t//p' /proc/{pid}/fdinfo/*")]);
    let command = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap().trim().to_owned();
    profiler.kill().unwrap();
    profiler.wait().unwrap();

    let is_ours = |id: u32| programs.lines().any(|ours| ours.parse() == Ok(id));
    let remains = || aya::programs::loaded_programs().flatten().any(|program| is_ours(program.id()));
    assert!(
        !programs.is_empty()
            && (0..500).any(|_| !remains() || {
                pause(20);
                false
            })
    );
    assert!(fs::read_to_string(format!("/proc/{command}/status")).unwrap().contains("State:\tS"));
    lab.run(&["kill", &command]);
    assert!(!lab.path("out.folded").exists(), "no file looks finished");
}

#[test]
fn while_bprof_is_stopped_the_buffers_fill_and_the_loss_has_its_weight() {
    let lab = Lab::new();
    let mut target =
        lab.start(&["sh", "-c", &format!("echo; read go; {} faulting-paths 300000; echo", lab.build("crowds.c", &[]))]);
    let profiler = begin(&lab, &[], &["oncpu", "-e", "page-faults", "-c", "1", "-p", &target.pid]);
    target.go_on();
    pause(100);
    send(&profiler, Signal::STOP);
    target.read_line();
    send(&profiler, Signal::CONT);
    let recording = lab.recording(profiler.wait_with_output().unwrap());
    near("kept + lost", recording.folded.total(), 300_000, 0.005);
    assert!(recording.folded.under(&[LOST]) > 0);
    assert_eq!(number(&recording.json["quality"]["lost"]), recording.folded.under(&[LOST]));
    assert!(!recording.screen().contains("lost 0%"), "{}", recording.screen());
}

#[test]
fn thread_totals_stay_exact_while_bprof_is_stopped() {
    let lab = Lab::new();
    let mut target = lab.start(&[&lab.build("storm.c", &[]), "switches", "20000", "1000000"]);
    let profiler = begin(&lab, &[], &["wall", "--unwind", "user", "-p", &target.pid]);
    send(&profiler, Signal::STOP);
    // A storm is sampled at a fixed rate, so the ring fills by time: in some 2 s for each 16 CPUs.
    let cpus = std::thread::available_parallelism().unwrap().get().next_power_of_two();
    let end = Instant::now() + Duration::from_secs(6 * cpus.div_ceil(16) as u64);
    while Instant::now() < end {
        target.go_on();
        target.read_line();
    }
    target.signal(Signal::KILL);
    send(&profiler, Signal::CONT);
    let recording = lab.recording(profiler.wait_with_output().unwrap());
    let parts =
        |thread: &serde_json::Value| ["running_us", "runnable_us", "blocked_us"].map(|part| number(&thread[part]));
    assert_eq!(recording.rows("threads").count(), 2);
    near("kept + lost", recording.folded.total(), recording.rows("threads").flat_map(parts).sum(), 0.001);
    assert!(recording.folded.under(&[r"\[incomplete\]|\[lost\]"]) > 0, "the ring was full");
}

#[test]
fn several_at_once_do_not_disturb_each_other() {
    let lab = Lab::new();
    let program = lab.build("cpu.c", &[]);
    let inner =
        [BPROF, "syscalls", "-o", "calls.folded", "--", BPROF, "wall", "-o", "wall.folded", "--", &program, "split"];
    lab.record(&[&["oncpu", "--"], &inner[..]].concat()).folded.check_split();
    let wall = Folded::read(&lab.path("wall.folded"));
    near(
        "in the wall profile",
        wall.under(&["main", "sixty"]) - wall.under(&["sixty", r"\[runnable\]"]),
        600_000,
        CPU_SLACK,
    );
    let calls = Folded::read(&lab.path("calls.folded"));
    most(
        "in the calls",
        calls.under(&["cpu", "_start", "main", "stage"]),
        calls.under(&["cpu", r"\[clock_gettime\]"]),
        0.99,
    );
}

#[test]
fn low_limits_are_enough() {
    let lab = Lab::new();
    let limits = ["prlimit", "--nofile=64:", "--memlock=0:0"];
    let script = format!("ulimit -n; {} signal", lab.build("cpu.c", &[]));
    let recording = lab.record_under(&limits, &["oncpu", "--", "sh", "-c", &script]);
    recording.folded.check_spin(&["handler"]);
    assert_eq!(text(&recording.output.stdout), "64\n", "the command keeps its own limit");

    let unprivileged = [&limits[..], &WITH_BPF, OLDEST_HOOKS].concat();
    let words = [&lab.own_copy(), "offcpu", "-o", "own.folded", "--", "sleep", "0.2"];
    lab.run(&[&unprivileged[..], &words].concat());
    assert!(Folded::read(&lab.path("own.folded")).total() >= 200_000);

    let starved = lab.recorder(&["prlimit", "--nofile=24:24"], &["oncpu", "--", "touch", "ran"]).output().unwrap();
    assert!(starved.status.code() == Some(1) && text(&starved.stderr).contains("ulimit -n"), "{starved:?}");
    assert!(!lab.path("ran").exists());
}

#[test]
fn under_sudo_the_command_gets_nothing_of_roots_or_of_bprofs() {
    let lab = Lab::new();
    let sudo = ["env", "--ignore-signal=HUP,PIPE", "SUDO_UID=65534", "SUDO_GID=65534", "SUDO_USER=nobody"];
    // The C library keeps the signals from 32 on for itself.
    let look = r"id -u; id -G; echo $USER; nice; chrt -p $$ | cut -d: -f2; ls /proc/$$/fd
                 exec sed -En '/^Cap(Inh|Prm|Eff|Amb)/p; s/^(Sig(Blk|Ign):).*(.{7})$/\1\3/p' /proc/self/status";
    let seen = text(&lab.record_under(&sudo, &["oncpu", "--", "sh", "-c", look]).output.stdout);
    let plain = ["setpriv", "--reuid=65534", "--regid=65534", "--init-groups", "env", "USER=nobody", "sh", "-c", look];
    assert_eq!(seen, lab.run(&[&sudo[..], &plain].concat()));
    assert!(seen.starts_with("65534\n65534\nnobody\n"), "{seen}");
    assert_eq!(text(&lab.record_under(&sudo, &["oncpu", "--as-root", "--", "id", "-u"]).output.stdout), "0\n");
}

#[test]
fn outputs_hold_no_stack_memory_environment_or_kernel_address() {
    let lab = Lab::new();
    let outputs = ["-o", "out.svg", "-o", "out.pb.gz", "-o", "out.html", "-o", "out.txt"];
    let program = lab.build("cpu.c", &[]);
    let arguments = [&["wall", "--wakers"], &outputs[..], &["--", &program, "kernel", "private-words"]].concat();
    let recording = lab.record_under(&["env", "NOTE=private-words"], &arguments);
    assert!(recording.folded.under(&[r"vfs_read_\[k\]"]) > 0);
    lab.run(&["sh", "-c", "gzip -dk out.pb.gz"]);
    // As text, and as the end of a protobuf varint.
    let leak =
        regex::bytes::Regex::new(r"(?-u)private-words|ffffffff[89a-f][0-9a-f]{7}|[\xf8-\xff]\xff{4}\x01").unwrap();
    for name in ["out.svg", "out.pb", "out.html", "out.txt", "out.folded", "out.json"] {
        assert!(!leak.is_match(&fs::read(lab.path(name)).unwrap()), "{name}");
    }
}

#[test]
fn copying_stacks_does_not_preempt_the_target_for_each() {
    let lab = Lab::new();
    let program = lab.build("cpu.c", &[]);
    let recording = lab.record(&["wall", "--unwind", "user", "--", "taskset", "-c", "0", &program, "split"]);
    let copies = number(&recording.json["unwinding"]["in_user_space"]);
    near("CPU time", recording.folded.under(&["_start", "main", "stage"]), 1_000_000, 2.0 * CPU_SLACK);
    assert!((700..1500).contains(&copies), "1,000 samples and few waits were due, and {copies} stacks were taken");
}

#[test]
fn a_final_flush_that_fails_leaves_what_was_recorded() {
    let lab = Lab::new();
    // The last iterator needs a descriptor, and is left none.
    let first_free = "n=0; while [ -e /proc/$PPID/fd/$n ]; do n=$((n + 1)); done";
    let script = format!("{} three; {first_free}; prlimit --pid $PPID --nofile=$((n - 5))", lab.build("waits.c", &[]));
    let recording = lab.record(&["offcpu", "--", "sh", "-c", &script]);
    near("the nap", recording.folded.under(&["_start", "main", "nap"]), lab.truth()["nap"][0], 0.04);
    has(&recording.screen(), &["are missing", "Too many open files"]);
}

#[test]
fn behind_a_few_busy_threads_only_the_draining_one_is_real_time_and_it_rests() {
    let lab = Lab::new();
    let work = format!("for i in 1 2 3 4; do {} deep 1200 & done; wait", lab.build("cpu.c", &[]));
    // Each thread's policy, and its time on a CPU.
    let look =
        r"for task in /proc/$PPID/task/*; do echo $(cut -d' ' -f41 $task/stat) $(cut -d' ' -f1 $task/schedstat); done";
    let script = format!("(sleep 0.5; {look}) & {work}");
    let recording = lab.record(&["oncpu", "-F", "10000", "--unwind", "user", "--", "sh", "-c", &script]);
    assert!(recording.folded.under(&["recurse", "spin"]) > 0);
    let threads = text(&recording.output.stdout);
    let real_time: Vec<_> = threads.lines().filter(|line| !line.starts_with("0 ")).collect();
    let [drain] = real_time[..] else { panic!("{threads}") };
    assert!(drain.split_once(' ').unwrap().1.parse::<u64>().unwrap() < 300_000_000, "{threads}");
}
