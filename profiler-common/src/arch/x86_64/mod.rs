//! x86-64, and the 32-bit programs that run on it.

pub mod calls;
mod step;

pub use step::{Registers, Rule, kind, register, step};

/// A leaf function may keep saved registers this far below its stack pointer.
pub const RED_ZONE: u64 = 128;
pub const LARGEST_PAGE_BYTES: u64 = 4096;

/// The kernel's members that tell whether a task is in a 32-bit call, where its thread control block is, and where its
/// kernel stack ends while it sleeps.
pub const COMPAT_FLAGS_FIELD: &str = "task_struct.thread_info.status";
pub const THREAD_POINTER_FIELD: &str = "task_struct.thread.fsbase";
pub const KERNEL_STACK_POINTER_FIELD: &str = "task_struct.thread.sp";
