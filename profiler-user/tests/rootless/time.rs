//! Stalls, parts and parallelism, on profiles whose every moment is known.

use std::ops::Range;

use bprof::profile::analysis::{Analysis, Filter, StallRule, ViewOptions};
use bprof::profile::*;
use proptest::prelude::*;
use serde_json::json;

use crate::made::*;
use crate::support::{Lab, has, saved};

const US: u64 = 1000;
const POLL: &str = "main next_event c:epoll_wait";

impl Made {
    /// A thread's waits at one stack, or its CPU samples there, one in each millisecond. Times are in microseconds.
    fn at(
        &mut self,
        thread: IdentityId,
        frames: &str,
        state: State,
        times: impl IntoIterator<Item = Range<u64>>,
    ) -> &mut Sample {
        let (mut spans, mut lengths) = (Vec::new(), Lengths::default());
        for Range { start, end } in times.into_iter().map(|time| time.start * US..time.end * US) {
            let span = Span { start_ns: start, end_ns: end, weight: end - start, count: 1, ..Span::default() };
            if state == State::Running {
                let sample = |time: u64| Span { start_ns: time, end_ns: time, weight: MS.min(end - time), ..span };
                spans.extend((start..end).step_by(MS as usize).map(sample));
            } else {
                spans.push(Span { longest_ns: end - start, ..span });
                lengths.add(end - start, 1);
            }
        }
        let (weight, count) = (spans.iter().map(|span| span.weight).sum(), spans.len() as u64);
        if state == State::Running {
            let times = &mut self.0.threads[thread.0 as usize];
            (times.running_ns, times.blocked_ns) = (times.running_ns + weight, times.blocked_ns - weight);
        }
        let id = (state != State::Running).then_some(LengthsId(self.0.lengths.len() as u32));
        self.0.lengths.extend(id.map(|_| lengths));
        let spans = self.0.timeline.add(spans);
        let sample = self.add(thread, frames, state, weight);
        (sample.count, sample.spans, sample.lengths) = (count, spans, id);
        sample
    }

    /// Waits for a client's next request.
    fn at_home(&mut self, thread: IdentityId, times: impl IntoIterator<Item = Range<u64>>) {
        let client = self.object(ObjectKind::Client, "10.0.0.1:80");
        let wait = self.at(thread, POLL, blocked(Reason::Poll), times);
        (wait.object, wait.waker) = (client, waker(WakerKind::NotProfiled, None));
    }
}

/// The part `within` each 10 ms of these milliseconds.
fn each_turn(milliseconds: &[Range<u64>], within: Range<u64>) -> Vec<Range<u64>> {
    let starts = milliseconds.iter().flat_map(|time| time.clone().step_by(10));
    starts.map(|start| start * 1000 + within.start..start * 1000 + within.end).collect()
}

/// Each turn waits 1 ms for a lock while its holder tidies. From 500 to 700 ms, one waits while that recounts.
pub fn held_up_server() -> Made {
    let mut made = Made::new(Mode::Wall);
    made.0.start_ns = 1000 * MS as i64;
    let (server, holder, usual) = (made.thread("server"), made.thread("holder"), [0..500, 700..1000]);
    made.at_home(server, each_turn(&usual[..1], 3000..10_000).into_iter().chain(each_turn(&usual[1..], 0..7000)));
    let busy = |within: Range<u64>| {
        let later = within.start + 7000..within.end + 7000;
        [each_turn(&usual[..1], within), each_turn(&usual[1..], later)]
    };
    made.at(server, "main serve", State::Running, busy(1000..3000).concat());
    let [before, after] = busy(0..1000);
    let waits = before.into_iter().chain(std::iter::once(500_000..700_000)).chain(after);
    let wait = made.at(server, "main serve reserve c:pthread_mutex_lock", blocked(Reason::Lock), waits);
    wait.waker = waker(WakerKind::Profiled, Some(holder));
    let wait = made.0.samples.pop().unwrap();
    for (frames, weight, count) in [("main tidy", 80 * MS, 23), ("main recount", 200 * MS, 58)] {
        let cause = Some(Cause { identity: holder, trace: made.trace(frames), state: State::Running });
        made.0.samples.push(Sample { cause, weight, count, ..wait });
    }
    made.at(holder, "main tidy", State::Running, [0..500_000, 700_000..1_000_000]);
    made.at(holder, "main recount", State::Running, std::iter::once(500_000..700_000));
    made
}

