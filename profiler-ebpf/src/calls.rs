//! System calls: exact totals and histograms for all, and the caller's stack in proportion to their time.

use aya_ebpf::bindings::BPF_NOEXIST;
use profiler_common::calls::{self, BUCKETS, CallError, CallTotals};
use profiler_common::records::{Key, Stacks, id, purpose, role, state};
use profiler_common::sampling::Kept;

use crate::settings::{self, setting};
use crate::stacks::{self, Hook, Scratch};
use crate::task::Task;
use crate::thread::Thread;
use crate::{counts, helpers, identities, maps, x86_64};

/// In place of a start. The thread was there before the recording, and may be in a call.
const UNKNOWN: u64 = 0;
/// It became a target on its way out of clone or exec, a call that is not its own or not the recording's.
const NEW: u64 = 1;
const OUTSIDE: u64 = 2;

/// The kernel's own codes for "a signal came, start again". No program sees them.
const RESTART_CODES: core::ops::RangeInclusive<i64> = -516..=-512;
const RESTART_BLOCK: i64 = -516;

#[repr(C)]
pub struct Calls {
    start: u64,
    call: u64,
    /// Whether `restart_syscall` would continue `call`.
    restartable: u64,
    /// Of an exec: when it returns, its caller is gone.
    caller: Stacks,
}

impl Calls {
    #[inline(always)]
    pub fn begin_outside(&mut self) {
        self.start = NEW;
    }
}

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
    if !(x86_64::is_restart(call) && thread.calls.restartable != 0) {
        thread.calls.call = call;
    }
    if x86_64::is_exec(call) || x86_64::is_exit(call) {
        enter_last_call(task, thread);
    }
    thread.calls.start = helpers::monotonic_ns();
}

#[inline(never)]
fn enter_last_call(task: Task, thread: &mut Thread) {
    let Some(scratch) = Scratch::of(Hook::Enter).filter(|_| settings::is_recording()) else { return };
    thread.calls.caller.identity = identities::identify(task, Some(thread), &mut scratch.identity);
    thread.calls.caller.user = stacks::user::of_current(thread, thread.slot(role::WAIT), scratch);
    // An exit never returns, so it is counted here, as taking no time.
    let ended = Ended { call: thread.calls.call, start: 0, end: 0, result: 0, is_whole: true };
    if x86_64::is_exit(ended.call) {
        tally(&ended);
    }
}

#[inline(always)]
pub fn exit(task: Task, thread: &mut Thread, result: i64) {
    let now = helpers::monotonic_ns();
    let stop = settings::stop_ns();
    let (start, end) = (helpers::exchange(&mut thread.calls.start, OUTSIDE), now.min(stop));
    let mut ended = Ended { call: thread.calls.call, start, end, result, is_whole: now < stop };
    if start <= OUTSIDE {
        if start == NEW || (start == OUTSIDE && now >= stop) {
            return;
        }
        // Either it was under way at the start, or seccomp refused it before `sys_enter`.
        ended.call = task.last_call();
        (ended.start, ended.is_whole) = if start == UNKNOWN { (thread.enrolled_ns, false) } else { (end, true) };
        thread.calls.call = ended.call;
    }
    if x86_64::is_signal_return(ended.call) {
        // Its result is whatever the interrupted code had in that register.
        ended.result = 0;
    }
    thread.calls.restartable = (ended.result == RESTART_BLOCK).into();
    if ended.start < stop
        && let Some(keep) = tally(&ended)
        && let Some(scratch) = Scratch::of(Hook::Resume)
    {
        scratch.event.key.who = thread.calls.caller;
        if start <= OUTSIDE || !x86_64::is_exec(ended.call) {
            scratch.event.key.who.identity = identities::identify(task, Some(thread), &mut scratch.identity);
            scratch.event.key.who.user = stacks::user::of_current(thread, thread.slot(role::WAIT), scratch);
        }
        record(&ended, keep, scratch);
    }
}

/// The recording has ended. `exit` still runs, and whichever takes the call first records it.
#[inline(always)]
pub fn close(task: Task, thread: &mut Thread, scratch: &mut Scratch) {
    let (start, end, under_way) = (thread.calls.start, settings::now(), task.call_under_way());
    let (call, from) = if start == UNKNOWN { (under_way, thread.enrolled_ns) } else { (thread.calls.call, start) };
    if matches!(start, NEW | OUTSIDE) || call == calls::NONE || x86_64::is_exit(call) || from >= end {
        return;
    }
    let user = stacks::user::of_sleeper(task, thread, scratch);
    if user == id::NONE && start == UNKNOWN || helpers::exchange(&mut thread.calls.start, NEW) != start {
        return;
    }
    let ended = Ended { call, start: from, end, result: 0, is_whole: false };
    if let Some(keep) = tally(&ended) {
        scratch.event.key.who.identity = identities::identify(task, Some(thread), &mut scratch.identity);
        scratch.event.key.who.user = user;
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
fn tally(ended: &Ended) -> Option<Keep> {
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

    let cpu = maps::cpu()?;
    let mut row = ended.call;
    let totals = maps::value(maps::CALLS.get_ptr_mut(row).or_else(|| {
        row = add_row(ended.call);
        maps::CALLS.get_ptr_mut(row)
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

    let Some(kept) = totals.ledger.admit(length, cpu.pacer.threshold(ended.end), || helpers::lot(ended.end)) else {
        let kept = Kept { weight: length, sampled: false };
        return (purposes != 0).then_some(Keep { totals, row, kept, purposes });
    };
    cpu.pacer.charge(ended.end);
    Some(Keep { totals, row, kept, purposes: purposes | purpose::COUNT })
}

/// Gives the row that the call is counted in.
#[inline(never)]
fn add_row(call: u64) -> u64 {
    if let Some(zeros) = maps::NO_CALLS.get(0) {
        // Another CPU may be first, and then this fails too.
        let _ = maps::CALLS.insert(call, zeros, BPF_NOEXIST.into());
    }
    if maps::CALLS.get_ptr(call).is_some() { call } else { calls::OTHER }
}

#[inline(never)]
fn count_error(call: u64, errno: u64) -> bool {
    let key = CallError { call, errno };
    if maps::ERRORS.get_ptr(&key).is_none() {
        let _ = maps::ERRORS.insert(&key, 0, BPF_NOEXIST.into());
    }
    maps::value(maps::ERRORS.get_ptr_mut(&key)).map(|count| *count += 1).is_some()
}

#[inline(always)]
fn record(ended: &Ended, keep: Keep, scratch: &mut Scratch) {
    let who = Stacks { kernel: id::NONE, ..scratch.event.key.who };
    scratch.event.key = Key { who, call: keep.row, state: state::IN_CALL, ..bytemuck::zeroed() };
    scratch.event.purposes = keep.purposes;
    counts::weigh(&mut scratch.event, keep.kept, ended.start, ended.end);
    if !counts::record(&mut scratch.event) && keep.kept.sampled {
        keep.totals.ledger.dropped_short += keep.kept.weight;
    }
}
