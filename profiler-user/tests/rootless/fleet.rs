//! Many windows and many machines as one profile, and a window within a backend's limits.

use bprof::export::{Export, Protocol};
use bprof::formats::{limits, window_name};
use bprof::profile::analysis::{Analysis, ViewOptions};
use bprof::profile::*;
use proptest::prelude::*;

use crate::made::*;
use crate::support::{Lab, has, number, pushed, saved};

const SECOND: u64 = 1000 * MS;
/// 2027-01-31 03:10 in a zone that is an hour ahead of UTC.
const NIGHT_NS: i64 = 1_801_361_400 * SECOND as i64;

/// One second, in which the thread 1 is in one wait at `site`.
fn window(host: &str, second: i64, site: &str) -> Made {
    let mut made = Made::new(Mode::Wall);
    (made.0.start_ns, made.0.timeline.utc_offset_s) = (NIGHT_NS + second * SECOND as i64, 3600);
    let thread = made.thread("app");
    made.0.labels.push([(labels::HOST.into(), host.into())].into());
    made.0.identities[0].labels = Some(LabelsId(0));
    let span = Span {
        end_ns: SECOND,
        weight: SECOND,
        count: 1,
        longest_ns: SECOND,
        began_before: true,
        goes_on: true,
        ..Span::default()
    };
    let spans = made.0.timeline.add([span]);
    let sample = made.add(thread, &format!("main {site}"), blocked(Reason::Disk), SECOND);
    (sample.spans, sample.count) = (spans, 1);
    made
}

fn keep(lab: &Lab, folder: &str, window: &Made) {
    std::fs::create_dir_all(lab.path(folder)).unwrap();
    lab.put(&format!("{folder}/{}", window_name::of(&window.0)), window.saved());
}

fn sum<'a>(parts: impl IntoIterator<Item = &'a Profile>) -> Profile {
    let mut merger = Merger::default();
    parts.into_iter().for_each(|part| merger.add(part).unwrap());
    merger.finish()
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn a_sum_has_each_stack_and_cause_with_the_weights_of_its_parts(parts in prop::collection::vec(any_profile(), 1..4)) {
        let weights = |profiles: &[Profile]| {
            let lines = profiles.iter().flat_map(|profile| {
                let (analysis, view) = (Analysis::new(profile, true), ViewOptions { causes: true, threads: true, ..Default::default() });
                Vec::from_iter(profile.samples.iter().map(|sample| {
                    let mut path = Vec::new();
                    analysis.frames.path(profile, sample, view, &mut path);
                    let names = Vec::from_iter(path.iter().map(|frame| analysis.frames[*frame].name.clone()));
                    ((names, sample.object.map(|object| profile[object].name.clone())), sample.weight)
                }))
            });
            analysis::ranked(lines)
        };
        let saved = limits::unpack(Made(sum(&parts)).saved()).unwrap();
        prop_assert_eq!(weights(&[bprof::formats::pprof::read(&saved, None, None).unwrap()]), weights(&parts));
    }
}

#[test]
fn a_thread_goes_on_only_on_its_machine_without_a_break_and_under_an_id_that_is_not_reused() {
    let mut reused = window("a", 2, "write");
    (reused.0.threads[0].start_ns, reused.0.timeline.spans[0].began_before) = (1, false);
    let windows =
        [window("a", 0, "read"), window("b", 0, "read"), window("a", 1, "read"), reused, window("a", 60, "write")];
    let all = sum(windows.iter().map(|window| &window.0));
    let wait = |it: &Sample| {
        (
            all.labels_of(it.identity)[labels::HOST].as_str(),
            all.spans(it)[0].start_ns / SECOND,
            it.weight / SECOND,
            it.count,
        )
    };
    let mut waits = Vec::from_iter(all.samples.iter().map(wait));
    waits.sort_unstable();
    assert_eq!(waits, [("a", 0, 2, 1), ("a", 2, 1, 1), ("a", 3, 1, 1), ("b", 0, 1, 1)]);
    assert_eq!((all.threads.len(), all.duration_ns), (4, 4 * SECOND));
    let at = |is_at: fn(&Profile, u64) -> bool| Vec::from_iter((0..=8).filter(|half| is_at(&all, half * SECOND / 2)));
    assert_eq!([at(Profile::is_at_start), at(Profile::is_at_end)], [vec![0, 6], vec![2, 6, 8]], "in half seconds");
    assert_eq!(all.clock_at(3 * SECOND), i128::from(NIGHT_NS) + 60 * i128::from(SECOND));
}

