//! Go's own table of functions, `.gopclntab`, in the layout of Go 1.18 and later. The runtime needs it, so it
//! survives stripping. It gives each function's name, its lines, what is inlined, and the size of its frame at every instruction.

use std::ops::Range;

use object::{Object, ObjectSection};

use super::{Elf, string_at, u32_at, u64_at};

/// The first byte of the table, in Go 1.18. Go 1.20 counted it up.
const VERSION_1_18: u8 = 0xf0;

/// Offsets in the file, of the parts of the table.
#[derive(Debug)]
pub struct GoTable {
    /// 22 for Go 1.22.
    pub version: Option<u32>,
    /// What the lists of inlined calls count from. None in a version that bprof does not know.
    inlined: Option<usize>,
    text: u64,
    count: usize,
    names: usize,
    units: usize,
    files: usize,
    values: usize,
    functions: usize,
    /// The size of a function's record, before its list of tables. Go 1.20 added a field.
    record_size: usize,
    /// The size of the smallest instruction, which is the unit of lengths of code.
    quantum: u64,
}

pub struct GoFunction<'a> {
    pub addresses: Range<u64>,
    table: &'a GoTable,
    file: &'a [u8],
    record: &'a [u8],
}

pub struct GoLine<'a> {
    pub function: &'a [u8],
    pub file: &'a [u8],
    /// 0 if it is not known.
    pub line: u32,
}

impl GoTable {
    pub fn parse(elf: &Elf) -> Option<Self> {
        elf.section_by_name(".go.buildinfo").or_else(|| elf.section_by_name(".gopclntab"))?;
        // An external linker merges the table of a position-independent program into `.data.rel.ro`.
        let sections = [".gopclntab", ".data.rel.ro.gopclntab", ".data.rel.ro"];
        sections.into_iter().filter_map(|name| elf.section_by_name(name)).find_map(|section| {
            let (words, _) = section.data().ok()?.as_chunks::<8>();
            let offset = section.file_range()?.0 as usize;
            let headers = words
                .iter()
                .enumerate()
                .filter(|(_, word)| matches!(word, [0xf0 | 0xf1, 0xff, 0xff, 0xff, 0, 0, 1 | 4, 8]));
            headers.take(4).find_map(|(index, _)| {
                Self::at(elf, offset + index * 8, section.address().checked_add(index as u64 * 8)?)
            })
        })
    }

    fn at(elf: &Elf, offset: usize, address: u64) -> Option<Self> {
        let file = elf.data();
        let word = |index: usize| u64_at(file, offset + index * 8);
        let part = |index| offset.checked_add(word(index)? as usize).filter(|start| *start < file.len());
        // Go 1.26 took the start of the text out of the header. The runtime's `moduledata` still has it.
        let text = pointer(elf, address.checked_add(24)?, word(3)?).or_else(|| {
            const TEXT: usize = 22 * 8;
            let module = elf.section_by_name(".go.module")?;
            pointer(elf, module.address().checked_add(TEXT as u64)?, u64_at(module.data().ok()?, TEXT)?)
        })?;
        let version = version(elf);
        let table = Self {
            version,
            inlined: version.and_then(|version| function_data(elf, address, version)),
            text,
            count: word(1)? as usize,
            names: part(4)?,
            units: part(5)?,
            files: part(6)?,
            values: part(7)?,
            functions: part(8)?,
            record_size: if file[offset] == VERSION_1_18 { 40 } else { 44 },
            quantum: file[offset + 6].into(),
        };
        (table.count < (file.len() - table.functions) / 8).then_some(table)
    }

    pub fn function_at<'a>(&'a self, file: &'a [u8], address: u64) -> Option<GoFunction<'a>> {
        self.functions_in(file, address..address.saturating_add(1)).find(|it| it.addresses.contains(&address))
    }

    /// A function's addresses include the padding after it.
    pub fn functions_in<'a>(&'a self, file: &'a [u8], range: Range<u64>) -> impl Iterator<Item = GoFunction<'a>> {
        let index = &file[self.functions..].as_chunks::<8>().0[..=self.count];
        let start = |entry: &[u8; 8]| self.text.saturating_add(u64::from_le_bytes(*entry) & 0xffff_ffff);
        let first = index.partition_point(|entry| start(entry) <= range.start).saturating_sub(1);
        index[first..].windows(2).take_while(move |pair| start(&pair[0]) < range.end).filter_map(move |pair| {
            let record = file.get(self.functions + u32_at(&pair[0], 4)? as usize..)?;
            let whole = record.len() >= self.record_size && record[..4] == pair[0][..4];
            whole.then(|| GoFunction { addresses: start(&pair[0])..start(&pair[1]), table: self, file, record })
        })
    }
}

/// The build's notes begin with it, as in `go1.22.3`.
fn version(elf: &Elf) -> Option<u32> {
    let notes = elf.section_by_name(".go.buildinfo")?.data().ok()?.get(33..)?;
    let digits = notes.strip_prefix(b"go1.").or_else(|| notes.strip_prefix(b"devel go1."))?;
    std::str::from_utf8(digits.split(|byte| !byte.is_ascii_digit()).next()?).ok()?.parse().ok()
}

