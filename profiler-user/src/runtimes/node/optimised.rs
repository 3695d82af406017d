//! What optimised code was running at an instruction: its function, those inlined into that, and their lines.

use std::rc::Rc;
use std::sync::Arc;

use super::functions::{Function, Functions};
use super::heap::{Heap, Tagged};
use super::layout::Layout;
use super::maglev::Format;
use super::owners::{SHARED_DATA, bytecode_in};
use super::positions::{self, Position};
use crate::runtimes::cache::{Cached, Sight};
use crate::runtimes::memory::member;
use crate::symbols::SourceFunction;

const MAX_INLININGS: usize = 4096;
/// These count on from the inlinings in the code's data. Each deoptimisation has three items, the second its translation.
const EXITS: u64 = 1;
const DEOPTIMISATIONS: u64 = 4;
/// Of a bytecode array, from Node 22.
const BYTECODE_POSITIONS: u64 = 24;

/// Outermost first, each with its line or 0.
pub type Lines = Vec<(Arc<SourceFunction>, u32)>;

pub struct Optimised {
    pub start: u64,
    function: Rc<Function>,
    /// Each function that is inlined, and where it is called. A built-in one has no script.
    inlinings: Vec<(Option<Rc<Function>>, Position)>,
    /// The offset of the stubs that a frame returns to once the code has been thrown away.
    exits: u64,
    sites: Sites,
}

enum Sites {
    /// Turbofan's: each with the offset of its first instruction, ascending.
    Positions(Vec<(u32, Position)>),
    /// Maglev's, as `Format::calls` gives them.
    Calls { calls: Vec<(u32, u32)>, data: Tagged },
}

/// What reading takes.
pub struct Means<'a> {
    pub sight: &'a mut Sight,
    pub heap: &'a Heap,
    pub layout: &'a Layout,
    pub functions: &'a mut Functions,
}

impl Means<'_> {
    fn item(&self, array: Tagged, index: u64) -> Option<Tagged> {
        self.heap.field(array, Heap::item_offset(index))
    }

    /// From Node 23 it may be wrapped.
    fn shared(&self, array: Tagged, index: u64) -> Option<Tagged> {
        let (item, shared) = (self.item(array, index)?, self.layout.types.shared);
        self.heap.of_type(item, shared).or_else(|| self.heap.of_type(self.heap.field(item, 8)?, shared))
    }

    /// The inner None is for a built-in function.
    fn function(&mut self, shared: Tagged) -> Option<Option<Rc<Function>>> {
        match self.heap.type_of(self.heap.field(shared, self.layout.shared_script)?)? == self.layout.types.script {
            true => self.functions.get(self.sight, self.heap, shared).map(Some),
            false => Some(None),
        }
    }

    fn line_in_bytecode(&self, shared: Tagged, function: &Function, offset: u32) -> Option<u32> {
        let bytecode = bytecode_in(self.heap, self.layout, self.heap.field(shared, SHARED_DATA)?)?;
        let table = positions::parse(&self.heap.bytes(self.heap.field(bytecode, BYTECODE_POSITIONS)?)?);
        Some(function.line(positions::at(&table, offset.into()).offset()?))
    }
}

impl Optimised {
    /// `addresses` are those of its instructions, which its table of safepoints follows.
    pub fn read(
        means: &mut Means,
        code: Tagged,
        data: Tagged,
        addresses: &std::ops::Range<u64>,
        is_maglev: bool,
    ) -> Option<Self> {
        let (heap, layout) = (means.heap, means.layout.code);
        let function = means.function(means.shared(data, layout.shared)?)??;
        let (literals, entries) =
            (means.item(data, layout.literals)?, heap.bytes(means.item(data, layout.inlinings)?)?);
        let mut inlining = |entry: &[u8]| {
            let inlined = match member::<i32>(entry, 8)? {
                // Maglev does not number them.
                _ if is_maglev => None,
                -1 => Some(function.clone()),
                index => means.function(means.shared(literals, index as u64)?)?,
            };
            Some((inlined, Position(member(entry, 0)?)))
        };
        let inlinings: Vec<_> =
            entries.chunks_exact(16).take(MAX_INLININGS).map(&mut inlining).collect::<Option<_>>()?;
        let sites = match Format::of(means.layout.node) {
            _ if !is_maglev => Sites::Positions(positions::parse(&heap.bytes(heap.field(code, layout.positions)?)?)),
            Some(format) => Sites::Calls { calls: format.calls(heap, addresses.end)?, data },
            None if inlinings.is_empty() => Sites::Positions(Vec::new()),
            None => return None,
        };
        let exits = means.item(data, layout.inlinings + EXITS)?.integer()?.into();
        Some(Self { start: addresses.start, function, inlinings, exits, sites })
    }

    pub fn bytes(&self) -> usize {
        let functions = self.inlinings.iter().flat_map(|(function, _)| function).chain([&self.function]);
        functions.map(|function| function.bytes()).sum::<usize>()
            + match &self.sites {
                Sites::Positions(table) => size_of_val(&table[..]),
                Sites::Calls { calls, .. } => size_of_val(&calls[..]),
            }
    }

    /// With `true` if V8 does not say what is inlined there. None if something could not be read.
    pub fn lines(&self, means: &mut Means, ip: u64, in_call: bool) -> Option<(Lines, bool)> {
        let offset = ip.wrapping_sub(self.start);
        match &self.sites {
            Sites::Positions(table) => {
                let position = positions::at(table, offset.saturating_sub((in_call && offset < self.exits).into()));
                Some((self.lines_at(position)?, false))
            }
            Sites::Calls { calls, data } => match calls.binary_search_by_key(&offset, |(offset, _)| (*offset).into()) {
                Ok(index) if in_call => Some((self.lines_of_deoptimisation(means, *data, calls[index].1)?, false)),
                _ => Some((vec![(self.function.source.clone(), 0)], !self.inlinings.is_empty())),
            },
        }
    }

    fn lines_at(&self, mut position: Position) -> Option<Lines> {
        let line = |function: &Function, at: Position| {
            (function.source.clone(), at.offset().map_or(0, |it| function.line(it)))
        };
        let mut lines = Vec::new();
        for _ in 0..self.inlinings.len() {
            let Some(inlining) = position.inlining() else { break };
            let (function, call) = self.inlinings.get(inlining)?;
            lines.extend(function.as_ref().map(|function| line(function, position)));
            position = *call;
        }
        lines.push(line(&self.function, position));
        lines.reverse();
        Some(lines)
    }

    fn lines_of_deoptimisation(&self, means: &mut Means, data: Tagged, number: u32) -> Option<Lines> {
        let layout = means.layout;
        let start = means.item(data, layout.code.inlinings + DEOPTIMISATIONS + 3 * u64::from(number) + 1)?.integer()?;
        let frames = Format::of(layout.node)?.frames(&means.heap.bytes(means.item(data, 0)?)?, start as usize)?;
        let (literals, mut lines) = (means.item(data, layout.code.literals)?, Lines::new());
        for (literal, offset) in frames {
            let shared = means.shared(literals, literal)?;
            if let Some(function) = means.function(shared)? {
                lines.push((function.source.clone(), means.line_in_bytecode(shared, &function, offset).unwrap_or(0)));
            }
        }
        (lines.first()?.0 == self.function.source).then_some(lines)
    }
}
