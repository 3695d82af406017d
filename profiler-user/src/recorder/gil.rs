//! Makes one wait of the many sleeps in a wait for the GIL, and knows its holders by their thread pointers.
//!
//! Each sleep keeps its own weight and holder. The first counts as the wait, and the last gives its length. So both stay
//! true in a storm, where only some of the sleeps arrive.

use rustc_hash::FxHashMap;

use super::recent::Recent;
use super::tables::Activity;
use super::tally::Tally;
use crate::events::{Count, Interval, Thread, ThreadSerial};
use crate::units::{Nanos, Pid};

#[derive(Default)]
pub struct GilWaits {
    holders: Recent<(Pid, u64), Thread>,
    /// The latest sleep of each wait that seemed to go on, with the start and the length of that wait.
    open: FxHashMap<ThreadSerial, (Activity, Nanos, Nanos)>,
}

impl GilWaits {
    pub fn introduce(&mut self, thread: Thread, pointer: u64) {
        if pointer != 0 && thread.profiled_since.is_some() {
            self.holders.insert((thread.pid, pointer), thread);
        }
    }

    pub fn holder(&mut self, pid: Pid, pointer: u64) -> Option<Thread> {
        self.holders.get(&(pid, pointer)).copied()
    }

    pub fn add(&mut self, thread: ThreadSerial, activity: Activity, sleep: &Interval, tally: &mut Tally) {
        let length = sleep.span.end - sleep.began;
        if sleep.is_counted {
            let intervals = if sleep.span.start == sleep.began { sleep.count.intervals } else { 0 };
            tally.add(activity, sleep, &Count { intervals, max_ns: length.0, ..sleep.count });
        }
        // The GIL can come free just after the thread has found it taken.
        if let Some((activity, _, length)) = self.open.remove(&thread).filter(|(_, began, _)| *began != sleep.began) {
            tally.add_length(activity, length, Count::ONE);
        }
        if sleep.is_wanted && !sleep.is_unfinished {
            tally.add_length(activity, length, sleep.count.intervals);
        } else if sleep.is_wanted && !sleep.observation.is_sampled {
            self.open.insert(thread, (activity, sleep.began, length));
        }
    }

    /// A wait that goes on gets its length in a later window, if there is one.
    pub fn end_window(&mut self, is_last: bool, tally: &mut Tally) {
        for (_, (activity, _, length)) in self.open.drain().filter(|_| is_last) {
            tally.add_length(activity, length, Count::ONE);
        }
        self.holders.age(|_| {});
    }
}
