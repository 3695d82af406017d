//! Hooks system calls through perf events, on kernels that would skip some runs of the cheaper raw hooks.
//! A perf event's hook is never preempted.

use std::os::fd::{AsFd, AsRawFd};

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::programs::TracePoint;
use perf_event::events::Tracepoint;
use perf_event::{Builder, Counter};

use super::load::prepare;
use super::preemption;
use crate::sources::event::Tracefs;

const HOOKS: [(&str, &str); 2] =
    [("on_enter_event", "raw_syscalls:sys_enter"), ("on_exit_event", "raw_syscalls:sys_exit")];

/// The hooks stay attached as long as the events are open. None if the raw hooks are to be used: they are safe here, or
/// the tracepoints' ids cannot be read.
pub fn attach_if_needed(object: &mut Ebpf) -> Result<Option<Vec<Counter>>> {
    let Some(ids) = preemption::reaches_raw_hooks().then(ids).flatten() else { return Ok(None) };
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
