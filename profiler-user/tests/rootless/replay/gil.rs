//! The sleeps of a wait for the GIL are one wait, and are laid to its holder.

use bprof::profile::analysis::{Analysis, Filter};

use super::*;

impl Replay {
    /// Of 5 ms each. The last ends the wait.
    fn sleeps_for_gil(&mut self, thread: Hash, began: u64, sleeps: u64) {
        let holder = pid_of(thread).0.into();
        let position = self.at(thread, "take");
        for number in 0..sleeps {
            let start = began + number * 5;
            let mut sleep = interval(position, Doing::Blocked(Sleep::default()), start..start + 5);
            (sleep.began, sleep.is_unfinished) = (Nanos::from_millis(began), number + 1 < sleeps);
            sleep.observation.gil = Some(holder);
            self.push(Event::Interval(sleep));
        }
    }

    /// A second thread in the process of `waiter`, with the thread pointer that `sleeps_for_gil` names.
    fn holder_beside(&mut self, waiter: Hash) -> Hash {
        let (hash, thread) = (self.next_hash(), self.threads[0].1);
        let thread = Thread { serial: ThreadSerial(hash.0), tid: Tid(7), thread_name: Comm::new(b"holder"), ..thread };
        self.push(Event::Thread(hash, thread, pid_of(waiter).0.into()));
        hash
    }
}

#[test]
fn time_outs_are_one_wait_whose_cause_is_a_sleep_of_the_holder_that_ends_later() {
    let mut replay = Replay::new();
    let waiter = replay.thread("waiter");
    let holder = replay.holder_beside(waiter);
    replay.sleeps_for_gil(waiter, 100, 60);
    replay.wait(holder, "query", 50..399, None);
    let profile = outline(Mode::OffCpu).of_one_window(replay.end_window(500), Options::default());
    assert_eq!(
        starting(&lines(&profile), "waiter take [gil] by holder, while "),
        ["holder query [other]: 299 ms", "holder: 1 ms"]
    );
    let analysis = Analysis::new(&profile, true);
    let sleeps: Vec<&Sample> = profile.samples.iter().filter(|sample| sample.state.is_for_gil()).collect();
    assert_eq!(sleeps.iter().map(|sample| sample.count).sum::<u64>(), 1);
    assert_eq!(analysis.lengths(&sleeps).unwrap().max_ns, 300 * MS);
}

#[test]
fn a_holder_that_never_wakes_is_the_cause_too() {
    let mut replay = Replay::new();
    let waiter = replay.thread("waiter");
    let holder = replay.holder_beside(waiter);
    replay.sleeps_for_gil(waiter, 100, 1);
    let mut sleep = replay.blocked(waiter, "take", 200..400, None);
    (sleep.is_unfinished, sleep.observation.gil) = (true, Some(pid_of(waiter).0.into()));
    let stuck =
        Interval { is_unfinished: true, is_on_timeline: false, ..replay.blocked(holder, "stuck", 150..400, None) };
    [sleep, stuck].into_iter().for_each(|wait| replay.push(Event::Interval(wait)));
    assert_eq!(
        starting(&replay.finish(Mode::OffCpu, 400), "waiter take [gil] by holder, while "),
        ["holder stuck [other]: 200 ms", "holder: 5 ms"]
    );
}

#[test]
fn a_wait_that_something_else_interrupts_is_still_laid_to_the_holder_s_sleep() {
    let mut replay = Replay::new();
    let waiter = replay.thread("waiter");
    let (holder, follower) = (replay.holder_beside(waiter), replay.thread("follower"));
    replay.sleeps_for_gil(waiter, 100, 30);
    replay.wait(waiter, "fault", 250..251, None);
    replay.push(Event::Tick(Nanos::from_millis(350)));
    replay.wait(holder, "query", 50..399, None);
    replay.wait(follower, "lock", 100..400, Some(waiter));
    let lines = replay.finish(Mode::OffCpu, 500);
    assert_eq!(starting(&lines, "waiter take [gil] by holder, while "), ["holder query [other]: 150 ms"]);
    assert_eq!(starting(&lines, "follower lock [other] by waiter, while holder"), [" query [other]: 150 ms"]);
}

#[test]
fn in_a_range_a_wait_has_its_own_length_and_not_that_of_a_sleep() {
    let mut replay = Replay::new();
    let waiter = replay.thread("waiter");
    replay.holder_beside(waiter);
    [100, 500, 900].into_iter().for_each(|began| replay.sleeps_for_gil(waiter, began, 60));
    let profile = outline(Mode::OffCpu).of_one_window(replay.end_window(1300), Options::default());
    let part = Filter { time: Some(450 * MS..850 * MS), ..Filter::default() }.apply(&profile, Default::default());
    let analysis = part.analyse(true);
    let lengths = analysis.lengths(&analysis.all()).unwrap();
    assert_eq!((lengths.count(), lengths.max_ns), (1, 300 * MS));
}
