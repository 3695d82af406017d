//! The draining thread. It moves events out of the kernel's buffers and into the queue, and does nothing else: it
//! touches no file of a target, names nothing, and waits for no other thread.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::Result;
use rustix::event::{EventfdFlags, Timespec, epoll, eventfd};

use super::priority::Priority;
use super::queue::Producer;
use crate::events::{Event, WindowEnd};
use crate::sources::{self, Sink, Source};
use crate::units::Nanos;
use crate::workers;

const TICK: Nanos = Nanos::from_millis(100);
/// Most of a tick's cost is that of waking with cold caches, so a recording that lasts has fewer.
const SLOW_TICK: Nanos = Nanos::from_millis(250);
const SLOW_FROM: Nanos = Nanos::from_millis(4000);
/// After a wake-up for another process's mapping, so that a busy stranger is not preempted for each.
const PAUSE_FOR_STRANGERS: Duration = Duration::from_millis(5);
/// Each new process wakes this thread several times, and each time may preempt it. So after a burst of 200, this
/// thread wakes only once in 5 ms.
const WAKE_UP_COST: Nanos = Nanos::from_millis(5);
const WAKE_UP_CREDIT: Nanos = Nanos::from_millis(1000);
const HEAP_BYTES: usize = 32 << 20;
const PAUSE_FOR_ROOM: Duration = Duration::from_millis(2);

pub enum Order {
    /// The targets that ran already have been found and emitted. With a time, the first window starts only then.
    Begin(Option<Nanos>),
    /// Nothing later is counted.
    Stop,
    /// Read the buffers to their end, as far as the queue has room.
    CatchUp,
    Emit(Vec<Event>),
    /// With sentences on what is missing from it.
    EndWindow(Vec<String>),
    Quit,
}

/// Gives the draining thread its orders.
#[derive(Clone)]
pub struct Handle {
    orders: mpsc::Sender<(Order, mpsc::Sender<()>)>,
    bell: Arc<OwnedFd>,
}

impl Handle {
    /// The receiver hangs up when the order has been carried out.
    pub fn order(&self, order: Order) -> mpsc::Receiver<()> {
        let (done, is_done) = mpsc::channel();
        let _ = self.orders.send((order, done));
        let _ = rustix::io::write(&*self.bell, &1u64.to_ne_bytes());
        is_done
    }
}

pub struct Draining {
    pub handle: Handle,
    /// Why the source stopped delivering, if it did.
    pub failures: mpsc::Receiver<anyhow::Error>,
    pub thread: JoinHandle<()>,
}

/// The source's buffers have to signal `epoll`.
pub fn spawn(source: Box<dyn Source>, start: Nanos, epoll: OwnedFd, queue: Producer) -> Result<Draining> {
    let bell = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
    sources::wake_for(epoll.as_fd(), &*bell)?;
    let ((orders, ordered), (failed, failures)) = (mpsc::channel(), mpsc::channel());
    let thread = workers::spawn("bprof-drain", move || {
        let _heap = reserve_heap();
        let outlet = Outlet { queue, priority: Priority::new(), has_begun: false };
        let mut drain = Drain {
            source,
            outlet,
            start,
            window_start: start,
            stop: None,
            next_tick: start + TICK,
            paid_until: start,
            failed: Some(failed),
        };
        drain.run(epoll.as_fd(), &ordered);
        // Detaching is slow, and in no hurry. The memory of the queue and the recorder is needed for the profile.
        drain.outlet.priority.set(false);
        drop(drain.outlet);
    })?;
    Ok(Draining { handle: Handle { orders, bell }, failures, thread })
}

/// glibc grows a thread's heap with `mprotect`, which waits for any thread that was preempted with the lock on bprof's
/// mappings. So the heap is grown now, in pieces that are never touched. The last is kept, or it would shrink again.
fn reserve_heap() -> Option<Vec<u8>> {
    const PIECE_BYTES: usize = 120 << 10;
    let pieces = (0..HEAP_BYTES / PIECE_BYTES).map(|_| Vec::with_capacity(PIECE_BYTES));
    std::hint::black_box(pieces.collect::<Vec<_>>()).pop()
}

struct Drain {
    source: Box<dyn Source>,
    outlet: Outlet,
    start: Nanos,
    window_start: Nanos,
    stop: Option<Nanos>,
    next_tick: Nanos,
    /// When the wake-ups so far will have been paid for.
    paid_until: Nanos,
    /// None once the source has failed. It is then only flushed.
    failed: Option<mpsc::Sender<anyhow::Error>>,
}

struct Outlet {
    queue: Producer,
    priority: Priority,
    has_begun: bool,
}

