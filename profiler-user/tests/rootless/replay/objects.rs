//! Objects, the lengths of waits, and who had the CPU.

use bprof::profile::analysis::Analysis;
use bprof::profile::{self, ObjectKind};
use bprof::recorder::History;

use super::*;

impl Replay {
    fn wait_on_file(&mut self, position: Position, path: &str, time: Range<u64>) {
        let object = profile::Object { kind: ObjectKind::File, name: path.into(), is_output: false, owner: None };
        let (hash, mut wait) = (self.next_hash(), interval(position, Doing::Blocked(Sleep::default()), time));
        self.push(Event::Object(hash, Box::new(Object { object, place: None })));
        wait.observation.object = Some(hash);
        self.push(Event::Interval(wait));
    }
}

#[test]
fn one_stack_s_flood_of_files_leaves_room_for_another_s_in_any_number_of_windows() {
    let (mut replay, mut history) = (Replay::new(), History::default());
    let app = replay.thread("app");
    for window in 0..5 {
        replay.send_threads_again();
        let (flood, log) = (replay.at(app, "flood"), replay.at(app, "log"));
        for time in 1000 * window..1000 * window + 400 {
            replay.wait_on_file(flood, &format!("/tmp/{time}"), time..time + 1);
        }
        replay.wait_on_file(log, &format!("/log/{window}"), 1000 * window + 500..1000 * window + 507);
        history.add(&replay.end_window(1000 * window + 1000), |_| false);
    }
    let profile = outline(Mode::OffCpu).of_one_window(history.sum().clone(), Options::default());
    let analysis = Analysis::new(&profile, false);
    let awaited = analysis.awaited(&analysis.all());
    let heaviest: Vec<_> = awaited.iter().take(3).map(|it| (&*it.name, it.weight / MS)).collect();
    assert_eq!((heaviest, awaited.len()), (vec![("[others]", 1500), ("/log/0", 7), ("/log/1", 7)], 506));
}

#[test]
fn a_wait_that_windows_cut_has_its_whole_length() {
    let (mut replay, mut history) = (Replay::new(), History::default());
    let app = replay.thread("app");
    (0..198).for_each(|time| replay.wait(app, "site", 2 * time..2 * time + 2, None));
    for (part, is_unfinished) in [(500..1000, true), (1000..1300, false)] {
        replay.send_threads_again();
        let wait = replay.blocked(app, "site", part.clone(), None);
        replay.push(Event::Interval(Interval { began: Nanos::from_millis(500), is_unfinished, ..wait }));
        history.add(&replay.end_window(part.end), |_| false);
    }
    let profile = outline(Mode::OffCpu).of_one_window(history.sum().clone(), Options::default());
    let analysis = Analysis::new(&profile, false);
    let lengths = analysis.lengths(&analysis.all()).unwrap();
    assert_eq!((lengths.max_ns, lengths.percentile_ns(99) / MS), (800 * MS, 2));
}

#[test]
fn a_wait_for_a_cpu_is_explained_by_its_rival_but_stays_the_cause_of_others() {
    let mut replay = Replay::new();
    let [waiter, holder, hog] = ["waiter", "holder", "hog"].map(|name| replay.thread(name));
    [(2, "parse"), (4, "emit"), (6, "emit"), (8, "emit"), (12, "later")]
        .into_iter()
        .for_each(|(time, site)| replay.sample(hog, site, time, 1));
    let mut queued = interval(replay.at(holder, "unlock"), Doing::Runnable, 1..9);
    queued.observation.waker = Some(replay.at(hog, ""));
    replay.push(Event::Interval(queued));
    replay.wait(waiter, "lock", 1..9, Some(holder));
    let lines = replay.finish(Mode::OffCpu, 20);
    assert_eq!(starting(&lines, "holder unlock [runnable] by hog, while hog "), ["emit: 6 ms", "parse: 2 ms"]);
    assert_eq!(starting(&lines, "waiter lock [other] by holder, while "), ["holder unlock [runnable]: 8 ms"]);
}
