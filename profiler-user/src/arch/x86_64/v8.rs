//! V8's frames. Below the frame pointer lies a context if the frame runs a function, and else a small number.

use profiler_common::arch::register::BP;
use profiler_common::arch::{Registers, Rule, step};
use profiler_common::unwind::{Memory, Step};

/// Of a frame that runs a JavaScript function.
#[derive(Clone, Copy)]
pub struct Slots {
    pub function: u64,
    /// Only an unoptimised frame has it there.
    pub bytecode: Option<u64>,
}

impl Slots {
    /// None unless the frame pointer is the frame's own, as its caller's stack pointer shows.
    pub fn of(frame: &Registers, caller: Option<&Registers>, stack: &mut impl Memory) -> Option<Self> {
        let pointer =
            frame.get(BP, stack).filter(|pointer| caller.is_none_or(|it| it.sp() == pointer.wrapping_add(16)))?;
        let mut slot =
            |below: u64| pointer.checked_sub(below).filter(|at| *at >= frame.sp()).and_then(|at| stack.read(at));
        slot(8).filter(|context| context & 1 == 1)?;
        Some(Self { function: slot(16)?, bytecode: slot(32) })
    }
}

/// Of a frame that runs a JavaScript function, and has been built.
pub fn caller(frame: &Registers, stack: &mut impl Memory) -> Option<Registers> {
    let mut caller = *frame;
    Slots::of(frame, None, stack)?;
    (step(&mut caller, &Rule::FRAME_POINTER, stack) == Step::Caller).then_some(caller)
}
