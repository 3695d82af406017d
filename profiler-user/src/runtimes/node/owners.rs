//! Finds the function that some bytecode is of. No pointer leads there from the bytecode, and the closure that the frame
//! has may be young, and moved by now.

use rustc_hash::{FxHashMap, FxHashSet};

use super::heap::{Heap, Tagged};
use super::layout::Layout;
use crate::arch::slots::Slots;
use crate::process;
use crate::runtimes::memory::member;
use crate::units::Nanos;
use crate::unwind::with_room;

/// Of a `SharedFunctionInfo`: its bytecode, or something that leads to that.
pub const SHARED_DATA: u64 = 8;
const SCRIPT_FUNCTIONS: u64 = 88;
/// Where one version or another has it in a feedback vector.
const VECTOR_SHARED: [u64; 2] = [24, 16];
const MAX_FUNCTIONS: u32 = 1 << 20;
const MAX_SCRIPTS: usize = 10_000;
const LONGEST_SEARCH: Nanos = Nanos::from_millis(30);
/// Searching the scripts takes at most one part in this many of the time.
const REST: u64 = 100;

pub struct Owners {
    layout: Layout,
    scripts: FxHashSet<u64>,
    /// From the last search: the functions of those scripts, by their bytecode.
    found: FxHashMap<u64, Tagged>,
    next_search: Nanos,
}

impl Owners {
    pub fn new(layout: Layout) -> Self {
        Self { layout, scripts: FxHashSet::default(), found: FxHashMap::default(), next_search: Nanos(0) }
    }

    pub fn note_script(&mut self, script: Tagged) {
        if self.scripts.len() < MAX_SCRIPTS {
            self.scripts.insert(script.0);
        }
    }

    pub fn find(&mut self, heap: &Heap, bytecode: Tagged, slots: Option<&Slots>) -> Option<Tagged> {
        let layout = self.layout;
        let has_it = |shared: &Tagged| is_owner(heap, &layout, *shared, bytecode);
        let closure = slots.and_then(|slots| heap.field(Tagged(slots.function), layout.function_shared));
        let vectors = slots.into_iter().flat_map(|slots| slots.vectors).flatten().map(Tagged);
        let of_vectors =
            vectors.flat_map(|vector| VECTOR_SHARED.into_iter().filter_map(move |at| heap.field(vector, at)));
        let known = closure.into_iter().chain(of_vectors).chain(self.found.get(&bytecode.0).copied()).find(has_it);
        known.or_else(|| {
            heap.of_type(bytecode, layout.types.bytecode)?;
            self.search(heap);
            self.found.get(&bytecode.0).copied().filter(has_it)
        })
    }

    fn search(&mut self, heap: &Heap) {
        let began = process::now();
        if began < self.next_search {
            return;
        }
        self.scripts.retain(|script| heap.of_type(Tagged(*script), self.layout.types.script).is_some());
        let is_in_time = || process::now() < began + LONGEST_SEARCH;
        for functions in
            self.scripts.iter().take_while(|_| is_in_time()).filter_map(|it| functions_of(heap, Tagged(*it)))
        {
            for part in functions.chunks(1024).take_while(|_| is_in_time()) {
                let spans: Vec<_> = part.iter().map(|function| (function.wrapping_add(SHARED_DATA), 8)).collect();
                let data = heap.memory.gather(&spans);
                let owners = data.chunks_exact(8).filter_map(|word| member(word, 0)).zip(part);
                for (data, function) in owners {
                    let bytecode = bytecode_in(heap, &self.layout, Tagged(data));
                    with_room(&mut self.found).extend(bytecode.map(|bytecode| (bytecode.0, Tagged::at(*function))));
                }
            }
        }
        let now = process::now();
        self.next_search = now + Nanos((now - began).0 * REST);
    }
}

fn functions_of(heap: &Heap, script: Tagged) -> Option<Vec<u64>> {
    let list = heap.field(script, SCRIPT_FUNCTIONS)?;
    let length = heap.field(list, 8)?.integer().filter(|length| *length < MAX_FUNCTIONS)?;
    let words = heap.memory.bytes(list.address()?.wrapping_add(Heap::item_offset(0)), 8 * length as usize)?;
    Some(words.chunks_exact(8).filter_map(|word| Tagged(member(word, 0)?).address()).filter(|it| *it != 0).collect())
}

pub fn is_owner(heap: &Heap, layout: &Layout, shared: Tagged, bytecode: Tagged) -> bool {
    let data = heap.of_type(shared, layout.types.shared).and_then(|shared| heap.field(shared, SHARED_DATA));
    data.and_then(|data| bytecode_in(heap, layout, data)) == Some(bytecode)
}

/// `data` is the bytecode, baseline code that was made from it, or its copy of the interpreter's entry.
pub fn bytecode_in(heap: &Heap, Layout { types, code, .. }: &Layout, mut data: Tagged) -> Option<Tagged> {
    for _ in 0..3 {
        data = match heap.type_of(data)? {
            found if found == types.bytecode => return Some(data),
            found if found == types.code => heap.field(data, code.data)?,
            found if found == types.interpreter_data => heap.field(data, 8)?,
            _ => break,
        };
    }
    None
}
