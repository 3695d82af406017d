//! A `Method`: its names, and the line of each of its bytecodes.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::numbers::Numbers;
use super::structs::Structs;
use crate::profile::CodeKind;
use crate::runtimes::cache::{Cache, Cached, Check, Sight, point};
use crate::runtimes::memory::{Memory, Witness, member};
use crate::runtimes::reader::Locations;
use crate::symbols::{Host, SourceFunction, SourceLocation};

const HAS_LINES: u16 = 1;
/// A class file allows 64 KiB of bytecode, and a line takes a few bytes.
const MAX_LINES_BYTES: u64 = 256 << 10;
const MAX_NAME_BYTES: usize = 1024;
const USUAL_SYMBOL_BYTES: usize = 128;

pub struct Method {
    pub function: Arc<SourceFunction>,
    pub bytecode: Range<u64>,
    /// Each line with the index of its first bytecode.
    lines: Vec<(u32, u32)>,
    /// Those of its interpreted frames, by their lines.
    locations: RefCell<FxHashMap<u32, Arc<SourceLocation>>>,
}

pub struct Methods {
    cache: Cache<Method>,
    layout: Layout,
}

struct Layout {
    host: Host,
    version: u32,
    symbols: Symbols,
    constant_part: u64,
    /// These are of the `ConstMethod`, which its bytecode follows.
    header_bytes: u64,
    pool: u64,
    words: u64,
    flags: u64,
    code_bytes: u64,
    name: u64,
    class: u64,
    class_name: u64,
    /// In the constant pool; before 15, in the class.
    file_in_pool: Option<u64>,
    file_in_class: Option<u64>,
}

/// The names in a constant pool.
#[derive(Clone, Copy)]
pub struct Symbols {
    pool_bytes: u64,
    length: u64,
    text: u64,
}

impl Symbols {
    pub fn new(structs: &Structs) -> Option<Self> {
        let (length, text) = (structs.get("Symbol::_length")?, structs.get("Symbol::_body")?);
        Some(Self { pool_bytes: structs.get("ConstantPool")?, length, text })
    }

    pub fn in_pool(self, memory: Memory, pool: u64, index: u32, witness: &mut Witness) -> Option<String> {
        let slot = witness.get::<u64>(memory, pool, self.pool_bytes.wrapping_add(8 * u64::from(index)))?;
        // In 8, the lowest bit tells a symbol from a class.
        self.at(memory, slot & !1, witness)
    }

    fn at(self, memory: Memory, symbol: u64, witness: &mut Witness) -> Option<String> {
        let head = memory.up_to(symbol, USUAL_SYMBOL_BYTES);
        let length = usize::from(member::<u16>(&head, self.length)?).min(MAX_NAME_BYTES);
        let text = head.get(self.text as usize..).and_then(|text| text.get(..length)).map(Vec::from);
        let text = text.or_else(|| memory.bytes(symbol.wrapping_add(self.text), length)).filter(|it| !it.is_empty())?;
        witness.saw(symbol.wrapping_add(self.text), &text);
        Some(cesu8::from_java_cesu8(&text).unwrap_or_else(|_| String::from_utf8_lossy(&text)).into())
    }
}

impl Methods {
    pub fn new(structs: &Structs, host: Host, version: u32) -> Option<Self> {
        let layout = Layout {
            host,
            version,
            symbols: Symbols::new(structs)?,
            constant_part: structs.get("Method::_constMethod")?,
            header_bytes: structs.get("ConstMethod").filter(|bytes| *bytes < 256)?,
            pool: structs.get("ConstMethod::_constants")?,
            words: structs.get("ConstMethod::_constMethod_size")?,
            flags: structs.get("ConstMethod::_flags ConstMethod::_flags._flags")?,
            code_bytes: structs.get("ConstMethod::_code_size")?,
            name: structs.get("ConstMethod::_name_index")?,
            class: structs.get("ConstantPool::_pool_holder")?,
            class_name: structs.get("Klass::_name")?,
            file_in_pool: structs.get("ConstantPool::_source_file_name_index"),
            file_in_class: structs.get("InstanceKlass::_source_file_name_index"),
        };
        Some(Self { cache: Cache::default(), layout })
    }

    pub fn get(&mut self, sight: &mut Sight, address: u64, check: Check) -> Option<Rc<Method>> {
        address.is_multiple_of(8).then_some(())?;
        self.cache.get(sight, address, check, |sight, witness| {
            Some((point(address), self.layout.read(sight.memory, address, witness)?))
        })
    }
}

