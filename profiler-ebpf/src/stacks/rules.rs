//! Finds the rule for an address in the tables that user space has loaded.

use aya_ebpf::btf_maps::{Array, HashMap};
use aya_ebpf::macros::btf_map;
use profiler_common::arch::Rule;
use profiler_common::unwind_table::{
    BLOCK_ENTRIES, Block, Entry, MAX_BLOCKS, MAX_RANGES, MAX_RULES, Mapping, Mappings, RANGE_BITS, RangeKey, Run,
};

use crate::arch;
use crate::helpers::{self, Flow, repeat};
use crate::maps::{self, ON_DEMAND};

/// By PID.
#[btf_map]
static MAPPINGS: HashMap<u32, Mappings, 16_384, ON_DEMAND> = HashMap::new();
#[btf_map]
static RUNS: HashMap<RangeKey, Run, MAX_RANGES, ON_DEMAND> = HashMap::new();
#[btf_map]
static BLOCKS: Array<Block, MAX_BLOCKS> = Array::new();
#[btf_map]
static RULES: Array<Rule, MAX_RULES> = Array::new();

const CACHE_BITS: u32 = 9;

#[repr(C)]
pub struct Rules {
    /// A hash of the process and its generation.
    salt: u64,
    mapping: Mapping,
    low: u32,
    high: u32,
    cache: [Cached; 1 << CACHE_BITS],
}

#[repr(C)]
struct Cached {
    /// The address, salted.
    key: u64,
    /// It is moved as words, which a `Rule` is not aligned for.
    rule: [u64; 2],
}

impl Rules {
    /// `salt` has to differ for each process and generation.
    #[inline(always)]
    pub fn begin(&mut self, salt: u64) {
        self.salt = salt;
    }

    #[inline(always)]
    pub fn find(&mut self, pid: u32, generation: u64, pc: u64) -> Option<&Rule> {
        let key = pc ^ self.salt;
        let index = helpers::opaque((key ^ key >> CACHE_BITS) as usize) % (1 << CACHE_BITS);
        if self.cache[index].key != key {
            self.cache[index] = Cached { key, rule: bytemuck::cast(self.search(pid, generation, pc)?) };
        }
        Some(bytemuck::cast_ref(&self.cache[index].rule))
    }

    #[inline(always)]
    fn search(&mut self, pid: u32, generation: u64, pc: u64) -> Option<Rule> {
        let mappings = &*maps::value(MAPPINGS.get_ptr_mut(pid))?;
        self.mapping.end = 0;
        let this = &mut *self;
        repeat(mappings.count as usize, move |index| match mappings.entries.get(helpers::opaque(index)) {
            Some(mapping) if pc < mapping.start || pc >= mapping.end => Flow::Continue,
            Some(mapping) => {
                this.mapping = *mapping;
                Flow::Break
            }
            None => Flow::Break,
        });
        // Checked last: the kernel may reuse a replaced value's memory at once.
        if self.mapping.end == 0 || arch::observe(&mappings.generation) != generation {
            return None;
        }

        let address = self.mapping.address.wrapping_add(pc - self.mapping.start);
        let key = RangeKey { binary: self.mapping.binary, range: address >> RANGE_BITS };
        let run = *maps::value(RUNS.get_ptr_mut(key))?;
        (self.low, self.high) = (run.first, run.first + run.count);
        let this = &mut *self;
        repeat(RANGE_BITS as usize + 1, move |_| {
            let middle = (this.low + this.high) / 2;
            match entry(middle) {
                Some(entry) if middle != this.low => {
                    *(if entry.offset <= address as u16 { &mut this.low } else { &mut this.high }) = middle;
                    Flow::Continue
                }
                _ => Flow::Break,
            }
        });
        let rule = *RULES.get(entry(self.low)?.rule.into())?;
        // User space evicts a run before it reuses the entries: if the run is still there, they were its own.
        arch::fence();
        (*maps::value(RUNS.get_ptr_mut(key))? == run).then_some(rule)
    }
}

#[inline(always)]
fn entry(index: u32) -> Option<&'static Entry> {
    let block = BLOCKS.get(index / BLOCK_ENTRIES as u32)?;
    Some(&block[helpers::opaque(index as usize) % BLOCK_ENTRIES])
}
