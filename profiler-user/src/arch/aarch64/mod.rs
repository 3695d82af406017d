//! arm64, and the 32-bit programs that run on it.

pub mod audit;
pub mod calls;
pub mod code;
pub mod derive;
pub mod go;
pub mod hotspot;
pub mod idioms;
mod instruction;
pub mod kernel;
mod machine;
pub mod perf;
pub mod row;
pub mod v8;

use profiler_common::arch::Registers;
use profiler_common::arch::register::{FP, SP};
use profiler_common::unwind::Memory;

/// As `uname -m` and perf.data spell it.
pub const NAME: &str = "aarch64";
pub const ELF_MACHINE: u16 = object::elf::EM_AARCH64;
pub const DWARF_VENDOR: gimli::Vendor = gimli::Vendor::AArch64;
/// A chain of them lacks the caller of each leaf, and does not say where a frame ends. So `--call-graph fp` uses the tables.
pub const FRAME_POINTERS_SUFFICE: bool = false;
pub static BPF_OBJECT: &[u8] = aya::include_bytes_aligned!("../../../bpf/aarch64.o");

/// Registers of which nothing is known, on this machine.
pub fn blank_registers() -> Registers {
    // SAFETY: it only reads the auxiliary vector, whose strings are on the main stack.
    let main_stack = unsafe { libc::getauxval(libc::AT_EXECFN) };
    Registers { signature: Registers::signature_above(main_stack), ..bytemuck::zeroed() }
}

/// A frame in a call.
pub fn returned_to(ip: u64, sp: u64, fp: u64) -> Registers {
    let mut registers = Registers { after_call: 1, known: 1 << SP | 1 << FP, ..blank_registers() };
    registers.ip = registers.without_signature(ip);
    (registers.values[usize::from(SP)], registers.values[usize::from(FP)]) = (sp, fp);
    registers
}

/// A frame of a sleeper whose frame pointer is taken to be `record`. Its link register is not known, so this is the
/// caller in that record, which has its own at the bottom of its frame if a compiler made it.
pub fn sleeper_with_frame_pointer(_ip: u64, _sp: u64, record: u64, stack: &mut impl Memory) -> Option<Registers> {
    let outer = stack.read(record)?;
    Some(returned_to(stack.read(record.wrapping_add(8))?, outer, outer))
}
