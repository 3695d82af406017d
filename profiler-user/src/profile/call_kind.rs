//! What each system call waits for, by its name. Reasons and the setting aside of idle threads both read this table.

use super::Reason;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallKind {
    pub awaits: Awaited,
    pub idleness: Idleness,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Awaited {
    Always(Reason),
    /// The type of the file in its first argument decides.
    File,
    Unknown,
}

/// Whether time in a call is time with nothing to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Idleness {
    Always,
    /// Threads park in it, and also work through it.
    IfParked,
    Never,
}

impl CallKind {
    /// `name` is that of any ABI, as in `Syscall::name`.
    pub fn of(name: &str) -> Self {
        use Awaited::{Always as For, File, Unknown};
        use Idleness::{Always, IfParked, Never};
        let (awaits, idleness) = match name.trim_end_matches(" (32-bit)").trim_end_matches("_time64") {
            "futex" | "futex_wait" | "futex_waitv" | "semop" | "semtimedop" => (For(Reason::Lock), IfParked),
            "flock" | "fcntl" | "fcntl64" => (For(Reason::Lock), Never),
            "nanosleep" | "clock_nanosleep" | "pause" | "rt_sigsuspend" | "sigsuspend" | "rt_sigtimedwait" => {
                (For(Reason::Sleep), Always)
            }
            "poll" | "ppoll" | "select" | "_newselect" | "pselect6" | "epoll_wait" | "epoll_pwait" | "epoll_pwait2" => {
                (For(Reason::Poll), Always)
            }
            "io_uring_enter" => (For(Reason::Poll), IfParked),
            "wait4" | "waitid" | "waitpid" => (For(Reason::Child), Always),
            "vfork" | "clone" | "clone3" => (For(Reason::Child), Never),
            "accept" | "accept4" => (For(Reason::Network), Always),
            "recvfrom" | "recvmsg" => (For(Reason::Network), IfParked),
            "connect" | "recvmmsg" | "sendto" | "sendmsg" | "sendmmsg" | "socketcall" => (For(Reason::Network), Never),
            "io_getevents" | "io_pgetevents" => (For(Reason::Disk), Always),
            "fsync" | "fdatasync" | "sync" | "syncfs" | "msync" | "sync_file_range" => (For(Reason::Disk), Never),
            "read" => (File, IfParked),
            "readv" | "pread64" | "preadv" | "preadv2" | "write" | "writev" | "pwrite64" | "pwritev" | "pwritev2"
            | "sendfile" | "vmsplice" | "tee" | "getdents64" | "fallocate" | "ftruncate" | "copy_file_range" => {
                (File, Never)
            }
            "mq_timedreceive" | "msgrcv" | "restart_syscall" => (Unknown, Always),
            _ => (Unknown, Never),
        };
        Self { awaits, idleness }
    }
}
