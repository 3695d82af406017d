//! System calls: exact totals and histograms for all, and the caller's stack in proportion to their time.

use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::btf_maps::{Array, HashMap};
use aya_ebpf::macros::btf_map;
use profiler_common::arch::calls as numbers;
use profiler_common::calls::{self, BUCKETS, CallError, CallTotals, subject};
use profiler_common::records::{id, purpose, role, state};
use profiler_common::sampling::{self, Kept};

use crate::maps::{self, SIZED_AT_LOAD};
use crate::python::gil;
use crate::scratch::{Hook, Scratch};
use crate::settings::{self, setting};
use crate::task::{Remote, Task};
use crate::thread::{Calls, Thread};
use crate::{counts, cpu, helpers, identities, objects, stacks};

/// By `calls::row`.
#[btf_map]
static CALLS: HashMap<u64, CallTotals, SIZED_AT_LOAD> = HashMap::new();
/// Zeros, to start a row of `CALLS` from: a row does not fit the stack.
#[btf_map]
static NO_CALLS: Array<CallTotals, 1> = Array::new();
#[btf_map]
static ERRORS: HashMap<CallError, u64, SIZED_AT_LOAD> = HashMap::new();

/// The kernel's own codes for "a signal came, start again". No program sees them.
const RESTART_CODES: core::ops::RangeInclusive<i64> = -516..=-512;
const RESTART_BLOCK: i64 = -516;
/// How long a woken poll may take to return and still be sure of its object, if it is kept.
const RETURN_NS: u64 = 50_000;

/// A call that has ended, or that an edge of the recording cut off.
struct Ended {
    call: u64,
    start: u64,
    end: u64,
    result: i64,
    is_whole: bool,
}

#[inline(always)]
pub fn enter(task: Task, thread: &mut Thread, number: u64) {
    let call = task.call_numbered(number);
    if !(numbers::is_restart(call) && thread.calls.restartable != 0) {
        thread.calls.call = call;
    }
    if numbers::is_exec(call) || numbers::is_exit(call) {
        enter_last_call(task, thread);
    }
    (thread.calls.has_slept, thread.calls.start) = (0, helpers::monotonic_ns());
}

/// The running task, or an interrupt, wakes this one.
#[inline(always)]
pub fn wake(task: Task, thread: &mut Thread) {
    let call = task.call_under_way();
    (thread.calls.has_slept, thread.calls.object) = (1, id::NONE);
    match objects::subject_of(call) {
        subject::FUTEX | subject::FILE_LOCK => {
            let waker = Task::current();
            identities::note(waker, Thread::of(waker).map(|waker| &*waker), &mut thread.calls.waker);
        }
        subject::POLL.. if let Some(scratch) = Scratch::of(Hook::Wake) => {
            let length = helpers::monotonic_ns() - thread.calls.start;
            // A search costs more than many calls, and in a storm few of them will be kept.
            if sampling::is_drawn(2 * length + RETURN_NS, thread.calls.stride, helpers::random(thread.calls.start)) {
                thread.calls.object = objects::of_call(task, thread, call, length, scratch);
            }
        }
        _ => {}
    }
}

#[inline(never)]
fn enter_last_call(task: Task, thread: &mut Thread) {
    let Some(scratch) = Scratch::of(Hook::Enter).filter(|_| settings::is_recording()) else { return };
    thread.calls.caller.identity = identities::identify(task, Some(thread), scratch);
    thread.calls.caller.user = stacks::user::of_current(thread, thread.slot(role::WAIT), scratch);
    // An exit never returns, so it is counted here, as taking no time.
    let ended = Ended { call: thread.calls.call, start: 0, end: 0, result: 0, is_whole: true };
    if numbers::is_exit(ended.call) {
        tally(&ended, thread);
    }
}

