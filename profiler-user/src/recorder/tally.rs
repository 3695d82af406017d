//! Adds up a window's weights by activity, and joins the parts of waits that the edges of windows have cut.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::tables::{Activity, Transfer};
use crate::events::{Count, Interval, ThreadSerial};
use crate::profile::{Lengths, State};
use crate::units::Nanos;

#[derive(Clone, Default)]
pub struct Tally {
    /// In the order of their first weight, so that equal input gives an equal profile.
    rows: Vec<Row>,
    row_of: FxHashMap<Activity, usize>,
    /// By thread, and by when the whole wait began. Its waker is known only from its last part.
    cut_waits: BTreeMap<(ThreadSerial, Nanos), CutWait>,
}

#[derive(Clone)]
pub struct Row {
    pub activity: Activity,
    pub exact: Weight,
    /// It stands for the short intervals that got no stack too.
    pub sampled: Weight,
    /// Its counts are in units of `Count::ONE`.
    pub lengths: Lengths,
}

impl Row {
    pub fn new(activity: Activity, exact: Weight) -> Self {
        Self { activity, exact, sampled: Weight::default(), lengths: Lengths::default() }
    }
}

#[derive(Clone, Copy, Default)]
pub struct Weight {
    pub weight: u64,
    /// In units of `Count::ONE`.
    pub intervals: u64,
}

#[derive(Clone, Copy)]
struct CutWait {
    activity: Activity,
    /// It counts as one wait in the window in which it began, and as none in the later ones.
    so_far: Weight,
    has_ended: bool,
}

impl Weight {
    fn add(&mut self, other: Self) {
        self.weight = self.weight.saturating_add(other.weight);
        self.intervals = self.intervals.saturating_add(other.intervals);
    }
}

impl Tally {
    pub fn add(&mut self, activity: Activity, is_sampled: bool, count: &Count) {
        let row = self.row(activity);
        let sum = if is_sampled { &mut row.sampled } else { &mut row.exact };
        sum.add(Weight { weight: count.weight, intervals: count.intervals });
        if activity.state != State::Running {
            row.lengths.max_ns = row.lengths.max_ns.max(count.max_ns);
        }
    }

    /// Of a whole wait or call.
    pub fn add_length(&mut self, activity: Activity, length: Nanos, intervals: u64) {
        self.row(activity).lengths.add(length.0, intervals);
    }

    pub fn add_part(&mut self, thread: ThreadSerial, activity: Activity, part: &Interval) {
        let intervals = if part.span.start == part.began { Count::ONE } else { 0 };
        let so_far = Weight { weight: part.count.weight, intervals };
        self.join((thread, part.began), CutWait { activity, so_far, has_ended: !part.is_unfinished });
    }

    fn join(&mut self, key: (ThreadSerial, Nanos), part: CutWait) {
        let wait = self.cut_waits.entry(key).or_insert(CutWait { so_far: Weight::default(), ..part });
        wait.so_far.add(part.so_far);
        // The last part can overtake the one before it, from another CPU.
        if !wait.has_ended {
            (wait.activity, wait.has_ended) = (part.activity, part.has_ended);
        }
    }

    fn row(&mut self, activity: Activity) -> &mut Row {
        let index = *self.row_of.entry(activity).or_insert_with(|| {
            self.rows.push(Row::new(activity, Weight::default()));
            self.rows.len() - 1
        });
        &mut self.rows[index]
    }

    /// Adds the next window's. A wait that has ended in it is from then on a wait like any other.
    pub fn merge(&mut self, later: &Self, transfer: &mut Transfer) {
        for Row { activity, exact, sampled, lengths } in &later.rows {
            let row = self.row(transfer.activity(*activity));
            row.exact.add(*exact);
            row.sampled.add(*sampled);
            row.lengths.merge(lengths);
        }
        for (key, part) in &later.cut_waits {
            self.join(*key, CutWait { activity: transfer.activity(part.activity), ..*part });
        }
        self.settle(|key, wait| wait.has_ended || !later.cut_waits.contains_key(key));
    }

    fn settle(&mut self, is_due: impl Fn(&(ThreadSerial, Nanos), &CutWait) -> bool) {
        for (_, wait) in self.cut_waits.extract_if(.., |key, wait| is_due(key, wait)).collect::<Vec<_>>() {
            let row = self.row(wait.activity);
            row.exact.add(wait.so_far);
            row.lengths.add(wait.so_far.weight, Count::ONE);
        }
    }

    /// Each activity with weight that no sampling touched. One may come several times.
    pub fn exact_weights(&self) -> impl Iterator<Item = (&Activity, u64)> {
        let cut = self.cut_waits.values().map(|wait| (&wait.activity, wait.so_far.weight));
        self.rows.iter().map(|row| (&row.activity, row.exact.weight)).chain(cut)
    }

    pub fn into_rows(mut self) -> Vec<Row> {
        self.settle(|_, _| true);
        self.rows
    }
}
