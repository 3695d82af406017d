//! Which waits are for work, in shapes that real servers have. No name here means anything to bprof but the libraries'.

use bprof::profile::analysis::{Analysis, Filter};
use bprof::profile::*;

use crate::formats::load;
use crate::made::*;

const PARKS: &str = "c:pthread_cond_wait";

/// Each wait takes 100 ms. Those without a waker never end.
struct Server(Made);

impl Server {
    fn new() -> Self {
        Self(Made::new(Mode::Wall))
    }

    fn process(&mut self, pid: u32) -> IdentityId {
        let identity = self.0.thread("app");
        let thread = &mut self.0.0.identities[identity.0 as usize];
        (thread.pid, thread.tid) = (pid, pid);
        identity
    }

    fn wait(&mut self, thread: IdentityId, frames: &str, by: Option<WakerKind>, on: Option<ObjectKind>) -> &mut Sample {
        let reason = match frames.rsplit(' ').next() {
            Some("c:nanosleep") => Reason::Sleep,
            Some("c:poll") => Reason::Poll,
            _ => Reason::Lock,
        };
        let object = on.and_then(|kind| self.0.object(kind, "it"));
        let wait = self.0.add(thread, frames, blocked(reason), 100 * MS);
        (wait.waker, wait.object, wait.count) =
            (by.and_then(|kind| waker(kind, None)), object, if by.is_some() { 10 } else { 1 });
        wait
    }

    /// In the order of the waits.
    fn idle(&self) -> Vec<bool> {
        let analysis = Analysis::new(&self.0.0, false);
        self.0.0.samples.iter().filter(|it| it.state != State::Running).map(|it| analysis.is_idle(it)).collect()
    }
}

#[test]
fn a_thread_that_never_woke_is_judged_by_its_siblings_and_not_by_strangers() {
    let mut server = Server::new();
    let [_, parked, hung, helper] = ["main", "a", "b", "c"].map(|name| server.0.thread(name));
    server.wait(parked, &format!("spawn aa@1 bb {PARKS}"), None, None);
    server.wait(hung, &format!("spawn aa@2 cc dd {PARKS}"), None, None);
    server.wait(helper, &format!("spawn ee ff gg hh {PARKS}"), None, None);
    assert_eq!(server.idle(), [true, false, true]);
}

#[test]
fn a_helper_that_waits_once_with_a_time_out_and_once_without_is_home_in_both() {
    for (second, kind, is_idle) in [
        ("0x7f2c", ObjectKind::Condition, true),
        ("0x7f28", ObjectKind::Mutex, true),
        ("0x7f30", ObjectKind::Condition, false),
    ] {
        let mut server = Server::new();
        let [_, helper] = ["main", "a"].map(|name| server.0.thread(name));
        let (first, second) = (server.0.object(ObjectKind::Condition, "0x7f28"), server.0.object(kind, second));
        let timed = server.wait(helper, "spawn aa@1 c:pthread_cond_timedwait", Some(WakerKind::NotProfiled), None);
        (timed.object, timed.count) = (first, 1);
        server.wait(helper, &format!("spawn aa@2 {PARKS}"), None, None).object = second;
        assert_eq!(server.idle(), [is_idle, true]);
    }
}

#[test]
fn a_helper_that_naps_or_hibernates_in_one_routine_is_home_in_both() {
    for (first_ends_by, second, on, is_idle) in [
        (WakerKind::Timer, "bb", ObjectKind::Event, true),
        (WakerKind::Timer, "bb", ObjectKind::Pipe, false),
        (WakerKind::Timer, "cc", ObjectKind::Event, false),
        (WakerKind::Profiled, "bb", ObjectKind::Event, false),
    ] {
        let mut server = Server::new();
        let [_, helper] = ["main", "a"].map(|name| server.0.thread(name));
        server.wait(helper, "spawn aa@1 bb c:poll", Some(first_ends_by), Some(on));
        server.wait(helper, &format!("spawn aa@2 {second} c:poll"), Some(WakerKind::Profiled), Some(on));
        assert_eq!(server.idle() == [true, true], is_idle, "{first_ends_by:?} {second} {on:?}");
    }
}

#[test]
fn a_second_call_of_the_routine_that_siblings_park_in_hurts_only_if_they_share_a_queue() {
    for (second_queue, is_idle) in [("0x100", false), ("0x200", true)] {
        let mut server = Server::new();
        server.0.thread("main");
        for (call, queue) in [(1, "0x100"), (1, second_queue), (2, "0x300")] {
            let (thread, object) = (server.0.thread("a"), server.0.object(ObjectKind::Condition, queue));
            server.wait(thread, &format!("spawn aa@{call} bb {PARKS}"), None, None).object = object;
        }
        assert_eq!(server.idle(), [true, true, is_idle]);
    }
}

