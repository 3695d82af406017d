//! An object while it is being found and named.

use aya_ebpf::btf_maps::Array;
use aya_ebpf::macros::btf_map;
use profiler_common::records::{Object, id, tag};

use crate::helpers::{self, Flow, mix, repeat};
use crate::maps::{self, SIZED_AT_LOAD};
use crate::ring::{self, Priority};

/// By `Scratch::index`.
#[btf_map]
static DRAFTS: Array<Draft, SIZED_AT_LOAD> = Array::new();

/// No part of a name begins beyond this.
const NAME_BYTES: usize = 1024;
const PART_BYTES: usize = 256;
const MAX_PARTS: usize = 64;
/// A red-black tree of a million nodes is no deeper.
const TREE_DEPTH: usize = 40;

#[repr(C)]
pub struct Draft {
    pub record: Object,
    name: [u8; NAME_BYTES + PART_BYTES],

    /// The thread that waits, and its call.
    pub task: u64,
    pub arguments: [u64; 3],
    pub user_stack_pointer: u64,
    pub pid: u32,
    pub owner: u32,

    /// The best candidate so far, and how good it is.
    pub file: u64,
    pub rank: u64,
    /// What a walk carries from turn to turn.
    pub place: u64,
    pub mount: u64,
    pub list_head: u64,
    pub wanted_pid: u64,
    pub poll_table: u64,
    pub bucket: u64,
    pub count: u64,
    pub pending: [u64; TREE_DEPTH],
}

/// A way from a name's innermost part outwards. It is no closure: the kernel refuses the BTF of one that holds another
/// without a size.
pub trait Walk {
    fn step(draft: &mut Draft) -> Flow;
}

impl Draft {
    #[inline(always)]
    pub fn at(index: u64) -> Option<&'static mut Self> {
        maps::value(DRAFTS.get_ptr_mut(index as u32))
    }

    #[inline(always)]
    pub fn begin(&mut self) {
        self.record = Object { tag: tag::OBJECT, ..bytemuck::zeroed() };
    }

    /// Adds the string at this address to the name, unless that is full.
    #[inline(always)]
    pub fn add_part(&mut self, address: u64) -> Flow {
        let start = helpers::opaque(self.record.name_bytes as usize);
        if start >= NAME_BYTES {
            self.record.is_cut = 1;
            return Flow::Break;
        }
        self.record.name_bytes += helpers::read_kernel_text(&mut self.name[start..start + PART_BYTES], address);
        Flow::Continue
    }

    /// Takes steps outwards until one breaks. If none does, the name is marked as cut.
    #[inline(always)]
    pub fn add_parts<W: Walk>(&mut self) {
        repeat(MAX_PARTS + 1, move |turn| {
            self.record.is_cut = (turn == MAX_PARTS).into();
            if turn == MAX_PARTS { Flow::Break } else { W::step(self) }
        });
    }

    /// Gives the id. `name` is only called for an object that user space does not know yet.
    #[inline(always)]
    pub fn introduce(&mut self, hash: u64, name: impl FnOnce(&mut Self)) -> u64 {
        self.record.id = mix(mix(hash, self.record.kind.into()), self.record.is_output.into()) | id::HASHED;
        let is_known = ring::introduce(self.record.id, || {
            name(self);
            self.send()
        });
        if is_known { self.record.id } else { id::NONE }
    }

    #[inline(never)]
    fn send(&mut self) -> bool {
        self.record.time_ns = helpers::monotonic_ns();
        let name_bytes = (self.record.name_bytes as usize).min(NAME_BYTES + PART_BYTES);
        ring::send_part(self, size_of::<Object>() + name_bytes, Priority::Normal, false)
    }
}
