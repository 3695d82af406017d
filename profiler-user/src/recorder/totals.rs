//! Sources count from the start of the recording. This gives each window its own part of their totals.

use std::collections::BTreeMap;

use profiler_common::sampling::Ledger;
use rustc_hash::{FxHashMap, FxHashSet};

use super::calls;
use super::window::{self, Account, ThreadAccount, Window};
use crate::events::{Call, CallSummary, Thread, ThreadSerial, ThreadTotals};
use crate::units::Nanos;

/// A report can be lost, and the next must not then count from the start. So can a thread's last, so there is a limit.
const WINDOWS_WITHOUT_REPORT: u32 = 1000;

#[derive(Default)]
pub struct Totals {
    /// Also by the time that it became a target: a thread can leave a cgroup and come back.
    threads: FxHashMap<(ThreadSerial, Option<Nanos>), Reported>,
    calls: BTreeMap<Call, CallSummary>,
    /// The weight that earlier windows got before any total had it.
    early: FxHashMap<Account, u64>,
}

/// A thread's totals as the windows so far have them.
#[derive(Default)]
struct Reported {
    elapsed: [Nanos; 3],
    ledgers: [Ledger; 3],
    windows_left: u32,
}

impl Totals {
    pub fn add_thread(&mut self, thread: Thread, totals: &ThreadTotals, window: &mut Window) {
        let Reported { elapsed, ledgers, windows_left } =
            self.threads.entry((thread.serial, thread.profiled_since)).or_default();
        *windows_left = if totals.is_exiting { 1 } else { WINDOWS_WITHOUT_REPORT };
        let added = ThreadAccount {
            identity: window.tables.identity(thread),
            elapsed: std::array::from_fn(|state| totals.elapsed[state] - elapsed[state]),
            ledgers: std::array::from_fn(|state| totals.ledgers[state].since(&ledgers[state])),
        };
        // Adding, and not replacing, is right also for a report that another CPU's later one has overtaken.
        for state in 0..3 {
            elapsed[state] = elapsed[state] + added.elapsed[state];
            ledgers[state].add(&added.ledgers[state]);
        }
        window::add_account(&mut window.threads, thread.serial, added);
    }

    pub fn add_calls(&mut self, summary: CallSummary, window: &mut Window) {
        let added = self.calls.get(&summary.call).map_or_else(|| summary.clone(), |it| calls::difference(&summary, it));
        if added.totals.unfinished > 0 || added.totals.buckets.iter().any(|count| *count > 0) {
            window.add_calls(&added);
            self.calls.insert(summary.call, summary);
        }
    }

    /// Totals are read a moment before a window's last weights come in. Without this, the next window would find
    /// those in its totals and not in its stacks, and call them lost.
    pub fn end_window(&mut self, window: &mut Window) {
        let may_report: FxHashSet<ThreadSerial> = self.threads.keys().map(|(serial, _)| *serial).collect();
        self.early.retain(|account, early| match window.ledger(*account) {
            Some(ledger) => {
                ledger.total_ns = ledger.total_ns.saturating_sub(*early).max(ledger.short_ns);
                false
            }
            None => !matches!(account, Account::Thread(serial, _) if !may_report.contains(serial)),
        });
        let mut exact: FxHashMap<Account, u64> = FxHashMap::default();
        for (activity, weight) in
            window.tally.exact_weights().filter(|(it, _)| it.state != crate::profile::State::Running)
        {
            *exact.entry(Account::of(activity, &window.tables)).or_default() += weight;
        }
        for (account, weight) in exact {
            let mut without_totals = Ledger::default();
            let ledger = window.ledger(account).unwrap_or(&mut without_totals);
            if let early @ 1.. = (weight + ledger.short_ns).saturating_sub(ledger.total_ns) {
                ledger.total_ns += early;
                *self.early.entry(account).or_default() += early;
            }
        }
        self.threads.retain(|_, it| it.windows_left.checked_sub(1).map(|left| it.windows_left = left).is_some());
    }

    pub fn len(&self) -> usize {
        self.threads.len()
    }
}