#[test]
fn the_branch_that_works_is_no_home_however_shallow() {
    let mut server = Server::new();
    let [_, worker] = ["main", "a"].map(|name| server.0.thread(name));
    server.wait(worker, &format!("aa@1 bb cc dd ee {PARKS}"), Some(WakerKind::Profiled), None);
    server.wait(worker, &format!("aa@2 ff@1 gg {PARKS}"), Some(WakerKind::Profiled), None);
    server.0.add(worker, "aa@2 ff@2 hh", State::Running, 10 * MS);
    assert_eq!(server.idle(), [true, false]);
}

#[test]
fn a_forked_backend_is_held_against_its_peers_and_a_forked_helper_is_not() {
    let mut server = Server::new();
    let [master, waiting, locked, helper] = [10, 11, 12, 13].map(|pid| server.process(pid));
    server.wait(master, "main aa@1 c:poll", None, Some(ObjectKind::Listener));
    server.wait(waiting, "main aa@2 bb@1 cc c:poll", None, Some(ObjectKind::Client));
    server.wait(locked, "main aa@2 bb@2 dd ee c:poll", None, Some(ObjectKind::Event));
    server.wait(helper, "main aa@3 ff gg c:poll", Some(WakerKind::Timer), Some(ObjectKind::Event));
    assert_eq!(server.idle(), [true, true, false, true]);
}

#[test]
fn one_site_can_wait_for_work_and_for_a_reply() {
    let mut server = Server::new();
    let worker = server.process(10);
    for on in [ObjectKind::Client, ObjectKind::Peer, ObjectKind::Event] {
        server.wait(worker, "main aa c:poll", Some(WakerKind::NotProfiled), Some(on));
    }
    assert_eq!(server.idle(), [true, false, true]);
}

#[test]
fn the_threads_that_park_beside_a_pool_s_poller_wait_for_work() {
    let mut server = Server::new();
    let [_, poller, follower, other] = ["main", "a", "b", "c"].map(|name| server.0.thread(name));
    server.wait(poller, "app+0x1 app+0x2@1 app+0x3 c:poll", None, Some(ObjectKind::Listener));
    for thread in [follower, other] {
        server.wait(thread, &format!("app+0x1 app+0x2@2 app+0x4 {PARKS}"), None, None);
    }
    server.wait(poller, "app+0x1 app+0x2@3 c:nanosleep", Some(WakerKind::Timer), None);
    assert_eq!(server.idle(), [true, true, true, false]);
}

#[test]
fn a_task_s_sleep_hurts_where_the_home_is_a_library_s() {
    let mut server = Server::new();
    let [_, worker] = ["main", "a"].map(|name| server.0.thread(name));
    server.wait(worker, &format!("tokio::run@1 tokio::park {PARKS}"), Some(WakerKind::Profiled), None).weight = MS;
    server.wait(worker, "tokio::run@2 aa c:nanosleep", Some(WakerKind::Timer), None).weight = 990 * MS;
    assert_eq!(server.idle(), [true, false]);
}

#[test]
fn a_thread_for_each_request_has_no_home() {
    let mut server = Server::new();
    server.0.thread("main");
    for waker in [Some(WakerKind::Timer), Some(WakerKind::Timer), None] {
        let thread = server.0.thread("a");
        server.0.0.threads[thread.0 as usize].blocked_ns = 100 * MS;
        server.wait(thread, "aa bb c:nanosleep", waker, None).count = 1;
    }
    assert_eq!(server.idle(), [false; 3]);
}

#[test]
fn a_full_queue_and_the_sleep_that_it_waits_for_hurt() {
    let mut server = Server::new();
    let [_, producer, consumer] = ["main", "a", "b"].map(|name| server.0.thread(name));
    let nap = server.wait(consumer, "cc dd c:nanosleep", Some(WakerKind::Timer), None);
    nap.weight = 1000 * MS;
    let cause = Some(Cause { identity: consumer, trace: nap.trace, state: nap.state });
    let full = server.wait(producer, &format!("aa Queue::push {PARKS}"), Some(WakerKind::Profiled), None);
    (full.cause, full.weight) = (cause, 1000 * MS);
    assert_eq!(server.idle(), [false; 2]);
}

