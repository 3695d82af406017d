//! Opens and closes a target's files in a child process that shares bprof's memory.
//!
//! Once a FUSE daemon has read a request, not even SIGKILL ends the wait for its answer (`request_wait_answer`), and
//! each `close` is such a request. A process with a thread in that wait cannot be reaped, so the user's shell would
//! hang after bprof's exit. A child in that wait holds up no one.

use std::ffi::c_void;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::panic::{self, AssertUnwindSafe};
use std::ptr;

use memmap2::MmapMut;

use super::watch;

const STACK_BYTES: usize = 1 << 20;

/// What `work` maps stays mapped. It can use no descriptor but `kept`, and none that it opens outlives it.
pub fn isolated<T>(kept: Option<BorrowedFd>, work: impl FnOnce() -> Option<T>) -> Option<T> {
    let (mut work, mut outcome) = (Some(work), None);
    let mut in_child = || {
        let _ = rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL));
        // Else a stuck child would keep bprof's pipes open, and its programs attached.
        close_all_but(kept);
        outcome = work.take().map(|work| panic::catch_unwind(AssertUnwindSafe(|| watch::standing_in(work))));
    };
    run_in_child(&mut in_child);
    match outcome {
        Some(outcome) => outcome.unwrap_or_else(|panic| panic::resume_unwind(panic)),
        // No process could be made.
        None => work?(),
    }
}

fn run_in_child(mut body: &mut dyn FnMut()) {
    extern "C" fn enter(body: *mut c_void) -> libc::c_int {
        // SAFETY: this is `body` below, whose thread is suspended until the child has ended.
        unsafe { (*body.cast::<&mut dyn FnMut()>())() };
        0
    }
    let Ok(mut stack) = MmapMut::map_anon(STACK_BYTES) else { return };
    // SAFETY: as in `posix_spawn`, the child has a stack of its own and the calling thread sleeps while it runs, so
    // the two never use that thread's local storage at once. It has no exit signal, so only this call reaps it.
    unsafe {
        let (top, flags) = (stack.as_mut_ptr_range().end.cast(), libc::CLONE_VM | libc::CLONE_VFORK);
        let child = libc::clone(enter, top, flags, ptr::from_mut(&mut body).cast());
        while child > 0 && libc::waitpid(child, ptr::null_mut(), libc::__WALL) < 0 && is_interrupted() {}
    }
}

fn is_interrupted() -> bool {
    std::io::Error::last_os_error().kind() == std::io::ErrorKind::Interrupted
}

fn close_all_but(kept: Option<BorrowedFd>) {
    let kept = kept.map_or(-1, |kept| libc::c_long::from(kept.as_raw_fd()));
    for (first, last) in [(0, kept - 1), (kept + 1, i32::MAX.into())].into_iter().filter(|(first, last)| first <= last)
    {
        // SAFETY: it closes the child's own copies, which nothing there uses.
        unsafe { libc::syscall(libc::SYS_close_range, first, last, 0) };
    }
}
