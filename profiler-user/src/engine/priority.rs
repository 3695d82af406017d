//! Lets the draining thread run ahead of ordinary threads where it would otherwise queue behind them, and keeps it
//! from holding them up.
//!
//! Among thousands of runnable threads, a fair share of the CPU comes too late: the ring is full before it is read.
//! But a real-time thread preempts whatever runs on its last CPU, also if another is idle, so it is one only in a
//! crowd. And it then rests after each millisecond of work, because nothing else would make it.

use std::time::{Duration, Instant};

use procfs::{Current, LoadAverage};

/// A target with more threads than this can wake them all between two looks at the load.
const CROWD: usize = 64;
const BURST: Duration = Duration::from_millis(1);
/// For each unit of work, this many of rest.
const REST: u32 = 2;

pub struct Priority {
    /// False if the user chose a priority for bprof, which then stands; or if it may not take one.
    may_change: bool,
    is_raised: bool,
    is_machine_full: bool,
    cpus: usize,
    /// How many threads have been introduced in this window, and in the last.
    threads: [usize; 2],
    /// The work that no rest has made up for, as of `settled`.
    debt: Duration,
    settled: Instant,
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
            threads: [0; 2],
            debt: Duration::ZERO,
            settled: Instant::now(),
        };
        priority.adjust();
        priority
    }

    pub fn look_at_load(&mut self) {
        if self.may_change {
            self.is_machine_full = LoadAverage::current().is_ok_and(|load| load.cur as usize > self.cpus);
            self.adjust();
        }
    }

    pub fn note_thread(&mut self) {
        self.threads[0] += 1;
        self.adjust();
    }

    pub fn end_window(&mut self) {
        self.threads = [0, self.threads[0]];
    }

    /// To be called often while there is work.
    pub fn pace(&mut self) {
        if self.is_raised && self.debt + self.settled.elapsed() >= BURST {
            self.wait(|| std::thread::sleep(REST * BURST));
        }
    }

    /// The time that `wait` takes counts as rest.
    pub fn wait<T>(&mut self, wait: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let outcome = wait();
        let now = Instant::now();
        self.debt = (self.debt + (start - self.settled)).min(BURST).saturating_sub((now - start) / REST);
        self.settled = now;
        outcome
    }

    /// Takes the lowest real-time priority, or gives it up. No thread or command inherits it.
    pub fn set(&mut self, is_raised: bool) {
        if self.may_change && self.is_raised != is_raised {
            let policy = if is_raised { libc::SCHED_RR } else { libc::SCHED_OTHER } | libc::SCHED_RESET_ON_FORK;
            let parameter = libc::sched_param { sched_priority: is_raised.into() };
            // SAFETY: it reads the parameter, and changes only the calling thread's policy.
            self.may_change = unsafe { libc::sched_setscheduler(0, policy, &parameter) } == 0;
            self.is_raised = is_raised && self.may_change;
        }
    }

    fn adjust(&mut self) {
        self.set(self.is_machine_full || self.threads.iter().any(|threads| *threads > CROWD));
    }
}
