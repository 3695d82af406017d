//! HotSpot's description of its own structures, `gHotSpotVMStructs` and `gHotSpotVMTypes`. They are filled as the library
//! is loaded, so they are read from the process.

use rustc_hash::FxHashMap;

use crate::runtimes::memory::{Memory, member};

/// Ten times what any version has.
const MAX_ENTRIES: u64 = 20_000;
const MAX_ENTRY_BYTES: u64 = 256;

pub struct Structs {
    memory: Memory,
    /// The offset of `Type::member`, or its address if it is static; and the size of `Type`.
    by_name: FxHashMap<String, u64>,
}

impl Structs {
    /// `variable` gives the value of `gHotSpotVM` and this.
    pub fn read(memory: Memory, variable: &dyn Fn(&str) -> Option<u64>) -> Option<Self> {
        let table = |name: &str| {
            let (start, stride) = (variable(&format!("{name}s"))?, variable(&format!("{name}EntryArrayStride"))?);
            let type_name = variable(&format!("{name}EntryTypeNameOffset"))?;
            Some((0..MAX_ENTRIES).map_while(move |index| {
                let stride = stride.min(MAX_ENTRY_BYTES);
                let entry = memory.bytes(start.wrapping_add(index * stride), stride as usize)?;
                Some((memory.c_string(member(&entry, type_name)?)?, entry))
            }))
        };
        let mut by_name = FxHashMap::default();
        let [name, is_static, offset, address] =
            ["FieldName", "IsStatic", "Offset", "Address"].map(|it| variable(&format!("StructEntry{it}Offset")));
        for (owner, entry) in table("Struct")? {
            let place = if member::<u32>(&entry, is_static?)? == 0 { offset } else { address };
            by_name.insert(format!("{owner}::{}", memory.c_string(member(&entry, name?)?)?), member(&entry, place?)?);
        }
        let size = variable("TypeEntrySizeOffset")?;
        for (name, entry) in table("Type")? {
            by_name.insert(name, member(&entry, size)?);
        }
        Some(Self { memory, by_name })
    }

    /// The first of these names that it has. They are separated by spaces.
    pub fn get(&self, names: &str) -> Option<u64> {
        names.split(' ').find_map(|name| self.by_name.get(name)).copied()
    }

    /// Of a static member.
    pub fn value<T: bytemuck::Pod>(&self, names: &str) -> Option<T> {
        self.memory.get(self.get(names)?, 0)
    }

    /// Of the `-XX` option of this name.
    pub fn is_on(&self, option: &str) -> Option<bool> {
        let (flags, size) = (self.value::<u64>("JVMFlag::flags Flag::flags")?, self.get("JVMFlag Flag")?);
        let (name, address) = (self.get("JVMFlag::_name Flag::_name")?, self.get("JVMFlag::_addr Flag::_addr")?);
        let count = self.value::<u64>("JVMFlag::numFlags Flag::numFlags")?.min(MAX_ENTRIES);
        let size = Some(size).filter(|size| (1..MAX_ENTRY_BYTES).contains(size))?;
        let flags = self.memory.bytes(flags, (count * size) as usize)?;
        let is_it =
            |flag: &&[u8]| member(flag, name).and_then(|it| self.memory.c_string(it)).is_some_and(|it| it == option);
        let flag = flags.chunks(size as usize).find(is_it)?;
        Some(self.memory.get::<u8>(member(flag, address)?, 0)? != 0)
    }
}
