//! Events in, windows out. Every mode and every source goes through this one recorder.
//!
//! It reads no clock and no file. Where it needs a file, `advance` gives a `Job` and waits for its `Answer`. What it
//! holds between windows are caches, which drop what has not been used.

mod address_space;
mod address_spaces;
mod balance;
mod bookkeeper;
mod calls;
mod causes;
mod ended;
mod explained;
mod files;
mod functions;
mod gil;
mod history;
mod interleave;
mod jobs;
mod kernel_stacks;
mod loader;
mod mapping;
mod monitors;
mod moved_text;
mod newcomers;
mod objects;
mod readers;
mod reason;
mod recent;
mod repeats;
mod sleepers;
mod tables;
mod tally;
mod totals;
mod unsampled;
mod user_stacks;
mod window;

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use self::address_spaces::AddressSpaces;
pub use self::address_spaces::Follow;
use self::bookkeeper::Bookkeeper;
use self::functions::Functions;
pub use self::history::History;
pub use self::jobs::{Answer, Finished, Job, JobRunner};
pub use self::loader::{Capacity, KernelTables, Loader, Urgency};
pub use self::newcomers::GoProcess;
use self::newcomers::Newcomers;
use self::user_stacks::Arriving;
pub use self::window::Window;
use crate::events::{Code, Event, Hash, KernelNames, Object};
use crate::process::Change;
use crate::profile::Trace;
use crate::units::Nanos;

/// Files that nothing uses are let go every so many ticks.
const TICKS_PER_RELEASE: u64 = 20;
const MISSED_CHANGES: &str = "bprof fell behind and missed changes to the processes' code, so the stacks of processes \
                              that ended meanwhile are incomplete.";
const OVERWRITTEN: &str = "Code was mapped straight over other code. The samples of the next few milliseconds may \
                           have the names of the old code.";

pub struct Recorder {
    events: VecDeque<Event>,
    spaces: AddressSpaces,
    /// The user stack that the queue is waiting behind.
    arriving: Option<Arriving>,
    /// Those of the stacks since the last tick that may be repeated, by the address of what they share.
    shared_traces: FxHashMap<usize, (Arc<Finished>, Trace)>,
    loader: Option<Loader>,
    functions: Functions,
    newcomers: Newcomers,
    /// Each asks a runtime about some threads.
    naming: Vec<Job>,
    books: Bookkeeper,
    asker: Asker,
    ticks: u64,
    notes: BTreeSet<String>,
}

pub enum Next {
    /// To be answered before `advance` is called again.
    Job(Job),
    Window(Box<Window>),
    /// All events have been taken.
    Idle,
}

/// Who gave the last job.
enum Asker {
    Spaces,
    Loader,
    Stack,
    Code(Hash),
    Tick,
}

impl Recorder {
    /// With a `loader`, the kernel gets the tables for each piece of code that a copied stack passes through.
    pub fn new(follow: Follow, names: Box<dyn KernelNames>, loader: Option<Loader>) -> Self {
        Self {
            events: VecDeque::new(),
            spaces: AddressSpaces::new(follow),
            arriving: None,
            shared_traces: FxHashMap::default(),
            loader,
            functions: Functions::default(),
            newcomers: Newcomers::default(),
            naming: Vec::new(),
            books: Bookkeeper::new(names),
            asker: Asker::Tick,
            ticks: 0,
            notes: BTreeSet::new(),
        }
    }

    /// For a source that learns only from its records which kernel it is about.
    pub fn name_kernel_with(&mut self, names: Box<dyn KernelNames>) {
        self.books.kernel.names = names;
    }

    /// `watcher` is told of each Go process that is a target.
    pub fn watch_go_with(&mut self, watcher: Box<dyn FnMut(GoProcess) + Send>) {
        self.newcomers.go_watcher = Some(watcher);
    }

    /// For a recording that has the stacks of waits or of calls.
    pub fn look_at_sleepers(&mut self) {
        self.newcomers.looks_at_sleepers = true;
    }

