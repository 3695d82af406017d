//! A `SharedFunctionInfo`, which all closures of one function share: its name, its script and its lines.

use std::rc::Rc;
use std::sync::Arc;

use super::heap::{Heap, Tagged};
use super::layout::Layout;
use super::owners::{Owners, SHARED_DATA, is_owner};
use crate::arch::slots::Slots;
use crate::profile::CodeKind;
use crate::runtimes::cache::{Cache, Cached, Check, Sight, point};
use crate::runtimes::memory::Witness;
use crate::symbols::{Host, SourceFunction};

const SCRIPT_SOURCE: u64 = 8;
const SCRIPT_NAME: u64 = 16;
const SCRIPT_FIRST_LINE: u64 = 24;
const SCRIPT_ID: u64 = 64;
/// A scope with so many variables keeps their names in a table of their own.
const MAX_NAMES_IN_SCOPE: u32 = 75;
const MAX_NAME_UNITS: usize = 1024;
const MAX_SOURCE_UNITS: usize = 64 << 20;
const MAX_LINES: usize = 2 << 20;
/// So much of a bytecode array tells it from the next at its address.
const WITNESSED_BYTES: usize = 256;

pub struct Function {
    pub source: Arc<SourceFunction>,
    shared: Tagged,
    script: Rc<Script>,
}

struct Script {
    id: Tagged,
    file: String,
    first_line: u32,
    /// The position at which each line ends.
    line_ends: Vec<u32>,
}

pub struct Functions {
    layout: Layout,
    host: Host,
    by_shared: Cache<Function>,
    by_bytecode: Cache<Rc<Function>>,
    scripts: Cache<Script>,
    owners: Owners,
}

impl Cached for Function {
    /// A script counts mostly for the first of its functions.
    fn bytes(&self) -> usize {
        self.script.bytes() / Rc::strong_count(&self.script).pow(2)
    }

    fn is_same(&self, other: &Self) -> bool {
        self.source == other.source
    }
}

impl Cached for Rc<Function> {
    fn bytes(&self) -> usize {
        Function::bytes(self)
    }

    fn is_same(&self, other: &Self) -> bool {
        self.source == other.source
    }
}

impl Cached for Script {
    fn bytes(&self) -> usize {
        size_of_val(&self.line_ends[..])
    }

