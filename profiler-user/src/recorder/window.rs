//! All that was recorded between two edges. Its frames are raw and its weights not yet scaled, so windows add up.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use profiler_common::sampling::Ledger;
use rustc_hash::{FxHashMap, FxHashSet};

use super::explained::Explanations;
use super::tables::{Activity, Tables, Transfer};
use super::tally::{Row, Tally};
use super::{balance, calls};
use crate::events::{Call, CallSummary, Comm, Thread, ThreadSerial};
use crate::profile::{
    IdentityId, Location, Profile, Reason, Slowest, Span, State, Syscall, ThreadIdentity, ThreadTimes, Unwinding, notes,
};
use crate::symbols::RawFrame;
use crate::units::Nanos;

#[derive(Clone, Default)]
pub struct Window {
    pub span: Range<Nanos>,
    /// Whole sentences, on what has been missed in it.
    pub notes: Vec<String>,
    pub(super) tables: Tables,
    pub(super) tally: Tally,
    pub(super) explanations: Explanations,
    pub(super) threads: FxHashMap<ThreadSerial, ThreadAccount>,
    /// For each merged thread, how many it stands for.
    pub(super) thread_counts: FxHashMap<ThreadSerial, u64>,
    /// What a runtime calls a thread, while the kernel has this name for it.
    pub(super) thread_names: FxHashMap<(ThreadSerial, Comm), Arc<str>>,
    pub(super) calls: BTreeMap<Call, CallSummary>,
    /// The longest of each call whose stack arrived, with its length.
    pub(super) slowest: FxHashMap<Call, (u64, Slowest)>,
    pub(super) unwinding: Unwinding,
    /// As in `Profile`.
    pub(super) unanswered: BTreeMap<u32, u64>,
}

/// A thread's exact totals within one window. Each array is by `Account::Thread`'s index.
#[derive(Clone, Copy)]
pub(super) struct ThreadAccount {
    /// The thread under its last name.
    pub identity: IdentityId,
    pub elapsed: [Nanos; 3],
    pub ledgers: [Ledger; 3],
}

/// The rows that one ledger accounts for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Account {
    /// With an index into `THREAD_STATES`.
    Thread(ThreadSerial, usize),
    Call(Call),
}

const THREAD_STATES: [State; 3] =
    [State::Running, State::Runnable, State::Blocked { reason: Reason::Other, uninterruptible: false }];

/// All threads whose record was lost are this one.
pub(super) fn unknown_thread() -> Thread {
    let name = Comm::new(b"[unknown]");
    Thread { process_name: name, thread_name: name, profiled_since: Some(Nanos(0)), ..Thread::default() }
}

impl Account {
    pub fn of(activity: &Activity, tables: &Tables) -> Self {
        let serial = tables.thread(activity.identity).serial;
        match activity.state {
            State::Running => Self::Thread(serial, 0),
            State::Runnable => Self::Thread(serial, 1),
            State::Blocked { .. } => Self::Thread(serial, 2),
            State::InCall(call) => Self::Call(tables.calls()[call.0 as usize]),
        }
    }
}

impl Window {
    pub fn frames(&self) -> &[RawFrame] {
        self.tables.frames()
    }

    /// By `IdentityId`, which stays the same in the profile.
    pub fn identities(&self) -> &[Thread] {
        self.tables.threads()
    }

    /// Gives a frame its final name, and so lets go of its file.
    pub fn settle_frame(&mut self, index: usize, location: Location) {
        self.tables.settle_frame(index, location);
    }

    pub(super) fn ledger(&mut self, account: Account) -> Option<&mut Ledger> {
        match account {
            Account::Thread(serial, state) => Some(&mut self.threads.get_mut(&serial)?.ledgers[state]),
            Account::Call(call) => Some(&mut self.calls.get_mut(&call)?.totals.ledger),
        }
    }

    /// The threads that have time of their own, and are not only wakers or causes.
    pub(super) fn owners(&self) -> FxHashSet<ThreadSerial> {
        let with_weights = self.tally.exact_weights().map(|(activity, _)| self.tables.thread(activity.identity).serial);
        with_weights.chain(self.threads.keys().copied()).collect()
    }

