//! The interpreter is a row of codelets: one for each bytecode, and one for each way into a method.

use rustc_hash::FxHashMap;

use super::structs::Structs;
use crate::arch::hotspot;
use crate::arch::ways::Phase;
use crate::runtimes::memory::{Memory, member};

/// Ten times its size.
const MAX_BYTES: u32 = 4 << 20;
/// A codelet's code follows its header, aligned to this or to a multiple of it.
const ALIGNMENT: u64 = 16;

pub struct Interpreter {
    start: u64,
    bytes: Vec<u8>,
    /// The offset of each one's code, and whether it enters a method.
    codelets: Vec<(usize, bool)>,
    phases: FxHashMap<u64, Phase>,
}

impl Interpreter {
    /// None until it has been generated.
    pub fn read(structs: &Structs, memory: Memory) -> Option<Self> {
        let queue: u64 = structs.value("AbstractInterpreter::_code")?;
        let start = memory.pointer(queue, structs.get("StubQueue::_stub_buffer")?)?;
        let length = memory.get::<u32>(queue, structs.get("StubQueue::_queue_end")?)?.min(MAX_BYTES);
        let bytes = memory.bytes(start, length as usize)?;
        let (size, description) =
            (structs.get("InterpreterCodelet::_size")?, structs.get("InterpreterCodelet::_description")?);
        let header_bytes = structs.get("InterpreterCodelet")?;

        let (mut codelets, mut offset) = (Vec::new(), 0);
        while let Some(codelet) = bytes.get(offset..).filter(|rest| !rest.is_empty()) {
            let is_entry = memory.c_string(member(codelet, description)?)?.starts_with("method entry point");
            let first =
                start.wrapping_add(offset as u64).wrapping_add(header_bytes).checked_next_multiple_of(ALIGNMENT)?;
            // A wider alignment leaves padding, which is zeros or breakpoints.
            let is_padding = |at: &u64| matches!(member(&bytes, at.wrapping_sub(start)), Some(0u32 | 0xcccc_cccc));
            let code =
                (0..4).map(|step| first.wrapping_add(step * ALIGNMENT)).find(|at| !is_padding(at)).unwrap_or(first);
            codelets.push((code.wrapping_sub(start) as usize, is_entry));
            offset += member::<u32>(codelet, size).filter(|size| *size > 0)? as usize;
        }
        Some(Self { start, bytes, codelets, phases: FxHashMap::default() })
    }

    /// Of a frame that was interrupted at `ip`.
    pub fn phase(&mut self, ip: u64) -> Option<Phase> {
        let offset = ip.checked_sub(self.start).filter(|offset| *offset < self.bytes.len() as u64)? as usize;
        let &(code, is_entry) = self.codelets[..self.codelets.partition_point(|(code, _)| *code <= offset)].last()?;
        Some(
            *self
                .phases
                .entry(ip)
                .or_insert_with(|| hotspot::phase(&self.bytes[code..], (offset - code) as u64, is_entry)),
        )
    }
}