/// Each as its start and its length in milliseconds, and its site.
fn stalls(made: &Made) -> Vec<(u64, u64, String)> {
    let stall = |it: &serde_json::Value| {
        let [start, length] = ["start_us", "duration_us"].map(|key| (it[key].as_u64().unwrap() + 500) / 1000);
        (start, length, it["site"].as_str().unwrap().to_owned())
    };
    json_value(&made.0)["stalls"].as_array().unwrap().iter().map(stall).collect()
}

#[test]
fn a_stall_has_the_cause_of_its_own_wait() {
    let (lab, made) = (Lab::new(), held_up_server());
    assert_eq!(stalls(&made), [(500, 200, "reserve".into())]);
    let stall = &json_value(&made.0)["stalls"][0];
    assert_eq!(stall["causes"], json!([{"site": "recount", "reason": "running", "total_us": 200_000}]));
    assert_eq!([&stall["state"], &stall["thread"]], ["blocked", "server"]);
    lab.put("p.pb.gz", made.saved());
    let line = "+0.50 s (00:00:01.500) 200 ms server/1 reserve [lock] while holder/2 was running in recount";
    has(&lab.script("$0 report p.pb.gz"), &["Longest stalls", line]);
    // A part is too short to show what is usual, and still has the stall.
    has(
        &lab.script("$0 report p.pb.gz --from 0.45 --to 0.72 -o part.pb.gz; $0 report part.pb.gz"),
        &["+0.05 s (00:00:01.500) 200 ms"],
    );
    assert!(!lab.script("$0 report p.pb.gz --exclude reserve").contains("stalls"));
}

#[test]
fn a_loop_that_never_sleeps_stalls_below_one_call() {
    let mut made = Made::new(Mode::Wall);
    let (thread, usual) = (made.thread("loop"), [0..600, 850..1000]);
    made.at(thread, "main run_loop read_request", State::Running, each_turn(&usual, 0..2000));
    made.at(thread, "main run_loop handle render", State::Running, each_turn(&usual, 2000..10_000));
    made.at(thread, "main run_loop rebuild sort", State::Running, std::iter::once(600_000..700_000));
    made.at(thread, "main run_loop rebuild merge", State::Running, std::iter::once(700_000..850_000));
    assert_eq!(stalls(&made), [(600, 250, "rebuild".into())]);
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn a_stall_is_found_however_seldom_a_busy_loop_is_seen_at_home(
        turns in prop::collection::btree_set(0..60usize, 1..30),
        sleeps in 0..5usize,
    ) {
        let mut made = Made::new(Mode::Wall);
        made.0.is_whole_run = true;
        let (thread, usual) = (made.thread("loop"), [100..500, 700..900]);
        let mut polls = Vec::from_iter(turns.iter().map(|turn| each_turn(&usual, 0..1000).remove(*turn)));
        made.at(thread, "main load", State::Running, std::iter::once(0..100_000));
        made.at_home(thread, polls.split_off(polls.len().saturating_sub(sleeps)));
        made.at(thread, POLL, State::Running, polls);
        made.at(thread, "main read_request", State::Running, each_turn(&usual, 1000..3000));
        made.at(thread, "main serve", State::Running, each_turn(&usual, 3000..10_000));
        made.at(thread, "main rebuild", State::Running, std::iter::once(500_000..700_000));
        made.at(thread, "main save", State::Running, std::iter::once(900_000..1_000_000));
        let found = stalls(&made);
        prop_assert!(matches!(&found[..], [(490..=500, 200..=220, site)] if site == "rebuild"), "{found:?}");
    }
}

