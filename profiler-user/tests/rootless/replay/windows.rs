//! Windows add up, a wait that their edges cut stays one, and nothing grows with time.

use bprof::engine::{RunningReport, WindowReport};
use bprof::formats::{limits, pprof};
use bprof::profile::{Labels, Merger};
use proptest::prelude::*;

use super::*;
use crate::made::{seeded, written};

fn running_report(mode: Mode) -> RunningReport {
    RunningReport::new(outline(mode), Options::default())
}

/// Threads take turns: the worker sleeps, works 10 ms and wakes the waiter. Windows end at `edges`, and at the end.
fn turns(sleeps: &[u64], edges: &[u64]) -> Vec<Window> {
    let (mut replay, mut windows) = (Replay::new(), Vec::new());
    let [waiter, worker] = ["waiter", "worker"].map(|name| replay.thread(name));
    let mut waits = Vec::new();
    let mut end = 0;
    for sleep in sleeps {
        waits.extend([(worker, "nap", end..end + sleep, None), (waiter, "lock", end..end + sleep + 10, Some(worker))]);
        end += sleep + 10;
    }
    for edge in edges.iter().copied().filter(|edge| *edge < end).chain([end]) {
        let (start, mut blocked) = (replay.edge, [0; 2]);
        replay.send_threads_again();
        for (thread, site, time, waker) in waits.iter().filter(|wait| wait.2.start < edge).cloned() {
            blocked[usize::from(thread == worker)] += time.end.min(edge) - time.start;
            if time.end > start {
                let is_unfinished = time.end > edge;
                let part = time.start.max(start)..time.end.min(edge);
                let part = replay.blocked(thread, site, part, waker.filter(|_| !is_unfinished));
                let began = Nanos::from_millis(time.start);
                replay.push(Event::Interval(Interval { began, is_unfinished, is_on_timeline: !is_unfinished, ..part }));
            }
        }
        replay.totals(waiter, [0, 0, blocked[0]]);
        replay.totals(worker, [edge - blocked[1], 0, blocked[1]]);
        windows.push(replay.end_window(edge));
    }
    windows
}

fn added_live(windows: Vec<Window>) -> Profile {
    let mut report = running_report(Mode::OffCpu);
    windows.into_iter().for_each(|window| report.add(window));
    report.profile()
}

/// As the agent saves them, and as `report` reads them.
fn added_from_files(windows: Vec<Window>) -> Profile {
    let (mut report, mut merger) =
        (WindowReport::new(outline(Mode::OffCpu), Options::default(), Labels::new()), Merger::default());
    for window in windows {
        let profile = Profile { start_ns: 1 + window.span.start.0 as i64, ..report.profile(window) };
        let saved = limits::unpack(written(|out| pprof::write(&profile, out))).unwrap();
        merger.add(&pprof::read(&saved, None, None).unwrap()).unwrap();
    }
    // Each file has rounded its causes to nanoseconds.
    let mut sum = merger.finish();
    sum.samples.iter_mut().for_each(|sample| sample.weight = (sample.weight + 500) / 1000 * 1000);
    sum
}

fn waits_of(profile: &Profile, thread: &str) -> u64 {
    profile.samples.iter().filter(|it| profile[it.identity].thread_name == thread).map(|it| it.count).sum()
}

proptest! {
    #![proptest_config(seeded(120))]

    #[test]
    fn waits_keep_their_count_waker_and_cause_wherever_windows_end(
        sleeps in prop::collection::vec(1..900u64, 1..8),
        edges in prop::collection::btree_set(1..3000u64, 0..12),
        is_live: bool,
    ) {
        let profile = if is_live { added_live } else { added_from_files }(turns(&sleeps, &Vec::from_iter(edges)));
        let (slept, rounds) = (sleeps.iter().sum::<u64>(), sleeps.len() as u64);
        let expected = [
            format!("waiter lock [other] by worker, while worker nap [other]: {slept} ms"),
            format!("waiter lock [other] by worker, while worker: {} ms", 10 * rounds),
            format!("worker nap [other]: {slept} ms"),
        ];
        prop_assert_eq!(lines(&profile), expected);
        prop_assert_eq!([waits_of(&profile, "waiter"), waits_of(&profile, "worker")], [rounds; 2]);
        prop_assert!(profile.threads.iter().all(|thread| thread.elapsed_ns() == (slept + 10 * rounds) * MS));
    }
}

