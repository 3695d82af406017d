//! Whole-system recordings, and a machine that changes under them.

use std::fs;
use std::process::Stdio;

use serde_json::Value;

use crate::support::{BPROF, INCOMPLETE, most, near, number, text};
use crate::{SLACK, STEADY_RATE, lab, sampled, set};

const CPU_1: &str = "/sys/devices/system/cpu/cpu1/online";

#[test]
fn the_whole_system_has_modules_and_kernel_threads_but_not_bprof() {
    let lab = lab();
    lab.run(&["insmod", "/modules/brd.ko", "rd_nr=1", "rd_size=65536"]);
    // With no dirty pages allowed, the kernel's own threads write them back at once.
    let _dirty = set("/proc/sys/vm/dirty_background_ratio", 0);
    let work = "exec 3</dev/ram0; echo ready; while :; do dd if=/dev/zero of=/dev/ram0 bs=1M count=8; sleep 0.3; done";
    let _writer = lab.start(&["sh", "-c", &format!("{work} 2>/dev/null")]);
    let recording = lab.record(&["oncpu", "-a", "-d", "4"]);
    let folded = &recording.folded;
    assert!(folded.under(&["kworker.*", r"worker_thread_\[k\]", r"brd_submit_bio_\[k\]"]) > 0, "{folded:?}");
    assert_eq!(folded.under(&["kworker.*", INCOMPLETE]), 0);
    assert_eq!(recording.row("functions", "brd_submit_bio")["module"], "[brd]");
    assert_eq!(folded.under(&["bprof"]), 0);
    assert!(folded.total() <= 2 * number(&recording.json["duration_us"]) * 105 / 100, "more time than two CPUs have");
}

#[test]
fn idle_cpus_show_only_their_interrupts() {
    let lab = lab();
    let _litter = lab.start(&["machine", "litter"]);
    let folded = lab.record(&["oncpu", "-a", "-F", "499", "-d", "4"]).folded;
    assert!(folded.under(&["swapper.*", r"rcu_core.*_\[k\]"]) > 0, "{folded:?}");
    let in_interrupts = folded.under(&["swapper.*", r"(asm_.*|.*softirq.*)_\[k\]"]);
    assert_eq!(in_interrupts, folded.under(&["swapper.*"]));
}

#[test]
fn the_whole_system_s_waits_and_calls_are_recorded() {
    let lab = lab();
    let _hung = lab.start(&["waits", "hang"]);
    let waits = lab.record(&["wall", "-a", "-d", "2"]);
    let duration = number(&waits.json["duration_us"]);
    near("a hung thread", waits.folded.under(&["waits", "stuck", "take_lock"]), duration, 0.25);
    near("a kernel thread", waits.folded.under(&["kthreadd", r"kthreadd_\[k\]"]), duration, 0.25);
    let calls = lab.record(&["syscalls", "-a", "--", "sh", "-c", "cd /nowhere; cd /; true"]);
    assert_eq!([&calls.row("syscalls", "chdir")["calls"], &calls.row("syscalls", "chdir")["errors"]], [2, 1]);
}

#[test]
fn a_cpu_may_be_offline_from_the_start() {
    let (lab, _offline) = (lab(), set(CPU_1, 0));
    let folded = lab.record(&["wall", "-F", STEADY_RATE, "--", "cpu", "split"]).folded;
    near("running", folded.under(&["_start", "stage"]) - folded.under(&["stage", r"\[runnable\]"]), 1_000_000, SLACK);
    let refusal = lab.command(&[BPROF, "oncpu", "-C", "1", "--", "true"]).output().unwrap();
    assert_eq!(refusal.status.code(), Some(2));
}

#[test]
fn a_cpu_may_leave_and_return() {
    let (lab, _online) = (lab(), set(CPU_1, 1));
    let folded = lab.record(&["oncpu", "-F", "199", "--", "machine", "unplug"]).folded;
    for phase in ["before_unplug", "while_unplugged", "after_return"] {
        sampled(&folded, &["_start", "main", phase], 500_000);
    }
}

#[test]
fn waits_have_stacks_on_a_cpu_that_left_and_returned_unseen() {
    let (lab, _online) = (lab(), set(CPU_1, 1));
    let folded = lab.record(&["offcpu", "--", "machine", "replug"]).folded;
    near("the naps", folded.under(&["_start", "main", "nap_after_return"]), lab.truth()["nap"][0], 0.15);
}

#[test]
fn memory_follows_the_cpus_that_are_online() {
    let lab = lab();
    // Newer kernels do not believe this QEMU's empty sockets, so it is 6.1 that has 64 possible CPUs.
    let has_many = lab.get("/sys/devices/system/cpu/possible") == "0-63\n";
    assert!(has_many || !lab.get("/proc/sys/kernel/osrelease").starts_with("6.1."));
    let free_megabytes = |meminfo: &str| {
        let line = meminfo.lines().find(|line| line.starts_with("MemAvailable:")).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<i64>().unwrap() / 1000
    };
    let before = free_megabytes(&lab.get("/proc/meminfo"));
    let recording = lab.record(&["syscalls", "--", "cat", "/proc/meminfo"]);
    let taken = before - free_megabytes(&text(&recording.output.stdout));
    assert!(recording.folded.total() > 0 && taken < 150, "{taken} MB");
}

