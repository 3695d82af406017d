//! Finds where a thread ran without getting its CPU samples. On a virtual machine the clock can miss half of its ticks
//! while the CPU keeps going idle, and none while it is busy: so to scale all samples alike would inflate the long runs.

use super::recent::Recent;
use crate::events::{Doing, Interval, Thread, ThreadSerial};
use crate::units::Nanos;

/// A longer gap between two samples is more likely a wait that was lost.
const MOST_MISSED: u64 = 20;

/// For each thread: up to when its samples and its waits account for its time.
#[derive(Default)]
pub struct Unsampled(Recent<ThreadSerial, Nanos>);

impl Unsampled {
    /// Of a CPU sample, gives the time since the one before that neither it nor a wait stands for.
    pub fn before(&mut self, thread: &Thread, interval: &Interval) -> u64 {
        let accounted = self.0.get_or_insert_with(thread.serial, || interval.span.start);
        *accounted = *accounted + Nanos(interval.count.weight);
        if !matches!(interval.observation.doing, Doing::Running) {
            return 0;
        }
        let missed = interval.span.start - std::mem::replace(accounted, interval.span.start);
        missed.0.min(MOST_MISSED * interval.count.weight)
    }

    pub fn end_window(&mut self) {
        self.0.age(|_| {});
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }
}