    /// Not between a job and its answer. Changes go ahead of all else, so they may be pushed ahead of it too.
    pub fn push(&mut self, event: Event) {
        match event {
            Event::Change(change) => self.spaces.push(change),
            Event::ChangesLost => {
                self.notes.insert(MISSED_CHANGES.into());
                self.spaces.start_over();
            }
            Event::Recovered => self.spaces.forget_stalled(),
            other => self.events.push_back(other),
        }
    }

    /// Takes events until it needs a job done, has a window, or has none left.
    pub fn advance(&mut self) -> Next {
        loop {
            self.forget_in_kernel();
            self.teach_kernel();
            let next = if let Some(job) = self.spaces.next_job() {
                self.ask(Asker::Spaces, job)
            } else if let Some(job) = self.loader.as_ref().and_then(Loader::next_job) {
                self.ask(Asker::Loader, job)
            } else if let Some(job) = self.naming.pop() {
                self.ask(Asker::Tick, job)
            } else if self.arriving.is_some() {
                self.finish_stack().and_then(|job| self.ask(Asker::Stack, job))
            } else {
                self.events.pop_front().map_or(Some(Next::Idle), |event| self.take(event))
            };
            if let Some(next) = next {
                return next;
            }
        }
    }

    fn ask(&mut self, asker: Asker, job: Job) -> Option<Next> {
        self.asker = asker;
        Some(Next::Job(job))
    }

    pub fn answer(&mut self, answer: Answer) {
        match (&self.asker, answer) {
            (Asker::Spaces, answer) => self.spaces.answer(answer),
            (Asker::Loader, answer) if let Some(loader) = &mut self.loader => loader.answer(answer),
            (Asker::Stack, answer)
                if let Some(stack) = &mut self.arriving
                    && let Some(space) = self.spaces.at(stack.pid, stack.time) =>
            {
                stack.answer(answer, space);
            }
            (Asker::Code(hash), Answer::Function(found)) => self.functions.add(*hash, found),
            (Asker::Tick, Answer::ThreadNames(names)) => self.books.name_threads(names),
            (Asker::Tick, Answer::Ended(pids)) => self.spaces.note_ended(&pids),
            _ => {}
        }
    }

    /// Takes all events, with `run` to do the jobs on the spot. Gives the windows that ended.
    pub fn run(&mut self, mut run: impl FnMut(Job) -> Answer) -> Vec<Window> {
        let mut windows = Vec::new();
        loop {
            match self.advance() {
                Next::Job(job) => self.answer(run(job)),
                Next::Window(window) => windows.push(*window),
                Next::Idle => return windows,
            }
        }
    }

    /// Whether the change is about a process whose code it keeps track of.
    pub fn follows(&self, change: &Change) -> bool {
        self.spaces.is_concerned(change)
    }

    /// How many stacks have been counted.
    pub fn stacks_taken(&self) -> u64 {
        self.books.stacks_taken
    }

    /// How many last totals of threads have come. A thread sends one or two.
    pub fn exits(&self) -> u64 {
        self.books.exits
    }

    /// How many processes, threads and stacks it remembers.
    pub fn cached(&self) -> usize {
        self.spaces.len() + self.functions.len() + self.books.cached()
    }

    fn take(&mut self, event: Event) -> Option<Next> {
        match event {
            Event::Thread(hash, thread, pointer) => {
                if let Some((loader, space)) =
                    self.loader.as_mut().filter(|_| !thread.is_goroutines).zip(self.spaces.latest(thread.pid))
                {
                    loader.note_thread(space);
                }
                self.newcomers.add(thread, pointer);
                self.books.thread(hash, thread, pointer);
            }
            Event::KernelStack(hash, addresses) => self.books.kernel_stack(hash, &addresses),
            Event::UserStack(stack) => self.arriving = Some(Arriving::new(stack)),
            Event::Code(hash, code) => return self.code(hash, code),
            Event::Object(hash, object) => self.object(hash, object),
            Event::Count(observation, count, time) => self.books.count(&observation, &count, time),
            Event::Interval(interval) => self.books.interval(&interval),
            Event::ThreadTotals(totals) => self.books.thread_totals(&totals),
            Event::CallTotals(summary) => self.books.call_totals(summary),
            Event::Unanswered(pid, count) => self.books.unanswered(pid, count),
            Event::Lost(weight) => self.books.lost(weight),
            Event::Tick(now) => return self.tick(now).and_then(|job| self.ask(Asker::Tick, job)),
            Event::WindowEnd(mut end) => {
                end.notes.extend(std::mem::take(&mut self.notes));
                self.functions.age();
                self.shared_traces.clear();
                return Some(Next::Window(Box::new(self.books.end_window(end))));
            }
            Event::Change(_) | Event::ChangesLost | Event::Recovered => self.push(event),
        }
        None
    }

