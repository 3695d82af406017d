//! The first screen gives the answer.

use bprof::profile::analysis::Analysis;
use bprof::profile::*;
use bprof::views::{page, summary};

use crate::made::*;
use crate::support::has;

fn screen(made: &Made, keep_idle: bool) -> String {
    let options = summary::Options { histogram: true, ..Default::default() };
    let text = page::render(&summary::summary(&Analysis::new(&made.0, keep_idle), &options), 80, false);
    assert!(text.lines().all(|line| line.chars().count() <= 80), "{text}");
    text
}

#[test]
fn a_databases_waits_are_told_apart_and_explained() {
    let mut made = Made::new(Mode::Wall);
    let [backend, holder, client, writer] = ["backend", "holder", "client", "writer"].map(|name| made.thread(name));
    let poll = "WaitEventSetWait c:epoll_wait k:do_epoll_wait";
    let flush = made.trace("main Commit XLogFlush app+0x10 pg_fdatasync c:fdatasync");
    for (caller, state, trace, weight) in
        [("heap_update", blocked(Reason::Disk), flush, 450), ("heap_lock", State::Running, Trace::default(), 150)]
    {
        let frames = format!("main {caller} XactLockTableWait LockAcquire app+0x20 ProcSleep WaitLatch {poll}");
        let wait = made.add(backend, &frames, blocked(Reason::Poll), weight * MS);
        (wait.waker, wait.cause) =
            (waker(WakerKind::Profiled, Some(holder)), Some(Cause { identity: holder, trace, state }));
    }
    made.add(backend, &format!("main secure_read {poll}"), blocked(Reason::Poll), 250 * MS).waker =
        waker(WakerKind::NotProfiled, Some(client));
    made.add(backend, "main app+0x30", State::Running, 130 * MS);
    made.add(backend, "", State::Runnable, 20 * MS).trace.truncation = Some(Truncation::Lost);
    made.add(writer, &format!("main WalWriterMain WaitLatch {poll}"), blocked(Reason::Poll), 1000 * MS).waker =
        waker(WakerKind::Timer, None);

    let text = screen(&made, false);
    has(
        &text,
        &[
            "Work took 1.0 s. Waiting for work, 1.0 s, is set aside (--idle): WalWriterMain [poll]",
            "60% 20 30.0 ms - - XactLockTableWait [poll] ended by holder/2",
            "25% 10 25.0 ms - - secure_read [poll] ended by client/3 (not profiled)",
            "13% running",
            "60% is spent waiting for other threads, which meanwhile were 75% in XLogFlush [disk] 25% running",
            "lost 2.0% (bprof could not keep up",
            "unnamed 13% (app is stripped)",
        ],
    );
    assert!(text.lines().count() <= 36, "{text}");
    has(&screen(&made, true), &["50% 10 100 ms - - WalWriterMain [poll] (idle) ended by timer"]);
}

#[test]
fn a_shared_helper_gives_way_to_its_callers() {
    let mut made = Made::new(Mode::OffCpu);
    let thread = made.thread("a");
    for (frames, weight) in [
        ("main await_reply pump next_message c:read", 40),
        ("main await_job pump next_message c:read", 30),
        ("main app+0x10 app+0x20 c:read", 20),
        ("k:kthread k:worker_thread k:io_schedule", 10),
    ] {
        made.add(thread, frames, blocked(Reason::Pipe), weight * MS);
    }
    let json = json_value(&made.0);
    let sites: Vec<_> = json["waits"].as_array().unwrap().iter().map(|wait| wait["site"].as_str().unwrap()).collect();
    assert_eq!(sites, ["await_reply", "await_job", "app+0x20", "worker_thread"]);
}

#[test]
fn parked_workers_hide_neither_the_busy_thread_nor_a_deadlock() {
    let mut made = Made::new(Mode::Wall);
    for worker in 0..200 {
        let thread = made.thread("worker");
        made.add(thread, &format!("pool{} c:poll", worker % 5), blocked(Reason::Poll), 970 * MS).waker =
            waker(WakerKind::Timer, None);
        // The machine is loaded.
        made.0.threads[worker] =
            ThreadTimes { identity: thread, start_ns: 0, running_ns: 0, runnable_ns: 30 * MS, blocked_ns: 970 * MS };
    }
    has(&screen(&made, false), &["200 threads", "All is waiting for work", "pool0 [poll] (idle)"]);
    let stuck = made.thread("stuck");
    made.add(stuck, "transfer c:pthread_mutex_lock", blocked(Reason::Lock), 1000 * MS);
    let busy = made.thread("busy");
    made.add(busy, "main crunch", State::Running, 1000 * MS);
    let rows = ["50% running, mostly in crunch busy/202", "50% 10 100 ms - - transfer [lock] still waiting"];
    has(&screen(&made, false), &["Work took 2.0 s", "(--idle): pool0 [poll]", rows[0], rows[1]]);
}

#[test]
fn calls_that_wait_for_work_are_listed_apart() {
    let mut made = Made::new(Mode::Syscalls);
    let identity = made.thread("a");
    let slowest = Some(Slowest { identity, trace: made.trace("main checkpoint save c:fsync") });
    made.0.syscalls = vec![
        Syscall { name: "epoll_wait".into(), unfinished: 1, total_ns: 900 * MS, ..Syscall::default() },
        Syscall {
            name: "fsync".into(),
            calls: 100,
            errnos: [("EIO".into(), 3)].into(),
            total_ns: 200 * MS,
            max_ns: 60 * MS,
            histogram: vec![(MS, 50), (2 * MS, 48), (9 * MS, 1), (61 * MS, 1)],
            slowest,
            ..Syscall::default()
        },
    ];
    made.add(identity, "main serve c:epoll_wait", State::InCall(SyscallId(0)), 900 * MS);
    made.add(identity, "main commit save c:fsync", State::InCall(SyscallId(1)), 150 * MS);
    made.add(identity, "main checkpoint save c:fsync", State::InCall(SyscallId(1)), 50 * MS);
    has(
        &screen(&made, false),
        &[
            "fsync 200 ms 100 3 1.0 ms 2.0 ms 9.0 ms 60.0 ms waiting for work: epoll_wait 900 ms 0+1",
            "fsync from commit 75%, checkpoint 25% slowest a/1: … > checkpoint > save",
            "Errors: fsync (3 EIO)",
            "524 us 1.0 ms 50 █",
        ],
    );
}

#[test]
fn plateaus_and_the_pillar_are_pointed_out() {
    let mut made = Made::new(Mode::OnCpu);
    has(&screen(&made, false), &["no samples", "bprof wall"]);
    let thread = made.thread("a");
    for (frames, weight) in
        [("main serve parse parse scan", 45), ("main serve parse k:page_fault", 9), ("main log", 46)]
    {
        made.add(thread, frames, State::Running, weight * MS);
    }
    has(
        &screen(&made, false),
        &[
            "9.0% in the kernel",
            "0.0% 0 ns 54.0% parse app",
            "Plateaus (hot in their own code): log 46%, scan 45%",
            "Pillar (one path carries 54%): main > serve > parse",
        ],
    );
}
