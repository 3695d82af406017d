//! Stacks, as ids that user space has been told about.

pub mod copy;
pub mod generation;
pub mod kernel;
mod rules;
pub mod user;
mod window;
