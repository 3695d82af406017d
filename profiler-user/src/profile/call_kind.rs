//! What each system call waits for, by its name. Reasons, objects and the setting aside of waits all read this table.

use super::Reason;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallKind {
    pub awaits: Awaits,
    pub subject: Subject,
    /// Whether a thread can wait for work in it.
    pub may_idle: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Awaits {
    Always(Reason),
    /// The type of the file in its first argument decides.
    File,
    Unknown,
}

/// Where the object of a call is found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    None,
    /// These three have a descriptor as their first argument.
    Input,
    Output,
    FileLock,
    Futex,
    Poll,
    Epoll,
    Ring,
    Child,
}

impl CallKind {
    /// `name` is that of any ABI, as in `Syscall::name`.
    pub fn of(name: &str) -> Self {
        use Awaits::{Always as For, File, Unknown};
        use Subject::{Child, Epoll, FileLock, Futex, Input, None, Output, Poll, Ring};
        let (awaits, subject, may_idle) = match name.trim_end_matches(" (32-bit)").trim_end_matches("_time64") {
            "futex" => (For(Reason::Lock), Futex, true),
            "futex_wait" | "futex_waitv" | "semop" | "semtimedop" => (For(Reason::Lock), None, true),
            "flock" | "fcntl" | "fcntl64" => (For(Reason::Lock), FileLock, false),
            "nanosleep" | "clock_nanosleep" | "pause" | "rt_sigsuspend" | "sigsuspend" | "rt_sigtimedwait" => {
                (For(Reason::Sleep), None, true)
            }
            "poll" | "ppoll" | "select" | "_newselect" | "pselect6" => (For(Reason::Poll), Poll, true),
            "epoll_wait" | "epoll_pwait" | "epoll_pwait2" => (For(Reason::Poll), Epoll, true),
            "io_uring_enter" => (For(Reason::Poll), Ring, true),
            "wait4" | "waitpid" | "waitid" | "vfork" | "clone" | "clone3" => (For(Reason::Child), Child, true),
            "accept" | "accept4" | "recvfrom" | "recvmsg" | "recvmmsg" => (For(Reason::Network), Input, true),
            "connect" | "sendto" | "sendmsg" | "sendmmsg" => (For(Reason::Network), Output, false),
            "socketcall" => (For(Reason::Network), None, false),
            "io_getevents" | "io_pgetevents" => (For(Reason::Disk), None, true),
            "fsync" | "fdatasync" | "syncfs" | "sync_file_range" => (For(Reason::Disk), Output, false),
            "sync" | "msync" => (For(Reason::Disk), None, false),
            "read" | "readv" => (File, Input, true),
            "pread64" | "preadv" | "preadv2" | "tee" | "getdents64" | "copy_file_range" => (File, Input, false),
            "write" | "writev" | "pwrite64" | "pwritev" | "pwritev2" | "sendfile" | "vmsplice" | "fallocate"
            | "ftruncate" => (File, Output, false),
            "mq_timedreceive" | "msgrcv" | "restart_syscall" => (Unknown, None, true),
            _ => (Unknown, None, false),
        };
        Self { awaits, subject, may_idle }
    }
}
