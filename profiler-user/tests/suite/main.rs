//! Runs the built binary on programs whose answer is known. It needs root, and a quiet machine: `cargo xtask test`.

mod agent;
mod answers;
mod arch;
mod by_hand;
mod damage;
mod debuginfod;
mod faults;
mod go;
mod halves;
mod java;
mod jit;
mod languages;
mod layouts;
mod linkers;
mod names;
mod node;
mod objects;
mod perf_files;
mod permissions;
mod processes;
mod python;
mod stat;
mod stepping;
mod steps;
#[allow(dead_code, unused_imports, reason = "the other test programs use the rest")]
mod support;
mod syscalls;
mod targets;
mod time;
mod top;
mod tracee;
mod views;
mod waits;