/// For 20 s, each thread works for that much of each 2 ms, and rests. In the last 5 s, a storm leaves the rests whose lot is 0.
/// The first thread's turn takes a second at each of those times.
fn pool_in_a_storm(mode: Mode, work_us: u64, lots: &[Vec<u8>], stalls_ms: &[u64]) -> Made {
    let mut made = Made::new(mode);
    made.0.duration_ns = 20_000 * MS;
    for (index, lots) in lots.iter().enumerate() {
        let thread = made.thread("worker");
        let stalls = Vec::from_iter(stalls_ms.iter().filter(|_| index == 0).map(|start| *start..start + 1000));
        let is_kept = |start: &u64| start.checked_sub(15_000).is_none_or(|late| lots[late as usize / 2] == 0);
        let turns = (0..20_000).step_by(2).filter(|time| !stalls.iter().any(|it| it.contains(time)));
        let in_storm = turns.clone().filter(|start| *start >= 15_000).count() as u64;
        let first = made.0.timeline.spans.len();
        made.at_home(thread, turns.filter(is_kept).map(|start| start * 1000 + work_us..start * 1000 + 2000));
        let (rest, spans) = (made.0.samples.last_mut().unwrap(), &mut made.0.timeline.spans[first..]);
        let kept = Vec::from_iter(spans.iter_mut().filter(|span| span.start_ns >= 15_000 * MS));
        let alike = vec![1; kept.len()];
        for (span, count) in kept.into_iter().zip(apportion(in_storm, &alike)) {
            (span.is_sampled, span.weight, span.count) = (true, span.weight * count, count);
        }
        (rest.weight, rest.count) = spans.iter().fold((0, 0), |sum, it| (sum.0 + it.weight, sum.1 + it.count));
        let rested = rest.weight;
        // A stall in the calm runs, and one in the storm waits.
        let waits = stalls.iter().filter(|time| time.start >= 15_000).map(|time| time.start * 1000..time.end * 1000);
        let blocked_ns = rested + made.at(thread, "main save c:fsync", blocked(Reason::Disk), waits).weight;
        let times = &mut made.0.threads[index];
        (times.running_ns, times.blocked_ns) = (made.0.duration_ns - blocked_ns, blocked_ns);
    }
    made
}

proptest! {
    #![proptest_config(seeded(12))]

    #[test]
    fn rests_that_a_storm_hides_are_no_stall_and_no_work(
        lots in prop::collection::vec(prop::collection::vec(0..16u8, 2500), 3..6).no_shrink(),
        work_us in prop::sample::select(vec![20, 200, 1000, 1900]),
    ) {
        prop_assert_eq!(stalls(&pool_in_a_storm(Mode::OffCpu, work_us, &lots, &[])), []);
        let mut found = stalls(&pool_in_a_storm(Mode::OffCpu, work_us, &lots, &[3000, 17_000]));
        found.sort();
        prop_assert!(matches!(found[..], [(3000, 1000..=1002, _), (16_700..=17_000, 1000..=1300, _)]), "{found:?}");

        for mode in [Mode::OffCpu, Mode::Wall] {
            let made = pool_in_a_storm(mode, work_us, &lots, &[]);
            let filter = Filter { time: Some(16_000 * MS..16_100 * MS), ..Filter::default() };
            let part = filter.apply(&made.0, ViewOptions::default()).profile;
            let threads = Vec::from_iter(part.threads.iter().map(|it| (it.elapsed_ns(), it.running_ns)));
            let is_right = |(elapsed, running): &(u64, u64)| *elapsed == 100 * MS && running.abs_diff(50 * work_us * US) < MS;
            prop_assert!(threads.len() == lots.len() && threads.iter().all(is_right), "{mode:?} {threads:?}");
        }
    }
}

