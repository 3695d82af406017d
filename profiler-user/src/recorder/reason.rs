//! Why a thread slept. Its state, its call and the call's file decide; the names of kernel functions come last,
//! because they change between kernels.

use profiler_common::sleep;
use rustix::fs::FileType;

use crate::events::Sleep;
use crate::profile::{Awaits, CallKind, Reason, State};

/// What a kernel stack says.
#[derive(Clone, Copy, Debug, Default)]
pub struct Facts {
    pub serves_interrupt: bool,
    pub runs_timer: bool,
    pub in_page_fault: bool,
    /// The innermost function that tells a reason for waiting.
    pub waits_in: Option<Reason>,
}

pub fn blocked(asleep: &Sleep, kernel: &Facts) -> State {
    let uninterruptible = sleep::is_uninterruptible(asleep.state);
    let reason = if sleep::is_stopped(asleep.state) {
        Reason::Stopped
    } else if sleep::is_on_rt_lock(asleep.state) {
        Reason::Lock
    } else if kernel.in_page_fault {
        Reason::PageFault
    } else if uninterruptible && asleep.in_iowait {
        Reason::Disk
    } else if uninterruptible && kernel.waits_in == Some(Reason::Lock) {
        Reason::Lock
    } else {
        // io_uring sets `in_iowait` for any request in flight, also on a pipe or a socket: so the call comes first.
        of_call(asleep).or(asleep.in_iowait.then_some(Reason::Disk)).or(kernel.waits_in).unwrap_or(Reason::Other)
    };
    State::Blocked { reason, uninterruptible }
}

fn of_call(asleep: &Sleep) -> Option<Reason> {
    match (CallKind::of(asleep.call?.name_in_its_abi()?).awaits, asleep.file_type) {
        (Awaits::Always(reason), _) => Some(reason),
        (Awaits::File, Some(FileType::Fifo)) => Some(Reason::Pipe),
        (Awaits::File, Some(FileType::Socket)) => Some(Reason::Network),
        // An interruptible sleep on a regular file is a wait for news, as on /proc/kmsg.
        (Awaits::File, Some(FileType::RegularFile | FileType::BlockDevice | FileType::Directory)) => {
            (asleep.state & sleep::UNINTERRUPTIBLE != 0).then_some(Reason::Disk)
        }
        _ => None,
    }
}

pub fn of_function(name: &str) -> Option<Reason> {
    const PREFIXES: [(Reason, &[&str]); 8] = [
        (
            Reason::Lock,
            &["mutex_lock", "rt_mutex", "rwsem_down", "down_read", "down_write", "percpu_rwsem", "futex_wait"],
        ),
        (Reason::Stopped, &["do_freezer_trap", "do_signal_stop", "ptrace_stop"]),
        (Reason::PageFault, &["handle_userfault"]),
        (Reason::Sleep, &["hrtimer_nanosleep", "do_nanosleep", "timerfd_read", "msleep"]),
        (Reason::Poll, &["do_sys_poll", "do_restart_poll"]),
        (Reason::Pipe, &["fifo_open", "pipe_wait", "wait_for_partner"]),
        (Reason::Network, &["sk_wait_data", "sk_stream_wait", "unix_stream_", "rpc_wait"]),
        (
            Reason::Disk,
            &[
                "jbd2_log_wait",
                "wait_transaction_locked",
                "xlog_wait",
                "wb_wait_for",
                "balance_dirty",
                "request_wait_answer",
                "fuse_simple_request",
            ],
        ),
    ];
    let name = name.trim_start_matches('_');
    PREFIXES
        .iter()
        .find(|(_, prefixes)| prefixes.iter().any(|prefix| name.starts_with(prefix)))
        .map(|(reason, _)| *reason)
}
