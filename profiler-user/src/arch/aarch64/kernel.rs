//! The functions through which the kernel is entered. Each vector has a stub, such as `el1h_64_irq`, that calls its
//! `_handler`. `el0` is user space and `el1` the kernel.

/// The tracepoint in the interrupt that `irq_work_queue` raises. Other interrupts between CPUs pass it too.
pub const SELF_INTERRUPT: &str = "ipi_entry";

pub fn enters_interrupt(function: &str) -> bool {
    let stem = function.trim_start_matches('_').trim_end_matches("_common").trim_end_matches("_handler");
    matches!(stem, "el0_interrupt" | "el1_interrupt" | "do_interrupt")
        || stem.starts_with("el") && (stem.ends_with("_irq") || stem.ends_with("_fiq"))
}

pub fn enters_page_fault(function: &str) -> bool {
    matches!(function, "do_mem_abort" | "el0_da" | "el0_ia" | "el1_abort")
}

/// Whether the frame that follows it in a stack is an interrupted instruction, and not a return address.
pub fn is_entry_stub(function: &str) -> bool {
    matches!(function, "el1h_64_irq" | "el1h_64_fiq" | "el1h_64_sync")
}