#[test]
fn a_sleep_stays_a_home_when_its_callers_are_compiled() {
    let mut made = Made::new(Mode::Wall);
    made.0.is_whole_run = true;
    let thread = made.thread("worker");
    made.at_home(thread, std::iter::once(0..1000));
    for (tier, time) in [(1, 10..300), (2, 300..500), (3, 700..1000)] {
        let sleeps = each_turn(&[time], 9000..10_000);
        let sleep = made.at(thread, &format!("main work pace@{tier} c:nanosleep"), blocked(Reason::Sleep), sleeps);
        sleep.waker = waker(WakerKind::Timer, None);
    }
    made.at(thread, "main work render", State::Running, each_turn(&[10..500, 700..1000], 0..9000));
    made.at(thread, "main work rebuild", State::Running, std::iter::once(500_000..700_000));
    assert_eq!(stalls(&made), [(500, 209, "rebuild".into())]);
}

#[test]
fn one_request_may_loop_over_functions_of_its_own() {
    let mut made = Made::new(Mode::Wall);
    let (thread, usual, slow) = (made.thread("server"), [0..400, 700..1000], std::slice::from_ref(&(400..700)));
    made.at_home(thread, each_turn(&usual, 1000..10_000));
    made.at(thread, "main answer", State::Running, each_turn(&usual, 0..1000));
    made.at(thread, "main decode_row", State::Running, each_turn(slow, 0..7000));
    made.at(thread, "main store_row", State::Running, each_turn(slow, 7000..10_000));
    assert_eq!(stalls(&made), [(400, 301, "decode_row".into())]);
}

#[test]
fn the_waits_of_a_start_or_of_a_launcher_are_no_home() {
    for launcher in ["app", "bash"] {
        let mut made = Made::new(Mode::Wall);
        made.0.is_whole_run = true;
        let (thread, usual) = (made.thread("app"), [100..600, 800..1000]);
        made.0.identities.push(ThreadIdentity { process_name: launcher.into(), ..made.0.identities[0].clone() });
        let waits = each_turn(std::slice::from_ref(&(0..100)), 100..10_000);
        let child = made.at(IdentityId(1), "main launch c:waitpid", blocked(Reason::Child), waits);
        child.waker = waker(WakerKind::Profiled, Some(thread));
        let pace = made.at(thread, "main pace c:nanosleep", blocked(Reason::Sleep), each_turn(&usual, 0..9000));
        pace.waker = waker(WakerKind::Timer, None);
        made.at(thread, "main render", State::Running, std::iter::once(600_000..800_000));
        assert_eq!(stalls(&made), [(599, 201, "render".into())], "{launcher}");
    }
}

#[test]
fn a_length_that_the_user_gave_needs_no_usual_turn() {
    let mut made = Made::new(Mode::Wall);
    let thread = made.thread("server");
    (made.0.duration_ns, made.0.threads[0].blocked_ns) = (6000 * MS, 6000 * MS);
    made.at_home(thread, [0..5_000_000, 5_300_000..6_000_000]);
    made.at(thread, "main serve", State::Running, std::iter::once(5_000_000..5_300_000));
    let found = |length: u64| Analysis::new(&made.0, false).find_stalls(StallRule::at_least(length * MS)).len();
    assert_eq!([found(200), found(400)], [1, 0]);
}

#[test]
fn steady_work_has_no_stalls() {
    let mut job = Made::new(Mode::Wall);
    let thread = job.thread("job");
    job.at(thread, "main parse", State::Running, std::iter::once(0..100_000));
    job.at(thread, "main emit", State::Running, std::iter::once(100_000..1_000_000));
    assert_eq!(stalls(&job), []);

    // Each request takes 90 ms.
    let mut slow = Made::new(Mode::Wall);
    let (thread, turns) = (slow.thread("server"), (0..10).map(|turn| turn * 100_000));
    slow.at_home(thread, turns.clone().map(|start| start..start + 10_000));
    slow.at(thread, "main serve", State::Running, turns.map(|start| start + 10_000..start + 100_000));
    assert_eq!(stalls(&slow), []);

    // For 400 ms it has so many requests that it never sleeps.
    let mut loaded = Made::new(Mode::Wall);
    let (thread, quiet, all) = (loaded.thread("server"), [0..300, 700..1000], std::slice::from_ref(&(0..1000)));
    loaded.at_home(thread, each_turn(&quiet, 2000..10_000));
    loaded.at(thread, "main read_request", State::Running, each_turn(all, 0..2000));
    loaded.at(thread, "main serve", State::Running, each_turn(std::slice::from_ref(&(300..700)), 2000..10_000));
    assert_eq!(stalls(&loaded), []);

    // It sleeps only once, and for long.
    let mut rested = Made::new(Mode::Wall);
    let (thread, busy) = (rested.thread("server"), [0..400, 700..1000]);
    rested.at_home(thread, std::iter::once(400_000..700_000));
    rested.at(thread, "main read_request", State::Running, each_turn(&busy, 0..2000));
    rested.at(thread, "main serve", State::Running, each_turn(&busy, 2000..10_000));
    assert_eq!(stalls(&rested), []);
}

