//! Why a thread slept. Its state, its call and the call's file decide; the names of kernel functions come last,
//! because they change between kernels.

use profiler_common::records::Key;
use profiler_common::{calls, sleep};

use super::calls::plain_name;
use super::kernel::Facts;
use crate::profile::{Reason, State};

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
    Some(match name.trim_end_matches("_time64") {
        "futex" | "futex_wait" | "futex_waitv" | "flock" | "fcntl" | "fcntl64" | "semop" | "semtimedop" => Reason::Lock,
        "nanosleep" | "clock_nanosleep" | "pause" | "rt_sigsuspend" | "sigsuspend" | "rt_sigtimedwait" => Reason::Sleep,
        "poll" | "ppoll" | "select" | "_newselect" | "pselect6" | "epoll_wait" | "epoll_pwait" | "epoll_pwait2"
        | "io_uring_enter" => Reason::Poll,
        "wait4" | "waitid" | "waitpid" | "vfork" | "clone" | "clone3" => Reason::Child,
        "accept" | "accept4" | "connect" | "recvfrom" | "recvmsg" | "recvmmsg" | "sendto" | "sendmsg" | "sendmmsg"
        | "socketcall" => Reason::Network,
        "fsync" | "fdatasync" | "sync" | "syncfs" | "msync" | "sync_file_range" | "io_getevents" | "io_pgetevents" => {
            Reason::Disk
        }
        "read" | "readv" | "pread64" | "preadv" | "preadv2" | "write" | "writev" | "pwrite64" | "pwritev"
        | "pwritev2" | "sendfile" | "vmsplice" | "tee" | "getdents64" | "fallocate" | "ftruncate"
        | "copy_file_range" => {
            return of_file(key);
        }
        _ => return None,
    })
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
