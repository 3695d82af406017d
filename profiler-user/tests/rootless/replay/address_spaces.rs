//! A stack is read against the code that its process had when the stack was taken.

use std::sync::atomic::{AtomicU32, Ordering};

use bprof::unwind::StackCopy;

use super::*;

#[test]
fn a_stack_that_arrives_late_is_read_against_the_code_of_its_time() {
    let mut replay = Replay::new();
    let app = replay.command("app", 0);
    replay.change(app, 1, ChangeKind::Mapped(region("old", 0x1000..0x4000)));
    replay.change(app, 10, ChangeKind::Mapped(region("new", 0x2000..0x3000)));
    replay.change(app, 20, ChangeKind::Executed);
    for time in [5, 15] {
        replay.user_sample(app, time, &[0x2010, 0x3010], Rest::Nothing);
    }
    replay.user_sample(app, 25, &[0x2010], Rest::Nothing);
    assert_eq!(
        replay.finish(Mode::OnCpu, 30),
        ["app [unknown]: 1 ms", "app old+0x2010 new+0x10: 1 ms", "app old+0x2010 old+0x1010: 1 ms"]
    );
}

#[test]
fn a_child_inherits_the_code_and_then_goes_its_own_way() {
    let mut replay = Replay::new();
    let (parent, child) = (replay.command("parent", 0), replay.thread("child"));
    replay.change(parent, 1, ChangeKind::Mapped(region("shared", 0x1000..0x2000)));
    replay.change(child, 2, ChangeKind::Forked { parent: pid_of(parent) });
    replay.change(child, 3, ChangeKind::Mapped(region("childs", 0x2000..0x3000)));
    replay.change(parent, 4, ChangeKind::Mapped(region("parents", 0x2000..0x3000)));
    for process in [parent, child] {
        replay.user_sample(process, 5, &[0x2010, 0x1010], Rest::Nothing);
    }
    assert_eq!(
        replay.finish(Mode::OnCpu, 10),
        ["child shared+0x10 childs+0x10: 1 ms", "parent shared+0x10 parents+0x10: 1 ms"]
    );
}

#[test]
fn the_next_owner_of_a_pid_has_none_of_the_last_one_s_code() {
    let mut replay = Replay::new();
    let app = replay.command("app", 0);
    replay.change(app, 1, ChangeKind::Mapped(region("first", 0x1000..0x2000)));
    replay.change(app, 5, ChangeKind::LeaderExited);
    replay.change(app, 6, ChangeKind::Forked { parent: Pid(1) });
    replay.world =
        |job| matches!(job, Job::Regions(_)).then(|| Answer::Regions(vec![region("second", 0x1000..0x2000)]));
    for time in [4, 7] {
        replay.user_sample(app, time, &[0x1010], Rest::Nothing);
    }
    assert_eq!(replay.finish(Mode::OnCpu, 10), ["app first+0x10: 1 ms", "app second+0x10: 1 ms"]);
}

#[test]
fn a_kernel_thread_is_not_asked_about_at_every_tick() {
    static ASKED: AtomicU32 = AtomicU32::new(0);
    let mut replay = Replay::new();
    replay.world = |job| match job {
        Job::Regions(_) => Some(Answer::Regions(Vec::new())),
        Job::Ended(processes, _) => {
            ASKED.fetch_add(processes.len() as u32, Ordering::Relaxed);
            Some(Answer::Ended(Vec::new()))
        }
        _ => None,
    };
    let worker = replay.thread("kworker");
    replay.change(worker, 0, ChangeKind::Found);
    (1..=200).for_each(|tick| replay.push(Event::Tick(Nanos::from_millis(250 * tick))));
    assert!((2..10).contains(&ASKED.load(Ordering::Relaxed)), "{ASKED:?}");
}

#[test]
fn after_lost_changes_a_process_is_read_anew() {
    let mut replay = Replay::new();
    let app = replay.command("app", 0);
    replay.change(app, 1, ChangeKind::Mapped(region("stale", 0x1000..0x2000)));
    replay.push(Event::ChangesLost);
    replay.world = |job| matches!(job, Job::Regions(_)).then(|| Answer::Regions(vec![region("fresh", 0x1000..0x2000)]));
    replay.user_sample(app, 5, &[0x1010], Rest::Nothing);
    let profile = outline(Mode::OnCpu).of_one_window(replay.end_window(10), Options::default());
    assert_eq!(lines(&profile), ["app fresh+0x10: 1 ms"]);
    assert!(profile.notes[0].contains("missed changes"), "{:?}", profile.notes);
}

#[test]
fn a_file_that_stalls_costs_only_its_own_frames() {
    let mut replay = Replay::new();
    replay.world = |job| match job {
        Job::Mapping(region, ..) if region.path.ends_with("remote") => Some(Answer::Stalled),
        Job::Frames(..) => Some(Answer::Stalled),
        _ => None,
    };
    let app = replay.command("app", 0);
    replay.change(app, 1, ChangeKind::Mapped(region("remote", 0x1000..0x2000)));
    replay.change(app, 1, ChangeKind::Mapped(region("local", 0x2000..0x3000)));
    let registers = Box::new(profiler_common::arch::Registers { ip: 0x1010, ..bytemuck::Zeroable::zeroed() });
    replay.user_sample(app, 2, &[0x2010], Rest::Copy(registers, StackCopy::default()));
    replay.user_sample(app, 3, &[0x2020], Rest::Nothing);
    let profile = outline(Mode::OnCpu).of_one_window(replay.end_window(10), Options::default());
    assert_eq!(lines(&profile), ["app UnknownCode remote+0x10 local+0x10: 1 ms", "app local+0x20: 1 ms"]);
    let hints: Vec<_> = profile.modules.iter().filter_map(|module| module.unnamed_hint.as_deref()).collect();
    assert_eq!(hints.iter().filter(|hint| hint.contains("stopped answering")).count(), 1, "{hints:?}");
}
