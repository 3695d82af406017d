//! What the step from a frame to its caller needs and gives on any architecture. The step itself is in `arch`.

/// Stacks keep their innermost frames up to this depth.
pub const MAX_FRAMES: usize = 1280;

/// The stack, live or copied.
pub trait Memory {
    fn read(&mut self, address: u64) -> Option<u64>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// The registers are now the caller's.
    Caller,
    /// There is no caller: the stack is complete.
    Entry,
    /// The rule, a register or the memory is missing, or the result cannot be true. The registers are unchanged.
    Stuck,
}
