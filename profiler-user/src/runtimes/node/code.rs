//! The code that V8 has compiled. It is found from an address in it, since a closure may have other code by now.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use super::functions::{Function, Functions};
use super::heap::{Heap, Tagged};
use super::layout::Layout;
use super::positions::{self, Position};
use crate::runtimes::cache::{Cached, Sight};
use crate::runtimes::memory::{Witness, member};
use crate::symbols::SourceFunction;

/// Of the first instruction.
const ALIGNMENT: u64 = 32;
const PAGE_BYTES: u64 = 4096;
/// Longer code is not found.
const MAX_CODE_BYTES: u64 = 2 << 20;
const KIND_MASK: u32 = 15;
const REGULAR_EXPRESSION: u32 = 3;
const MAX_INLININGS: usize = 4096;

pub enum Code {
    Optimised(Optimised),
    /// With its bytecode.
    Baseline(Tagged),
    RegularExpression,
    /// WebAssembly, or a copy of a built-in routine.
    Other,
}

pub struct Optimised {
    start: u64,
    function: Rc<Function>,
    /// Each with the offset of its first instruction, ascending.
    positions: Vec<(u32, Position)>,
    /// Each function that is inlined, and where it is called.
    inlinings: Vec<(Option<Rc<Function>>, Position)>,
}

impl Cached for Code {}

impl Code {
    pub fn read(
        sight: &mut Sight,
        heap: &Heap,
        layout: &Layout,
        functions: &mut Functions,
        pc: u64,
        witness: &mut Witness,
    ) -> Option<(Range<u64>, Self)> {
        let Some(start) = start_before(heap, layout, pc) else {
            witness.get::<[u64; 2]>(heap.memory, pc, 0)?;
            return Some((pc & !(PAGE_BYTES - 1)..pc | (PAGE_BYTES - 1), Self::Other));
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
            kind if kind == layout.code.baseline => Self::Baseline(functions.bytecode_in(heap, data)?),
            _ => {
                let item = |index| heap.field(data, Heap::item_offset(index));
                heap.witnessed(data, Heap::item_offset(layout.code.serial), witness)?;
                let mut function = |shared: Tagged| {
                    // From Node 23 it is wrapped.
                    let shared = heap.of_type(shared, layout.types.shared).or_else(|| heap.field(shared, 8))?;
                    functions.get(sight, heap, shared)
                };
                let (own, literals) = (function(item(layout.code.shared)?)?, item(layout.code.literals)?);
                let inlinings = heap.bytes(item(layout.code.inlinings)?)?;
                let inlining = |entry: &[u8]| {
                    let inlined = match member::<i32>(entry, 8)? {
                        -1 => Some(own.clone()),
                        index => heap.field(literals, Heap::item_offset(index as u64)).and_then(&mut function),
                    };
                    Some((inlined, Position(member(entry, 0)?)))
                };
                let inlinings = inlinings.chunks_exact(16).take(MAX_INLININGS).map(inlining).collect::<Option<_>>()?;
                let positions = positions::parse(&heap.bytes(heap.field(code, layout.code.positions)?)?);
                Self::Optimised(Optimised { start, function: own, positions, inlinings })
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
        if (1..1 << 15).contains(&(map.0 >> 32)) && heap.type_in(map) == Some(layout.types.instructions) {
            return Some(start);
        }
    }
    None
}

impl Optimised {
    /// The functions at an instruction, outermost first, each with its line. None if one could not be read.
    pub fn lines(&self, pc: u64) -> Option<Vec<(Arc<SourceFunction>, u32)>> {
        let offset = pc.wrapping_sub(self.start);
        let before = &self.positions[..self.positions.partition_point(|(start, _)| u64::from(*start) <= offset)];
        let (mut position, mut lines) = (before.last().map_or(Position(0), |(_, position)| *position), Vec::new());
        let line = |function: &Function, position: Position| {
            (function.source.clone(), position.offset().map_or(0, |it| function.line(it)))
        };
        while let Some(inlining) = position.inlining().filter(|_| lines.len() <= self.inlinings.len()) {
            let (function, call) = self.inlinings.get(inlining)?;
            // A built-in function is inlined too, and has no script.
            lines.extend(function.as_ref().map(|function| line(function, position)));
            position = *call;
        }
        lines.push(line(&self.function, position));
        lines.reverse();
        Some(lines)
    }
}
