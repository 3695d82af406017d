//! Adds profiles up: windows that follow each other, and those of other machines beside them on one time axis.
//!
//! `tables` enters their names, `threads` knows a thread again in the next window, and `weights` adds the samples and
//! joins the waits that an edge has cut.

mod heading;
mod tables;
mod threads;
mod weights;

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use self::heading::Heading;
use self::tables::{Tables, Transfer};
use self::threads::{Threads, ThreadsById};
use self::weights::{OpenWaits, Weights};
use super::{Profile, Slowest, Stall, Syscall, Timeline};

#[derive(Default)]
pub struct Merger {
    sum: Profile,
    heading: Heading,
    tables: Tables,
    threads: Threads,
    weights: Weights,
    /// By the time at which it ends, and by machine.
    edges: FxHashMap<(i128, Option<String>), Edge>,
    stalls: Vec<Stall>,
    has_untimed: bool,
    has_unsearched: bool,
    total: u128,
}

/// What a window leaves for the one that follows it without a break.
#[derive(Default)]
struct Edge {
    threads: ThreadsById,
    waits: OpenWaits,
    /// On the sum's axis. None if its threads ended by themselves.
    end_ns: Option<u64>,
}

#[derive(Debug, thiserror::Error)]
pub enum Mismatch {
    #[error(
        "it is a profile of `{0}`, and those before it are of `{1}`: name only profiles of one kind, or a time that has one"
    )]
    Mode(&'static str, &'static str),
    #[error("it counts other things than those before it: name only profiles of one kind")]
    Unit,
    #[error("it overlaps a saved sum that has a break: add up the windows that the sum was made of")]
    Break,
    #[error("with it the values add up to more than 2^62")]
    Weight,
}

impl Merger {
    /// They have to come in the order of their starts.
    pub fn add(&mut self, part: &Profile) -> Result<(), Mismatch> {
        if self.heading.is_empty() {
            let Profile { mode, period, start_ns, is_whole_run, .. } = *part;
            self.sum = Profile { mode, unit: part.unit.clone(), period, start_ns, is_whole_run, ..Profile::default() };
        }
        self.check(part)?;
        let (start, offset_ns) = (i128::from(part.start_ns), self.place(part));
        let host = part.hosts().first().map(|host| host.to_string());
        let before = self.edges.remove(&(start, host.clone())).filter(|_| start != 0);
        let Timeline { openings, closings, .. } = &mut self.sum.timeline;
        let shift = |time: &u64| time.saturating_add(offset_ns);
        openings.extend((before.is_none() && offset_ns > 0).then_some((offset_ns, offset_ns)));
        openings.extend(part.timeline.openings.iter().map(|(from, to)| (shift(from), shift(to))));
        closings.extend(part.timeline.closings.iter().map(shift));
        let mut edge =
            Edge { end_ns: (!part.is_whole_run).then(|| shift(&part.duration_ns)), ..before.unwrap_or_default() };
        Vec::from_iter(self.edges.extract_if(|(end, _), _| *end < start))
            .into_iter()
            .for_each(|(_, it)| self.close(it));

        let identities = self.threads.add(part, offset_ns, &mut edge.threads, &mut self.tables, &mut self.sum);
        let transfer = &mut Transfer::new(part, identities, &mut self.tables, &mut self.sum);
        edge.waits = self.weights.add(offset_ns, edge.waits, transfer);
        add_calls(transfer);
        self.stalls.extend(part.timeline.stalls.iter().flatten().map(|stall| Stall {
            identity: transfer.identity(stall.identity),
            start_ns: offset_ns + stall.start_ns,
            end_ns: offset_ns + stall.end_ns,
        }));
        let replaced = self.edges.insert((part.clock_at(part.duration_ns), host), edge);
        replaced.into_iter().for_each(|edge| self.close(edge));

        self.heading.add(part);
        self.has_untimed |= !part.has_time_axis();
        self.has_unsearched |= part.timeline.stalls.is_none();
        let sum = &mut self.sum;
        sum.period = if sum.period == part.period { sum.period } else { 0 };
        sum.is_whole_run &= part.is_whole_run;
        sum.is_partial |= part.is_partial;
        sum.timeline.is_filtered |= part.timeline.is_filtered;
        sum.unwinding.in_kernel = sum.unwinding.in_kernel.saturating_add(part.unwinding.in_kernel);
        sum.unwinding.in_user_space = sum.unwinding.in_user_space.saturating_add(part.unwinding.in_user_space);
        Ok(())
    }

    /// No window follows it.
    fn close(&mut self, edge: Edge) {
        self.weights.close(edge.waits);
        self.sum.timeline.closings.extend(edge.end_ns);
    }