#[inline(always)]
pub fn exit(task: Task, thread: &mut Thread, result: i64) {
    let now = helpers::monotonic_ns();
    let stop = settings::stop_ns();
    let (start, end) = (helpers::exchange(&mut thread.calls.start, Calls::OUTSIDE), now.min(stop));
    let mut ended = Ended { call: thread.calls.call, start, end, result, is_whole: now < stop };
    if start <= Calls::OUTSIDE {
        if start == Calls::NEW || (start == Calls::OUTSIDE && now >= stop) {
            return;
        }
        // Either it was under way at the start, or seccomp refused it before `sys_enter`.
        ended.call = task.last_call();
        (ended.start, ended.is_whole) = if start == Calls::UNKNOWN { (thread.enrolled_ns, false) } else { (end, true) };
        thread.calls.call = ended.call;
    }
    if numbers::is_signal_return(ended.call) {
        // Its result is whatever the interrupted code had in that register.
        ended.result = 0;
    }
    thread.calls.restartable = (ended.result == RESTART_BLOCK).into();
    if ended.start < stop
        && let Some(keep) = tally(&ended, thread)
        && let Some(scratch) = Scratch::of(Hook::Resume)
    {
        scratch.interval.key = bytemuck::zeroed();
        scratch.interval.key.who = thread.calls.caller;
        if start <= Calls::OUTSIDE || !numbers::is_exec(ended.call) {
            scratch.interval.key.who.identity = identities::identify(task, Some(thread), scratch);
            scratch.interval.key.who.user = stacks::user::of_current(thread, thread.slot(role::WAIT), scratch);
        }
        scratch.interval.key.is_for_gil = (scratch.user.gil != 0 && gil::awaits_gil(scratch.user.gil) != 0).into();
        describe_ended(task, thread, &ended, scratch);
        record(&ended, keep, scratch);
    }
}

#[inline(always)]
fn describe_ended(task: Task, thread: &Thread, ended: &Ended, scratch: &mut Scratch) {
    let (subject, has_slept) = (objects::subject_of(ended.call), thread.calls.has_slept != 0);
    let is_set = subject >= subject::POLL;
    // If `wake` passed it over, an epoll still has its files. The others have let go of theirs.
    let is_sought = !is_set || has_slept && subject == subject::EPOLL && thread.calls.object == id::NONE;
    scratch.interval.key.object = match is_sought {
        true => objects::of_call(task, thread, ended.call, ended.end - ended.start, scratch),
        false if has_slept => thread.calls.object,
        false => id::NONE,
    };
    // A time-out or a signal is no doing of the task that it lands on.
    scratch.interval.key.waker.identity = match subject {
        _ if !has_slept => id::NONE,
        subject::FUTEX | subject::FILE_LOCK if ended.result == 0 => {
            identities::identify_later(&thread.calls.waker, scratch)
        }
        _ => id::LOST,
    };
}

/// The recording has ended. `exit` still runs, and whichever takes the call first records it.
#[inline(always)]
pub fn close(task: Task, thread: &mut Thread, scratch: &mut Scratch, reader: Remote) {
    let (start, end, under_way) = (thread.calls.start, settings::now(), task.call_under_way());
    let (call, from) =
        if start == Calls::UNKNOWN { (under_way, thread.enrolled_ns) } else { (thread.calls.call, start) };
    if matches!(start, Calls::NEW | Calls::OUTSIDE) || call == calls::NONE || numbers::is_exit(call) || from >= end {
        return;
    }
    let user = stacks::user::of_sleeper(task, thread, scratch, reader);
    if user == id::NONE && start == Calls::UNKNOWN || helpers::exchange(&mut thread.calls.start, Calls::NEW) != start {
        return;
    }
    let ended = Ended { call, start: from, end, result: 0, is_whole: false };
    if let Some(keep) = tally(&ended, thread) {
        scratch.interval.key = bytemuck::zeroed();
        scratch.interval.key.who.identity = identities::identify(task, Some(thread), scratch);
        scratch.interval.key.who.user = user;
        scratch.interval.key.is_for_gil = gil::is_awaited(scratch.user.gil, task, reader).into();
        scratch.interval.key.object = objects::of_open_call(task, thread, call, end - from, scratch, reader);
        let has_slept = task.state() != 0 || thread.calls.has_slept != 0;
        scratch.interval.key.waker.identity = if has_slept { id::LOST } else { id::NONE };
        record(&ended, keep, scratch);
    }
}

