//! Adds up a window's weights by activity, and joins the parts of waits that the edges of windows have cut.

use std::collections::BTreeMap;
use std::ops::Range;

use super::tables::{Activity, Transfer};
use crate::events::{Count, Interval, ThreadSerial};
use crate::profile::thinning::{self, Spans};
use crate::profile::{Cause, Lengths, Span, State};
use crate::table::Index;
use crate::units::Nanos;

#[derive(Clone, Default)]
pub struct Tally {
    /// In the order of their first weight, so that equal input gives an equal profile.
    rows: Vec<Row>,
    row_of: Index,
    /// The row that was last looked up. A wait's length and its weight come one after the other.
    latest: usize,
    /// Their times are on the kernel's clock.
    spans: Spans,
    /// By thread, and by when the whole wait began. Its waker is known only from its last part.
    cut_waits: BTreeMap<(ThreadSerial, Nanos), CutWait>,
}

#[derive(Clone)]
pub struct Row {
    pub activity: Activity,
    pub exact: Weight,
    /// It stands for the short intervals that got no stack too.
    pub sampled: Weight,
    /// Its counts are in units of `Count::ONE`. Running time has none, and may have a million rows.
    pub lengths: Option<Box<Lengths>>,
    /// The running time just before its CPU samples that no sample stands for.
    pub missed_ns: u64,
    /// Its part of the spans that `Tally::into_rows` gives.
    pub spans: Range<u32>,
}

impl Row {
    pub fn new(activity: Activity, exact: Weight) -> Self {
        Self { activity, exact, sampled: Weight::default(), lengths: None, missed_ns: 0, spans: 0..0 }
    }

    /// Its weight, and how many samples, waits or calls that is.
    pub fn totals(&self) -> (u64, u64) {
        (self.exact.weight + self.sampled.weight, (self.exact.intervals + self.sampled.intervals) / Count::ONE)
    }
}

impl thinning::Row for Row {
    const ONE: u64 = Count::ONE;

    fn activity(&self) -> Cause {
        let Activity { identity, trace, state, .. } = self.activity;
        Cause { identity, trace, state }
    }

    fn weight_and_count(&self) -> (u64, u64) {
        let mut sum = self.exact;
        sum.add(self.sampled);
        (sum.weight, sum.intervals)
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
    /// Of its first part that is here.
    start: Nanos,
    so_far: u64,
    has_ended: bool,
}

impl Weight {
    fn add(&mut self, other: Self) {
        self.weight = self.weight.saturating_add(other.weight);
        self.intervals = self.intervals.saturating_add(other.intervals);
    }
}

impl Tally {
    /// One sample, wait or call.
    pub fn add(&mut self, activity: Activity, interval: &Interval, count: &Count) {
        let span = span_of(count, interval.observation.is_sampled, &interval.span);
        let row = self.add_weight(activity, span.is_sampled, count);
        self.spans.add(row, span, &self.rows);
    }

    /// Any number of them, which fell within that time.
    pub fn add_within(&mut self, activity: Activity, is_sampled: bool, count: &Count, time: Range<Nanos>) {
        let span = Span { is_merged: !time.is_empty(), ..span_of(count, is_sampled, &time) };
        let row = self.add_weight(activity, is_sampled, count);
        self.spans.add(row, span, &self.rows);
    }

    /// Without a time. Gives the index of its row.
    pub fn add_weight(&mut self, activity: Activity, is_sampled: bool, count: &Count) -> usize {
        let index = self.index_of(activity);
        let row = &mut self.rows[index];
        let sum = if is_sampled { &mut row.sampled } else { &mut row.exact };
        sum.add(Weight { weight: count.weight, intervals: count.intervals });
        if activity.state != State::Running {
            let lengths = row.lengths.get_or_insert_default();
            lengths.max_ns = lengths.max_ns.max(count.max_ns);
        }
        index
    }

    pub fn add_missed(&mut self, activity: Activity, missed_ns: u64) {
        let index = self.index_of(activity);
        self.rows[index].missed_ns += missed_ns;
    }

    /// Of a whole wait or call.
    pub fn add_length(&mut self, activity: Activity, length: Nanos, intervals: u64) {
        let index = self.index_of(activity);
        self.rows[index].lengths.get_or_insert_default().add(length.0, intervals);
    }