    fn check(&mut self, part: &Profile) -> Result<(), Mismatch> {
        let samples = part.samples.iter().map(|sample| u128::from(sample.weight.max(sample.count)));
        let spans = part.timeline.spans.iter().map(|span| u128::from(span.weight.max(span.count)));
        let total = self.total + samples.sum::<u128>().max(spans.sum()).max(part.duration_ns.into());
        if part.mode != self.sum.mode {
            return Err(Mismatch::Mode(part.mode.name(), self.sum.mode.name()));
        } else if part.unit != self.sum.unit {
            return Err(Mismatch::Unit);
        } else if total > Profile::MOST_WEIGHT.into() {
            return Err(Mismatch::Weight);
        }
        let (sum, start) = (&self.sum, i128::from(part.start_ns));
        let meets_sums = sum.timeline.breaks.last().is_some_and(|(at, _)| sum.clock_at(*at) > start);
        let meets_own =
            part.timeline.breaks.first().is_some_and(|(at, _)| start + i128::from(*at) < sum.clock_at(sum.duration_ns));
        if sum.start_ns != 0 && (meets_sums || meets_own) {
            return Err(Mismatch::Break);
        }
        self.total = total;
        Ok(())
    }

    /// Extends the time axis, and gives the part's start on it. Without a clock, one follows the other.
    fn place(&mut self, part: &Profile) -> u64 {
        let (end_ns, sum) = (self.sum.duration_ns, &mut self.sum);
        let mut offset_ns = end_ns;
        if sum.start_ns != 0 {
            let unrecorded = u64::try_from(i128::from(part.start_ns) - sum.clock_at(end_ns)).unwrap_or(0);
            sum.timeline.breaks.extend((unrecorded > 0).then_some((end_ns, unrecorded)));
            offset_ns = sum.offset_at(part.start_ns.into()).clamp(0, end_ns.into()) as u64;
            let own = part.timeline.breaks.iter().map(|(at, length)| (offset_ns + at, *length));
            sum.timeline.breaks.extend(own);
        }
        if offset_ns + part.duration_ns >= end_ns {
            (sum.duration_ns, sum.timeline.utc_offset_s) = (offset_ns + part.duration_ns, part.timeline.utc_offset_s);
            sum.unanswered.clone_from(&part.unanswered);
        }
        offset_ns
    }

    /// How many samples the sum has so far.
    pub fn samples(&self) -> usize {
        self.weights.len()
    }

    pub fn finish(mut self) -> Profile {
        std::mem::take(&mut self.edges).into_values().for_each(|edge| self.close(edge));
        let mut sum = self.sum;
        let Timeline { openings, closings, .. } = &mut sum.timeline;
        openings.sort_unstable();
        openings.dedup_by(|next, kept| (next.0 <= kept.1).then(|| kept.1 = kept.1.max(next.1)).is_some());
        closings.retain(|end| *end < sum.duration_ns);
        closings.sort_unstable();
        self.weights.finish(!self.has_untimed, &mut sum);
        self.threads.finish(&mut sum);
        self.heading.finish(&mut sum);
        // What a filter has left no longer shows them.
        if !self.has_untimed && (!self.has_unsearched || sum.timeline.is_filtered) {
            self.stalls.sort_by_key(|stall| std::cmp::Reverse(stall.length_ns()));
            self.stalls.truncate(Stall::MOST);
            sum.timeline.stalls = Some(self.stalls);
        }
        sum
    }
}

fn add_calls(transfer: &mut Transfer) {
    for call in &transfer.from.syscalls {
        let slowest = call.slowest.map(|Slowest { identity, trace }| Slowest {
            identity: transfer.identity(identity),
            trace: transfer.trace(trace),
        });
        let id = transfer.call(&call.name);
        let Syscall { calls, unfinished, interrupted, total_ns, errnos, max_ns, histogram, slowest: so_far, .. } =
            &mut transfer.to.syscalls[id.0 as usize];
        let add = |sum: &mut u64, more: u64| *sum = sum.saturating_add(more);
        add(calls, call.calls);
        add(unfinished, call.unfinished);
        add(interrupted, call.interrupted);
        add(total_ns, call.total_ns);
        call.errnos.iter().for_each(|(errno, count)| add(errnos.entry(errno.clone()).or_default(), *count));
        let mut buckets = BTreeMap::from_iter(histogram.drain(..));
        call.histogram.iter().for_each(|(middle, count)| add(buckets.entry(*middle).or_default(), *count));
        histogram.extend(buckets);
        if call.max_ns > *max_ns {
            (*max_ns, *so_far) = (call.max_ns, slowest);
        }
    }
}
