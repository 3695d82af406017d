//! Downloads that go on behind a live view, one at a time. Names that went without one are looked up again after it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use crate::workers;

/// From a download that has failed to the next try.
pub(super) const RETRY_AFTER: Duration = Duration::from_secs(600);

#[derive(Debug)]
pub(super) struct Downloads {
    queue: mpsc::Sender<(Vec<u8>, Ticket)>,
    /// By build ID. Each is asked for once in `RETRY_AFTER`.
    requested: Mutex<FxHashMap<Vec<u8>, (Ticket, Instant)>>,
    awaited: Mutex<Option<Ticket>>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Ticket(Arc<AtomicBool>);

impl Ticket {
    /// Whether the download has ended, well or not.
    pub fn is_done(&self) -> bool {
        self.0.load(Ordering::Acquire)
    }
}

impl Downloads {
    pub fn start(download: impl Fn(&[u8]) + Send + 'static) -> Self {
        let (queue, queued) = mpsc::channel::<(Vec<u8>, Ticket)>();
        // Without the thread, each request fails as if no server had the file.
        let _ = workers::spawn("bprof-download", move || {
            for (id, ticket) in queued {
                download(&id);
                ticket.0.store(true, Ordering::Release);
            }
        });
        Self { queue, requested: Mutex::default(), awaited: Mutex::default() }
    }

    pub fn find_or_request<T>(&self, id: &[u8], find: impl FnOnce() -> Option<T>) -> Option<T> {
        let mut requested = self.requested.lock().ok()?;
        requested.retain(|_, (ticket, asked)| !ticket.is_done() || asked.elapsed() < RETRY_AFTER);
        // Asked first, because the download may end just after `find` has failed.
        let was_done = requested.get(id).is_some_and(|(ticket, _)| ticket.is_done());
        let found = find();
        if found.is_some() || was_done {
            return found;
        }
        if !requested.contains_key(id) {
            let ticket = Ticket::default();
            self.queue.send((id.into(), ticket.clone())).ok()?;
            requested.insert(id.into(), (ticket, Instant::now()));
        }
        *self.awaited.lock().ok()? = requested.get(id).map(|(ticket, _)| ticket.clone());
        None
    }

    pub fn take_awaited(&self) -> Option<Ticket> {
        self.awaited.lock().ok()?.take()
    }
}
