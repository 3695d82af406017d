//! V8's objects. The collector may move one at any time, so each is asked for its type before it is believed.

use std::cell::RefCell;

use rustc_hash::FxHashMap;

use crate::runtimes::memory::{Memory, Witness, member};

const MAP_TYPE: u64 = 12;
const FIRST_OTHER_THAN_STRING: u16 = 128;
/// Of arrays and strings.
const HEADER_BYTES: u64 = 16;
const MAX_ARRAY_BYTES: u32 = 2 << 20;
/// Of a string that is made of others.
const MAX_PARTS: usize = 10_000;
const MAX_MAPS: usize = 1000;

/// A word that is a small integer, or an object's address with a tag.
#[derive(Clone, Copy, PartialEq)]
pub struct Tagged(pub u64);

pub struct Heap {
    pub memory: Memory,
    /// Those of V8's own types, which never move.
    types: RefCell<FxHashMap<u64, u16>>,
}

impl Tagged {
    pub fn at(address: u64) -> Self {
        Self(address | 1)
    }

    /// Also of a weak reference.
    pub fn address(self) -> Option<u64> {
        (self.0 & 5 == 1).then_some(self.0 & !7)
    }

    pub fn integer(self) -> Option<u32> {
        (self.0 as u32 == 0).then_some((self.0 >> 32) as u32)
    }
}

impl Heap {
    pub fn new(memory: Memory) -> Self {
        Self { memory, types: RefCell::default() }
    }

    pub fn field(&self, object: Tagged, offset: u64) -> Option<Tagged> {
        self.memory.get(object.address()?, offset).map(Tagged)
    }

    /// As `field`, and remembers it.
    pub fn witnessed(&self, object: Tagged, offset: u64, witness: &mut Witness) -> Option<Tagged> {
        witness.get(self.memory, object.address()?, offset).map(Tagged)
    }

    pub fn item_offset(index: u64) -> u64 {
        HEADER_BYTES.wrapping_add(index.wrapping_mul(8))
    }

    pub fn type_of(&self, object: Tagged) -> Option<u16> {
        self.type_in(self.field(object, 0)?)
    }

    pub fn type_in(&self, map: Tagged) -> Option<u16> {
        /// The maps of the program's own objects have types from here on.
        const FIRST_MOVING: u16 = 512;
        let mut types = self.types.borrow_mut();
        types.get(&map.0).copied().or_else(|| {
            let found = self.memory.get(map.address()?, MAP_TYPE)?;
            // Every map has the one map whose map is itself.
            let meta = self.field(map, 0)?;
            (self.field(meta, 0)? == meta).then_some(())?;
            if found < FIRST_MOVING && types.len() < MAX_MAPS {
                types.insert(map.0, found);
            }
            Some(found)
        })
    }

    pub fn of_type(&self, object: Tagged, wanted: u16) -> Option<Tagged> {
        (self.type_of(object)? == wanted).then_some(object)
    }

    /// Of a `ByteArray`.
    pub fn bytes(&self, array: Tagged) -> Option<Vec<u8>> {
        let length = self.field(array, 8)?.integer().filter(|length| *length < MAX_ARRAY_BYTES)?;
        self.memory.bytes(array.address()?.wrapping_add(HEADER_BYTES), length as usize)
    }

    /// Empty for anything but a string.
    pub fn string(&self, string: Tagged, most: usize) -> Option<String> {
        let mut units = Vec::new();
        self.for_each_unit(string, most, |unit| units.push(unit))?;
        Some(String::from_utf16_lossy(&units))
    }

    /// Shows `visit` the first UTF-16 units of a string.
    pub fn for_each_unit(&self, string: Tagged, most: usize, mut visit: impl FnMut(u16)) -> Option<()> {
        const ONE_BYTE: u16 = 8;
        const LACKS_POINTER: u16 = 16;
        // Each with how many units to skip and to take.
        let (mut parts, mut left) = (vec![(string, 0, usize::MAX)], most);
        for _ in 0..MAX_PARTS {
            let Some((part, skip, take)) = parts.pop().filter(|(part, ..)| left > 0 && part.integer().is_none()) else {
                return Some(());
            };
            let (kind, address) = (self.type_of(part)?, part.address()?);
            let header = self.memory.up_to(address, 32);
            let length = (member::<u32>(&header, 12)? as usize).saturating_sub(skip).min(take).min(left);
            let [first, second] = [16, 24].map(|offset| member(&header, offset).map(Tagged));
            let text = match kind & 7 {
                _ if kind >= FIRST_OTHER_THAN_STRING => continue,
                0 => address.wrapping_add(HEADER_BYTES),
                2 if kind & LACKS_POINTER == 0 => second?.0,
                // Two joined, a slice of one, or one that stands for another.
                joined @ (1 | 3 | 5) => {
                    let offset = if joined == 3 { second?.integer()? as usize } else { 0 };
                    parts.extend(second.filter(|_| joined == 1).map(|second| (second, 0, usize::MAX)));
                    parts.push((first?, skip.saturating_add(offset), length));
                    continue;
                }
                _ => continue,
            };
            let width = if kind & ONE_BYTE == 0 { 2 } else { 1 };
            let bytes = self.memory.bytes(text.wrapping_add((skip * width) as u64), length * width)?;
            match width {
                1 => bytes.iter().for_each(|byte| visit((*byte).into())),
                _ => bytes.as_chunks().0.iter().for_each(|unit| visit(u16::from_le_bytes(*unit))),
            }
            left -= length;
        }
        None
    }
}