#[test]
fn a_mutex_s_owner_is_on_its_waiter_s_machine() {
    let lab = Lab::new();
    // Each machine has the threads 1 and 2, of which one waits for the other.
    let report = |waits: [&[(u32, u32)]; 2]| {
        for (host, waits) in ["a", "b"].into_iter().zip(waits) {
            let mut made = window(host, 0, "read");
            let other = made.thread("other");
            made.0.identities[other.0 as usize].labels = Some(LabelsId(0));
            for &(waiter, owner) in waits {
                let mutex =
                    Object { kind: ObjectKind::Mutex, name: "stock".into(), is_output: false, owner: Some(owner) };
                made.0.objects.push(mutex);
                let object = Some(ObjectId(made.0.objects.len() as u32 - 1));
                let spans = made.0.timeline.add([Span::spread(0..SECOND, SECOND)]);
                let sample = made.add(IdentityId(waiter - 1), "main reserve", blocked(Reason::Lock), SECOND);
                (sample.object, sample.spans) = (object, spans);
            }
            keep(&lab, host, &made);
        }
        lab.script("$0 report a b")
    };
    let screen = report([&[(1, 2)], &[(2, 1)]]);
    assert!(screen.contains("reserve") && !screen.contains("Deadlock"), "{screen}");
    has(&report([&[(1, 2), (2, 1)], &[]]), &["Deadlock: each of a: other/2, a: app/1"]);
}

#[test]
fn a_range_of_a_folder_is_that_of_the_last_night_on_each_machine() {
    let lab = Lab::new();
    for (host, day, second) in ["a", "b"].into_iter().flat_map(|host| (0..40).map(move |it| (host, it / 20, it % 20))) {
        let mut window = window(host, 86_400 * day + second, &format!("{host}_{day}_{}", second / 5));
        window.0.timeline.spans[0].began_before = second % 5 != 0;
        keep(&lab, &format!("fleet/{host}"), &window);
    }
    lab.sh("cp -r fleet/a fleet/copy; : >fleet/b/bprof-20270201T021006.500Z-1000ms-wall.pb.gz");
    lab.script("$0 report fleet/a -o fleet/saved.pb.gz");
    let part = lab.record(&["report", "fleet", "--from", "03:10:05", "--to", "3:10:10"]);
    assert_eq!(
        [part.folded.under(&["a_1_1"]), part.folded.under(&["b_1_1"]), part.folded.total()],
        [5_000_000, 5_000_000, 10_000_000]
    );
    has(
        &part.screen(),
        &[
            "on 2 machines",
            "from 2027-02-01 03:10:05.000",
            "Left out as unreadable: 1 file",
            "of the agent: 1 file",
            "b: app/1",
        ],
    );

    let whole = lab.record(&["report", "fleet/a", "fleet/b", "--label", "host_name=b", "-o", "sum.pb.gz"]);
    assert_eq!((number(&whole.json["duration_us"]), whole.folded.under(&["b_.*"])), (40_000_000, whole.folded.total()));
    has(&whole.screen(), &["app on b,", "40.0 s with 1 break"]);
    assert_eq!(whole.rows("threads").count(), 2, "before the break and after it");
    keep(&lab, "between", &window("c", 500, "read"));
    has(&lab.refusal("$0 report sum.pb.gz between", 1), &["has a break"]);
    for source in ["sum.pb.gz", "fleet/b"] {
        assert_eq!(lab.record(&["report", source, "--from", "03:10:15"]).folded.under(&["b_1_3"]), 5_000_000);
        assert_eq!(lab.record(&["report", source, "--from", "-22"]).folded.total(), 22_000_000);
        assert_eq!(lab.record(&["report", source, "--from", "25", "--to", "27"]).folded.under(&["b_1_1"]), 2_000_000);
        assert_eq!(lab.record(&["report", source, "--to", "2027-01-31T03:10:03"]).folded.under(&["b_0_0"]), 3_000_000);
    }
    let change = lab.script("$0 diff fleet/a --old-time 2027-01-31T03:10..2027-01-31T03:10:05 --new-time -5..");
    has(&change, &["5.0 s 0 ns vanished a_0_0", "0 ns 5.0 s appeared a_1_3"]);
    has(
        &lab.refusal("$0 report fleet --from 12:00 --to 12:05", 2),
        &["nothing was recorded", "to 2027-02-01 03:10:00.000"],
    );
    has(&lab.refusal("$0 report fleet --label host.name=c", 2), &["There are: a, b"]);
    has(&lab.refusal("mkdir none; $0 report none", 1), &["has no .pb.gz"]);
}