    pub fn add_part(&mut self, thread: ThreadSerial, activity: Activity, part: &Interval) {
        let (start, so_far) = (part.span.start, part.count.weight);
        self.join((thread, part.began), CutWait { activity, start, so_far, has_ended: !part.is_unfinished });
    }

    fn join(&mut self, key: (ThreadSerial, Nanos), part: CutWait) {
        let wait = self.cut_waits.entry(key).or_insert(CutWait { so_far: 0, ..part });
        wait.so_far = wait.so_far.saturating_add(part.so_far);
        wait.start = wait.start.min(part.start);
        // The last part can overtake the one before it, from another CPU.
        if !wait.has_ended {
            (wait.activity, wait.has_ended) = (part.activity, part.has_ended);
        }
    }

    fn index_of(&mut self, activity: Activity) -> usize {
        if self.rows.get(self.latest).is_none_or(|row| row.activity != activity) {
            let next = self.rows.len() as u32;
            self.latest = self.row_of.number(activity, next, |it| self.rows[it as usize].activity) as usize;
        }
        if self.latest == self.rows.len() {
            self.rows.push(Row::new(activity, Weight::default()));
        }
        self.latest
    }

    /// Adds the next window's. A wait that has ended in it is from then on a wait like any other.
    pub fn merge(&mut self, later: &Self, transfer: &mut Transfer) {
        let indexes: Vec<usize> = later.rows.iter().map(|row| self.index_of(transfer.activity(row.activity))).collect();
        for (index, Row { exact, sampled, lengths, missed_ns, .. }) in indexes.iter().zip(&later.rows) {
            let row = &mut self.rows[*index];
            row.exact.add(*exact);
            row.sampled.add(*sampled);
            lengths.iter().for_each(|lengths| row.lengths.get_or_insert_default().merge(lengths));
            row.missed_ns += missed_ns;
        }
        self.spans.grain_ns = self.spans.grain_ns.max(later.spans.grain_ns);
        later.spans.iter().for_each(|(row, span)| self.spans.add(indexes[row], span, &self.rows));
        for (key, part) in &later.cut_waits {
            self.join(*key, CutWait { activity: transfer.activity(part.activity), ..*part });
        }
        // One that began before these windows may yet be joined to its first parts.
        self.settle(|key, wait| wait.start <= key.1 && (wait.has_ended || !later.cut_waits.contains_key(key)));
    }

    fn settle(&mut self, is_due: impl Fn(&(ThreadSerial, Nanos), &CutWait) -> bool) {
        for ((_, began), wait) in self.cut_waits.extract_if(.., |key, wait| is_due(key, wait)).collect::<Vec<_>>() {
            // One that began before the first of these windows is a wait of theirs all the same.
            let count = Count { weight: wait.so_far, intervals: Count::ONE, stacks: 0, max_ns: wait.so_far };
            let row = self.add_weight(wait.activity, false, &count);
            self.rows[row].lengths.get_or_insert_default().add(count.weight, Count::ONE);
            let span = span_of(&count, false, &(wait.start..wait.start + Nanos(count.weight)));
            self.spans.add(
                row,
                Span { began_before: began < wait.start, goes_on: !wait.has_ended, ..span },
                &self.rows,
            );
        }
    }

    /// Each activity with weight that no sampling touched. One may come several times.
    pub fn exact_weights(&self) -> impl Iterator<Item = (&Activity, u64)> {
        let cut = self.cut_waits.values().map(|wait| (&wait.activity, wait.so_far));
        self.rows.iter().map(|row| (&row.activity, row.exact.weight)).chain(cut)
    }

    /// With their spans, and the grain to which those have been thinned.
    pub fn into_rows(mut self) -> (Vec<Row>, Vec<Span>, u64) {
        self.settle(|_, _| true);
        self.spans.thin(&self.rows);
        for (index, (row, _)) in (0..).zip(self.spans.iter()) {
            let spans = &mut self.rows[row].spans;
            *spans = if Range::is_empty(spans) { index } else { spans.start }..index + 1;
        }
        let grain_ns = self.spans.grain_ns;
        (self.rows, self.spans.into_spans(), grain_ns)
    }
}

fn span_of(count: &Count, is_sampled: bool, time: &Range<Nanos>) -> Span {
    let (start_ns, end_ns) = (time.start.0, time.end.0.max(time.start.0));
    let (weight, longest_ns) = (count.weight, count.max_ns);
    Span { start_ns, end_ns, weight, count: count.intervals, longest_ns, is_sampled, ..Span::default() }
}
