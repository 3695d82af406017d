//! arm64, and the 32-bit programs that run on it.

pub mod calls;
mod step;

pub use step::{Registers, Rule, kind, register, step};

/// Go saves its caller's frame pointer just below its stack pointer. Nothing else is kept there.
pub const RED_ZONE: u64 = 16;
pub const LARGEST_PAGE_BYTES: u64 = 64 << 10;

/// The kernel's members that tell whether a task is in a 32-bit call, where its thread control block is, and where its
/// kernel stack ends while it sleeps.
pub const COMPAT_FLAGS_FIELD: &str = "task_struct.thread_info.flags";
pub const THREAD_POINTER_FIELD: &str = "task_struct.thread.uw.tp_value";
pub const KERNEL_STACK_POINTER_FIELD: &str = "task_struct.thread.cpu_context.sp";
