//! Unwind rules from files, and stacks finished with them.
//!
//! Rules that a file states are trusted, and loaded into the kernel. For code that has none, `arch` derives rules from
//! the instructions, and those are believed only where the stack bears them out.

mod cfi;
mod expression;
mod info;
mod stack_copy;
mod unwinder;

pub use info::UnwindInfo;
pub use stack_copy::StackCopy;
pub use unwinder::{AddressSpace, Code, Unwinder};
