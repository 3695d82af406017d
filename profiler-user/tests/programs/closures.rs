//! Two closures of one function. Each holds one mark.

#![allow(named_asm_labels)]

#[inline(never)]
fn apply(work: &dyn Fn()) {
    work();
}

fn main() {
    // SAFETY: they do nothing.
    apply(std::hint::black_box(&|| unsafe { std::arch::asm!(".ifndef in_first", "in_first:", ".endif", "nop") }));
    // SAFETY: likewise.
    apply(std::hint::black_box(&|| unsafe { std::arch::asm!(".ifndef in_second", "in_second:", ".endif", "pause") }));
}
