//! What the instructions of a file say about one address, where its unwind table says nothing or is wrong.

use profiler_common::arch::{Rule, kind};

use super::UnwindInfo;
use super::expression::Computed;
use crate::arch::idioms::Vicinity;
use crate::arch::{audit, derive};

#[derive(Clone)]
pub(super) struct Derived {
    pub computed: Option<Computed>,
    /// The better one first.
    pub proposals: [Option<Rule>; 2],
    /// Only for V8's routines, which have no frame of their own while they pass from one to the next.
    pub until_jump: Option<Rule>,
    pub follows_clone: bool,
    pub begins_fiber: bool,
    /// Whether the file has unwind information for the address.
    pub is_described: bool,
    /// The instructions can mislead too, as in an interpreter, whose handlers share one frame.
    pub stated: Option<Rule>,
}

impl Derived {
    pub fn at(info: &UnwindInfo, pc: u64, after_call: bool) -> Self {
        let (ip, read) = (pc.wrapping_add(after_call.into()), info.reader());
        let vicinity = Vicinity::around(ip, &read);
        let in_call = after_call && !vicinity.as_ref().is_some_and(Vicinity::follows_syscall);
        let (proposals, start) = match (!in_call).then(|| derive::until_plain_return(&read, ip)).flatten() {
            Some(rule) => ([Some(rule), None], None),
            None => propose_with_symbols(info, pc, ip, in_call),
        };
        let proposals = proposals.map(|rule| rule.filter(audit::is_on_own_stack));
        let has_none = proposals == [None; 2];
        let extent = || info.binary().symbol(pc).filter(|symbol| symbol.sized).map(|symbol| symbol.addresses);
        Self {
            computed: info.computed_at(pc),
            proposals,
            until_jump: (!in_call && info.embeds_v8()).then(|| derive::until_indirect_jump(&read, ip)).flatten(),
            follows_clone: vicinity.is_some_and(|vicinity| vicinity.follows_clone()),
            begins_fiber: in_call
                && has_none
                && !info.embeds_v8()
                && start.is_some_and(|start| derive::begins_fiber(&read, start, ip, extent().as_ref())),
            is_described: info.described_at(pc).is_some(),
            stated: Some(info.rule_at(pc)).filter(|rule| rule.kind == kind::OFFSET),
        }
    }
}

/// Also gives the function's start, if that was needed and is known.
fn propose_with_symbols(info: &UnwindInfo, pc: u64, ip: u64, in_call: bool) -> ([Option<Rule>; 2], Option<u64>) {
    let read = info.reader();
    let symbol = info.binary().symbol(pc).filter(|symbol| symbol.sized && symbol.function);
    let forwards = derive::until_return(&read, ip, in_call, symbol.as_ref().map(|symbol| &symbol.addresses));
    let start = match symbol {
        // The cold part of a function is entered by a jump, with the frame already built.
        Some(symbol) => (!symbol.name.windows(5).any(|part| part == b".cold")).then_some(symbol.addresses.start),
        // Finding the start without a symbol takes a sweep of the file.
        None => forwards.is_none().then(|| info.function_start(pc)).flatten(),
    };
    ([forwards, start.and_then(|start| derive::since_start(&read, start, ip, in_call))], start)
}
