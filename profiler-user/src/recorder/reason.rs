//! Why a thread slept. Its state, its call and the call's file decide; the names of kernel functions come last,
//! because they change between kernels.

use profiler_common::records::Key;
use profiler_common::{calls, sleep};

use super::calls::plain_name;
use super::kernel::Facts;
use crate::profile::{Awaited, CallKind, Reason, State};

pub fn blocked(key: &Key, kernel: &Facts) -> State {
    let uninterruptible = sleep::is_uninterruptible(key.sleep_state.into());
    let reason = if sleep::is_stopped(key.sleep_state.into()) {
        Reason::Stopped
    } else if kernel.in_page_fault {
        Reason::PageFault
    } else if key.in_iowait != 0 {
        Reason::Disk
    } else if uninterruptible && kernel.waits_in == Some(Reason::Lock) {
        Reason::Lock
    } else {
        of_call(key).or(kernel.waits_in).unwrap_or(Reason::Other)
    };
    State::Blocked { reason, uninterruptible }
}

fn of_call(key: &Key) -> Option<Reason> {
    let name = (key.call != calls::NONE).then(|| plain_name(key.call))??;
    match CallKind::of(name).awaits {
        Awaited::Always(reason) => Some(reason),
        Awaited::File => of_file(key),
        Awaited::Unknown => None,
    }
}

fn of_file(key: &Key) -> Option<Reason> {
    match u32::from(key.file_type) << 12 {
        libc::S_IFIFO => Some(Reason::Pipe),
        libc::S_IFSOCK => Some(Reason::Network),
        // An interruptible sleep on a regular file is a wait for news, as on /proc/kmsg.
        libc::S_IFREG | libc::S_IFBLK | libc::S_IFDIR if u32::from(key.sleep_state) & sleep::UNINTERRUPTIBLE != 0 => {
            Some(Reason::Disk)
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
        (Reason::Disk, &["jbd2_log_wait", "wait_transaction_locked", "xlog_wait", "wb_wait_for", "balance_dirty"]),
    ];
    let name = name.trim_start_matches('_');
    PREFIXES
        .iter()
        .find(|(_, prefixes)| prefixes.iter().any(|prefix| name.starts_with(prefix)))
        .map(|(reason, _)| *reason)
}
