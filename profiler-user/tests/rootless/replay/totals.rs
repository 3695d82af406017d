//! Stacks meet the exact totals: samples are scaled to them, and what has no stack is shown as lost.

use super::*;

fn blocked_for(ledger: Ledger) -> [Ledger; 3] {
    [Ledger::default(), Ledger::default(), ledger]
}

/// One long wait, and samples of short ones at two sites, one to three.
fn storm(dropped: u64) -> Vec<String> {
    let mut replay = Replay::new();
    let thread = replay.thread("app");
    replay.wait(thread, "long", 0..100, None);
    for (site, weight) in [("rare", 10), ("often", 30)] {
        let observation = replay.blocked(thread, site, 0..0, None).observation;
        replay.push(Event::Count(Observation { is_sampled: true, ..observation }, count(weight), Nanos(0)..Nanos(0)));
    }
    let ledger = Ledger { total_ns: 300 * MS, short_ns: 200 * MS, short_count: 9000, dropped_short: dropped * MS };
    replay.ledgers(thread, blocked_for(ledger), false);
    replay.finish(Mode::OffCpu, 300)
}

#[test]
fn sampled_waits_are_scaled_and_exact_ones_are_not() {
    assert_eq!(storm(0), ["app long [other]: 100 ms", "app often [other]: 150 ms", "app rare [other]: 50 ms"]);
}

#[test]
fn dropped_samples_keep_their_share_as_lost() {
    assert_eq!(
        storm(10),
        ["app Lost [other]: 40 ms", "app long [other]: 100 ms", "app often [other]: 120 ms", "app rare [other]: 40 ms"]
    );
}

#[test]
fn time_without_a_stack_is_lost_in_its_own_thread_and_state() {
    let mut replay = Replay::new();
    let [one, other] = ["one", "other"].map(|name| replay.thread(name));
    replay.wait(one, "read", 0..70, None);
    replay.wait(other, "read", 0..100, None);
    replay.totals(one, [0, 5, 95]);
    replay.totals(other, [0, 0, 100]);
    assert_eq!(
        replay.finish(Mode::OffCpu, 100),
        [
            "one Lost [other]: 25 ms",
            "one Lost [runnable]: 5 ms",
            "one read [other]: 70 ms",
            "other read [other]: 100 ms"
        ]
    );
}

#[test]
fn cpu_samples_divide_the_running_time_and_a_thread_without_one_has_lost_nothing() {
    let mut replay = Replay::new();
    let [busy, brief] = ["busy", "brief"].map(|name| replay.thread(name));
    replay.sample(busy, "parse", 1, 1);
    replay.sample(busy, "sort", 2, 3);
    replay.totals(busy, [8, 0, 0]);
    replay.totals(brief, [1, 0, 0]);
    assert_eq!(replay.finish(Mode::Wall, 10), ["brief: 1 ms", "busy parse: 2 ms", "busy sort: 6 ms"]);
}

#[test]
fn half_a_stack_is_no_stack() {
    let mut replay = Replay::new();
    let thread = replay.thread("app");
    let position = Position { user: StackRef::Hashed(Hash(999)), ..replay.at(thread, "vfs_read") };
    replay.push(Event::Count(Observation::new(position, Doing::Running), count(4), Nanos(0)..Nanos(0)));
    replay.push(Event::Lost(3 * MS));
    assert_eq!(replay.finish(Mode::OnCpu, 10), ["[unknown] Lost: 3 ms", "app Lost: 4 ms"]);
}

#[test]
fn running_time_without_samples_goes_to_where_they_were_missed() {
    let mut replay = Replay::new();
    let thread = replay.thread("server");
    (0..100).for_each(|time| replay.sample(thread, "long_run", time, 1));
    replay.wait(thread, "rest", 99..199, None);
    (1..=25).for_each(|tick| replay.sample(thread, "short_bursts", 199 + 4 * tick, 1));
    replay.totals(thread, [200, 0, 100]);
    let lines = replay.finish(Mode::Wall, 300);
    assert_eq!(lines, ["server long_run: 100 ms", "server rest [other]: 100 ms", "server short_bursts: 100 ms"]);
}
