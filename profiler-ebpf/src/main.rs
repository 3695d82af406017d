//! bprof's kernel programs. `hooks` has the entry points; the loader loads only those that a mode needs.
//!
//! Two habits keep the verifier quick and right. Loops go through `helpers::repeat`. What a loop carries from turn
//! to turn lives in a map: the verifier then has no value to track, and Linux 6.1's checks a callback only once.

#![no_std]
#![no_main]
#![feature(asm_experimental_arch)]
#![allow(clippy::needless_borrows_for_generic_args, reason = "a copy would take room on the 512-byte stack")]

mod arch;
mod calls;
mod counts;
mod cpu;
mod futex;
mod helpers;
mod hooks;
mod identities;
mod maps;
mod objects;
mod python;
mod quotas;
mod ring;
mod rivals;
mod scratch;
mod selection;
mod settings;
mod stacks;
mod targets;
mod task;
mod thread;
mod waits;

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

/// Never reached: the verifier refuses a program that could get here.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
