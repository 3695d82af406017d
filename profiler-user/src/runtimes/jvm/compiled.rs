//! An `nmethod`: one compilation of a method, with the methods that are inlined at each of its calls and safepoints.

use std::rc::Rc;

use super::methods::{Method, Methods};
use super::numbers::Numbers;
use super::structs::Structs;
use crate::runtimes::cache::{Cached, Check, Sight};
use crate::runtimes::memory::{Memory, Witness, member};

const MAX_SITES_BYTES: u64 = 16 << 20;
/// Far more than the compilers inline.
const MAX_SCOPES: usize = 128;
/// Three numbers.
const SCOPE_BYTES: usize = 15;
/// The scopes around one come before it, mostly within this distance.
const BYTES_TO_OUTER_SCOPES: u32 = 2048;
const MAX_METHODS: u32 = 1 << 16;

pub struct Compiled {
    pub method: Rc<Method>,
    /// Where it begins to build its frame, and where it has.
    pub prologue: [u64; 2],
    /// A frame whose code was thrown away returns to one of these, and keeps its own address in its slot.
    pub deoptimisers: [u64; 2],
    pub original_pc_slot: u64,
    code: u64,
    /// Each has the offset of the end of some code, and the offset of its innermost scope. They ascend.
    sites: Vec<(u32, u32)>,
    scopes: u64,
    methods: u64,
    version: u32,
}

/// The members moved about in 9, 23 and 25, and changed between pointers and offsets.
pub struct Layout {
    version: u32,
    method: u64,
    compile_id: u64,
    original_pc_slot: u64,
    frame_complete: Number,
    site_bytes: u64,
    code: Address,
    entry: Address,
    deoptimisers: [Address; 2],
    sites: [Address; 2],
    scopes: Address,
    methods: Address,
}

/// A member of the header, at this offset.
#[derive(Clone, Copy)]
enum Number {
    Pointer(u64),
    Int(u64),
    Short(u64),
}

/// The sum of some members. Without a pointer among them, it counts from the header.
struct Address(Vec<Number>);

impl Number {
    fn get(self, header: &[u8]) -> Option<u64> {
        match self {
            Self::Pointer(offset) => member(header, offset),
            Self::Int(offset) => member::<i32>(header, offset).map(|it| it as u64),
            Self::Short(offset) => member::<u16>(header, offset).map(u64::from),
        }
    }
}

impl Address {
    fn get(&self, start: u64, header: &[u8]) -> Option<u64> {
        let base = if matches!(self.0[0], Number::Pointer(_)) { 0 } else { start };
        self.0.iter().try_fold(base, |sum, number| Some(sum.wrapping_add(number.get(header)?)))
    }
}

impl Layout {
    pub fn new(structs: &Structs, version: u32) -> Option<Self> {
        let offset = |name: &str| structs.get(&format!("nmethod::{name} CompiledMethod::{name} CodeBlob::{name}"));
        let [pointer, int, short] =
            [Number::Pointer, Number::Int, Number::Short].map(|it| move |name| offset(name).map(it));
        let sum = |parts: &[Option<Number>]| parts.iter().copied().collect::<Option<_>>().map(Address);
        let either =
            |absolute, relative: &[&'static str]| sum(&[pointer(absolute).or(relative.iter().find_map(|it| int(it)))]);
        let immutable = |name| sum(&[pointer("_immutable_data"), int(name)]).or_else(|| sum(&[int(name)]));
        let is_compact = version >= 23;
        Some(Self {
            version,
            method: offset("_method")?,
            compile_id: offset("_compile_id")?,
            original_pc_slot: offset("_orig_pc_offset")?,
            frame_complete: if is_compact { short } else { int }("_frame_complete_offset")?,
            site_bytes: structs.get("PcDesc").filter(|bytes| (8..256).contains(bytes))?,
            code: either("_code_begin", &["_code_offset"])?,
            entry: sum(&[pointer("_verified_entry_point")])
                .or_else(|| sum(&[int("_code_offset"), short("_verified_entry_offset")]))?,
            deoptimisers: [
                either("_deopt_handler_begin", &["_deoptimize_offset", "_deopt_handler_offset"])?,
                either("_deopt_mh_handler_begin", &["_deoptimize_mh_offset", "_deopt_mh_handler_offset"])?,
            ],
            sites: [
                immutable("_scopes_pcs_offset")?,
                immutable(if is_compact { "_scopes_data_offset" } else { "_dependencies_offset" })?,
            ],
            scopes: sum(&[pointer("_scopes_data_begin")]).or_else(|| immutable("_scopes_data_offset"))?,
            methods: match is_compact {
                true => sum(&[pointer("_mutable_data"), int("_relocation_size")])
                    .or_else(|| sum(&[int("_data_offset"), short("_metadata_offset")]))?,
                false => sum(&[int("_metadata_offset")])?,
            },
        })
    }

    pub fn read(
        &self,
        sight: &mut Sight,
        methods: &mut Methods,
        start: u64,
        header: &[u8],
        witness: &mut Witness,
    ) -> Option<Compiled> {
        witness.saw(start.wrapping_add(self.compile_id), &member::<[u8; 4]>(header, self.compile_id)?);
        let at = |address: &Address| address.get(start, header);
        let (code, first_site) = (at(&self.code)?, at(&self.sites[0])?);
        let length = at(&self.sites[1])?.checked_sub(first_site).filter(|bytes| *bytes < MAX_SITES_BYTES)?;
        let sites = sites(&sight.memory.bytes(first_site, length as usize)?, self.site_bytes as usize)?;
        Some(Compiled {
            method: methods.get(sight, member(header, self.method)?, Check::Now)?,
            prologue: [at(&self.entry)?, code.wrapping_add(self.frame_complete.get(header)?)],
            deoptimisers: [at(&self.deoptimisers[0])?, at(&self.deoptimisers[1])?],
            original_pc_slot: Number::Int(self.original_pc_slot).get(header)?,
            code,
            sites,
            scopes: at(&self.scopes)?,
            methods: at(&self.methods)?,
            version: self.version,
        })
    }
}

/// None until the JVM has written the table, which it does after the header and the code. A word on a compiler thread's
/// stack can lead to a method before then, and its frames would lack what is inlined for as long as it is cached.
fn sites(table: &[u8], site_bytes: usize) -> Option<Vec<(u32, u32)>> {
    let all: Vec<[i32; 2]> = table.chunks_exact(site_bytes).filter_map(|site| member(site, 0)).collect();
    // A native method has no table. Any other has a mark without a scope at each end.
    let is_written = matches!(all[..], [] | [[-1, 0], .., [(1..), 0]]) && all.is_sorted_by_key(|[end, _]| *end);
    let with_scopes = all.iter().filter(|[_, scope]| *scope != 0);
    is_written.then(|| with_scopes.map(|[end, scope]| (*end as u32, *scope as u32)).collect())
}

impl Compiled {
    pub fn bytes(&self) -> usize {
        size_of_val(&self.sites[..]) + self.method.bytes()
    }

