//! x86-64, and the 32-bit programs that run on it.

pub mod audit;
pub mod calls;
pub mod code;
pub mod derive;
pub mod go;
pub mod hotspot;
pub mod idioms;
pub mod kernel;
mod machine;
pub mod perf;
pub mod row;
pub mod v8;

use profiler_common::arch::Registers;
use profiler_common::arch::register::{BP, SP};
use profiler_common::unwind::Memory;

/// As `uname -m` and perf.data spell it.
pub const NAME: &str = "x86_64";
pub const ELF_MACHINE: u16 = object::elf::EM_X86_64;
pub const DWARF_VENDOR: gimli::Vendor = gimli::Vendor::Default;
pub const FRAME_POINTERS_SUFFICE: bool = true;
pub static BPF_OBJECT: &[u8] = aya::include_bytes_aligned!("../../../bpf/x86_64.o");

/// A frame in a call.
pub fn returned_to(ip: u64, sp: u64, fp: u64) -> Registers {
    let mut registers = Registers { ip, after_call: 1, known: 1 << SP | 1 << BP, ..bytemuck::zeroed() };
    (registers.values[usize::from(SP)], registers.values[usize::from(BP)]) = (sp, fp);
    registers
}

/// A frame of a sleeper whose frame pointer is taken to be `record`.
pub fn sleeper_with_frame_pointer(ip: u64, sp: u64, record: u64, _: &mut impl Memory) -> Option<Registers> {
    Some(returned_to(ip, sp, record))
}