    fn is_same(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Function {
    /// Of a position in its script. 0 if the source could not be read.
    pub fn line(&self, position: u32) -> u32 {
        self.script.line(position)
    }
}

impl Script {
    fn read(heap: &Heap, script: Tagged, witness: &mut Witness) -> Option<Self> {
        let (mut line_ends, mut position, mut last) = (Vec::new(), 0, 0);
        heap.for_each_unit(heap.field(script, SCRIPT_SOURCE)?, MAX_SOURCE_UNITS, |unit| {
            let ends_line = matches!(unit, 0x0d | 0x2028 | 0x2029) || unit == 0x0a && last != 0x0d;
            if ends_line && line_ends.len() < MAX_LINES {
                line_ends.push(position);
            }
            (position, last) = (position + 1, unit);
        })?;
        line_ends.extend((position > 0 && line_ends.len() < MAX_LINES).then_some(position));
        let name = heap.string(heap.field(script, SCRIPT_NAME)?, MAX_NAME_UNITS)?;
        // A module is known by its URL.
        let path = name
            .strip_prefix("file://")
            .map(|url| percent_encoding::percent_decode_str(url).decode_utf8_lossy().into());
        Some(Self {
            id: heap.witnessed(script, SCRIPT_ID, witness)?,
            file: path.unwrap_or(name),
            first_line: heap.field(script, SCRIPT_FIRST_LINE)?.integer()?.wrapping_add(1),
            line_ends,
        })
    }

    fn line(&self, position: u32) -> u32 {
        let before = self.line_ends.partition_point(|end| *end < position);
        if before < self.line_ends.len() { self.first_line.wrapping_add(before as u32) } else { 0 }
    }
}

impl Functions {
    pub fn new(layout: Layout, host: Host) -> Self {
        Self {
            layout,
            host,
            by_shared: Cache::default(),
            by_bytecode: Cache::default(),
            scripts: Cache::default(),
            owners: Owners::new(layout),
        }
    }

    /// None for a built-in one.
    pub fn get(&mut self, sight: &mut Sight, heap: &Heap, shared: Tagged) -> Option<Rc<Function>> {
        let (layout, address) = (&self.layout, shared.address()?);
        self.by_shared.get(sight, address, Check::Now, |sight, witness| {
            heap.of_type(shared, layout.types.shared)?;
            let script = heap.of_type(heap.witnessed(shared, layout.shared_script, witness)?, layout.types.script)?;
            heap.witnessed(script, SCRIPT_ID, witness)?;
            let (name, start) = name_and_start(heap, layout, heap.witnessed(shared, layout.shared_name, witness)?)?;
            self.owners.note_script(script);
            let at = script.address()?;
            let script =
                self.scripts.get(sight, at, Check::Now, |_, it| Some((point(at), Script::read(heap, script, it)?)))?;
            let source = SourceFunction {
                name: if name.is_empty() { "(anonymous)".into() } else { name },
                file: script.file.clone(),
                first_line: script.line(start),
                kind: CodeKind::JavaScript,
                host: self.host.clone(),
            };
            Some((point(address), Function { source: Arc::new(source), shared, script }))
        })
    }

    /// The function that this bytecode is of. `slots` are those of a frame that runs it.
    pub fn of_bytecode(
        &mut self,
        sight: &mut Sight,
        heap: &Heap,
        bytecode: Tagged,
        slots: Option<&Slots>,
        check: Check,
    ) -> Option<Rc<Function>> {
        let (address, mut cache) = (bytecode.address()?, std::mem::take(&mut self.by_bytecode));
        // A dead function stays intact for a while, and the next at its bytecode's address may have the same bytecode.
        let layout = self.layout;
        let is_anothers = |known: &Rc<Function>| {
            let shared = slots.and_then(|slots| heap.field(Tagged(slots.function), layout.function_shared));
            shared.is_some_and(|shared| shared != known.shared && is_owner(heap, &layout, shared, bytecode))
        };
        let found = cache.get_unless(sight, address, check, is_anothers, |sight, witness| {
            let shared = self.owners.find(heap, bytecode, slots)?;
            heap.witnessed(shared, SHARED_DATA, witness)?;
            heap.witnessed(heap.witnessed(shared, self.layout.shared_script, witness)?, SCRIPT_ID, witness)?;
            let length = heap.field(bytecode, 8)?.integer()? as usize;
            witness.saw(address, &heap.memory.bytes(address, (length + 48).min(WITNESSED_BYTES))?);
            Some((point(address), self.get(sight, heap, shared)?))
        });
        self.by_bytecode = cache;
        found.as_deref().cloned()
    }
}

/// A function that has been compiled keeps both in its `ScopeInfo`, after the variables that its closures share.
fn name_and_start(heap: &Heap, layout: &Layout, scope: Tagged) -> Option<(String, u32)> {
    /// From Node 23, the position comes before the variables.
    const EARLY_POSITION: u64 = 3;
    let word = |index: u64| heap.field(scope, 8 * (index + 1));
    let variables = heap.of_type(scope, layout.types.scope).and(word(2))?.integer()?;
    let at =
        layout.scope_names + u64::from(variables) + if variables < MAX_NAMES_IN_SCOPE { variables.into() } else { 1 };
    // The name, its slot, and but for a whole script the name that V8 has inferred.
    let (name, inferred) = (heap.string(word(at)?, MAX_NAME_UNITS)?, word(at + 2)?);
    let start = match inferred.integer() {
        _ if layout.scope_names > EARLY_POSITION => word(EARLY_POSITION)?,
        Some(_) => inferred,
        None => word(at + 3)?,
    };
    let is_inferred = name.is_empty() && start.integer()? > 0;
    Some((if is_inferred { heap.string(inferred, MAX_NAME_UNITS)? } else { name }, start.integer()?))
}
