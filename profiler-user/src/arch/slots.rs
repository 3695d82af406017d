//! V8's frames. Below the frame pointer lies a context if the frame runs a function, and else a small number.

use profiler_common::arch::register::FRAME_POINTER;
use profiler_common::arch::{Registers, Rule, step};
use profiler_common::unwind::{Memory, Step};

use super::v8;

/// Of a frame that runs a JavaScript function.
#[derive(Clone, Copy)]
pub struct Slots {
    pub context: u64,
    pub function: u64,
    /// Only an unoptimised frame has it there.
    pub bytecode: Option<u64>,
    /// Such a frame may have its feedback vector in one of these.
    pub vectors: [Option<u64>; 2],
}

impl Slots {
    /// None unless the frame pointer is the frame's own, as its caller's stack pointer shows.
    pub fn of(frame: &Registers, caller: Option<&Registers>, stack: &mut impl Memory) -> Option<Self> {
        let pointer = frame
            .get(FRAME_POINTER, stack)
            .filter(|pointer| caller.is_none_or(|it| v8::is_own_frame_pointer(*pointer, it)))?;
        let mut slot =
            |below: u64| pointer.checked_sub(below).filter(|at| *at >= frame.sp()).and_then(|at| stack.read(at));
        // Other frames have a small integer there, and V8's hand-written assembly has anything.
        let is_object = |word: &u64| word & 7 == 1;
        let (context, function) = (slot(8).filter(is_object)?, slot(16).filter(is_object)?);
        Some(Self { context, function, bytecode: slot(32), vectors: [slot(40), slot(48)] })
    }
}

/// Of one of V8's routines that has a frame of its own.
pub fn caller_of_stub(frame: &Registers, stack: &mut impl Memory) -> Option<Registers> {
    let pointer = frame.get(FRAME_POINTER, stack).filter(|pointer| *pointer > frame.sp())?;
    stack.read(pointer.wrapping_sub(8)).filter(|marker| marker & 1 == 0 && *marker < 128)?;
    let mut caller = *frame;
    (step(&mut caller, &Rule::FRAME_POINTER, stack) == Step::Caller).then_some(caller)
}