/// The offset in the file of `gofunc`. The runtime's `moduledata` has it, and begins with the address of the table.
fn function_data(elf: &Elf, table: u64, version: u32) -> Option<usize> {
    let word = match version {
        19 => 38,
        20..=26 => 40,
        _ => return None,
    };
    let section = elf.section_by_name(".go.module").or_else(|| elf.section_by_name(".noptrdata"))?;
    let (start, data) = (section.address(), section.data().ok()?);
    let stored =
        || data.as_chunks().0.iter().position(|word| u64::from_le_bytes(*word) == table).map(|at| 8 * at as u64);
    let relocated = || {
        let offsets = elf.dynamic_relocations()?.filter(|(_, it)| it.addend() as u64 == table);
        offsets.map(|(at, _)| at.wrapping_sub(start)).find(|offset| *offset < section.size())
    };
    let slot = stored().or_else(relocated)?.checked_add(8 * word)?;
    let address = pointer(elf, start.checked_add(slot)?, u64_at(data, slot as usize)?)?;
    let holder = elf.sections().find(|it| address.wrapping_sub(it.address()) < it.size() && it.address() != 0)?;
    Some(holder.file_range()?.0.checked_add(address - holder.address())? as usize).filter(|at| *at < elf.data().len())
}

/// A pointer that is stored at `address`: some linkers leave it to a relocation alone.
fn pointer(elf: &Elf, address: u64, stored: u64) -> Option<u64> {
    if stored != 0 {
        return Some(stored);
    }
    elf.dynamic_relocations()?.find(|(at, _)| *at == address).map(|(_, relocation)| relocation.addend() as u64)
}

impl<'a> GoFunction<'a> {
    pub fn name(&self) -> &'a [u8] {
        string_at(self.file, self.table.names + self.field(1)).unwrap_or_default()
    }

    /// Go's own tracebacks end here.
    pub fn is_top_frame(&self) -> bool {
        self.flags() & 1 != 0
    }

    /// It sets the stack pointer in a way that `frame_sizes` does not describe.
    pub fn writes_sp(&self) -> bool {
        self.flags() & 2 != 0
    }

    /// How far the stack pointer is below the return address. The ranges leave the padding out.
    pub fn frame_sizes(&self) -> impl Iterator<Item = (Range<u64>, i32)> + use<'a> {
        self.values(self.field(4))
    }

    /// The function itself, then those inlined into it at this address.
    pub fn lines(&self, mut address: u64) -> Vec<GoLine<'a>> {
        const INLINE_INDEX: usize = 2;
        const MAX_INLINED: usize = 100;
        let (mut lines, mut is_known) = (Vec::new(), true);
        let indexes =
            if self.field(7) > INLINE_INDEX { self.field(self.table.record_size / 4 + INLINE_INDEX) } else { 0 };
        while let Some(index) = self.value(indexes, address).filter(|_| lines.len() < MAX_INLINED) {
            let Some((function, call)) = self.inlined_call(index) else {
                // The table's line belongs to the function that is not known.
                (lines, is_known) = (Vec::new(), false);
                break;
            };
            lines.push(self.line(function, address));
            address = call;
        }
        lines.push(if is_known {
            self.line(self.name(), address)
        } else {
            GoLine { function: self.name(), file: &[], line: 0 }
        });
        lines.reverse();
        lines
    }

    /// The name of what was inlined, and an address that has the line of its call.
    fn inlined_call(&self, index: usize) -> Option<(&'a [u8], u64)> {
        const INLINE_TREE: usize = 3;
        (usize::from(self.record[self.table.record_size - 1]) > INLINE_TREE).then_some(())?;
        let tree = self.field(self.table.record_size / 4 + self.field(7) + INLINE_TREE);
        let (entry_bytes, name) = if self.table.version == Some(19) { (20, 12) } else { (16, 4) };
        let entry = self.table.inlined? + tree + entry_bytes * index + name;
        let name = string_at(self.file, self.table.names + u32_at(self.file, entry)? as usize)?;
        Some((name, self.addresses.start.checked_add(u32_at(self.file, entry + 4)?.into())?))
    }

    fn line(&self, function: &'a [u8], address: u64) -> GoLine<'a> {
        let file = self.value(self.field(5), address).and_then(|number| {
            let name = u32_at(self.file, self.table.units + (self.field(8) + number) * 4)?;
            string_at(self.file, self.table.files + name as usize)
        });
        GoLine {
            function,
            file: file.unwrap_or_default(),
            line: self.value(self.field(6), address).unwrap_or(0) as u32,
        }
    }

    /// None also if it is negative.
    fn value(&self, table: usize, address: u64) -> Option<usize> {
        self.values(table).find(|(range, _)| range.contains(&address))?.1.try_into().ok()
    }

    fn field(&self, index: usize) -> usize {
        u32_at(self.record, index * 4).unwrap_or(0) as usize
    }

    fn flags(&self) -> u8 {
        self.record[self.table.record_size - 3]
    }

    /// Decodes pairs of varints: a change of the value, in zigzag form, and how many bytes of code it holds for.
    fn values(&self, table: usize) -> impl Iterator<Item = (Range<u64>, i32)> + use<'a> {
        let mut bytes = self.file.get(self.table.values + table..).filter(|_| table != 0).unwrap_or_default();
        let Range { start: entry, end } = self.addresses;
        let (mut address, mut value, quantum) = (entry, -1i32, self.table.quantum);
        std::iter::from_fn(move || {
            let change = varint(&mut bytes).filter(|change| *change != 0 || address == entry)?;
            value = value.wrapping_add((change >> 1) as i32 ^ -((change & 1) as i32));
            let start = address;
            address = address.checked_add(u64::from(varint(&mut bytes)?) * quantum)?;
            (start < address && address <= end).then_some((start..address, value))
        })
    }
}

fn varint(bytes: &mut &[u8]) -> Option<u32> {
    let length = bytes.iter().take(5).position(|byte| byte & 0x80 == 0)? + 1;
    Some(bytes.split_off(..length)?.iter().rev().fold(0, |value, byte| value << 7 | u32::from(byte & 0x7f)))
}