impl Sink for Outlet {
    fn emit(&mut self, event: Event) {
        // At a tick the recorder takes a thread whose process it has not heard of for one without a runtime.
        if !self.has_begun && matches!(event, Event::Tick(_)) {
            return;
        }
        if let Event::Thread(_, thread, _) = &event
            && thread.profiled_since.is_some()
            && !thread.is_goroutines
        {
            self.priority.note_thread(thread.tid);
        }
        self.queue.push(event);
        self.pace();
    }

    fn has_room(&self) -> bool {
        self.queue.has_room()
    }

    fn pace(&mut self) {
        self.priority.pace();
    }
}

impl Drain {
    fn run(&mut self, epoll: BorrowedFd, orders: &mpsc::Receiver<(Order, mpsc::Sender<()>)>) {
        // Those who wait for the buffers to be empty.
        let mut waiting = Vec::new();
        loop {
            for (order, done) in orders.try_iter() {
                match order {
                    Order::Begin(time) => {
                        (self.outlet.has_begun, self.window_start) = (true, time.unwrap_or(self.window_start));
                    }
                    Order::Stop => self.stop(),
                    Order::CatchUp => waiting.push(done),
                    Order::Emit(events) => events.into_iter().for_each(|event| self.outlet.emit(event)),
                    Order::EndWindow(notes) => self.end_window(notes),
                    Order::Quit => return,
                }
            }
            let is_empty = self.turn();
            let was_only_changes = self.outlet.queue.send();
            self.outlet.queue.lagging_recorder().into_iter().for_each(|thread| self.outlet.priority.lend(thread));
            // While it records, a source that outruns the recorder never becomes empty.
            if is_empty || !self.outlet.has_room() && self.stop.is_none() {
                waiting.clear();
            }
            if !self.outlet.has_room() {
                self.outlet.priority.wait(|| std::thread::sleep(PAUSE_FOR_ROOM));
            } else if is_empty {
                let hears_only_strangers = self.outlet.queue.gauges.hears_only_strangers.load(Ordering::Relaxed);
                if was_only_changes && hears_only_strangers && self.source.is_woken_by_strangers() {
                    self.outlet.priority.wait(|| std::thread::sleep(PAUSE_FOR_STRANGERS));
                }
                self.sleep(epoll);
            }
            self.outlet.pace();
        }
    }

    /// False if there is more to drain.
    fn turn(&mut self) -> bool {
        let now = crate::process::now();
        let is_tick_due = now >= self.next_tick;
        if is_tick_due {
            self.outlet.priority.look_at_load();
            self.next_tick = now + if now < self.start + SLOW_FROM { TICK } else { SLOW_TICK };
        }
        if self.failed.is_none() {
            return true;
        }
        let drained = self.source.drain(&mut self.outlet);
        let outcome = drained.and_then(|is_empty| {
            if is_tick_due { self.source.tick(&mut self.outlet) } else { Ok(()) }.map(|()| is_empty)
        });
        outcome.unwrap_or_else(|error| self.failed.take().map(|failed| failed.send(error)).is_some())
    }

    fn sleep(&mut self, epoll: BorrowedFd) {
        self.paid_until = self.paid_until.max(crate::process::now()) + WAKE_UP_COST;
        if self.paid_until > crate::process::now() + WAKE_UP_CREDIT {
            self.outlet.priority.wait(|| std::thread::sleep(WAKE_UP_COST.into()));
        }
        let alarm = self.source.alarm().filter(|_| self.failed.is_some());
        let due = alarm.map_or(self.next_tick, |alarm| alarm.min(self.next_tick));
        // `epoll_wait` counts in milliseconds.
        let timeout = Timespec { tv_sec: 0, tv_nsec: (due - crate::process::now()).0.next_multiple_of(1_000_000) as _ };
        let mut ready = [const { std::mem::MaybeUninit::uninit() }; 64];
        self.outlet.priority.wait(|| drop(epoll::wait(epoll, &mut ready, Some(&timeout))));
    }

    fn stop(&mut self) {
        let now = *self.stop.get_or_insert_with(crate::process::now);
        if let Err(error) = self.source.stop(now, &mut self.outlet) {
            let _ = self.failed.take().map(|failed| failed.send(error));
        }
    }

    fn end_window(&mut self, mut notes: Vec<String>) {
        let end = self.stop.unwrap_or_else(crate::process::now);
        if let Err(error) = self.source.flush(&mut self.outlet) {
            notes.push(format!("The last moments or some totals are missing, as they could not be read: {error:#}."));
        }
        notes.extend(self.source.notes());
        let span = std::mem::replace(&mut self.window_start, end)..end;
        self.outlet.emit(Event::WindowEnd(WindowEnd { span, is_last: self.stop.is_some(), notes }));
        self.outlet.queue.send();
        self.outlet.priority.end_window();
    }
}
