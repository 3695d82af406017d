//! The unwinder against the truth at every instruction, with this system's loader and C library.

use rustix::thread::{CpuSet, sched_setaffinity};

use crate::lab;
use crate::steps::check_every_instruction;

fn check(program: &'static str, wanted: f64) {
    // On one CPU a step is a switch, and no wake-up from idle.
    let on_one_cpu = move || {
        let mut first = CpuSet::new();
        first.set(0);
        sched_setaffinity(None, &first).unwrap();
        let lab = lab();
        check_every_instruction(&mut lab.command(&[&format!("/fixtures/{program}"), "2"]), wanted);
    };
    std::thread::spawn(on_one_cpu).join().unwrap();
}

#[test]
fn dynamic_with_lazy_binding() {
    check("lazy", 0.999);
}

#[test]
fn dynamic_with_signed_return_addresses() {
    check("lazy-signed", 0.999);
}

#[test]
fn static_without_tables() {
    check("bare", 0.995);
}

#[test]
fn static_without_tables_and_with_signed_return_addresses() {
    check("bare-signed", 0.995);
}

#[test]
fn musl_without_tables_or_symbols() {
    check("musl", 0.995);
}