    /// The scope of the call that returns to `ip`, or of the safepoint there.
    pub fn scope_at(&self, ip: u64) -> Option<u32> {
        let index = self.sites.binary_search_by_key(&ip.wrapping_sub(self.code), |(end, _)| (*end).into()).ok()?;
        Some(self.sites[index].1)
    }

    /// That of the instruction at `ip`, if the JVM has been told to describe them all.
    pub fn scope_around(&self, ip: u64) -> Option<u32> {
        let index = self.sites.partition_point(|(end, _)| u64::from(*end) <= ip.wrapping_sub(self.code));
        self.sites.get(index).map(|(_, scope)| *scope)
    }

    /// Each method with the index of its bytecode, outermost first.
    pub fn inlined(&self, sight: &mut Sight, methods: &mut Methods, scope: u32) -> Option<Vec<(Rc<Method>, u32)>> {
        let scopes = self.scopes_from(sight.memory, scope)?;
        let count = scopes.iter().map(|(method, _)| *method).max().filter(|last| *last < MAX_METHODS)? + 1;
        let table = sight.memory.bytes(self.methods, 8 * count as usize)?;
        let with_method = |(method, index): &(u32, u32)| {
            Some((methods.get(sight, member(&table, 8 * u64::from(*method))?, Check::NowAndThen)?, *index))
        };
        let inlined: Vec<_> = scopes.iter().rev().map(with_method).collect::<Option<_>>()?;
        (inlined.first()?.0.function == self.method.function).then_some(inlined)
    }

    /// The index of the method and of the bytecode of this scope, and of each one around it.
    fn scopes_from(&self, memory: Memory, mut scope: u32) -> Option<Vec<(u32, u32)>> {
        let (mut scopes, mut read, mut bytes) = (Vec::new(), 0..0, Vec::new());
        while scope != 0 && scopes.len() < MAX_SCOPES {
            if !read.contains(&scope) {
                read = scope.saturating_sub(BYTES_TO_OUTER_SCOPES)..scope.checked_add(1)?;
                bytes = memory.up_to(self.scopes.wrapping_add(read.start.into()), read.len() + SCOPE_BYTES);
            }
            let mut numbers = Numbers::new(bytes.get((scope - read.start) as usize..)?, self.version);
            scope = numbers.unsigned()?;
            // Both count from 1. The index before the first bytecode stands for a synchronized method's entry.
            scopes.push((numbers.unsigned()?.checked_sub(1)?, numbers.unsigned()?.saturating_sub(1)));
        }
        Some(scopes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_of_sites_is_taken_only_once_all_of_it_is_written() {
        let whole: [[i32; 4]; 5] = [[-1, 0, 0, 0], [20, 7, 0, 0], [48, 0, 0, 0], [52, 19, 3, 1], [97, 0, 0, 0]];
        let read = |table: &[[i32; 4]]| sites(bytemuck::cast_slice(table), size_of_val(&whole[0]));
        assert_eq!(read(&whole), Some(vec![(20, 7), (52, 19)]));
        assert_eq!(read(&[]), Some(Vec::new()));
        for (start, end) in [(0, 5), (1, 5), (4, 5), (0, 1), (0, 3), (2, 4)] {
            let mut partial = whole;
            partial[start..end].fill([0; 4]);
            assert_eq!(read(&partial), None, "{start}..{end}");
        }
    }
}
