//! Code that a process has copied from its file into memory of its own, at the same address: Node, BOLT's runtime and
//! libhugetlbfs do so to get huge pages. It is still that file's code.

use super::mapping::{Backing, Mapping};
use crate::process::{Region, proc};
use crate::units::{Pid, VirtualAddress};

const COMPARED_BYTES: usize = 256;

/// A file's mapping that the region may be a copy of.
#[derive(Clone)]
pub struct Original {
    pub mapping: Mapping,
    /// A program cannot be unloaded, so other code cannot have come to its addresses by chance.
    pub is_program: bool,
}

impl Original {
    /// The region as a mapping of the file, unless its memory says otherwise.
    pub fn moved_to(&self, region: &Region, is_live: bool) -> Option<Mapping> {
        let Backing::Elf(info) = &self.mapping.backing else { return None };
        let (binary, position) = (info.binary(), self.mapping.position_of(region.start));
        let shared = |code: &std::ops::Range<u64>| {
            code.start.max(position)..code.end.min(position.saturating_add(region.length))
        };
        let code = binary.segments().code().map(shared).find(|code| !code.is_empty())?;
        let (mut is_equal, mut is_blank) = (false, true);
        for address in [code.start, code.start.midpoint(code.end)].into_iter().filter(|_| is_live) {
            let (mut memory, stored) = ([0; COMPARED_BYTES], binary.bytes_at(address));
            let length = stored.len().min((code.end - address) as usize).min(COMPARED_BYTES);
            proc::read_memory(
                Pid(region.tid.0),
                VirtualAddress(region.start.0 + (address - position)),
                &mut memory[..length],
            );
            if memory != [0; COMPARED_BYTES] {
                (is_equal, is_blank) = (is_equal || memory[..length] == stored[..length], false);
            }
        }
        // The copy may not have been made yet, or the process be gone.
        (is_equal || is_blank && self.is_program).then(|| Mapping::new(region, position, self.mapping.backing.clone()))
    }
}
