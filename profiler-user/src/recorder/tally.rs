//! Adds up weights, and makes them meet the exact totals: samples are scaled, and what is missing becomes `[lost]`.

use std::collections::BTreeMap;

use profiler_common::records::{Count, ThreadTotals, id, state};
use profiler_common::sampling::Ledger;
use rustc_hash::FxHashMap;

use super::calls::CallSummary;
use super::causes::Causes;
use super::identities::Identities;
use crate::profile::{
    IdentityId, Mode, Profile, Reason, Sample, Slowest, StackId, State, Syscall, SyscallId, ThreadTimes, Trace,
    Truncation, Waker,
};

/// What a thread did, as finely as a profile tells it apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Activity {
    pub identity: IdentityId,
    pub trace: Trace,
    pub state: State,
    pub waker: Option<Waker>,
}

#[derive(Default)]
pub struct Tally {
    /// In the order of their first weight, so that equal input gives an equal profile.
    rows: Vec<Row>,
    row_of: FxHashMap<Activity, usize>,
    /// By thread, and by the time that it became a target: it can leave a cgroup and come back.
    totals: BTreeMap<(u32, u64), (IdentityId, ThreadTotals)>,
    calls: Vec<u64>,
    slowest: FxHashMap<SyscallId, (u64, Slowest)>,
    stacks_taken: u64,
}

#[derive(Clone)]
struct Row {
    activity: Activity,
    exact: Weight,
    sampled: Weight,
}

#[derive(Clone, Copy, Default)]
struct Weight {
    weight: u64,
    /// In units of `Count::ONE`.
    intervals: u64,
}

/// The rows that one ledger accounts for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Account {
    Thread(u32, u8),
    Call(SyscallId),
}

impl Tally {
    pub fn add(&mut self, activity: Activity, is_sampled: bool, count: &Count) {
        let index = *self.row_of.entry(activity).or_insert_with(|| {
            self.rows.push(Row { activity, exact: Weight::default(), sampled: Weight::default() });
            self.rows.len() - 1
        });
        let row = &mut self.rows[index];
        let sum = if is_sampled { &mut row.sampled } else { &mut row.exact };
        sum.weight = sum.weight.saturating_add(count.weight);
        sum.intervals = sum.intervals.saturating_add(count.intervals);
        self.stacks_taken += count.stacks;
    }

    pub fn set_totals(&mut self, identity: IdentityId, since_ns: u64, totals: &ThreadTotals, thread: u32) {
        self.totals.insert((thread, since_ns), (identity, *totals));
    }

    pub fn call_id(&mut self, call: u64) -> SyscallId {
        let index = self.calls.iter().position(|known| *known == call).unwrap_or_else(|| {
            self.calls.push(call);
            self.calls.len() - 1
        });
        SyscallId(index as u32)
    }

    pub fn offer_slowest(&mut self, call: SyscallId, length: u64, candidate: Slowest) {
        if self.slowest.get(&call).is_none_or(|(longest, _)| length > *longest) {
            self.slowest.insert(call, (length, candidate));
        }
    }

    pub fn stacks_taken(&self) -> u64 {
        self.stacks_taken
    }

    /// Sets the profile's samples, threads and system calls.
    pub fn fill(&mut self, profile: &mut Profile, calls: &[CallSummary], causes: &Causes, identities: &mut Identities) {
        let mut ledgers = self.fill_threads(profile);
        for summary in calls {
            let account = Account::Call(self.call_id(summary.call));
            ledgers.insert(account, (None, summary.totals.ledger));
        }
        profile.syscalls = (0..).zip(&self.calls).map(|(id, call)| self.syscall(SyscallId(id), *call, calls)).collect();

        let mut accounts: BTreeMap<Account, Vec<Row>> = ledgers.keys().map(|account| (*account, Vec::new())).collect();
        for row in &self.rows {
            let thread = identities.thread_of(row.activity.identity);
            let account = match row.activity.state {
                State::Running => Account::Thread(thread, state::RUNNING),
                State::Runnable => Account::Thread(thread, state::RUNNABLE),
                State::Blocked { .. } => Account::Thread(thread, state::BLOCKED),
                State::InCall(call) => Account::Call(call),
            };
            accounts.entry(account).or_default().push(row.clone());
        }
        for (account, mut rows) in accounts {
            if let Some((identity, ledger)) = ledgers.get(&account) {
                let (missing, truncation) = balance(&mut rows, account, ledger);
                if missing.weight > 0 {
                    let (identity, state) = (identity.unwrap_or_else(|| identities.get(id::LOST)), account.state());
                    let activity =
                        Activity { identity, trace: Trace { stack: StackId::EMPTY, truncation }, state, waker: None };
                    rows.push(Row { activity, exact: missing, sampled: Weight::default() });
                }
            }
            rows.iter().for_each(|row| row.split_by_cause(causes, &mut profile.samples));
        }
    }

