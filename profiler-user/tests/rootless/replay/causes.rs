//! A wait is charged to what the thread at the head of its chain did meanwhile.

use proptest::prelude::*;

use super::*;
use crate::made::seeded;

#[test]
fn a_wait_divides_by_what_its_waker_did_during_it() {
    let mut replay = Replay::new();
    let [waiter, holder] = ["waiter", "holder"].map(|name| replay.thread(name));
    replay.wait(holder, "flush", 0..400, None);
    replay.sample(holder, "parse", 450, 1);
    (500..503).for_each(|time| replay.sample(holder, "sort", time, 1));
    replay.wait(waiter, "lock", 100..600, Some(holder));
    replay.sample(holder, "afterwards", 700, 1);
    assert_eq!(
        starting(&replay.finish(Mode::Wall, 1000), "waiter lock [other] by holder, while holder "),
        ["flush [other]: 300 ms", "parse: 50 ms", "sort: 150 ms"]
    );
}

#[test]
fn a_chain_leads_to_its_head_in_whatever_order_the_cpus_report() {
    for order in [[0, 1, 2], [2, 1, 0], [1, 2, 0]] {
        let mut replay = Replay::new();
        let [tail, middle, head] = ["tail", "middle", "head"].map(|name| replay.thread(name));
        let waits = [
            (head, "flush", 0..300, None),
            (middle, "inner", 0..310, Some(head)),
            (tail, "outer", 200..330, Some(middle)),
        ];
        for (thread, site, time, waker) in order.map(|index| waits[index].clone()) {
            replay.wait(thread, site, time, waker);
        }
        assert_eq!(
            starting(&replay.finish(Mode::OffCpu, 400), "tail outer [other] by middle, while "),
            ["head flush [other]: 100 ms", "head: 10 ms", "middle: 20 ms"]
        );
    }
}

#[test]
fn no_cause_is_guessed_for_a_waker_that_was_not_profiled() {
    let mut replay = Replay::new();
    let waiter = replay.thread("waiter");
    let (stranger, late) = (replay.thread_since("stranger", None), replay.thread_since("late", Some(170)));
    replay.wait(waiter, "first", 0..100, Some(stranger));
    replay.wait(waiter, "second", 100..200, Some(late));
    assert_eq!(
        starting(&replay.finish(Mode::OffCpu, 200), "waiter "),
        [
            "first [other] by stranger: 100 ms",
            "second [other] by late, while late: 30 ms",
            "second [other] by late: 70 ms"
        ]
    );
}

#[test]
fn a_convoy_keeps_its_time_and_does_not_grow_with_the_square() {
    const THREADS: u64 = 3000;
    let mut replay = Replay::new();
    let mut ahead = replay.thread("member");
    for position in 1..=THREADS {
        let member = replay.thread("member");
        replay.wait(member, "lock", 0..position, Some(std::mem::replace(&mut ahead, member)));
    }
    let profile = outline(Mode::OffCpu).of_one_window(replay.end_window(THREADS), Options::default());
    assert!(profile.samples.len() < 40 * THREADS as usize, "{}", profile.samples.len());
    assert_eq!(profile.samples.iter().map(|sample| sample.weight).sum::<u64>(), THREADS * (THREADS + 1) / 2 * MS);
    let hundredth = profile.samples.iter().filter(|sample| profile[sample.identity].pid == pid_of(Hash(299)).0);
    assert_eq!(hundredth.filter(|sample| sample.cause.is_some() && sample.weight == MS).count(), 100);
}

proptest! {
    #![proptest_config(seeded(20))]

    #[test]
    fn a_long_timeline_is_merged_and_keeps_its_sums(steps in prop::collection::vec((0..2usize, 1..9u64, 1..4u64), 1..3000)) {
        let mut replay = Replay::new();
        let [waiter, worker] = ["waiter", "worker"].map(|name| replay.thread(name));
        let (mut now, mut waited, mut running) = (0, [0; 2], 0);
        for (site, wait, work) in steps {
            replay.wait(worker, ["a", "b"][site], now..now + wait, None);
            (now, running) = (now + wait + work, running + work);
            waited[site] += wait;
            replay.push(Event::Tick(Nanos::from_millis(now)));
        }
        replay.wait(waiter, "join", 0..now, Some(worker));
        let parts = [(" a [other]", waited[0]), (" b [other]", waited[1]), ("", running)];
        let expected: Vec<_> = parts.iter().filter(|it| it.1 > 0).map(|(what, time)| format!("{what}: {time} ms")).collect();
        let lines = replay.finish(Mode::OffCpu, now);
        prop_assert_eq!(starting(&lines, "waiter join [other] by worker, while worker"), expected);
    }
}
