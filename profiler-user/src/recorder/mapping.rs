//! A process's executable memory at one time: which addresses hold which code.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::process::{BinaryId, Region};
use crate::symbols::UnopenedFile;
use crate::units::{ElfAddress, VirtualAddress};
use crate::unwind::{Code, UnwindInfo};

#[derive(Clone)]
pub enum Backing {
    Elf(Arc<UnwindInfo>),
    Jit,
    Unopened(Arc<UnopenedFile>),
}

#[derive(Clone)]
pub struct Mapping {
    pub start: VirtualAddress,
    pub end: VirtualAddress,
    /// What the backing calls `start`: an ELF address, or an offset in a file that could not be opened.
    pub position: u64,
    pub backing: Backing,
}

impl Mapping {
    pub fn new(region: &Region, position: u64, backing: Backing) -> Self {
        Self { start: region.start, end: region.end(), position, backing }
    }

    pub fn binary(&self) -> Option<BinaryId> {
        if let Backing::Elf(info) = &self.backing { Some(info.binary().id()) } else { None }
    }

    pub fn position_of(&self, pc: VirtualAddress) -> u64 {
        self.position.wrapping_add(pc.0.wrapping_sub(self.start.0))
    }

    /// Whether the two share addresses, and make different code of them.
    pub fn contradicts(&self, other: &Self) -> bool {
        let agrees = match (&self.backing, &other.backing) {
            (Backing::Elf(one), Backing::Elf(two)) => {
                one.binary().module_key() == two.binary().module_key()
                    && self.position_of(other.start) == other.position
            }
            (Backing::Jit, Backing::Jit) => true,
            _ => false,
        };
        self.start < other.end && other.start < self.end && !agrees
    }
}

/// By their ends. Clones share them until one changes.
#[derive(Clone, Default)]
pub struct Mappings(Arc<BTreeMap<VirtualAddress, Mapping>>);

impl Mappings {
    pub fn at(&self, pc: VirtualAddress) -> Option<&Mapping> {
        self.above(pc).next().filter(|mapping| mapping.start <= pc)
    }

    /// The code of the file whose data holds `address`. A file's data follows its code.
    pub fn before_data_at(&self, address: VirtualAddress) -> Option<&Mapping> {
        self.0.range(..=address).next_back().map(|(_, mapping)| mapping).filter(|mapping| {
            matches!(&mapping.backing, Backing::Elf(info) if info.binary().segments().is_data(mapping.position_of(address)))
        })
    }

    /// Those that end above `address`, ascending.
    pub fn above(&self, address: VirtualAddress) -> impl Iterator<Item = &Mapping> {
        self.0.range(VirtualAddress(address.0.saturating_add(1))..).map(|(_, mapping)| mapping)
    }

    pub fn all(&self) -> impl Iterator<Item = &Mapping> {
        self.0.values()
    }

    pub fn code_at(&self, pc: VirtualAddress) -> Code<'_> {
        match self.at(pc).map(|mapping| (mapping, &mapping.backing)) {
            Some((mapping, Backing::Elf(info))) if !info.binary().is_stalled() => {
                Code::File { info, address: ElfAddress(mapping.position_of(pc)) }
            }
            Some((_, Backing::Jit)) => Code::Jit,
            Some(_) => Code::Unopened,
            None => Code::Unknown,
        }
    }

    /// Whether both are clones, and neither has changed since.
    pub fn are(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// How many mappings the next `insert` has to copy.
    pub fn shared(&self) -> usize {
        if Arc::strong_count(&self.0) > 1 { self.0.len() } else { 0 }
    }

    /// What it covers is cut out of the older mappings.
    pub fn insert(&mut self, new: Mapping) {
        let covered: Vec<Mapping> = self.above(new.start).take_while(|old| old.start < new.end).cloned().collect();
        let mappings = Arc::make_mut(&mut self.0);
        for old in covered {
            mappings.remove(&old.end);
            if old.start < new.start {
                mappings.insert(new.start, Mapping { end: new.start, ..old.clone() });
            }
            if new.end < old.end {
                mappings.insert(old.end, Mapping { start: new.end, position: old.position_of(new.end), ..old });
            }
        }
        mappings.insert(new.end, new);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn each_address_belongs_to_the_last_mapping_over_it(ranges in prop::collection::vec((0..60u64, 1..20u64), 0..30)) {
            let (mut mappings, mut expected) = (Mappings::default(), [None; 80]);
            for (number, (start, length)) in (0..).zip(ranges) {
                let (from, to) = (VirtualAddress(start), VirtualAddress(start + length));
                mappings.insert(Mapping { start: from, end: to, position: number * 1000, backing: Backing::Jit });
                (0..length).for_each(|offset| expected[(start + offset) as usize] = Some(number * 1000 + offset));
            }
            for pc in (0..80).map(VirtualAddress) {
                prop_assert_eq!(mappings.at(pc).map(|mapping| mapping.position_of(pc)), expected[pc.0 as usize]);
            }
        }
    }
}
