//! Bounds a time axis. Spans of one row that lie close together are merged, ever more as the recording grows.
//!
//! The longest waits stay apart. So do the two sides of what may be a stall: nothing may have a name yet, so that is any
//! unusual gap in something that a thread keeps doing.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::{Cause, IdentityId, Span, State, Trace};

/// How many spans are kept beyond one for each row.
const BUDGET: usize = 60_000;
const FINEST_GRAIN_NS: u64 = 1 << 20;
/// However many rows there are, a recording keeps so many stretches apart.
const FEWEST_CELLS: u64 = 32;
/// How many long waits stay apart: in all, shared among their stacks, and at least for each stack.
const LONG_WAITS: usize = 10_000;
const LONG_WAITS_OF_STACK: usize = 8;
const SHORTEST_LONG_NS: u64 = 10_000_000;
/// A gap is unusual if it is long, and this many times the mean.
const UNUSUAL: u64 = 5;
const GAPS: usize = 512;
const GAPS_OF_HABIT: usize = 32;

/// What some spans add up to.
pub trait Row {
    /// What one sample, wait or call counts as in a span.
    const ONE: u64;

    fn activity(&self) -> Cause;
    fn weight_and_count(&self) -> (u64, u64);
}

#[derive(Clone, Default)]
pub struct Spans {
    /// Each with the index of its row.
    all: Vec<(u32, Span)>,
    pub grain_ns: u64,
    left_by_last_thinning: usize,
}

