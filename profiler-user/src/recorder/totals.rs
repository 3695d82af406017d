//! Sources count from the start of the recording. This gives each window its own part of their totals.

use std::collections::BTreeMap;

use profiler_common::sampling::Ledger;
use rustc_hash::FxHashMap;

use super::calls;
use super::recent::Recent;
use super::window::{self, Account, ThreadAccount, Window};
use crate::events::{Call, CallSummary, Thread, ThreadSerial, ThreadTotals};
use crate::units::Nanos;

#[derive(Default)]
pub struct Totals {
    /// Also by the time that it became a target: a thread can leave a cgroup and come back.
    threads: Recent<(ThreadSerial, Option<Nanos>), Reported>,
    calls: BTreeMap<Call, CallSummary>,
    /// The weight that the last window got before any total had it.
    early: FxHashMap<Account, u64>,
}

/// A thread's totals as the windows so far have them.
#[derive(Default)]
struct Reported {
    elapsed: [Nanos; 3],
    ledgers: [Ledger; 3],
}

impl Totals {
    pub fn add_thread(&mut self, thread: Thread, totals: &ThreadTotals, window: &mut Window) {
        let Reported { elapsed, ledgers } =
            self.threads.get_or_insert_with((thread.serial, thread.profiled_since), Default::default);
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
        let mut exact = std::mem::take(&mut self.early);
        for (account, early) in exact.drain() {
            if let Some(ledger) = window.ledger(account) {
                ledger.total_ns = ledger.total_ns.saturating_sub(early).max(ledger.short_ns);
            }
        }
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
                self.early.insert(account, early);
            }
        }
        self.threads.age(|_| {});
    }

    pub fn len(&self) -> usize {
        self.threads.len()
    }
}