    fn fill_threads(&self, profile: &mut Profile) -> BTreeMap<Account, (Option<IdentityId>, Ledger)> {
        let mut threads = BTreeMap::new();
        let mut ledgers: BTreeMap<Account, (Option<IdentityId>, Ledger)> = BTreeMap::new();
        for (&(thread, _), &(identity, totals)) in &self.totals {
            let times =
                threads.entry(thread).or_insert(ThreadTimes { identity, running_ns: 0, runnable_ns: 0, blocked_ns: 0 });
            let [running_ns, runnable_ns, blocked_ns] = totals.elapsed_ns;
            times.running_ns += running_ns;
            times.runnable_ns += runnable_ns;
            times.blocked_ns += blocked_ns;

            // All running time is represented by samples.
            let [running, runnable, blocked] = totals.ledgers;
            let running = Ledger { total_ns: running_ns, short_ns: running_ns, ..running };
            let states = [(state::RUNNING, running), (state::RUNNABLE, runnable), (state::BLOCKED, blocked)];
            for (state, ledger) in &states[usize::from(profile.mode != Mode::Wall)..] {
                ledgers
                    .entry(Account::Thread(thread, *state))
                    .or_insert((Some(identity), Ledger::default()))
                    .1
                    .add(ledger);
            }
        }
        profile.threads = threads.into_values().collect();
        ledgers
    }

    fn syscall(&self, id: SyscallId, call: u64, summaries: &[CallSummary]) -> Syscall {
        match summaries.iter().find(|summary| summary.call == call) {
            Some(summary) => summary.syscall(self.slowest.get(&id)),
            None => Syscall { name: super::calls::name(call), ..Syscall::default() },
        }
    }
}

impl Account {
    fn state(self) -> State {
        match self {
            Self::Thread(_, state::RUNNING) => State::Running,
            Self::Thread(_, state::RUNNABLE) => State::Runnable,
            Self::Thread(..) => State::Blocked { reason: Reason::Other, uninterruptible: false },
            Self::Call(call) => State::InCall(call),
        }
    }
}

/// Scales the sampled weights to the ledger. Gives the weight that no row accounts for, and what to call it.
fn balance(rows: &mut [Row], account: Account, ledger: &Ledger) -> (Weight, Option<Truncation>) {
    let is_running = account.state() == State::Running;
    if is_running {
        rows.iter_mut().for_each(|row| row.sampled.weight = std::mem::take(&mut row.exact.weight));
    }
    let weights: Vec<u64> = rows.iter().map(|row| row.sampled.weight).chain([ledger.dropped_short]).collect();
    let intervals: Vec<u64> = rows.iter().map(|row| row.sampled.intervals).collect();
    let scaled = apportion(ledger.short_ns, &weights).zip(apportion(ledger.short_count, &intervals));
    for (row, (weight, count)) in rows.iter_mut().zip(scaled) {
        row.sampled = Weight { weight, intervals: count * Count::ONE };
    }
    let accounted: u64 = rows.iter().map(|row| row.exact.weight + row.sampled.weight).sum();
    let missing = Weight { weight: ledger.total_ns.saturating_sub(accounted), intervals: 0 };
    // A thread that ran for less than the sampling period may have no sample, and has lost none.
    (missing, (!is_running || ledger.dropped_short > 0).then_some(Truncation::Lost))
}

/// Splits `total` in proportion to `shares`. The parts add up to it exactly, unless all shares are 0.
fn apportion(total: u64, shares: &[u64]) -> impl Iterator<Item = u64> {
    let whole = shares.iter().map(|share| u128::from(*share)).sum::<u128>().max(1);
    shares.iter().scan((0, 0), move |(so_far, given), share| {
        *so_far += u128::from(*share);
        let due = ((u128::from(total) * *so_far + whole / 2) / whole) as u64;
        Some(due - std::mem::replace(given, due))
    })
}

impl Row {
    fn split_by_cause(&self, causes: &Causes, samples: &mut Vec<Sample>) {
        let Activity { identity, trace, state, waker } = self.activity;
        let weight = self.exact.weight + self.sampled.weight;
        let count = (self.exact.intervals + self.sampled.intervals) / Count::ONE;
        let (causes, shares): (Vec<_>, Vec<_>) = causes.of(&self.activity, self.exact.weight).into_iter().unzip();
        for (cause, (weight, count)) in
            causes.into_iter().zip(apportion(weight, &shares).zip(apportion(count, &shares)))
        {
            if weight > 0 || count > 0 {
                samples.push(Sample { identity, trace, state, waker, cause, weight, count });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn parts_add_up_and_keep_their_proportions(total in 0..1u64 << 50, shares in prop::collection::vec(1..1u64 << 40, 1..50)) {
            let parts: Vec<u64> = apportion(total, &shares).collect();
            prop_assert_eq!(parts.iter().sum::<u64>(), total);
            let whole: u64 = shares.iter().sum();
            for (part, share) in parts.iter().zip(&shares) {
                let exact = u128::from(total) * u128::from(*share) / u128::from(whole);
                prop_assert!(u128::from(*part).abs_diff(exact) <= 1);
            }
        }
    }
}