impl Layout {
    fn read(&self, memory: Memory, method: u64, witness: &mut Witness) -> Option<Method> {
        let constant: u64 = witness.get(memory, method, self.constant_part)?;
        let header = memory.bytes(constant, self.header_bytes as usize)?;
        let pool: u64 = member(&header, self.pool)?;
        witness.saw(constant.wrapping_add(self.pool), header.get(self.pool as usize..)?);
        let class: u64 = memory.get(pool, self.class)?;
        let class_name = self.symbols.at(memory, witness.get(memory, class, self.class_name)?, witness)?;
        let name = self.symbols.in_pool(memory, pool, member::<u16>(&header, self.name)?.into(), witness)?;

        let file = self.file_in_pool.map_or_else(|| memory.get(class, self.file_in_class?), |at| memory.get(pool, at));
        let file = file.filter(|index: &u16| *index != 0);
        let file = file.and_then(|index| self.symbols.in_pool(memory, pool, index.into(), &mut Witness::default()));
        let package = class_name.rfind('/').map_or("", |end| &class_name[..=end]);

        let start = constant.checked_add(self.header_bytes)?;
        let bytecode = start..start.checked_add(member::<u16>(&header, self.code_bytes)?.into())?;
        let size = 8 * u64::from(member::<u32>(&header, self.words)?);
        let rest = size.checked_sub(bytecode.end - constant)?.min(MAX_LINES_BYTES);
        let has_lines = member::<u16>(&header, self.flags)? & HAS_LINES != 0;
        let table = memory.bytes(bytecode.end, if has_lines { rest as usize } else { 0 }).unwrap_or_default();
        let function = SourceFunction {
            name: format!("{}.{name}", plain(&class_name).replace('/', ".")),
            file: file.map(|file| format!("{package}{file}")).unwrap_or_default(),
            first_line: 0,
            kind: CodeKind::Java,
            host: self.host.clone(),
        };
        let lines = lines(Numbers::new(&table, self.version));
        Some(Method { function: Arc::new(function), bytecode, lines, locations: RefCell::default() })
    }
}

/// Without the address and the serial number of a class that the JVM has made, which differ from run to run.
fn plain(class: &str) -> &str {
    match class.find("$$Lambda") {
        Some(at) => &class[..at + "$$Lambda".len()],
        None => class.split_once("+0x").or_else(|| class.split_once("/0x")).map_or(class, |(name, _)| name),
    }
}

/// Each entry has the steps from the last: in one byte, or after a byte of all ones.
fn lines(mut table: Numbers) -> Vec<(u32, u32)> {
    let (mut index, mut line) = (0u32, 0u32);
    let next = || {
        let steps = match table.byte().filter(|byte| *byte != 0)? {
            u8::MAX => (table.signed()?, table.signed()?),
            both => ((both >> 3).into(), (both & 7).into()),
        };
        (index, line) = (index.wrapping_add_signed(steps.0), line.wrapping_add_signed(steps.1));
        Some((index, line))
    };
    let mut lines: Vec<_> = std::iter::from_fn(next).collect();
    lines.sort_by_key(|(index, _)| *index);
    lines
}

impl Cached for Method {
    fn bytes(&self) -> usize {
        size_of_val(&self.lines[..]) + 2 * self.function.name.len()
    }

    fn is_same(&self, other: &Self) -> bool {
        (&self.function, &self.bytecode) == (&other.function, &other.bytecode)
    }
}

impl Method {
    /// 0 if it is not known.
    pub fn line(&self, bytecode_index: u32) -> u32 {
        self.lines[..self.lines.partition_point(|(first, _)| *first <= bytecode_index)].last().map_or(0, |it| it.1)
    }

    pub fn location(&self, line: u32, all: &mut Locations) -> Arc<SourceLocation> {
        let mut known = self.locations.borrow_mut();
        known.entry(line).or_insert_with(|| all.intern(vec![(self.function.clone(), line)], false)).clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_made_class_has_one_name_in_every_run() {
        for class in ["a/Shop$$Lambda$14+0x0000000800c03000", "a/Shop$$Lambda+0x00007f", "a/Shop$$Lambda$1"] {
            assert_eq!(plain(class), "a/Shop$$Lambda");
        }
        assert_eq!(plain("java/lang/invoke/LambdaForm$MH+0x0000000800c00400"), "java/lang/invoke/LambdaForm$MH");
    }
}
