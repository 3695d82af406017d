//! Lets the draining thread run ahead of ordinary threads where it would otherwise queue behind them, and keeps it
//! from holding them up.
//!
//! Among thousands of runnable threads, a fair share of the CPU comes too late: the ring is full before it is read.
//! But a real-time thread preempts whatever runs on its last CPU, also if another is idle, so it is one only in a
//! crowd. And it then rests for a millisecond after each one of work, because nothing else would make it.
//!
//! In such a crowd the recorder would load its unwind tables too late, and every stack would be copied. Its jobs cannot
//! pause by themselves, so the draining thread lends it a millisecond at a time, and takes the priority back.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use procfs::{FromRead, LoadAverage};

use crate::process::proc;
use crate::units::Tid;

/// A target with more threads than this can wake them all between two looks at the load.
const CROWD: usize = 64;
/// The real-time priorities. The draining thread must be able to preempt the one that it lends to.
const OWN: i32 = 2;
const LENT: i32 = 1;
/// Of work, of the rest after it, and of a loan.
const BURST: Duration = Duration::from_millis(1);

pub struct Priority {
    /// False if the user chose a priority for bprof, which then stands; or if it may not take one.
    may_change: bool,
    is_raised: bool,
    is_machine_full: bool,
    cpus: usize,
    /// Kept open, as it is read hundreds of times a second while the recorder lags.
    load_average: Option<File>,
    /// The threads that this window has introduced, until they are a crowd. Some may have ended.
    threads: Vec<Tid>,
    was_crowded: bool,
    /// The work that no rest has made up for, as of `settled`.
    debt: Duration,
    settled: Instant,
    /// When the last loan ended, or was found needless.
    lent: Instant,
}

impl Priority {
    /// For the calling thread.
    pub fn new() -> Self {
        // SAFETY: it only reads the calling thread's policy.
        let is_ordinary = unsafe { libc::sched_getscheduler(0) } & !libc::SCHED_RESET_ON_FORK == libc::SCHED_OTHER;
        let mut priority = Self {
            may_change: is_ordinary && rustix::process::getpriority_process(None) == Ok(0),
            is_raised: false,
            is_machine_full: true,
            cpus: std::thread::available_parallelism().map_or(1, usize::from),
            load_average: File::open("/proc/loadavg").ok(),
            threads: Vec::with_capacity(CROWD + 1),
            was_crowded: false,
            debt: Duration::ZERO,
            settled: Instant::now(),
            lent: Instant::now(),
        };
        priority.adjust();
        priority
    }

    pub fn look_at_load(&mut self) {
        if self.may_change {
            self.is_machine_full = self.runnable_tasks() > self.cpus;
            self.adjust();
        }
    }

    pub fn note_thread(&mut self, thread: Tid) {
        if !self.is_crowded() && !self.threads.contains(&thread) {
            self.threads.push(thread);
            // Short processes that run one after another are no crowd.
            if self.is_crowded() {
                self.threads.retain(|thread| proc::exists(*thread));
                self.adjust();
            }
        }
    }

    fn is_crowded(&self) -> bool {
        self.threads.len() > CROWD
    }

    pub fn end_window(&mut self) {
        self.was_crowded = self.is_crowded();
        self.threads.clear();
    }

    /// To be called often while there is work.
    pub fn pace(&mut self) {
        if self.is_raised && self.debt + self.settled.elapsed() >= BURST {
            self.wait(|| std::thread::sleep(BURST));
        }
    }

    /// Lets that thread run ahead for a moment, if it is queued behind a crowd.
    pub fn lend(&mut self, thread: Tid) {
        if self.is_raised && self.lent.elapsed() >= 3 * BURST {
            if self.runnable_tasks() > CROWD + self.cpus && set_priority(thread, LENT) {
                self.wait(|| std::thread::sleep(BURST));
                set_priority(thread, 0);
            }
            self.lent = Instant::now();
        }
    }

    /// The time that `wait` takes counts as rest.
    pub fn wait<T>(&mut self, wait: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let outcome = wait();
        let now = Instant::now();
        self.debt = (self.debt + (start - self.settled)).min(BURST).saturating_sub(now - start);
        self.settled = now;
        outcome
    }

    /// Takes a real-time priority, or gives it up.
    pub fn set(&mut self, is_raised: bool) {
        if self.may_change && self.is_raised != is_raised {
            self.may_change = set_priority(Tid(0), if is_raised { OWN } else { 0 });
            self.is_raised = is_raised && self.may_change;
        }
    }

    fn adjust(&mut self) {
        self.set(self.is_machine_full || self.is_crowded() || self.was_crowded);
    }

    fn runnable_tasks(&self) -> usize {
        let mut line = [0; 128];
        let length = self.load_average.as_ref().and_then(|file| file.read_at(&mut line, 0).ok()).unwrap_or(0);
        LoadAverage::from_read(&line[..length]).map_or(0, |load| load.cur as usize)
    }
}

/// `Tid(0)` is the calling thread, and priority 0 the ordinary policy. No thread or command inherits it.
fn set_priority(thread: Tid, sched_priority: i32) -> bool {
    let policy = if sched_priority > 0 { libc::SCHED_RR } else { libc::SCHED_OTHER } | libc::SCHED_RESET_ON_FORK;
    // SAFETY: it only reads the parameter.
    unsafe { libc::sched_setscheduler(thread.0 as i32, policy, &libc::sched_param { sched_priority }) == 0 }
}
