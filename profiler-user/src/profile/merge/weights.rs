//! Adds up samples, with their lengths and their spans. The parts of a wait that edges have cut become one wait again,
//! with the waker and the causes of its last part, which are those of the whole.

use rustc_hash::FxHashMap;

use super::tables::Transfer;
use crate::profile::thinning::{self, Spans};
use crate::profile::{Cause, Lengths, LengthsId, Profile, Sample, Span, State, apportion};

/// The waits that go on beyond a window: by thread, and by whether they are for a CPU.
pub type OpenWaits = FxHashMap<(u32, bool), (Sample, Span)>;

/// A sample's cause, and whether it was judged to wait for work.
type Why = (Option<Cause>, Option<bool>);

#[derive(Default)]
pub struct Weights {
    rows: Vec<Row>,
    row_of: FxHashMap<Sample, usize>,
    /// The weight and count of each cause of each row.
    shares: FxHashMap<(usize, Why), (u64, u64)>,
    spans: Spans,
}

/// One wait, before it is split by its causes.
struct Row {
    total: Sample,
    lengths: Lengths,
}

impl thinning::Row for Row {
    const ONE: u64 = 1;

    fn activity(&self) -> Cause {
        Cause { identity: self.total.identity, trace: self.total.trace, state: self.total.state }
    }

    fn weight_and_count(&self) -> (u64, u64) {
        (self.total.weight, self.total.count)
    }
}

impl Weights {
    pub fn len(&self) -> usize {
        self.shares.len()
    }

    /// `open` are the waits that the window before has left open. Gives those that this one leaves.
    pub fn add(&mut self, offset_ns: u64, mut open: OpenWaits, transfer: &mut Transfer) -> OpenWaits {
        let (part, mut still_open) = (transfer.from, OpenWaits::default());
        self.spans.grain_ns = self.spans.grain_ns.max(part.timeline.grain_ns);
        for wait in part.unsplit() {
            let kind = transfer.kind(&wait[0]);
            let mut shares = Vec::from_iter(
                wait.iter().map(|it| ((it.cause.map(|cause| transfer.cause(cause)), it.is_idle), it.weight, it.count)),
            );
            let (weight, count) = wait.iter().fold((0, 0), |sum, it| (sum.0 + it.weight, sum.1 + it.count));
            let is_lone = wait[0].state != State::Running && count == 1 && wait[0].cause.is_none();
            let lone = || if is_lone { Lengths::of_one(weight) } else { Lengths::default() };
            let mut lengths = wait[0].lengths.map_or_else(lone, |id| part[id].clone());
            let shift = |it: &Span| Span { start_ns: offset_ns + it.start_ns, end_ns: offset_ns + it.end_ns, ..*it };
            let mut spans = Vec::from_iter(part.spans(&wait[0]).iter().map(shift));

            // A filter may have taken some of its causes, whose weight the spans still have.
            let is_whole = spans.iter().map(|span| span.weight).sum::<u64>() == weight;
            let cut = Vec::from_iter(spans.extract_if(.., |span| is_whole && (span.began_before || span.goes_on)));
            if !cut.is_empty() {
                cut.iter().for_each(|span| lengths = lengths.without(&Lengths::of_one(span.weight)));
                lengths.max_ns = spans.iter().map(|span| span.longest_ns).max().unwrap_or(0);
                let key = (transfer.to[kind.identity].thread, kind.state == State::Runnable);
                for span in cut {
                    let earlier = span.began_before.then(|| open.remove(&key)).flatten();
                    let span = earlier.map_or(span, |(_, earlier)| joined(earlier, span));
                    if span.goes_on && !still_open.contains_key(&key) {
                        still_open.insert(key, (kind.clone(), span));
                    } else {
                        lengths.add(span.weight, 1);
                        spans.push(span);
                    }
                }
                let weights = Vec::from_iter(shares.iter().map(|share| share.1.max(1)));
                let [weight, count] =
                    [|it: &Span| it.weight, |it: &Span| it.count].map(|of| spans.iter().map(of).sum());
                for (share, new) in shares.iter_mut().zip(apportion(weight, &weights).zip(apportion(count, &weights))) {
                    (share.1, share.2) = new;
                }
            }
            self.enter(kind, &shares, &lengths, &spans);
        }
        self.close(open);
        still_open
    }

    /// No window has the rest of these.
    pub fn close(&mut self, waits: OpenWaits) {
        for (kind, span) in waits.into_values() {
            self.enter(kind, &[((None, None), span.weight, span.count)], &Lengths::of_one(span.weight), &[span]);
        }
    }

    fn enter(&mut self, kind: Sample, shares: &[(Why, u64, u64)], lengths: &Lengths, spans: &[Span]) {
        let mut shares = shares.iter().filter(|(_, weight, count)| *weight > 0 || *count > 0).peekable();
        if shares.peek().is_none() {
            return;
        }
        let index = *self.row_of.entry(kind).or_insert_with_key(|kind| {
            self.rows.push(Row { total: kind.clone(), lengths: Lengths::default() });
            self.rows.len() - 1
        });
        let row = &mut self.rows[index];
        for (why, weight, count) in shares {
            let share = self.shares.entry((index, *why)).or_default();
            *share = (share.0 + weight, share.1 + count);
            (row.total.weight, row.total.count) = (row.total.weight + weight, row.total.count + count);
        }
        row.lengths.merge(lengths);
        spans.iter().for_each(|span| self.spans.add(index, *span, &self.rows));
    }

    pub fn finish(mut self, has_time_axis: bool, sum: &mut Profile) {
        self.spans.thin(&self.rows);
        let mut spans = self.spans.iter().filter(|_| has_time_axis).peekable();
        let mut shares = Vec::from_iter(self.shares);
        shares.sort_by_key(|((row, (cause, _)), _)| (*row, cause.map(|cause| (cause.identity, cause.trace.stack))));
        for shares in shares.chunk_by(|one, next| one.0.0 == next.0.0) {
            let index = shares[0].0.0;
            let Row { total, lengths } = &mut self.rows[index];
            let own = std::iter::from_fn(|| spans.next_if(|(row, _)| *row == index));
            let spans = sum.timeline.add(own.map(|(_, span)| span));
            let lengths = (lengths.max_ns > 0).then(|| {
                sum.lengths.push(std::mem::take(lengths));
                LengthsId(sum.lengths.len() as u32 - 1)
            });
            let sample = |&((_, (cause, is_idle)), (weight, count))| Sample {
                cause,
                is_idle,
                weight,
                count,
                lengths,
                spans,
                ..*total
            };
            sum.samples.extend(shares.iter().map(sample));
        }
        sum.timeline.grain_ns = if has_time_axis { self.spans.grain_ns } else { 0 };
    }
}

fn joined(earlier: Span, later: Span) -> Span {
    let weight = earlier.weight + later.weight;
    let (start_ns, began_before) = (earlier.start_ns, earlier.began_before);
    Span { start_ns, end_ns: later.end_ns.max(earlier.end_ns), weight, longest_ns: weight, began_before, ..later }
}
