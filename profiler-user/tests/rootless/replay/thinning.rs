//! The time axis of a long recording.

use super::*;
use crate::made::json_value;

const TURNS: u64 = 150_000;
const RUNNING_STALL: u64 = 20_000;
const WAITING_STALL: u64 = 90_000;

/// Ten minutes of turns that wait 3 ms for a client and run for 1. One runs for 80 ms more, and one waits for 60.
fn long_recording(window_every: u64) -> Profile {
    let mut replay = Replay::new();
    let thread = replay.thread("server");
    let (mut now, mut sum, mut running) = (0, None::<Window>, 0);
    for turns in (0..TURNS).step_by(window_every as usize) {
        replay.send_threads_again();
        let [home, serve, rebuild, flush] =
            ["__sys_accept4", "serve", "rebuild", "io_schedule"].map(|site| replay.at(thread, site));
        let call = Call::named("accept4").next();
        for turn in turns..turns + window_every {
            let mut pass = |position, doing, length: u64| {
                let time = if matches!(doing, Doing::Running) { now..now } else { now..now + length };
                replay.push(Event::Interval(Interval { count: count(length), ..interval(position, doing, time) }));
                running += if matches!(doing, Doing::Running) { length } else { 0 };
                now += length;
            };
            pass(home, Doing::Blocked(Sleep { call, ..Sleep::default() }), 3);
            pass(serve, Doing::Running, 1);
            (0..if turn == RUNNING_STALL { 80 } else { 0 }).for_each(|_| pass(rebuild, Doing::Running, 1));
            (turn == WAITING_STALL)
                .then(|| pass(flush, Doing::Blocked(Sleep { in_iowait: true, ..Sleep::default() }), 60));
        }
        replay.totals(thread, [running, 0, now - running]);
        let window = replay.end_window(now);
        match &mut sum {
            Some(sum) => sum.append(&window),
            None => sum = Some(window),
        }
    }
    outline(Mode::Wall).of_one_window(sum.unwrap(), Options::default())
}

#[test]
fn a_long_recording_is_thinned_and_its_stalls_stay_exact() {
    for window_every in [TURNS, TURNS / 10] {
        let profile = long_recording(window_every);
        assert!(profile.timeline.spans.len() < 61_000 && profile.timeline.grain_ns >= 8 * MS);
        for sample in &profile.samples {
            assert_eq!(profile.spans(sample).iter().map(|span| span.weight).sum::<u64>(), sample.weight);
        }
        let summary = json_value(&profile);
        let stalls = summary["stalls"].as_array().unwrap().iter();
        let stalls: Vec<_> =
            stalls.map(|it| ["start_us", "duration_us"].map(|key| it[key].as_u64().unwrap())).collect();
        assert_eq!(stalls, [[(4 * RUNNING_STALL + 3) * 1000, 81_000], [(4 * WAITING_STALL + 83) * 1000, 61_000]]);
        assert_eq!(summary["stalls"][1]["parts"][0]["total_us"], 60_000);
    }
}

#[test]
fn a_wait_stays_one_however_its_windows_are_grouped() {
    let mut replay = Replay::new();
    let thread = replay.thread("server");
    let windows = [0, 100, 200].map(|start| {
        replay.send_threads_again();
        let part = replay.blocked(thread, "site", start..start + 100, None);
        replay.push(Event::Interval(Interval { began: Nanos(0), is_unfinished: start < 200, ..part }));
        replay.totals(thread, [0, 0, start + 100]);
        replay.end_window(start + 100)
    });
    let [mut first, mut second, third] = windows;
    second.append(&third);
    first.append(&second);
    for (window, length) in [(first, 300 * MS), (second, 200 * MS)] {
        let profile = outline(Mode::OffCpu).of_one_window(window, Options::default());
        let spans: Vec<_> = profile.timeline.spans.iter().map(|it| (it.start_ns, it.end_ns, it.count)).collect();
        assert_eq!(spans, [(0, length, 1)]);
    }
}
