//! A cgroup's quota is named as the cause of waits for a CPU, for as long as `cpu.stat` says that it was one.

use std::fs;

use crate::support::{Lab, near, number};
use crate::{SLACK, lab};

/// `folder` is the cgroup `/shop`, which has a quota. The program runs in one below it.
fn check(lab: &Lab, folder: &str, (key, per_microsecond): (&str, u64)) {
    let throttled_us = || {
        let stat = lab.get(&format!("{folder}/cpu.stat"));
        stat.lines().find_map(|line| line.strip_prefix(key)).unwrap().trim().parse::<u64>().unwrap() / per_microsecond
    };
    let script = format!("echo $$ >{folder}/worker/cgroup.procs; cpu split");
    fs::create_dir(format!("{folder}/worker")).unwrap();
    let recording = lab.record(&["offcpu", "--", "sh", "-c", &script]);
    let on = &recording.wait("")["on"][0];
    assert_eq!(on["name"], "quota of /shop", "{}", recording.screen());
    near("the time throttled", number(&on["total_us"]), throttled_us(), SLACK / 2.0);
    assert!(throttled_us() > 1_000_000);
    lab.sh(&format!("until rmdir {folder}/worker {folder}; do sleep 0.2; done"));
}

/// In one test and in this order, because a controller is in one hierarchy at a time.
#[test]
fn a_quota_is_named_in_both_versions_of_cgroups() {
    let lab = lab();
    lab.sh("echo +cpu >/sys/fs/cgroup/cgroup.subtree_control; mkdir /sys/fs/cgroup/shop; cd /sys/fs/cgroup/shop; \
            echo 30000 100000 >cpu.max; echo +cpu >cgroup.subtree_control");
    check(&lab, "/sys/fs/cgroup/shop", ("throttled_usec", 1));

    lab.sh("echo -cpu >/sys/fs/cgroup/cgroup.subtree_control; mkdir /v1; \
            timeout 60 sh -c 'until mount -t cgroup -o cpu none /v1; do sleep 0.2; done'; \
            mkdir /v1/shop; echo 30000 >/v1/shop/cpu.cfs_quota_us");
    check(&lab, "/v1/shop", ("throttled_time", 1000));
}
