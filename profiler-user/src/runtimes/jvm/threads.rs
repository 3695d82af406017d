//! Threads' names, from their `java.lang.Thread` objects. The kernel keeps 15 bytes of them, and Java 8 tells it none.

use rustc_hash::FxHashMap;

use super::methods::Symbols;
use super::numbers::Numbers;
use super::structs::Structs;
use crate::process;
use crate::runtimes::memory::{Memory, Witness, member};
use crate::units::Nanos;

const MAX_THREADS: usize = 100_000;
/// A new thread is among so many of the newest. All are gone through only after a pause.
const NEWEST: usize = 64;
const PAUSE: Nanos = Nanos::from_millis(1000);
const MAX_NAME_BYTES: u32 = 512;
const MAX_FIELDS_BYTES: usize = 4096;

pub struct Threads {
    memory: Memory,
    list: List,
    os_thread: u64,
    pthread: u64,
    object: u64,
    /// From 16, the thread has a handle to its object.
    has_handle: bool,
    /// The base and the shift of compressed references.
    compression: Option<(u64, u32)>,
    name: u64,
    text: u64,
    /// From 9.
    coder: Option<u64>,
    array_length: u64,
    array_items: u64,
    /// Each `JavaThread` by its `pthread_t`, as of `listed`.
    known: FxHashMap<u64, u64>,
    listed: Nanos,
}

enum List {
    Linked { first: u64, next: u64 },
    Array { list: u64, length: u64, items: u64 },
}

impl Threads {
    /// None until the JVM has loaded its first classes.
    pub fn new(structs: &Structs, memory: Memory, version: u32) -> Option<Self> {
        // The references of the generational ZGC have colours, and may lead to where an object was.
        (version < 21 || structs.is_on("UseZGC") != Some(true)).then_some(())?;
        let (thread, string) =
            (fields(structs, memory, version, "Thread")?, fields(structs, memory, version, "String")?);
        let linked = || {
            Some(List::Linked { first: structs.get("Threads::_thread_list")?, next: structs.get("JavaThread::_next")? })
        };
        let array = || {
            let (length, items) = (structs.get("ThreadsList::_length")?, structs.get("ThreadsList::_threads")?);
            Some(List::Array { list: structs.get("ThreadsSMRSupport::_java_thread_list")?, length, items })
        };
        let compression = || {
            let names =
                |it| format!("CompressedOops::{it} CompressedOops::_narrow_oop.{it} Universe::_narrow_oop.{it}");
            Some((structs.value(&names("_base"))?, structs.value(&names("_shift"))?))
        };
        // An array's length lies where an object's first field does.
        let array_length = *string.values().min()?;
        Some(Self {
            memory,
            list: linked().or_else(array)?,
            os_thread: structs.get("JavaThread::_osthread Thread::_osthread")?,
            pthread: structs.get("OSThread::_pthread_id")?,
            object: structs.get("JavaThread::_threadObj")?,
            has_handle: version >= 16,
            compression: if structs.is_on("UseCompressedOops")? { Some(compression()?) } else { None },
            name: *thread.get("name")?,
            text: *string.get("value")?,
            coder: string.get("coder").copied(),
            array_length,
            array_items: (array_length + 4).next_multiple_of(if version >= 23 { 4 } else { 8 }),
            known: FxHashMap::default(),
            listed: Nanos(0),
        })
    }

    pub fn name(&mut self, pthread: u64) -> Option<String> {
        let known = self.known.get(&pthread).copied().filter(|thread| self.pthread_of(*thread) == Some(pthread));
        let newest = || self.newest_first().take(NEWEST).find(|thread| self.pthread_of(*thread) == Some(pthread));
        let thread = known.or_else(newest).or_else(|| self.list_all(pthread))?;
        // The collector may move the objects meanwhile.
        self.name_of(thread).filter(|name| !name.is_empty() && self.name_of(thread).as_ref() == Some(name))
    }

    fn list_all(&mut self, wanted: u64) -> Option<u64> {
        (process::now() > self.listed + PAUSE).then_some(())?;
        self.known = self.newest_first().filter_map(|thread| Some((self.pthread_of(thread)?, thread))).collect();
        self.listed = process::now();
        self.known.get(&wanted).copied()
    }