#[test]
fn without_cpu_samples_a_loop_that_is_left_alone_is_not_stalled() {
    let mut made = Made::new(Mode::OffCpu);
    let (thread, disturbed) = (made.thread("server"), std::slice::from_ref(&(10..310)));
    made.at_home(thread, std::iter::once(0..5000));
    made.at(thread, "main read_request", State::Runnable, each_turn(disturbed, 0..1000));
    made.at(thread, "main serve", State::Runnable, each_turn(disturbed, 5000..6000));
    assert_eq!(stalls(&made), []);
}

#[test]
fn a_thread_that_never_comes_home_again_is_stalled_to_the_end() {
    let mut made = Made::new(Mode::OffCpu);
    let thread = made.thread("server");
    made.at_home(thread, each_turn(std::slice::from_ref(&(0..300)), 1000..10_000));
    made.at(thread, "main serve save c:fsync", blocked(Reason::Disk), std::iter::once(300_000..1_000_000));
    assert_eq!(stalls(&made), [(300, 700, "save".into())]);
}

#[test]
fn the_serial_phase_of_a_build_is_named() {
    let (lab, mut made) = (Lab::new(), Made::new(Mode::Wall));
    made.0.is_whole_run = true;
    for (name, frames, time) in [
        ("cc1", "main compile", 0..400_000),
        ("cc1", "main compile", 0..400_000),
        ("ld", "main link", 400_000..1_000_000),
    ] {
        let thread = made.thread(name);
        made.0.identities[thread.0 as usize].process_name = name.into();
        made.at(thread, frames, State::Running, [time]);
    }
    lab.put("p.pb.gz", made.saved());
    let strip = format!("│{}{}│ mean 1.4, peak 2.0", "█".repeat(16), "▄".repeat(24));
    has(&lab.script("$0 report p.pb.gz"), &[&strip, "Ran alone for 600 ms (60%): ld in link 600 ms from +0.40 s"]);
    assert!(!lab.script("$0 report p.pb.gz --exclude compile").contains("alone"));
}

#[test]
fn a_range_and_lengths_pick_from_a_saved_profile() {
    let lab = Lab::new();
    lab.put("p.pb.gz", held_up_server().saved());
    let part = |options: &str| {
        lab.record(&[&["report", "p.pb.gz", "--causes"][..], &options.split(' ').collect::<Vec<_>>()].concat())
    };
    let causes = |options: &str| ["tidy", "recount"].map(|cause| part(options).folded.under(&["reserve", cause]));
    assert_eq!(causes("--to 0.6"), [50_000, 100_000]);
    assert_eq!(causes("--from 600ms"), [30_000, 100_000]);
    assert_eq!(causes("--from 00:00:01.55 --to 1970-01-01T00:00:01.6Z"), [0, 50_000]);
    assert_eq!(causes("--min 100ms"), [0, 200_000]);
    assert_eq!(causes("--max 100ms --to 0.1"), [10_000, 0]);
    assert_eq!(causes("--state runnable"), [0, 0]);
    let first = part("--to 0.5");
    assert_eq!(
        [&first.wait("reserve")["waits"], &first.wait("reserve")["max_us"], &first.json["duration_us"]],
        [50, 1000, 500_000]
    );
    assert_eq!(
        [&first.row("threads", "server")["running_us"], &first.row("threads", "server")["blocked_us"]],
        [100_000, 400_000]
    );
    assert_eq!(first.wait("next_event")["idle"], true);
    // Version 3 has the lengths of waits, though not their times.
    let waits = |options: &[&str]| {
        lab.record(&[&["report", &saved("version-3")], options].concat())
            .folded
            .under(&[r"\[(lock|sleep|disk|poll|network|pipe)\]"])
    };
    crate::support::near("both kinds", waits(&["--min", "5ms"]) + waits(&["--max", "4999us"]), waits(&[]), 0.001);

    for (arguments, message) in [
        ("p.pb.gz --from 2".to_owned(), "outside the recording, which runs from +0.00 s (00:00:01.000) to +1.00 s"),
        ("p.pb.gz --from 0.5 --to 0.4".into(), "--from is not before --to"),
        ("p.pb.gz --from noon".into(), "a time looks like"),
        (format!("{} --to 1", saved("wall")), "need a time axis"),
        (format!("{} --min 1ms", saved("wall")), "record it anew"),
        (format!("{} --state blocked", saved("oncpu")), "this profile has none"),
    ] {
        has(&lab.script(&format!("$0 report {arguments} 2>&1 || echo status $?")), &[message, "status 2"]);
    }
}