    /// Adds the window that follows this one.
    pub fn append(&mut self, later: &Self) {
        self.merge(later, &|thread| thread);
        later.thread_counts.iter().for_each(|(serial, count)| *self.thread_counts.entry(*serial).or_default() += count);
    }

    /// The same. `rename` says what each of its threads becomes.
    pub(super) fn merge(&mut self, later: &Self, rename: &dyn Fn(Thread) -> Thread) {
        let transfer = &mut Transfer::new(&later.tables, &mut self.tables, rename);
        self.tally.merge(&later.tally, transfer);
        self.explanations.merge(&later.explanations, transfer);
        for account in later.threads.values() {
            let serial = transfer.thread(account.identity).serial;
            add_account(
                &mut self.threads,
                serial,
                ThreadAccount { identity: transfer.identity(account.identity), ..*account },
            );
        }
        // A thread that is merged with others has the kernel's name, as they do.
        let is_kept = |(serial, _): &(ThreadSerial, Comm)| {
            rename(Thread { serial: *serial, ..Thread::default() }).serial == *serial
        };
        self.thread_names
            .extend(later.thread_names.iter().filter(|(key, _)| is_kept(key)).map(|(key, name)| (*key, name.clone())));
        for (call, &(length, Slowest { identity, trace })) in &later.slowest {
            let slowest = Slowest { identity: transfer.identity(identity), trace: transfer.trace(trace) };
            offer_slowest(&mut self.slowest, *call, length, slowest);
        }
        later.calls.values().for_each(|summary| self.add_calls(summary));
        self.unwinding.in_kernel += later.unwinding.in_kernel;
        self.unwinding.in_user_space += later.unwinding.in_user_space;
        self.unanswered.clone_from(&later.unanswered);
        later.notes.iter().for_each(|note| notes::add(&mut self.notes, note));
        self.span.end = later.span.end;
    }

    pub(super) fn add_calls(&mut self, summary: &CallSummary) {
        self.calls.entry(summary.call).and_modify(|sum| calls::add(sum, summary)).or_insert_with(|| summary.clone());
    }

    /// `outline` says what the recording is, and has a location for each of `frames`. The rest is filled in.
    /// `has_samples` says whether running time was sampled, and so is a part of the profile.
    pub fn into_profile(mut self, outline: Profile, has_samples: bool) -> Profile {
        let mut profile =
            Profile { duration_ns: (self.span.end - self.span.start).0, unwinding: self.unwinding, ..outline };
        self.tables.stacks.shrink();
        let mut accounts: BTreeMap<Account, Vec<Row>> = BTreeMap::new();
        let (rows, spans, grain_ns) = std::mem::take(&mut self.tally).into_rows();
        profile.timeline.grain_ns = grain_ns;
        let (start, duration_ns) = (self.span.start, profile.duration_ns);
        let since_start = |time: u64| (Nanos(time) - start).0.min(duration_ns);
        let mut lives = FxHashMap::default();
        self.notes.extend(note_on_sampling(&rows));
        for row in giving_back(rows) {
            accounts.entry(Account::of(&row.activity, &self.tables)).or_default().push(row);
        }
        for (serial, ThreadAccount { identity, elapsed, mut ledgers }) in self.threads.drain() {
            let [running_ns, runnable_ns, blocked_ns] = elapsed.map(|time| time.0);
            let start_ns = since_start(self.tables.thread(identity).profiled_since.unwrap_or_default().0);
            let times = ThreadTimes { identity, start_ns, running_ns, runnable_ns, blocked_ns };
            lives.insert(serial, times.life(duration_ns));
            profile.threads.push(times);
            // All running time is represented by samples.
            ledgers[0] = Ledger { total_ns: running_ns, short_ns: running_ns, ..ledgers[0] };
            for state in usize::from(!has_samples)..3 {
                let rows = accounts.entry(Account::Thread(serial, state)).or_default();
                balance::balance(rows, &ledgers[state], THREAD_STATES[state], || identity);
            }
        }
        profile.threads.sort_by_key(|times| times.identity);
        for (call, summary) in &self.calls {
            let (rows, state) =
                (accounts.entry(Account::Call(*call)).or_default(), State::InCall(self.tables.call_id(*call)));
            balance::balance(rows, &summary.totals.ledger, state, || self.tables.identity(unknown_thread()));
        }

        // In the order in which the threads and their stacks came, which packs best.
        let mut accounts: Vec<Vec<Row>> = accounts.into_values().collect();
        accounts
            .iter_mut()
            .for_each(|rows| rows.sort_by_cached_key(|row| (row.activity.identity, row.activity.trace.stack)));
        accounts.sort_by_key(|rows| rows.first().map(|row| row.activity.identity));
        for row in accounts.into_iter().flat_map(giving_back) {
            let shift = |it: &Span| Span { start_ns: since_start(it.start_ns), end_ns: since_start(it.end_ns), ..*it };
            let life = lives.get(&self.tables.thread(row.activity.identity).serial).cloned().unwrap_or(0..duration_ns);
            let spans = balance::fit_spans(
                &row,
                spans[row.spans.start as usize..row.spans.end as usize].iter().map(shift).collect(),
                life,
            );
            balance::split_by_cause(&row, spans, &self.explanations, &mut profile);
        }
        profile.objects = self.tables.objects.named(&profile);
        profile.syscalls = self.tables.calls().iter().map(|call| self.syscall(call)).collect();
        profile.identities = identities(self.tables.threads(), &self.thread_counts, &self.thread_names);
        profile.unanswered = self.unanswered;
        profile.stacks = self.tables.stacks;
        profile.notes.extend(self.notes);
        profile
    }

