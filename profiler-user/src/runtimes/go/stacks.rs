//! Walks the stack of a goroutine that is on no thread, and says what it waits for.

use profiler_common::unwind::MAX_FRAMES;
use rustc_hash::FxHashMap;

use super::Program;
use crate::arch::go::Parked;
use crate::profile::{Reason, State, Truncation};
use crate::units::VirtualAddress;
use crate::unwind::with_room;

/// The runtime's own numbers for these change from version to version, and its functions' names do not.
const REASONS: [(&str, Reason); 10] = [
    ("runtime.chanrecv", Reason::Channel),
    ("runtime.chansend", Reason::Channel),
    ("runtime.selectgo", Reason::Select),
    ("runtime.block", Reason::Select),
    ("runtime.netpollblock", Reason::Network),
    ("time.Sleep", Reason::Sleep),
    ("runtime.semacquire1", Reason::Lock),
    ("sync.runtime_notifyListWait", Reason::Lock),
    ("runtime.gcParkAssist", Reason::Pause),
    ("runtime.gcWaitOnMark", Reason::Pause),
];

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Wait {
    /// Innermost first.
    pub frames: Vec<VirtualAddress>,
    pub truncation: Option<Truncation>,
    pub state: State,
}

#[derive(Clone, Copy)]
struct Site {
    frame_bytes: u64,
    reason: Option<Reason>,
    is_entry: bool,
    is_top: bool,
    /// Its caller was interrupted, and is in no call.
    is_injected: bool,
    /// A goroutine that begins here is one of the runtime's helpers.
    is_runtimes: bool,
}

pub struct Stacks {
    program: Program,
    sites: FxHashMap<u64, Option<Site>>,
}

impl Stacks {
    pub fn new(program: Program) -> Self {
        Self { program, sites: FxHashMap::default() }
    }

    /// None for one of the runtime's helpers.
    pub fn walk(&mut self, mut frame: Parked, is_runnable: bool) -> Option<Wait> {
        let (mut frames, mut reason, mut last) = (Vec::new(), None, None::<Site>);
        let truncation = loop {
            let Some(site) = self.site(frame.ip) else { break Some(Truncation::UnknownCode) };
            let is_exact = site.is_entry || last.is_some_and(|callee| callee.is_injected);
            frames.push(VirtualAddress(frame.ip - u64::from(!is_exact)));
            reason = reason.or(site.reason);
            if site.is_top {
                last.is_some_and(|first| !first.is_runtimes).then_some(())?;
                break None;
            }
            match frame.caller(site.frame_bytes, site.is_injected) {
                _ if frames.len() == MAX_FRAMES => break Some(Truncation::TooDeep),
                Some(caller) => (frame, last) = (caller, Some(site)),
                None => break Some(Truncation::Unreadable),
            }
        };
        let blocked = State::Blocked { reason: reason.unwrap_or(Reason::Other), uninterruptible: false };
        Some(Wait { frames, truncation, state: if is_runnable { State::Runnable } else { blocked } })
    }

    fn site(&mut self, ip: u64) -> Option<Site> {
        *with_room(&mut self.sites).entry(ip).or_insert_with(|| {
            let address = ip.checked_sub(self.program.bias).filter(|address| *address > 0)?;
            let function = self.program.binary.go_function(address)?;
            let (_, frame_bytes) = function.frame_sizes().find(|(range, _)| range.contains(&address))?;
            let name = String::from_utf8_lossy(function.name());
            Some(Site {
                frame_bytes: frame_bytes.try_into().ok()?,
                reason: REASONS.iter().find(|(known, _)| *known == name).map(|(_, reason)| *reason),
                is_entry: address == function.addresses.start,
                is_top: function.is_top_frame(),
                is_injected: matches!(&*name, "runtime.asyncPreempt" | "runtime.sigpanic"),
                is_runtimes: name.starts_with("runtime.") && name != "runtime.main",
            })
        })
    }
}
