//! Sends an outbox's requests and tries them again, on a thread of its own, so that no backend holds up the recording.

use std::collections::VecDeque;
use std::io;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use log::{info, warn};

use super::backend::{Answer, Backend};
use crate::store::Store;

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// However long the backend asks for.
const LONGEST_ASKED_PAUSE: Duration = Duration::from_secs(3600);
/// A request is at fault itself if it fails this often while others are taken.
const MOST_STRIKES: u32 = 10;

#[derive(Clone)]
pub struct Files(Arc<Mutex<Store>>);

impl Files {
    pub fn new(store: Store) -> Self {
        Self(Arc::new(Mutex::new(store)))
    }

    pub fn lock(&self) -> MutexGuard<'_, Store> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Default)]
struct Request {
    name: String,
    strikes: u32,
    /// How many the backend had taken at its last failure.
    taken_then: u64,
    was_held: bool,
}

pub struct Sender {
    backend: Backend,
    files: Files,
    added: mpsc::Receiver<String>,
    /// No more will be added, and each that is left gets one try.
    is_closed: bool,
    queue: VecDeque<Request>,
    outage: Backoff,
    /// These wait for `retry` and for an empty queue, so that they hold up no other.
    failed: VecDeque<Request>,
    retry: Backoff,
    /// These were not let in, and wait until another is.
    held: VecDeque<Request>,
    taken: u64,
}

struct Backoff {
    pause: Option<Duration>,
    due: Instant,
}

impl Backoff {
    fn none() -> Self {
        Self { pause: None, due: Instant::now() }
    }

    /// A random part of it is left out, as a fleet must not come back all at once.
    fn double(&mut self) -> Instant {
        let pause = *self.pause.insert(self.pause.map_or(FIRST_PAUSE, |pause| LONGEST_PAUSE.min(2 * pause)));
        let random = f64::from(getrandom::u32().unwrap_or(0)) / f64::from(u32::MAX);
        self.due = Instant::now() + pause.mul_f64(1.0 - random / 2.0);
        self.due
    }
}

impl Sender {
    /// What is in `files` already goes first.
    pub fn new(backend: Backend, files: Files, added: mpsc::Receiver<String>) -> Self {
        let queue = files.lock().names().map(|name| Request { name: name.into(), ..Request::default() }).collect();
        let (outage, retry, failed, held) = (Backoff::none(), Backoff::none(), VecDeque::new(), VecDeque::new());
        Self { backend, files, added, is_closed: false, queue, outage, failed, retry, held, taken: 0 }
    }

    pub fn run(mut self) {
        loop {
            while self.receive(Instant::now()) {}
            let is_retry_due = self.is_closed || self.retry.due <= Instant::now();
            match self.queue.pop_front().or_else(|| self.failed.pop_front_if(|_| is_retry_due)) {
                Some(request) => self.send(request),
                None if self.is_closed => return,
                None if self.failed.is_empty() => _ = self.receive(Instant::now() + LONGEST_ASKED_PAUSE),
                None => _ = self.receive(self.retry.due),
            }
        }
    }

    /// Waits for one more request. False if none came.
    fn receive(&mut self, until: Instant) -> bool {
        let name = self.added.recv_timeout(until.saturating_duration_since(Instant::now()));
        self.is_closed = name == Err(RecvTimeoutError::Disconnected);
        name.map(|name| self.queue.push_back(Request { name, ..Request::default() })).is_ok()
    }

    fn rest(&mut self, until: Instant) {
        while self.receive(until) {}
    }

    fn send(&mut self, mut request: Request) {
        let (backend, name, body) = (self.backend.name(), request.name.clone(), self.files.lock().read(&request.name));
        let answer = match body {
            Ok(body) => self.backend.post(&body),
            // It had to make room.
            Err(error) if error.kind() == io::ErrorKind::NotFound => return self.files.lock().remove(&name),
            Err(error) => return warn!("cannot read the request {name}, so it is not sent: {error}"),
        };
        match answer {
            Answer::Accepted(complaint) => {
                if self.outage.pause.is_some() || !self.held.is_empty() {
                    info!("{backend} takes requests again");
                }
                complaint.into_iter().for_each(|why| warn!("{backend} took a request, but {why}"));
                (self.taken, self.outage, self.retry) = (self.taken + 1, Backoff::none(), Backoff::none());
                self.queue.append(&mut self.held);
                self.files.lock().remove(&name);
            }
            Answer::Outage(why, asked) => {
                warn!("cannot send to {backend}, so requests wait on disk: {why}");
                self.queue.push_front(request);
                self.sit_out(asked.unwrap_or_default().min(LONGEST_ASKED_PAUSE));
            }
            Answer::NotLetIn(why) => {
                warn!("{backend} answered {why}. Check the URL and the credentials; the requests wait on disk");
                let files = self.files.lock();
                while self.held.pop_front_if(|oldest| !files.names().any(|name| name == oldest.name)).is_some() {}
                self.held.extend((!request.was_held).then_some(Request { was_held: true, ..request }));
            }
            Answer::Failed(why) if request.strikes < MOST_STRIKES => {
                warn!("{backend} failed on a request, which is tried again after the others: {why}");
                request.strikes += u32::from(std::mem::replace(&mut request.taken_then, self.taken) < self.taken);
                self.failed.extend((!self.is_closed).then_some(request));
                self.retry.double();
                self.rest(Instant::now() + FIRST_PAUSE / 5);
            }
            Answer::Refused(why) | Answer::Failed(why) => {
                warn!("{backend} refused the request {name} for good, so it is dropped: {why}");
                self.files.lock().remove(&name);
            }
        }
    }

    /// The end of the agent cuts the pause short, but not below what the backend has asked for.
    fn sit_out(&mut self, asked: Duration) {
        if self.is_closed && asked.is_zero() {
            return (self.queue, self.failed) = Default::default();
        }
        let (allowed, due) = (Instant::now() + asked, self.outage.double());
        self.rest(allowed.max(due));
        std::thread::sleep(allowed.saturating_duration_since(Instant::now()));
    }
}
