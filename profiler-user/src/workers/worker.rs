//! A worker that is called like a function, and is replaced if a call gets stuck.

use std::panic::{self, AssertUnwindSafe};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::{io, thread};

use super::watch::{POLL, Watchdog};

/// As much as a main thread has: the libraries that parse DWARF and mangled names recurse.
const STACK_BYTES: usize = 8 << 20;

type Call<State> = Box<dyn FnOnce(&mut State) + Send>;

/// Its thread starts at the first call. `State` lives on that thread, and is lost with it.
pub struct Worker<State> {
    name: &'static str,
    thread: Option<(mpsc::Sender<Call<State>>, Watchdog)>,
}

impl<State: Default + 'static> Worker<State> {
    pub fn new(name: &'static str) -> Self {
        Self { name, thread: None }
    }

    /// An error of the kind `TimedOut` means that the job got stuck. It may yet run to its end.
    pub fn call<T: Send + 'static>(&mut self, job: impl FnOnce(&mut State) -> T + Send + 'static) -> io::Result<T> {
        let (calls, mut watchdog) = self.thread.take().map_or_else(|| self.start(), Ok)?;
        let (answer, answered) = mpsc::channel();
        let watch = watchdog.watch();
        let call = move |state: &mut State| {
            let outcome = watch.run(|| panic::catch_unwind(AssertUnwindSafe(|| job(state))));
            let _ = outcome.map(|outcome| answer.send(outcome));
        };
        let _ = calls.send(Box::new(call));
        loop {
            match answered.recv_timeout(POLL) {
                Ok(outcome) => {
                    self.thread = Some((calls, watchdog));
                    return Ok(outcome.unwrap_or_else(|panic| panic::resume_unwind(panic)));
                }
                Err(RecvTimeoutError::Timeout) if !watchdog.give_up_if_stuck() => {}
                Err(_) => return Err(io::ErrorKind::TimedOut.into()),
            }
        }
    }

    /// Has the worker, if there is one, do something that cannot get stuck. It does not wait for that.
    pub fn tell(&self, job: impl FnOnce(&mut State) + Send + 'static) {
        let _ = self.thread.as_ref().map(|(calls, _)| calls.send(Box::new(job)));
    }

    fn start(&self) -> io::Result<(mpsc::Sender<Call<State>>, Watchdog)> {
        let (calls, received) = mpsc::channel::<Call<State>>();
        spawn(self.name, move || {
            let mut state = State::default();
            received.into_iter().for_each(|call| call(&mut state));
        })?;
        Ok((calls, Watchdog::default()))
    }
}

/// Starts a thread that takes no signal from outside: a stuck thread would never handle one.
pub fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> io::Result<thread::JoinHandle<()>> {
    thread::Builder::new().name(name.into()).stack_size(STACK_BYTES).spawn(|| {
        // SAFETY: the set is filled before it is used, and the call changes only this thread's mask.
        unsafe {
            let mut signals = std::mem::zeroed();
            libc::sigfillset(&mut signals);
            libc::sigdelset(&mut signals, libc::SIGBUS);
            libc::sigdelset(&mut signals, libc::SIGSEGV);
            libc::pthread_sigmask(libc::SIG_BLOCK, &signals, std::ptr::null_mut());
        }
        body();
    })
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, Instant};

    use super::*;
    use crate::workers::{Resource, touch};

    #[test]
    fn a_stuck_job_is_given_up_and_what_it_touched_is_shunned_until_it_returns() {
        let (mut worker, file) = (Worker::<u32>::new("test"), Resource::File { device: u64::MAX, inode: 1 });
        let (release, released) = mpsc::channel::<()>();
        assert_eq!(worker.call(|calls| std::mem::replace(calls, 1)).unwrap(), 0);
        let stuck = worker.call(move |_| (touch(file), released.recv()));
        assert_eq!(stuck.unwrap_err().kind(), io::ErrorKind::TimedOut);
        assert!(file.is_stalled() && !Resource::File { device: u64::MAX, inode: 2 }.is_stalled());

        let busy = |calls: &mut u32| {
            let start = Instant::now();
            while start.elapsed() < Duration::from_millis(700) {}
            *calls
        };
        assert_eq!(worker.call(busy).unwrap(), 0, "a new worker, which is not given up while it computes");
        drop(release);
        while file.is_stalled() {
            thread::yield_now();
        }
    }
}