impl Spans {
    pub fn add(&mut self, row: usize, span: Span, rows: &[impl Row]) {
        self.all.push((row as u32, span));
        if self.all.len() >= 2 * self.left_by_last_thinning.max(BUDGET + rows.len()) {
            self.thin(rows);
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (usize, Span)> {
        self.all.iter().map(|(row, span)| (*row as usize, *span))
    }

    pub fn into_spans(self) -> Vec<Span> {
        self.all.into_iter().map(|(_, span)| span).collect()
    }

    /// Leaves them in the order of their rows, and then of their starts.
    pub fn thin(&mut self, rows: &[impl Row]) {
        self.all.sort_unstable_by_key(|(row, span)| (*row, span.start_ns, span.end_ns));
        if self.all.len() > BUDGET + rows.len() {
            let starts = || self.all.iter().map(|(_, span)| span.start_ns);
            let coarsest = (starts().max().unwrap_or(0) - starts().min().unwrap_or(0)) / FEWEST_CELLS;
            let (cuts, long) = (self.cuts(rows), self.long_waits(rows));
            self.merge(self.grain_ns.max(FINEST_GRAIN_NS), rows, &cuts, &long);
            while self.all.len() > BUDGET + rows.len() && 2 * self.grain_ns <= coarsest {
                self.merge(2 * self.grain_ns, rows, &cuts, &long);
            }
        }
        self.left_by_last_thinning = self.all.len();
    }

    fn merge(&mut self, grain_ns: u64, rows: &[impl Row], cuts: &FxHashMap<IdentityId, Vec<u64>>, long: &[u64]) {
        self.grain_ns = grain_ns;
        // Those that are kept move to the front. `open` is the one that takes in more, with its row and its cell.
        let (mut kept, mut open) = (0, None);
        for index in 0..self.all.len() {
            let (row, span) = self.all[index];
            let cuts = cuts.get(&rows[row as usize].activity().identity).map_or(&[][..], Vec::as_slice);
            let cell = (row, span.start_ns / grain_ns, cuts.partition_point(|cut| *cut <= span.start_ns));
            let is_long = !span.is_merged && span.length_ns() >= long[row as usize].min(grain_ns);
            let stays_apart = is_long || span.began_before || span.goes_on;
            match open {
                Some((into, its_cell)) if its_cell == cell && !stays_apart => {
                    let (_, merged): &mut (u32, Span) = &mut self.all[into];
                    merged.absorb(&span);
                }
                _ => {
                    self.all[kept] = (row, span);
                    open = (!stays_apart).then_some((kept, cell));
                    kept += 1;
                }
            }
        }
        self.all.truncate(kept);
    }

    /// By row: the length from which a wait stays apart. Each stack has its share, or idle pools would take all.
    fn long_waits(&self, rows: &[impl Row]) -> Vec<u64> {
        let mut lengths = FxHashMap::<Trace, Vec<u64>>::default();
        for (row, span) in self.iter().filter(|(_, span)| !span.is_merged && span.length_ns() >= SHORTEST_LONG_NS) {
            lengths.entry(rows[row].activity().trace).or_default().push(span.length_ns());
        }
        let share = (LONG_WAITS / lengths.len().max(1)).max(LONG_WAITS_OF_STACK);
        let least = |(trace, mut lengths): (Trace, Vec<u64>)| {
            (lengths.len() > share)
                .then(|| (trace, *lengths.select_nth_unstable_by_key(share, |it| Reverse(*it)).1 + 1))
        };
        let least: FxHashMap<Trace, u64> = lengths.into_iter().filter_map(least).collect();
        rows.iter().map(|row| least.get(&row.activity().trace).copied().unwrap_or(SHORTEST_LONG_NS)).collect()
    }

    /// By thread, ascending: the times across which nothing of it is merged.
    fn cuts<R: Row>(&self, rows: &[R]) -> FxHashMap<IdentityId, Vec<u64>> {
        let mut gaps = Vec::new();
        for ((thread, ..), mut spans) in self.habits(rows) {
            spans.sort_unstable_by_key(|span| span.start_ns);
            let (mut own, mut end) = (Vec::new(), spans[0].end_ns);
            for span in &spans {
                own.extend((span.start_ns >= end + SHORTEST_LONG_NS).then_some((thread, end..span.start_ns)));
                end = end.max(span.end_ns);
            }
            let count: u64 = spans.iter().map(|span| span.count / R::ONE).sum();
            let waited: u64 = spans.iter().filter(|span| span.longest_ns > 0).map(|span| span.weight).sum();
            let mean = (end - spans[0].start_ns).saturating_sub(waited) / count.max(1);
            own.retain(|(_, gap)| gap.end - gap.start >= UNUSUAL * mean);
            own.sort_unstable_by_key(|(_, gap)| Reverse(gap.end - gap.start));
            gaps.extend(own.into_iter().take(GAPS_OF_HABIT));
        }
        gaps.sort_unstable_by_key(|(thread, gap)| (Reverse(gap.end - gap.start), gap.start, *thread));
        let mut cuts = FxHashMap::<_, Vec<u64>>::default();
        for (thread, gap) in gaps.into_iter().take(GAPS) {
            // A sampled habit's gap also holds some ordinary work at each end, and the middle keeps those apart.
            cuts.entry(thread).or_default().extend([gap.start, gap.start.midpoint(gap.end), gap.end]);
        }
        cuts.values_mut().for_each(|cuts| cuts.sort_unstable());
        cuts
    }

    /// The spans of each thread's heaviest wait, of its most frequent one, and of its most frequent CPU sample.
    fn habits(&self, rows: &[impl Row]) -> FxHashMap<(IdentityId, Trace, bool), Vec<&Span>> {
        let key = |Cause { identity, trace, state }| (identity, trace, state == State::Running);
        let mut sums = FxHashMap::<_, [u64; 2]>::default();
        for row in rows.iter().filter(|row| row.activity().state != State::Runnable) {
            let ([weight, count], more) = (sums.entry(key(row.activity())).or_default(), row.weight_and_count());
            (*weight, *count) = (weight.saturating_add(more.0), count.saturating_add(more.1));
        }
        let mut foremost = FxHashMap::default();
        for (key @ (thread, _, is_running), sums) in sums {
            for (measure, sum) in sums.into_iter().enumerate().skip(usize::from(is_running)) {
                let best = foremost.entry((thread, is_running, measure)).or_insert((sum, key));
                *best = std::cmp::max_by_key(*best, (sum, key), |(sum, (_, trace, _))| (*sum, trace.stack));
            }
        }
        let mut habits: FxHashMap<_, Vec<&Span>> = foremost.into_values().map(|(_, key)| (key, Vec::new())).collect();
        for spans in self.all.chunk_by(|one, next| one.0 == next.0) {
            let row = &rows[spans[0].0 as usize];
            if let Some(habit) =
                habits.get_mut(&key(row.activity())).filter(|_| row.activity().state != State::Runnable)
            {
                habit.extend(spans.iter().map(|(_, span)| span));
            }
        }
        habits.retain(|_, spans| spans.len() > 1);
        habits
    }
}