#[test]
fn a_cgroup_includes_those_below_it_and_no_other() {
    let lab = lab();
    // Until the first controller is enabled, as any init system does, cgroups lack the one for perf events too.
    fs::write("/sys/fs/cgroup/cgroup.subtree_control", "+pids").unwrap();
    fs::create_dir_all("/sys/fs/cgroup/service/worker").unwrap();
    let inside = lab.start(&["cpu", "serve"]);
    fs::write("/sys/fs/cgroup/service/worker/cgroup.procs", &inside.pid).unwrap();
    let _outside = lab.start(&["machine", "litter"]);
    let folded = lab.record(&["oncpu", "--cgroup", "/service", "-F", "99", "-d", "1"]).folded;
    most("the cgroup's program", folded.under(&["cpu", "_start", "main", "spin"]), folded.total(), 0.98);

    let counts = lab.run(&[BPROF, "stat", "--cgroup", "/service", "-j", "-d", "1"]);
    let counts: Value = serde_json::from_str(&counts).unwrap();
    near("its CPU time", 1000 * number(&counts["counters"][0]["value"]), number(&counts["duration_us"]), SLACK);
}

#[test]
fn stat_counts_whole_cpus_together_or_apart() {
    let lab = lab();
    for (options, cpus) in [(&["-a"][..], &[2][..]), (&["-a", "-A"], &[1, 1]), (&["-C", "1"], &[1])] {
        let counts =
            lab.run(&[&[BPROF, "stat", "-e", "cpu-clock", "-j", "-o", "-"], options, &["sleep", "1"]].concat());
        let counts: Value = serde_json::from_str(&counts).unwrap();
        let counters = counts["counters"].as_array().unwrap();
        assert_eq!(counters.iter().map(|counter| number(&counter["metric"]["value"])).collect::<Vec<_>>(), cpus);
    }
}

#[test]
fn each_owner_of_a_pid_has_its_own_name_and_code() {
    let folded = lab().record(&["oncpu", "-F", "199", "--", "machine", "reuse"]).folded;
    for (process, function, time) in
        [("first", "first_owner", 400_000), ("cpu", "spin", 500_000), ("third", "second_owner", 400_000)]
    {
        sampled(&folded, &[process, "_start", "main", function], time);
    }
}

#[test]
fn the_next_owner_of_a_target_s_pid_is_no_target() {
    let lab = lab();
    let (mut parent, busy) = (lab.start(&["machine", "successor"]), lab.start(&["cpu", "serve"]));
    // The command starts once the recording has, and lasts until its input ends.
    let targets = format!("21000,{}", busy.pid);
    let mut recorder = lab.recorder(&[], &["oncpu", "-F", "99", "-p", &targets, "--", "sh", "-c", "touch live; cat"]);
    let recorder = recorder.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    lab.run(&["timeout", "60", "sh", "-c", "until [ -e live ]; do sleep 0.1; done; sleep 0.3"]);
    parent.go_on();
    parent.read_line();
    let folded = lab.recording(recorder.wait_with_output().unwrap()).folded;
    assert!(folded.under(&["spin"]) > 0 && folded.under(&["second_owner"]) == 0, "{folded:?}");
}

#[test]
fn the_agent_labels_units_pods_and_the_kernel_also_for_processes_that_have_ended() {
    let (lab, id) = (lab(), "0123456789abcdef".repeat(4));
    let pod = format!("kubepods/pod0b1c2d3e-1111-2222-3333-444455556666/{id}");
    lab.sh(&format!(
        "mkdir -p /var/log/containers; touch /var/log/containers/cart-7d9f_shop_server-{id}.log
         mkdir -p /sys/fs/cgroup/system.slice/backup@db.service /sys/fs/cgroup/{pod}
         {BPROF} agent --interval 5m 2>log & agent=$!; until grep -q recording log; do kill -0 $agent; sleep 0.2; done
         sh -c 'echo $$ >/sys/fs/cgroup/system.slice/backup@db.service/cgroup.procs; exec cpu brief'
         sh -c 'echo $$ >/sys/fs/cgroup/{pod}/cgroup.procs; exec sleep 0.5'
         kill $agent; wait $agent"
    ));
    let with = |labels: &[&str]| {
        let labels = Vec::from_iter(labels.iter().flat_map(|label| ["--label", label]));
        lab.record(&[&["report", "bprof-windows"], &labels[..]].concat()).folded
    };
    let unit = with(&["service.name=backup", "systemd.unit=backup@.service"]);
    assert!(unit.under(&["cpu"]) >= 10_000 && unit.under(&["sleep"]) == 0, "{unit:?}");
    let container = with(&["service.name=shop/server", "k8s.pod.name=cart-7d9f", &format!("container.id={id}")]);
    assert!(container.under(&["sleep"]) >= 450_000 && container.under(&["cpu"]) == 0, "{container:?}");
    let kernel = with(&["service.name=kernel"]);
    assert!(kernel.under(&["kworker.*"]) > 0 && kernel.under(&["sh|cpu|sleep"]) == 0);
}