#[test]
fn a_mutex_is_a_turnstile_only_beside_the_wait_for_work() {
    for (lock, is_idle) in [("aa@1", true), ("aa@3 bb", false)] {
        let mut server = Server::new();
        let [_, first, second] = ["main", "a", "b"].map(|name| server.0.thread(name));
        server.wait(first, &format!("aa@2 {PARKS}"), None, None);
        server.wait(second, &format!("{lock} c:pthread_mutex_lock"), None, None);
        assert_eq!(server.idle(), [true, is_idle]);
    }
}

#[test]
fn a_sleep_is_a_tick_only_at_the_top_of_a_thread_that_does_nothing_else() {
    for (frames, threads, is_whole_run, is_idle) in [
        ("aa bb", 1, false, true),
        ("aa bb", 8, true, true),
        // A pool that is never out of work does not show its home.
        ("aa bb cc", 8, false, false),
        ("aa bb cc dd ee", 1, false, false),
    ] {
        let mut server = Server::new();
        let main = server.0.thread("main");
        server.wait(main, "main c:nanosleep", Some(WakerKind::Timer), None).weight = 1000 * MS;
        server.0.0.is_whole_run = is_whole_run;
        for _ in 0..threads {
            let thread = server.0.thread("a");
            server.wait(thread, &format!("{frames} c:nanosleep"), Some(WakerKind::Timer), None).weight = 1000 * MS;
        }
        assert_eq!(server.idle()[..2], [!is_whole_run, is_idle], "{frames}");
    }
}

#[test]
fn a_mutex_is_no_home_and_neither_is_a_lone_wait_deep_in_the_program() {
    let mut server = Server::new();
    let [_, one, other, deep] = ["main", "a", "b", "c"].map(|name| server.0.thread(name));
    server.wait(one, "aa c:syscall", None, Some(ObjectKind::Mutex));
    server.wait(other, "bb c:pthread_rwlock_wrlock", None, Some(ObjectKind::Condition));
    let frames: String = ('c'..='p').map(|letter| format!("{letter}{letter} ")).collect();
    server.wait(deep, &format!("{frames}{PARKS}"), None, None);
    assert_eq!(server.idle(), [false; 3]);
}

#[test]
fn a_filter_does_not_make_a_home_of_what_it_leaves() {
    let mut server = Server::new();
    let [_, worker] = ["main", "a"].map(|name| server.0.thread(name));
    server.wait(worker, &format!("aa@1 {PARKS}"), Some(WakerKind::Profiled), None);
    server.wait(worker, &format!("aa@2 bb cc {PARKS}"), Some(WakerKind::Profiled), None);
    let narrowed = Filter { focus: "cc".parse().ok(), ..Filter::default() }.apply(&server.0.0, Default::default());
    let saved = Made(narrowed.profile.into_owned()).saved();
    assert_eq!(json_value(&load(saved))["waits"][0]["idle"], false);
}

#[test]
fn neither_does_one_of_the_recording_s() {
    let mut server = Server::new();
    let [_, worker] = ["main", "a"].map(|name| server.0.thread(name));
    server.wait(worker, &format!("aa@2 bb cc {PARKS}"), Some(WakerKind::Profiled), None);
    assert_eq!(server.idle(), [true]);
    server.0.0.is_partial = true;
    assert_eq!(server.idle(), [false]);
}

#[test]
fn what_a_saturated_pool_s_threads_only_hand_to_each_other_is_a_lock() {
    for (woken_from, is_idle) in [("aa bb@2 dd c:sem_post", false), ("aa@2 ee ff gg c:sem_post", true)] {
        let mut server = Server::new();
        let [_, one, other] = ["main", "a", "b"].map(|name| server.0.thread(name));
        let trace = server.0.trace(woken_from);
        for (waiter, waker) in [(one, other), (other, one)] {
            server.wait(waiter, "aa bb@1 cc c:sem_wait", Some(WakerKind::Profiled), None).waker =
                Some(Waker { kind: WakerKind::Profiled, identity: Some(waker), trace });
        }
        assert_eq!(server.idle(), [is_idle; 2]);
    }
}

#[test]
fn a_goroutine_s_sleep_hurts_where_others_queue_for_a_mutex() {
    for (queueing, is_idle) in [(10 * MS, true), (800 * MS, false)] {
        let mut made = Made::new(Mode::Wall);
        let goroutines = made.thread("goroutines");
        made.0.identities[0].is_goroutines = true;
        made.0.duration_ns = 1000 * MS;
        made.add(goroutines, "runtime.goexit main.update time.Sleep", blocked(Reason::Sleep), 500 * MS);
        made.add(goroutines, "runtime.goexit main.update sync.(*Mutex).Lock", blocked(Reason::Lock), queueing);
        assert_eq!(Analysis::new(&made.0, false).is_idle(&made.0.samples[0]), is_idle);
    }
}
