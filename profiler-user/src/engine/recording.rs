//! The worker that runs the recorder.
//!
//! It does the recorder's jobs itself, so that they cost no switch between threads. But during each it leaves the
//! recorder on a shelf: if the job gets stuck, a new worker takes the recorder from there and goes on.

use std::collections::VecDeque;
use std::io;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::thread::JoinHandle;

use super::drain::{Handle, Order};
use super::queue::{Batch, Consumer};
use crate::events::Event;
use crate::recorder::{Answer, Job, JobRunner, Next, Recorder, Window};
use crate::workers::{self, POLL, Watch, Watchdog};

#[derive(Clone)]
struct Shelf(Arc<Mutex<Option<Box<Desk>>>>);

/// All that passes from one worker to the next.
struct Desk {
    recorder: Recorder,
    queue: Consumer,
    /// Events that have been received, and those that the recorder is at, each with their size.
    backlog: VecDeque<(Vec<Event>, usize)>,
    in_recorder: (Vec<Event>, usize),
    /// How many of those it has been given. One at a time, each clone takes the memory of the one before.
    given: usize,
    windows: mpsc::Sender<Box<Window>>,
}

/// Gives the windows as they end. The recorder runs until the queue's other end is dropped.
pub fn spawn(recorder: Recorder, queue: Consumer, drain: Handle) -> io::Result<mpsc::Receiver<Box<Window>>> {
    let (finished, windows) = mpsc::channel();
    let desk = Desk {
        recorder,
        queue,
        backlog: VecDeque::new(),
        in_recorder: Default::default(),
        given: 0,
        windows: finished,
    };
    let (shelf, watchdog) = (Shelf(Arc::new(Mutex::new(Some(Box::new(desk))))), Watchdog::default());
    let worker = start_worker(&shelf, watchdog.watch(), &drain)?;
    workers::spawn("bprof-watch", move || supervise(worker, watchdog, &shelf, &drain))?;
    Ok(windows)
}

fn supervise(mut worker: JoinHandle<()>, mut watchdog: Watchdog, shelf: &Shelf, drain: &Handle) {
    while !worker.is_finished() {
        std::thread::sleep(POLL);
        if watchdog.give_up_if_stuck()
            && let Some(mut desk) = shelf.swap(None)
        {
            desk.recorder.answer(Answer::Stalled);
            shelf.swap(Some(desk));
            watchdog = Watchdog::default();
            match start_worker(shelf, watchdog.watch(), drain) {
                Ok(next) => worker = next,
                // Without a watchdog, the recording may still be saved.
                Err(_) => return work(shelf, &watchdog.watch(), drain),
            }
        }
    }
}

fn start_worker(shelf: &Shelf, watch: Watch, drain: &Handle) -> io::Result<JoinHandle<()>> {
    let (shelf, drain) = (shelf.clone(), drain.clone());
    workers::spawn("bprof-record", move || work(&shelf, &watch, &drain))
}

fn work(shelf: &Shelf, watch: &Watch, drain: &Handle) {
    let Some(mut desk) = shelf.swap(None) else { return };
    let mut runner = JobRunner::new(true);
    desk.queue.gauges.recorder.store(rustix::thread::gettid().as_raw_pid() as u32, Ordering::Relaxed);
    while let Some(job) = desk.next_job() {
        shelf.swap(Some(desk));
        // A panic over a damaged file costs that one answer too.
        let run =
            || std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| runner.run(job))).unwrap_or(Answer::Stalled);
        let Some((answer, own)) = watch.run(run).and_then(|answer| Some((answer, shelf.swap(None)?))) else {
            drain.order(Order::Emit(vec![Event::Recovered]));
            return;
        };
        desk = own;
        desk.recorder.answer(answer);
    }
}

impl Shelf {
    fn swap(&self, desk: Option<Box<Desk>>) -> Option<Box<Desk>> {
        std::mem::replace(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner), desk)
    }
}

impl Drop for Desk {
    /// Another process may get the thread's id.
    fn drop(&mut self) {
        self.queue.gauges.recorder.store(0, Ordering::Relaxed);
    }
}

impl Desk {
    /// None once the queue has ended.
    fn next_job(&mut self) -> Option<Job> {
        loop {
            while let Ok(batch) = self.queue.batches.try_recv() {
                self.receive(batch);
            }
            match self.recorder.advance() {
                Next::Job(job) => return Some(job),
                Next::Window(window) => self.windows.send(window).ok()?,
                Next::Idle if let Some(event) = self.in_recorder.0.get(self.given) => {
                    self.recorder.push(event.clone());
                    self.given += 1;
                }
                Next::Idle => {
                    let (events, bytes) = std::mem::take(&mut self.in_recorder);
                    self.queue.give_back(events);
                    self.queue.gauges.queued_bytes.fetch_sub(bytes, Ordering::Relaxed);
                    self.queue.gauges.stacks_taken.store(self.recorder.stacks_taken(), Ordering::Relaxed);
                    self.queue.gauges.exits.store(self.recorder.exits(), Ordering::Relaxed);
                    if let Some(next) = self.backlog.pop_front() {
                        (self.in_recorder, self.given) = (next, 0);
                    } else {
                        let batch = self.queue.batches.recv().ok()?;
                        self.receive(batch);
                    }
                }
            }
        }
    }

    fn receive(&mut self, Batch { changes, others, bytes }: Batch) {
        if !changes.is_empty() {
            let are_strangers =
                !changes.iter().any(|it| matches!(it, Event::Change(change) if self.recorder.follows(change)));
            self.queue.gauges.hears_only_strangers.store(are_strangers, Ordering::Relaxed);
        }
        changes.iter().for_each(|change| self.recorder.push(change.clone()));
        self.queue.give_back(changes);
        self.backlog.push_back((others, bytes));
    }
}
