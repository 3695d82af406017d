//! The functions through which the kernel is entered, with an interrupt descriptor table and with FRED.
//!
//! With the table, each vector has a stub `asm_NAME` that calls `NAME`. FRED has one stub for all, and what lies
//! between it and `NAME` may be tail calls, which leave no frame.

/// The tracepoint in the interrupt that `irq_work_queue` raises.
pub const SELF_INTERRUPT: &str = "irq_work_entry";

pub fn enters_interrupt(function: &str) -> bool {
    let handler = function.trim_start_matches("asm_").trim_start_matches("fred_").trim_start_matches('_');
    matches!(handler, "common_interrupt" | "spurious_interrupt" | "extint" | "exc_xen_hypervisor_callback")
        || handler.starts_with("sysvec_")
}

pub fn enters_page_fault(function: &str) -> bool {
    matches!(function, "asm_exc_page_fault" | "exc_page_fault")
}

/// Whether the frame that follows it in a stack is an interrupted instruction, and not a return address.
pub fn is_entry_stub(function: &str) -> bool {
    function.starts_with("asm_")
}
