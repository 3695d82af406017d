//! What crosses the boundary between the kernel programs and user space, and the logic that both sides run.
//!
//! Everything here has to pass the BPF verifier: no panics, no unbounded loops, no large values on the stack.

#![no_std]

pub mod arch;
pub mod calls;
pub mod fields;
pub mod python;
pub mod records;
pub mod sampling;
pub mod settings;
pub mod sleep;
pub mod unwind;
pub mod unwind_table;