#[test]
fn a_wait_that_comes_before_its_totals_is_not_lost_in_the_next_window() {
    let mut replay = Replay::new();
    let thread = replay.thread("app");
    replay.totals(thread, [100, 0, 0]);
    replay.wait(thread, "read", 100..101, None);
    assert_eq!(replay.finish(Mode::OffCpu, 101), ["app read [other]: 1 ms"]);
    replay.wait(thread, "write", 150..170, None);
    replay.totals(thread, [179, 0, 21]);
    assert_eq!(replay.finish(Mode::OffCpu, 200), ["app write [other]: 20 ms"]);
}

#[test]
fn short_lived_processes_leave_their_time_and_nothing_else() {
    let (mut replay, mut report) = (Replay::new(), running_report(Mode::OnCpu));
    let mut sizes = Vec::new();
    for second in 0..120 {
        for _ in 0..100 {
            let process = replay.command("job", second * 1000);
            replay.change(process, second * 1000, ChangeKind::Mapped(region("job", 0x1000..0x2000)));
            replay.user_sample(process, second * 1000, &[0x1010], Rest::Nothing);
            replay.change(process, second * 1000, ChangeKind::LeaderExited);
        }
        report.add(replay.end_window(second * 1000 + 1000));
        let profile = report.profile();
        sizes.push((replay.recorder.cached(), profile.identities.len()));
        assert_eq!(profile.samples.iter().map(|sample| sample.weight).sum::<u64>(), (second + 1) * 100 * MS);
        assert_eq!(lines(&profile).iter().find(|line| !line.starts_with("job job+0x10: ")), None);
    }
    assert!(sizes.iter().all(|(cached, threads)| *cached <= 600 && *threads <= 1200), "{sizes:?}");
}

#[test]
fn a_shell_s_children_are_counted_and_explain_its_waits_without_being_remembered() {
    let (mut replay, mut report) = (Replay::new(), running_report(Mode::OffCpu));
    let shell = replay.thread("shell");
    for second in 0..100 {
        replay.threads.truncate(1);
        replay.send_threads_again();
        for start in (second * 1000..).step_by(10).take(100) {
            let child = replay.thread_since("child", Some(start));
            replay.wait(child, "nap", start..start + 10, None);
            replay.wait(shell, "wait", start..start + 10, Some(child));
            replay.push(Event::Tick(Nanos::from_millis(start)));
            replay.ledgers(child, [0, 0, 10 * MS].map(|total_ns| Ledger { total_ns, ..Ledger::default() }), true);
        }
        replay.totals(shell, [0, 0, second * 1000 + 1000]);
        report.add(replay.end_window(second * 1000 + 1000));
    }
    let profile = report.profile();
    assert!(profile.identities.len() < 1600, "{}", profile.identities.len());
    assert_eq!(profile.threads.iter().map(|times| profile[times.identity].count).sum::<u64>(), 10_001);
    let caused =
        profile.samples.iter().filter(|it| it.cause.is_some_and(|it| profile[it.identity].thread_name == "child"));
    assert_eq!(caused.map(|sample| sample.weight).sum::<u64>(), 100_000 * MS);

    let saved = pprof::read(&limits::unpack(written(|out| pprof::write(&profile, out))).unwrap(), None, None).unwrap();
    assert_eq!(saved.identities, profile.identities);
}

#[test]
fn after_a_lost_report_the_next_one_adds_only_what_is_new() {
    let (mut replay, mut report) = (Replay::new(), running_report(Mode::OffCpu));
    let thread = replay.thread("app");
    for time in [100, 200, 300, 400] {
        replay.send_threads_again();
        replay.wait(thread, "read", time - 100..time, None);
        if time == 100 || time == 400 {
            replay.totals(thread, [0, 0, time]);
        }
        report.add(replay.end_window(time));
    }
    let profile = report.profile();
    assert_eq!((lines(&profile), profile.threads[0].blocked_ns), (vec!["app read [other]: 400 ms".into()], 400 * MS));
}