    fn syscall(&self, call: &Call) -> Syscall {
        match self.calls.get(call) {
            Some(summary) => calls::row(summary, self.slowest.get(call)),
            None => Syscall { name: call.to_string(), ..Syscall::default() },
        }
    }
}

/// Frees the vector's memory as it goes, so that a million rows are never there twice.
fn giving_back<T>(mut items: Vec<T>) -> impl Iterator<Item = T> {
    const STEP: usize = 1 << 14;
    items.reverse();
    std::iter::from_fn(move || {
        if items.len().is_multiple_of(STEP) {
            items.shrink_to_fit();
        }
        items.pop()
    })
}

fn note_on_sampling(rows: &[Row]) -> Option<String> {
    let sampled: u64 = rows.iter().map(|row| row.sampled.weight).sum();
    let percent =
        sampled / rows.iter().map(|row| row.exact.weight).fold(sampled, u64::saturating_add).div_ceil(100).max(1);
    (percent > 0).then(|| format!("In a storm, stacks were sampled: {percent}% of the time is placed by estimate."))
}

pub(super) fn add_account(
    accounts: &mut FxHashMap<ThreadSerial, ThreadAccount>,
    serial: ThreadSerial,
    part: ThreadAccount,
) {
    let add = |sum: &mut ThreadAccount| {
        sum.identity = part.identity;
        for state in 0..3 {
            sum.elapsed[state] = sum.elapsed[state] + part.elapsed[state];
            sum.ledgers[state].add(&part.ledgers[state]);
        }
    };
    accounts.entry(serial).and_modify(add).or_insert(part);
}

pub(super) fn offer_slowest(slowest: &mut FxHashMap<Call, (u64, Slowest)>, call: Call, length: u64, offered: Slowest) {
    if slowest.get(&call).is_none_or(|(longest, _)| length > *longest) {
        slowest.insert(call, (length, offered));
    }
}

fn identities(
    threads: &[Thread],
    counts: &FxHashMap<ThreadSerial, u64>,
    names: &FxHashMap<(ThreadSerial, Comm), Arc<str>>,
) -> Vec<ThreadIdentity> {
    let mut numbers = FxHashMap::default();
    let identity = |thread: &Thread| {
        let next = numbers.len() as u32;
        ThreadIdentity {
            thread: *numbers.entry(thread.serial).or_insert(next),
            count: counts.get(&thread.serial).copied().unwrap_or(1),
            pid: thread.pid.0,
            tid: thread.tid.0,
            process_name: thread.process_name.to_string(),
            thread_name: names
                .get(&(thread.serial, thread.thread_name))
                .map_or_else(|| thread.thread_name.to_string(), |name| name.to_string()),
            is_goroutines: thread.is_goroutines,
            labels: None,
        }
    };
    threads.iter().map(identity).collect()
}