/// A call that needs a stack.
struct Keep {
    totals: &'static mut CallTotals,
    row: u64,
    kept: Kept,
    purposes: u32,
}

#[inline(always)]
fn tally(ended: &Ended, thread: &mut Thread) -> Option<Keep> {
    let length = ended.end.saturating_sub(ended.start);
    let is_interrupted = RESTART_CODES.contains(&ended.result);
    let has_failed = ended.is_whole && (-4095..0).contains(&ended.result) && !is_interrupted;
    let index = helpers::opaque(calls::index(ended.call)) % calls::INDICES;
    if setting!(wanted_calls[index / 64]) >> (index % 64) & 1 == 0
        || !settings::is_wanted_length(length)
        || (setting!(only_errors) != 0 && !has_failed)
    {
        return None;
    }

    let cpu = cpu::state()?;
    let mut row = calls::row(ended.call, cpu::slot(cpu));
    let totals = maps::value(CALLS.get_ptr_mut(row).or_else(|| {
        row = add_row(row);
        CALLS.get_ptr_mut(row)
    }))?;
    let mut purposes = 0;
    if ended.is_whole {
        let bucket = helpers::opaque(calls::bucket(length));
        if bucket < BUCKETS {
            totals.buckets[bucket] += 1;
        }
        totals.interrupted += u64::from(is_interrupted);
        if length > totals.max_ns {
            totals.max_ns = length;
            purposes = purpose::SLOWEST;
        }
    } else {
        totals.unfinished += 1;
    }
    if has_failed && !count_error(row, ended.result.unsigned_abs()) {
        cpu.dropped_errors += 1;
    }

    let threshold = cpu.limiter.threshold(settings::limiter_time(ended.end));
    if thread.calls.has_slept != 0 && objects::subject_of(ended.call) >= subject::POLL {
        thread.calls.stride = totals.ledger.stride(threshold);
    }
    // The number follows from the start, so that `wake` knows it too.
    let Some(kept) = totals.ledger.admit(length, threshold, || helpers::random(ended.start)) else {
        let kept = Kept { weight: length, sampled: false };
        return (purposes != 0).then_some(Keep { totals, row, kept, purposes });
    };
    cpu.limiter.charge(settings::limiter_time(ended.end));
    Some(Keep { totals, row, kept, purposes: purposes | purpose::COUNT | purpose::LENGTH })
}

/// Gives the row that the call is counted in: its own, or where the table is full, this CPU's row of other calls.
#[inline(never)]
fn add_row(row: u64) -> u64 {
    match NO_CALLS.get(0).map(|zeros| CALLS.insert(row, zeros, BPF_NOEXIST.into())) {
        Some(Ok(())) => row,
        _ => row ^ calls::call_of_row(row) | calls::OTHER,
    }
}

#[inline(never)]
fn count_error(row: u64, errno: u64) -> bool {
    let key = CallError { row, errno };
    if ERRORS.get_ptr(&key).is_none() {
        let _ = ERRORS.insert(&key, 0, BPF_NOEXIST.into());
    }
    maps::value(ERRORS.get_ptr_mut(&key)).map(|count| *count += 1).is_some()
}

#[inline(always)]
fn record(ended: &Ended, keep: Keep, scratch: &mut Scratch) {
    let key = &mut scratch.interval.key;
    (key.who.kernel, key.call, key.state) = (id::NONE, calls::call_of_row(keep.row), state::IN_CALL);
    scratch.interval.purposes = keep.purposes;
    counts::weigh(&mut scratch.interval, keep.kept, ended.start, ended.end);
    if !counts::record(scratch) && keep.kept.sampled {
        keep.totals.ledger.dropped_short += keep.kept.weight;
    }
}
