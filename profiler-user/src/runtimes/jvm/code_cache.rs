//! Finds the blob of code at an address, through the map of segments that each of the JVM's code heaps has.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::compiled::{self, Compiled};
use super::methods::Methods;
use super::structs::Structs;
use crate::arch::ways::Way;
use crate::runtimes::cache::{Cache, Cached, Check, Sight};
use crate::runtimes::memory::{Memory, Witness, member};
use crate::symbols::SourceLocation;

const MAX_HEAPS: u32 = 8;
const FREE_SEGMENT: u8 = u8::MAX;
/// A segment says how far back to go, by at most 254. Merged blocks take more hops.
const MAX_HOPS: usize = 4096;
const MAX_HEADER_BYTES: u64 = 1024;

/// By an address, and whether a frame there is in a call.
type BySite<T> = RefCell<FxHashMap<(u64, bool), T>>;

pub struct Blob {
    pub frame_bytes: i32,
    pub kind: Kind,
    pub ways: BySite<Rc<[Way]>>,
    pub locations: BySite<Arc<SourceLocation>>,
}

pub enum Kind {
    Compiled(Compiled),
    Interpreter,
    /// With its name.
    Stub(String),
}

pub struct CodeCache {
    heaps: Vec<Heap>,
    blobs: Cache<Blob>,
    layout: Layout,
}

struct Heap {
    addresses: Range<u64>,
    map: u64,
    segment_bits: u32,
}

struct Layout {
    block_bytes: u64,
    block_is_used: u64,
    header_bytes: u64,
    name: u64,
    size: u64,
    frame_words: u64,
    compiled: compiled::Layout,
}

impl Cached for Blob {
    fn bytes(&self) -> usize {
        if let Kind::Compiled(compiled) = &self.kind { compiled.bytes() } else { 0 }
    }
}

impl CodeCache {
    pub fn new(structs: &Structs, memory: Memory, version: u32) -> Option<Self> {
        let layout = Layout {
            block_bytes: structs.get("HeapBlock").filter(|bytes| *bytes < MAX_HEADER_BYTES)?,
            block_is_used: structs.get("HeapBlock::Header::_used")?,
            header_bytes: structs.get("nmethod").filter(|bytes| *bytes < MAX_HEADER_BYTES)?,
            name: structs.get("CodeBlob::_name")?,
            size: structs.get("CodeBlob::_size")?,
            frame_words: structs.get("CodeBlob::_frame_size")?,
            compiled: compiled::Layout::new(structs, version)?,
        };
        Some(Self { heaps: heaps(structs, memory)?, blobs: Cache::default(), layout })
    }

    pub fn has(&self, address: u64) -> bool {
        self.heaps.iter().any(|heap| heap.addresses.contains(&address))
    }

    pub fn blob(&mut self, sight: &mut Sight, methods: &mut Methods, pc: u64, check: Check) -> Option<Rc<Blob>> {
        let heap = self.heaps.iter().find(|heap| heap.addresses.contains(&pc))?;
        self.blobs.get(sight, pc, check, |sight, witness| {
            let block = heap.block_at(sight.memory, pc)?;
            self.layout.read(sight, methods, block, witness).filter(|(extent, _)| extent.contains(&pc))
        })
    }
}

fn heaps(structs: &Structs, memory: Memory) -> Option<Vec<Heap>> {
    let listed = || {
        let list: u64 = structs.value("CodeCache::_heaps")?;
        let count: u32 = memory.get(list, structs.get("GrowableArrayBase::_len GenericGrowableArray::_len")?)?;
        let items = memory.pointer(list, structs.get("GrowableArray<int>::_data")?)?;
        (0..count.min(MAX_HEAPS)).map(|index| memory.pointer(items, 8 * u64::from(index))).collect()
    };
    let heaps: Vec<u64> = structs.value("CodeCache::_heap").map(|only| vec![only]).or_else(listed)?;
    let read = |heap: u64| {
        let bound = |space, bound| memory.pointer(heap, structs.get(space)?.wrapping_add(structs.get(bound)?));
        let [low, high] = ["VirtualSpace::_low_boundary", "VirtualSpace::_high_boundary"];
        Some(Heap {
            addresses: bound("CodeHeap::_memory", low)?..bound("CodeHeap::_memory", high)?,
            map: bound("CodeHeap::_segmap", low)?,
            segment_bits: memory.get(heap, structs.get("CodeHeap::_log2_segment_size")?).filter(|bits| *bits < 16)?,
        })
    };
    heaps.into_iter().map(read).collect()
}

impl Heap {
    fn block_at(&self, memory: Memory, pc: u64) -> Option<u64> {
        let mut segment = (pc - self.addresses.start) >> self.segment_bits;
        for _ in 0..MAX_HOPS {
            match memory.get::<u8>(self.map, segment)? {
                0 => return Some(self.addresses.start + (segment << self.segment_bits)),
                FREE_SEGMENT => break,
                back => segment = segment.checked_sub(back.into())?,
            }
        }
        None
    }
}

impl Layout {
    fn read(
        &self,
        sight: &mut Sight,
        methods: &mut Methods,
        block: u64,
        witness: &mut Witness,
    ) -> Option<(Range<u64>, Blob)> {
        let bytes = sight.memory.up_to(block, (self.block_bytes + self.header_bytes) as usize);
        let (start, header) = (block.checked_add(self.block_bytes)?, bytes.get(self.block_bytes as usize..)?);
        member::<u8>(&bytes, self.block_is_used).filter(|is_used| *is_used == 1)?;
        witness.saw(block.wrapping_add(self.block_is_used), &[1]);
        let name = sight.memory.c_string(witness.get(sight.memory, start, self.name)?)?;
        let kind = match &*name {
            "nmethod" | "native nmethod" => Kind::Compiled(self.compiled.read(sight, methods, start, header, witness)?),
            "Interpreter" => Kind::Interpreter,
            _ => Kind::Stub(name),
        };
        let size: u32 = member(header, self.size)?;
        let frame_bytes = member::<i32>(header, self.frame_words)?.checked_mul(8)?;
        let blob = Blob { frame_bytes, kind, ways: RefCell::default(), locations: RefCell::default() };
        Some((start..start.checked_add(size.into())?, blob))
    }
}