proptest! {
    #![proptest_config(seeded(30))]

    #[test]
    fn the_parts_add_up_to_the_whole(mut cuts in prop::collection::vec(1..u64::from(u32::MAX), 1..4)) {
        let whole = load_saved("version-6");
        cuts.iter_mut().for_each(|cut| *cut %= whole.duration_ns);
        cuts.extend([0, whole.duration_ns]);
        cuts.sort_unstable();
        let mut sums = std::collections::BTreeMap::<_, i64>::new();
        let mut add = |profile: &Profile, sign: i64| {
            for sample in &profile.samples {
                *sums.entry((sample.identity, sample.trace.stack)).or_default() += sign * sample.weight as i64;
            }
        };
        add(&whole, -1);
        for pair in cuts.windows(2) {
            add(&Filter { time: Some(pair[0]..pair[1]), ..Filter::default() }.apply(&whole, ViewOptions::default()).profile, 1);
        }
        prop_assert!(sums.len() > 10 && sums.values().all(|sum| *sum == 0));
    }
}

#[test]
fn no_cause_has_more_in_a_part_than_in_the_whole() {
    // The cause that was seen early has little weight.
    let mut made = held_up_server();
    let early = made.0.samples.iter().position(|sample| sample.cause.is_some()).unwrap();
    (made.0.samples[early].weight, made.0.samples[early + 1].weight) = (10 * MS, 270 * MS);
    let causes = |time: Range<u64>| {
        let part = Filter { time: Some(time), ..Filter::default() }.apply(&made.0, ViewOptions::default());
        part.profile
            .samples
            .iter()
            .filter(|it| it.cause.is_some())
            .map(|it| (it.weight + MS / 2) / MS)
            .collect::<Vec<_>>()
    };
    assert_eq!([causes(0..400 * MS), causes(400 * MS..1000 * MS)], [[10, 30], [0, 240]]);
}

#[test]
fn a_time_axis_that_would_take_all_memory_is_refused() {
    let mut shared = held_up_server();
    let first = shared.0.samples[0].spans;
    shared.0.samples.iter_mut().for_each(|sample| sample.spans = first);
    let mut stalled = held_up_server();
    stalled.0.timeline.stalls = Some(vec![Stall { identity: IdentityId(0), start_ns: 0, end_ns: MS }; 1001]);
    for made in [shared, stalled] {
        let bytes = bprof::formats::limits::unpack(made.saved()).unwrap();
        has(&bprof::formats::pprof::read(&bytes, None, None).unwrap_err().to_string(), &["its time axis does not fit"]);
    }
}

fn load_saved(name: &str) -> Profile {
    let bytes = bprof::formats::limits::unpack(std::fs::read(saved(name)).unwrap()).unwrap();
    bprof::formats::pprof::read(&bytes, None, None).unwrap()
}