    fn newest_first(&self) -> impl Iterator<Item = u64> {
        let memory = self.memory;
        let threads: Box<dyn Iterator<Item = u64>> = match self.list {
            List::Linked { first, next } => {
                Box::new(std::iter::successors(memory.pointer(first, 0), move |it| memory.pointer(*it, next)))
            }
            List::Array { list, length, items } => {
                let list = memory.pointer(list, 0).unwrap_or(0);
                let (length, items) =
                    (memory.get::<u32>(list, length).unwrap_or(0), memory.pointer(list, items).unwrap_or(0));
                Box::new((0..length).rev().map_while(move |index| memory.pointer(items, 8 * u64::from(index))))
            }
        };
        threads.take(MAX_THREADS)
    }

    fn pthread_of(&self, thread: u64) -> Option<u64> {
        self.memory.pointer(self.memory.pointer(thread, self.os_thread)?, self.pthread)
    }

    fn name_of(&self, thread: u64) -> Option<String> {
        let object = self.memory.pointer(thread, self.object)?;
        let string = self.follow(if self.has_handle { self.memory.pointer(object, 0)? } else { object }, self.name)?;
        let array = self.follow(string, self.text)?;
        let length =
            self.memory.get::<u32>(array, self.array_length)?.saturating_mul(if self.coder.is_some() { 1 } else { 2 });
        let bytes = self.memory.bytes(array.wrapping_add(self.array_items), length.min(MAX_NAME_BYTES) as usize)?;
        Some(match self.coder.map_or(Some(1u8), |coder| self.memory.get(string, coder))? {
            0 => encoding_rs::mem::decode_latin1(&bytes).into(),
            _ => encoding_rs::UTF_16LE.decode_without_bom_handling(&bytes).0.into(),
        })
    }

    fn follow(&self, object: u64, field: u64) -> Option<u64> {
        let Some((base, shift)) = self.compression else { return self.memory.pointer(object, field) };
        let narrow = self.memory.get::<u32>(object, field).filter(|narrow| *narrow != 0)?;
        Some(base.wrapping_add(u64::from(narrow).checked_shl(shift)?))
    }
}

/// The offsets of the instance fields of a class in `java.lang`.
fn fields(structs: &Structs, memory: Memory, version: u32, class: &str) -> Option<FxHashMap<String, u64>> {
    const STATIC: u32 = 8;
    let class: u64 = structs.value(&format!(
        "vmClasses::_klasses[static_cast<int>(vmClassID::{class}_klass_knum)] \
         SystemDictionary::_well_known_klasses[SystemDictionary::{class}_klass_knum]"
    ))?;
    let table = memory.pointer(class, structs.get("InstanceKlass::_fieldinfo_stream InstanceKlass::_fields")?)?;
    let table = memory.up_to(table.wrapping_add(structs.get("Array<u1>::_data")?), MAX_FIELDS_BYTES);
    let fields = match structs.get("InstanceKlass::_java_fields_count") {
        Some(count) => fields_in_rows(&table, memory.get(class, count)?),
        None => fields_in_stream(Numbers::new(&table, version))?,
    };
    let (symbols, pool) = (Symbols::new(structs)?, memory.pointer(class, structs.get("InstanceKlass::_constants")?)?);
    let named = |[name, offset, _]: [u32; 3]| {
        Some((symbols.in_pool(memory, pool, name, &mut Witness::default())?, offset.into()))
    };
    fields.into_iter().filter(|[.., access]| access & STATIC == 0).map(named).collect()
}

/// Of each: the index of its name, its offset and its access flags.
fn fields_in_rows(table: &[u8], count: u16) -> Vec<[u32; 3]> {
    let rows = table.chunks_exact(12).take(count.into()).filter_map(|row| member::<[u16; 6]>(row, 0));
    let field = |[access, name, _, _, low, high]: [u32; 6]| [name, (high << 16 | low) >> 2, access];
    rows.map(|row| field(row.map(u32::from))).collect()
}

/// The same from 21.
fn fields_in_stream(mut numbers: Numbers) -> Option<Vec<[u32; 3]>> {
    /// Each of these flags adds a number: an initial value, a generic type, a group for padding.
    const WITH_NUMBER: u32 = 0b10101;
    let (count, _injected) = (numbers.unsigned()?, numbers.unsigned()?);
    let field = |_| {
        let [name, _type, offset, access, flags] = [(); 5].map(|()| numbers.unsigned());
        (0..(flags? & WITH_NUMBER).count_ones()).try_for_each(|_| numbers.unsigned().map(drop))?;
        Some([name?, offset?, access?])
    };
    (0..count).map(field).collect()
}
