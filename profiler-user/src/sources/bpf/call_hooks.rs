//! Hooks system calls through perf events, on kernels that would skip some runs of the cheaper raw hooks.
//!
//! From Linux 7.0 a raw hook on a system call can be preempted. Until it goes on, the kernel skips that hook for every
//! other thread of the CPU. A perf event's hook is never preempted.

use std::os::fd::{AsFd, AsRawFd};

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::programs::TracePoint;
use perf_event::events::Tracepoint;
use perf_event::{Builder, Counter};

use super::load::prepare;
use crate::sources::event::Tracefs;
use crate::sources::kernel_version::KernelVersion;

const HOOKS: [(&str, &str); 2] =
    [("on_enter_event", "raw_syscalls:sys_enter"), ("on_exit_event", "raw_syscalls:sys_exit")];

/// The hooks stay attached as long as the events are open. None if the raw hooks are to be used: they are safe here, or
/// the tracepoints' ids cannot be read.
pub fn attach_if_needed(object: &mut Ebpf) -> Result<Option<Vec<Counter>>> {
    let Some(ids) = can_preempt_raw_hooks().then(ids).flatten() else { return Ok(None) };
    let attach = |((name, tracepoint), id)| -> Result<Counter> {
        let program = prepare(object, name, |hook: &mut TracePoint| {
            hook.load()?;
            Ok(hook.fd()?.as_fd().as_raw_fd())
        })?;
        // The event stays disabled. Its program runs for every task on every CPU all the same.
        let event = Builder::new(Tracepoint::with_id(id)).build();
        event
            .and_then(|mut event| event.set_bpf(program).map(|()| event))
            .with_context(|| format!("cannot hook {tracepoint}"))
    };
    HOOKS.into_iter().zip(ids).map(attach).collect::<Result<_>>().map(Some)
}

fn ids() -> Option<Vec<u64>> {
    let tracefs = Tracefs::open().ok()?;
    HOOKS.iter().map(|(_, tracepoint)| tracefs.id(tracepoint).ok()).collect()
}

fn can_preempt_raw_hooks() -> bool {
    KernelVersion::running().0.can_preempt_raw_call_hooks()
        && rustix::system::uname().version().to_string_lossy().contains("PREEMPT")
        && !says_preemption_is_off(&kernel_log())
}

/// The command line cannot tell: a kernel may ignore its `preempt=`, and the mode can be changed later.
fn says_preemption_is_off(log: &str) -> bool {
    let mode = log.lines().rev().find_map(|line| line.split_once("] ")?.1.strip_prefix("Dynamic Preempt: "));
    matches!(mode, Some("none" | "voluntary"))
}

/// Empty if it may not be read.
fn kernel_log() -> String {
    const READ_ALL: libc::c_int = 3;
    let mut log = vec![0u8; 1 << 20];
    // SAFETY: the kernel writes at most the length that it is given.
    let length = unsafe { libc::klogctl(READ_ALL, log.as_mut_ptr().cast(), log.len() as libc::c_int) };
    String::from_utf8_lossy(&log[..length.max(0) as usize]).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_kernel_s_last_word_on_preemption_counts() {
        let said = |mode: &str| format!("<6>[    0.1] Dynamic Preempt: {mode}\n");
        assert!(says_preemption_is_off(&said("none")) && says_preemption_is_off(&(said("full") + &said("voluntary"))));
        let file_name = "<6>[    9.1] a[7]: segfault in x] Dynamic Preempt: none\n";
        for log in [String::new(), said("none") + &said("lazy"), said("lazy") + file_name] {
            assert!(!says_preemption_is_off(&log), "{log}");
        }
    }
}
