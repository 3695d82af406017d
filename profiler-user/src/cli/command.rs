//! Starts the user's command as if bprof were not there: as the invoking user, with what bprof itself inherited.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Command, ExitCode, ExitStatus};
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use rustix::process::{Resource, Rlimit};

use super::failure::Failure;
use crate::process::{Invoker, Login};

/// The signals that bprof handles.
const HANDLED: [libc::c_int; 5] = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGUSR1, libc::SIGCHLD];

/// Rust's runtime ignores SIGPIPE before `main`, so this is looked at earlier.
static WAS_PIPE_IGNORED: AtomicBool = AtomicBool::new(false);
// SAFETY: `look` only calls `sigaction` and stores to an atomic, so it needs no runtime.
#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn look() {
        WAS_PIPE_IGNORED.store(is_ignored(libc::SIGPIPE), Ordering::Relaxed);
    }
    look
};

fn is_ignored(signal: libc::c_int) -> bool {
    // SAFETY: with no new action, the call only writes the present one.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

/// What bprof changes about itself, as it was before.
#[derive(Clone, Copy)]
pub struct Inheritance {
    descriptors: Rlimit,
    ignored: [bool; HANDLED.len()],
}

impl Inheritance {
    /// To be called before any signal handler is set. It also lifts the soft limit on descriptors: each CPU takes up to three.
    pub fn keep() -> Self {
        let descriptors = rustix::process::getrlimit(Resource::Nofile);
        let _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current: descriptors.maximum, ..descriptors });
        Self { descriptors, ignored: HANDLED.map(is_ignored) }
    }

    fn restore(&self) -> io::Result<()> {
        for (signal, is_ignored) in
            HANDLED.into_iter().zip(self.ignored).chain([(libc::SIGPIPE, WAS_PIPE_IGNORED.load(Ordering::Relaxed))])
        {
            // SAFETY: neither disposition runs any code.
            unsafe { libc::signal(signal, if is_ignored { libc::SIG_IGN } else { libc::SIG_DFL }) };
        }
        Ok(rustix::process::setrlimit(Resource::Nofile, self.descriptors)?)
    }
}

/// `words` is not empty.
pub fn prepare(words: &[OsString], user: Invoker, inheritance: Inheritance) -> Command {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    if let Some(Login { name, home }) = user.login() {
        // sudo has set these to root's.
        command.env("HOME", home).env("USER", &name).env("LOGNAME", name);
    }
    // SAFETY: both make only system calls, which are safe between fork and exec.
    unsafe { command.pre_exec(move || inheritance.restore().and_then(|()| user.assume())) };
    command
}

/// Starts the command, but holds it between fork and exec until `attach` has succeeded with its PID.
pub fn spawn_after<T: Send>(
    mut command: Command,
    words: &[OsString],
    attach: impl FnOnce(u32) -> Result<T> + Send,
) -> Result<(tokio::process::Child, T)> {
    let (mut ours, theirs) = UnixStream::pair()?;
    let our_number = ours.as_raw_fd();
    let wait = move || {
        // SAFETY: nothing in the child uses its copy of our end. With that closed, it notices if bprof dies.
        unsafe { libc::close(our_number) };
        (&theirs).write_all(&std::process::id().to_ne_bytes())?;
        (&theirs).read_exact(&mut [0])
    };
    // SAFETY: it makes only system calls.
    unsafe { command.pre_exec(wait) };
    // `spawn` returns only after the exec.
    let (child, attached) = std::thread::scope(|scope| {
        let attacher = scope.spawn(move || {
            let mut pid = [0; 4];
            ours.read_exact(&mut pid).ok()?;
            Some(attach(u32::from_ne_bytes(pid)).and_then(|attached| Ok(ours.write_all(&[0]).map(|()| attached)?)))
        });
        let child = tokio::process::Command::from(command).spawn();
        (child, attacher.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    });
    let attached = attached.transpose()?;
    Ok((started(child, words)?, attached.context("the command was killed before it began")?))
}

/// Puts a failure to start into words.
pub fn started<T>(outcome: io::Result<T>, words: &[OsString]) -> Result<T> {
    let program = words[0].to_string_lossy();
    match outcome {
        Err(error)
            if error.kind() == io::ErrorKind::NotFound && program.contains('/') && Path::new(&words[0]).is_file() =>
        {
            anyhow::bail!(
                "cannot start {program}: its interpreter is missing. `file {program}` or its #! line names it"
            )
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => Err(Failure::CommandNotFound(program.into()).into()),
        outcome => outcome.with_context(|| format!("cannot start {program}. Check that this user may execute it")),
    }
}

/// As a shell reports it.
pub fn exit_code(status: ExitStatus) -> ExitCode {
    ExitCode::from(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8)
}
