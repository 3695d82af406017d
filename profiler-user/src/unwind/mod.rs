//! Unwind rules from files, and stacks finished with them.
//!
//! Rules that a file states are loaded into the kernel, and the stacks that they give are held against the instructions.
//! For code that has none, or wrong ones, `arch` derives rules, and those are believed only where the stack bears them out.

mod cfi;
mod check;
mod code;
mod derived;
mod expression;
mod info;
mod jit;
mod stack_copy;
mod unwinder;

pub use check::{Method, Unwound};
pub use code::{AddressSpace, Code, JitLayout, with_room};
pub use info::UnwindInfo;
pub use stack_copy::{StackCopy, StackReader};
pub use unwinder::{Outcome, Unwinder};
