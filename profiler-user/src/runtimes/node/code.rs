//! The code that V8 has compiled. It is found from an address in it, since a closure may have other code by now.

use std::ops::Range;

use super::heap::{Heap, Tagged};
use super::layout::Layout;
use super::optimised::{Means, Optimised};
use super::owners::bytecode_in;
use crate::runtimes::cache::Cached;
use crate::runtimes::memory::{Witness, member};

/// Of the first instruction.
const ALIGNMENT: u64 = 32;
const PAGE_BYTES: u64 = 4096;
/// Longer code is not found.
const MAX_CODE_BYTES: u64 = 2 << 20;
const KIND_MASK: u32 = 15;
const REGULAR_EXPRESSION: u32 = 3;

pub enum Code {
    Optimised(Optimised),
    Baseline {
        start: u64,
        bytecode: Tagged,
    },
    RegularExpression,
    /// WebAssembly, or a copy of a built-in routine.
    Other,
}

impl Cached for Code {
    fn bytes(&self) -> usize {
        if let Self::Optimised(optimised) = self { optimised.bytes() } else { 0 }
    }
}

impl Code {
    pub fn read(means: &mut Means, pc: u64, witness: &mut Witness) -> Option<(Range<u64>, Self)> {
        let (heap, layout) = (means.heap, means.layout);
        let Some(start) = start_before(heap, layout, pc) else {
            witness.get::<[u64; 2]>(heap.memory, pc, 0)?;
            return Some((pc & !(PAGE_BYTES - 1)..(pc | (PAGE_BYTES - 1)).checked_add(1)?, Self::Other));
        };
        let holder = Tagged::at(start - layout.code.header_bytes);
        heap.witnessed(holder, 0, witness)?;
        let code =
            if layout.types.instructions == layout.types.code { holder } else { heap.witnessed(holder, 8, witness)? };
        let address = heap.of_type(code, layout.types.code)?.address()?;
        let size = witness.get::<u32>(heap.memory, address, layout.code.size)?;
        let extent = Some(start..start.checked_add(size.into())?).filter(|it| it.contains(&pc))?;
        let data = heap.witnessed(code, layout.code.data, witness)?;
        let found = match heap.memory.get::<u32>(address, layout.code.flags)? & KIND_MASK {
            REGULAR_EXPRESSION => Self::RegularExpression,
            kind if kind < layout.code.baseline => Self::Other,
            kind if kind == layout.code.baseline => {
                Self::Baseline { start, bytecode: bytecode_in(heap, layout, data)? }
            }
            kind => {
                heap.witnessed(data, Heap::item_offset(layout.code.serial), witness)?;
                Self::Optimised(Optimised::read(means, code, data, &extent, kind == layout.code.baseline + 1)?)
            }
        };
        Some((extent, found))
    }
}

/// The first instruction after the nearest header.
fn start_before(heap: &Heap, layout: &Layout, pc: u64) -> Option<u64> {
    let (header_bytes, last) = (layout.code.header_bytes, pc & !(ALIGNMENT - 1));
    let mut page = (0, Vec::new());
    for start in (0..MAX_CODE_BYTES).step_by(ALIGNMENT as usize).map_while(|back| last.checked_sub(back)) {
        let header = start.checked_sub(header_bytes)?;
        if page.0 != header / PAGE_BYTES {
            page = (header / PAGE_BYTES, heap.memory.bytes(header & !(PAGE_BYTES - 1), PAGE_BYTES as usize)?);
        }
        let map = Tagged(member(&page.1, header % PAGE_BYTES)?);
        // Few words of code look like an address.
        if map.0 >> 48 == 0 && map.0 > PAGE_BYTES && heap.type_in(map) == Some(layout.types.instructions) {
            return Some(start);
        }
    }
    None
}
