//! The way from the draining thread to the recorder. It is bounded: when it is full, the kernel's buffers fill, and
//! the kernel counts what they lose.

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};

use crate::events::Event;
use crate::units::Tid;

/// Enough for 5,000 threads to wake at once and be copied, while the recorder queues behind them for a CPU.
const MAX_QUEUED_BYTES: usize = 64 << 20;
/// Changes go on being queued beyond that, up to this.
const MAX_BYTES_WITH_CHANGES: usize = MAX_QUEUED_BYTES + (32 << 20);
const BATCH_BYTES: usize = 128 << 10;
const MAX_RETURNED: usize = 1024;

#[derive(Default)]
pub struct Batch {
    /// They go ahead of all else that is queued, so that files are opened while their processes are still there.
    pub changes: Vec<Event>,
    pub others: Vec<Event>,
    pub bytes: usize,
}

/// What the threads tell each other beside the events.
#[derive(Default)]
pub struct Gauges {
    pub queued_bytes: AtomicUsize,
    /// The thread that runs the recorder, or 0.
    pub recorder: AtomicU32,
    pub stacks_taken: AtomicU64,
    pub exits: AtomicU64,
    /// Whether the last changes were all about processes that are no target.
    pub hears_only_strangers: AtomicBool,
}

pub struct Producer {
    batches: mpsc::Sender<Batch>,
    returned: mpsc::Receiver<Vec<Event>>,
    pub gauges: Arc<Gauges>,
    batch: Batch,
    has_dropped_changes: bool,
}

pub struct Consumer {
    pub batches: mpsc::Receiver<Batch>,
    pub gauges: Arc<Gauges>,
    returns: mpsc::SyncSender<Vec<Event>>,
}

impl Consumer {
    /// Sends events back to be freed, once their clones have been dealt with. Freeing them here would take the lock of the
    /// draining thread's heap, and on a full machine this thread can be preempted with it for longer than the ring lasts.
    pub fn give_back(&self, events: Vec<Event>) {
        if !events.is_empty() {
            let _ = self.returns.try_send(events);
        }
    }
}

impl Producer {
    pub fn new() -> (Self, Consumer) {
        let ((batches, received), (returns, returned)) = (mpsc::channel(), mpsc::sync_channel(MAX_RETURNED));
        let gauges = Arc::<Gauges>::default();
        let consumer = Consumer { batches: received, gauges: gauges.clone(), returns };
        (Self { batches, returned, gauges, batch: Batch::default(), has_dropped_changes: false }, consumer)
    }

    pub fn has_room(&self) -> bool {
        self.gauges.queued_bytes.load(Ordering::Relaxed) < MAX_QUEUED_BYTES
    }

    /// The recorder's thread, if it has much left to do.
    pub fn lagging_recorder(&self) -> Option<Tid> {
        let tid = self.gauges.recorder.load(Ordering::Relaxed);
        (tid != 0 && self.gauges.queued_bytes.load(Ordering::Relaxed) > 2 * BATCH_BYTES).then_some(Tid(tid))
    }

    pub fn push(&mut self, event: Event) {
        let is_change = matches!(event, Event::Change(_) | Event::ChangesLost);
        if is_change && self.gauges.queued_bytes.load(Ordering::Relaxed) >= MAX_BYTES_WITH_CHANGES {
            self.has_dropped_changes = true;
            return;
        }
        // Told once, and only when it matters: each time, the recorder reads every process anew.
        if (is_change || matches!(event, Event::UserStack(_))) && std::mem::take(&mut self.has_dropped_changes) {
            self.batch.changes.push(Event::ChangesLost);
        }
        self.batch.bytes += event.size();
        if is_change { &mut self.batch.changes } else { &mut self.batch.others }.push(event);
        if self.batch.bytes >= BATCH_BYTES {
            self.send();
        }
    }

    /// Sends what has been pushed. True if that was changes and nothing else.
    pub fn send(&mut self) -> bool {
        if self.batch.others.is_empty() && self.batch.changes.is_empty() {
            return false;
        }
        // A few are freed at a time, but more than are sent. The largest is used again.
        let mut others = self.returned.try_iter().take(8).max_by_key(Vec::capacity).unwrap_or_default();
        others.clear();
        let batch = std::mem::replace(&mut self.batch, Batch { others, ..Batch::default() });
        let is_only_changes = batch.others.is_empty();
        self.gauges.queued_bytes.fetch_add(batch.bytes, Ordering::Relaxed);
        // If the recorder has ended, whoever waits for its window learns that.
        let _ = self.batches.send(batch);
        is_only_changes
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::process::{Change, ChangeKind};

    #[test]
    fn changes_that_a_full_queue_drops_are_told_as_one_loss() {
        let (mut queue, consumer) = Producer::new();
        let change = Change { time: Default::default(), pid: Default::default(), kind: ChangeKind::Executed };
        for queued in [MAX_BYTES_WITH_CHANGES; 100].into_iter().chain([0]) {
            queue.gauges.queued_bytes.store(queued, Ordering::Relaxed);
            queue.push(Event::Change(change.clone()));
            queue.send();
        }
        let sent: Vec<Event> = consumer.batches.try_iter().flat_map(|batch| batch.changes).collect();
        assert!(matches!(sent[..], [Event::ChangesLost, Event::Change(_)]));
    }
}
