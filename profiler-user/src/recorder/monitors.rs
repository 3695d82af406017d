//! Makes one wait of the sleeps in a wait for a Java monitor. One of its waiters keeps timing out to look again, so only
//! its last sleep is ended by the holder.

use rustc_hash::FxHashMap;

use super::tables::{Activity, Tables};
use crate::events::{Interval, ThreadSerial};
use crate::profile::{CodeKind, Reason, State, WakerKind};
use crate::symbols::{NativeFrame, RawFrame};
use crate::units::Nanos;

/// A wait that has had this many sleeps, and other intervals between them, is told in parts.
const MAX_HELD: usize = 256;
/// A thread that runs for longer than this after a sleep has got the monitor.
const LONGEST_LOOK: Nanos = Nanos::from_millis(5);
/// A program that sleeps with a time-out of its own does so in a method of the JDK whose name begins with one of these.
const TIMED: [&str; 3] = ["park", "wait", "sleep"];

/// For each thread, all that it has done since a sleep for a monitor timed out.
#[derive(Default)]
pub struct MonitorWaits(FxHashMap<ThreadSerial, Vec<(Activity, Interval)>>);

pub enum Release {
    /// The interval has nothing to do with a monitor.
    Itself,
    /// Those that are due now, in order; and the length of the wait if they make up one.
    Held(Vec<(Activity, Interval)>, Option<Nanos>),
}

impl MonitorWaits {
    pub fn add(&mut self, activity: Activity, interval: &Interval, tables: &Tables) -> Release {
        let thread = tables.thread(activity.identity).serial;
        let is_timed_out = matches!(activity.state, State::Blocked { reason: Reason::Lock, .. })
            && activity.waker.is_some_and(|waker| waker.kind == WakerKind::Timer);
        let Some(held) = self.0.get_mut(&thread) else {
            if !(is_timed_out && interval.is_counted && is_for_monitor(activity, tables)) {
                return Release::Itself;
            }
            self.0.insert(thread, vec![(activity, interval.clone())]);
            return Release::Held(Vec::new(), None);
        };
        let (first, began) = (held[0].0, held[0].1.span.start);
        let is_same = |other: &Activity| (other.state, other.trace) == (first.state, first.trace);
        let last_wait = held.iter().rfind(|(it, _)| it.state != State::Running).map_or(began, |(_, it)| it.span.end);
        if interval.span.start > last_wait + LONGEST_LOOK {
            let mut due = self.0.remove(&thread).unwrap_or_default();
            if let Release::Itself = self.add(activity, interval, tables) {
                due.push((activity, interval.clone()));
            }
            return Release::Held(due, None);
        }
        held.push((activity, interval.clone()));
        let is_between = !matches!(activity.state, State::Blocked { .. });
        if held.len() < MAX_HELD && (is_between || is_same(&activity) && is_timed_out) {
            return Release::Held(Vec::new(), None);
        }

        let mut held = self.0.remove(&thread).unwrap_or_default();
        let is_one_wait = is_same(&activity) && !interval.is_unfinished && interval.began == interval.span.start;
        let last = held.len() - 1;
        for (index, (sleep, part)) in
            held.iter_mut().enumerate().filter(|(_, (it, _))| is_same(it) && is_same(&activity))
        {
            sleep.waker = activity.waker;
            part.count.max_ns = (interval.span.end - began).0;
            part.count.intervals = if index == last { part.count.intervals } else { 0 };
            part.is_wanted &= index == last && !is_one_wait;
        }
        Release::Held(held, (is_one_wait && interval.is_wanted).then(|| interval.span.end - began))
    }

    pub fn end_window(&mut self) -> Vec<(Activity, Interval)> {
        self.0.drain().flat_map(|(_, held)| held).collect()
    }
}

/// Whether it sleeps in the JVM, on behalf of a method that did not ask for that.
fn is_for_monitor(activity: Activity, tables: &Tables) -> bool {
    let mut callee = None;
    for frame in tables.stacks.innermost_first(activity.trace.stack) {
        match &tables.frames()[frame.0 as usize] {
            RawFrame::Native(NativeFrame::InBinary { binary, .. }) => callee = Some(binary.path()),
            RawFrame::Described(location)
                if let Some((method, _)) = location.lines.last()
                    && method.kind == CodeKind::Java =>
            {
                let name = method.name.rsplit('.').next().unwrap_or_default();
                let is_jdks = ["java.", "jdk.", "sun."].iter().any(|package| method.name.starts_with(package));
                return callee == Some((*method.host.path).as_ref())
                    && !(is_jdks && TIMED.iter().any(|it| name.starts_with(it)));
            }
            _ => {}
        }
    }
    false
}