    fn code(&mut self, hash: Hash, code: Box<Code>) -> Option<Next> {
        let Some(space) = self.spaces.at(code.pid, code.time) else {
            // Its process is read first.
            self.events.push_front(Event::Code(hash, code));
            return None;
        };
        let interpreter = space.origin.interpreter.as_ref()?.file.clone();
        self.ask(Asker::Code(hash), Job::Function(code, interpreter))
    }

    fn object(&mut self, hash: Hash, object: Box<Object>) {
        let Some((pid, time, address)) = object.place else { return self.books.object(hash, object.object, None) };
        match self.spaces.at(pid, time) {
            Some(space) => {
                let variable = space.mappings.before_data_at(address).map(|mapping| (address, mapping));
                self.books.object(hash, object.object, variable);
            }
            // Its process is read first.
            None => self.events.push_front(Event::Object(hash, object)),
        }
    }

    /// The next job of the arriving stack. Without one it is entered, unless its process has yet to be read.
    fn finish_stack(&mut self) -> Option<Job> {
        let stack = self.arriving.as_mut()?;
        let space = self.spaces.at(stack.pid, stack.time)?;
        // The goroutines of a program that an exec has replaced would get the new one's names.
        if stack.generation == 0 && space.began > Some(stack.time) && self.newcomers.go_watcher.is_some() {
            self.arriving = None;
            return None;
        }
        if let Some(job) = stack.next_job(space) {
            return Some(job);
        }
        let key = stack.shared().map(|finished| Arc::as_ptr(finished).addr());
        let known = key.and_then(|key| self.shared_traces.get(&key)).map(|(_, trace)| *trace);
        self.books.user_stack(stack.name, stack.recurs(), |tables| {
            known.unwrap_or_else(|| {
                let trace = stack.trace(space, &mut self.functions, self.loader.is_some(), tables);
                self.shared_traces.extend(key.zip(stack.shared().map(|finished| (finished.clone(), trace))));
                trace
            })
        });
        self.naming.extend(self.newcomers.meet(stack.pid, space, stack.time));
        if known.is_none() {
            self.notes.extend(stack.finished.as_ref().and_then(|finished| finished.note.clone()));
            if let Some(loader) = &mut self.loader {
                self.notes.extend(space.origin.interpreter.as_ref().and_then(|it| it.file.why_unread()));
                stack.update_kernel(loader, space);
            }
        }
        self.arriving = None;
        None
    }

    fn forget_in_kernel(&mut self) {
        for pid in self.spaces.take_stale_in_kernel() {
            self.loader.iter_mut().for_each(|loader| _ = loader.forget(pid));
        }
        for (pid, generation) in self.spaces.take_overwritten() {
            // Else the kernel has noticed the change itself, in time.
            if self.loader.as_mut().and_then(|loader| loader.forget(pid)) == Some(generation) {
                self.notes.insert(OVERWRITTEN.into());
            }
        }
    }

    fn teach_kernel(&mut self) {
        for (pid, interpreter) in self.spaces.take_interpreters() {
            let Some(loader) = &mut self.loader else { continue };
            loader.teach(pid, interpreter.as_ref().and_then(|it| it.file.lesson(it.bias)));
        }
    }

    fn tick(&mut self, now: Nanos) -> Option<Job> {
        self.books.tick(now);
        self.shared_traces.clear();
        self.loader.iter_mut().for_each(Loader::tick);
        self.ticks += 1;
        let (leaving, releases) = (self.spaces.tick(now), self.ticks.is_multiple_of(TICKS_PER_RELEASE));
        self.naming.extend(self.newcomers.tick(&mut self.spaces, now));
        (releases || !leaving.is_empty()).then_some(Job::Ended(leaving, releases))
    }
}