#[test]
fn saved_profiles_of_one_kind_add_up_and_others_are_refused() {
    let lab = Lab::new();
    let calls =
        bprof::formats::pprof::read(&limits::unpack(std::fs::read(saved("syscalls")).unwrap()).unwrap(), None, None)
            .unwrap();
    let twice = sum([&calls, &calls]);
    for (one, two) in
        calls.syscalls.iter().map(|one| (one, twice.syscalls.iter().find(|it| it.name == one.name).unwrap()))
    {
        assert_eq!(
            (two.calls, two.errors(), two.total_ns, two.max_ns),
            (2 * one.calls, 2 * one.errors(), 2 * one.total_ns, one.max_ns)
        );
    }
    lab.sh("printf 'a;b 2\na 1\n' >1.folded; printf 'a;b 5\n' >2.folded");
    assert_eq!(lab.script("$0 report 1.folded 2.folded --format folded"), "a 1\na;b 7\n");
    has(&lab.refusal(&format!("$0 report {} {}", saved("wall"), saved("oncpu")), 1), &["of one kind"]);
}

#[test]
fn each_request_is_within_pyroscope_s_limits_and_keeps_all_the_weight() {
    let mut made = window("a", 0, "read");
    let (thread, running) = (IdentityId(0), State::Running);
    made.add(thread, &format!("main {}leaf", "recurse ".repeat(1500)), running, 7 * SECOND);
    let frames = Vec::from_iter((0..200).map(|name| made.trace(&format!("f{name}_{}", "x".repeat(500))).stack));
    let frames = Vec::from_iter(frames.iter().map(|stack| made.0.stacks.split(*stack).unwrap().1));
    for number in 0..40_000 {
        let stack = made.0.stacks.extend(StackId::EMPTY, [frames[number / 200], frames[number % 200]]);
        made.0.samples.push(Sample::new(thread, Trace { stack, truncation: None }, running, 1000 + number as u64, 1));
    }
    let (lab, analysis) = (Lab::new(), Analysis::new(&made.0, true));
    let requests = Protocol::Pyroscope.requests(&Export::new(&analysis)).unwrap();
    assert!(requests.len() > 1);
    for series in requests.iter().map(|request| pushed(request)) {
        let unpacked: usize = series.iter().map(|(_, pprof)| limits::unpack(pprof.clone()).unwrap().len()).sum();
        assert!(unpacked <= 1 << 20, "{unpacked}");
    }
    let (_, wall) =
        requests.iter().flat_map(|request| pushed(request)).find(|(labels, _)| labels["__name__"] == "wall").unwrap();
    let (_, stacks) = lab.read_with_pprof(&wall);
    assert!((10_000..=16_000).contains(&stacks.0.len()) && stacks.0.iter().all(|(frames, _)| frames.len() <= 1000));
    assert_eq!(stacks.total(), made.0.samples.iter().map(|sample| sample.weight).sum::<u64>());
    assert_eq!(stacks.under(&["app", "main", "recurse", r"\[frames left out\]", "recurse", "leaf"]), 7 * SECOND);
    assert!(stacks.under(&[r"\[smaller stacks\]"]) > 0 && stacks.under(&["f0_.*", "f0_.*"]) == 0);
}
