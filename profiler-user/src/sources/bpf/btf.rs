//! Finds members' offsets in the kernel's BTF.
//!
//! General BTF libraries build every type first, which takes longer than all the rest of start-up. This only notes
//! where each type begins.

use std::fs::{self, File};
use std::io;
use std::ops::Deref;

use anyhow::{Context, Result, ensure};
use memmap2::MmapOptions;
use rustc_hash::FxHashMap;

pub const KERNEL_BTF: &str = "/sys/kernel/btf/vmlinux";

const POINTER: u32 = 2;
const STRUCT: u32 = 4;
const UNION: u32 = 5;
const TYPEDEF: u32 = 8;
const FUNCTION: u32 = 12;
/// Types that only qualify another: typedef, volatile, const, restrict, type tag.
const ALIASES: [u32; 5] = [TYPEDEF, 9, 10, 11, 18];

/// From Linux 6.16 on it can be mapped, which saves copying megabytes.
pub fn of_kernel() -> io::Result<Box<dyn Deref<Target = [u8]> + Sync>> {
    // SAFETY: the kernel's BTF never changes.
    match unsafe { MmapOptions::new().map_copy_read_only(&File::open(KERNEL_BTF)?) } {
        Ok(mapped) => Ok(Box::new(mapped)),
        Err(_) => Ok(Box::new(fs::read(KERNEL_BTF)?)),
    }
}

pub struct Btf<'a> {
    header: &'a [u8],
    types: &'a [u8],
    strings: &'a [u8],
    /// By type id less one, in words.
    starts: Vec<usize>,
    named: FxHashMap<(u32, &'a [u8]), usize>,
}

impl<'a> Btf<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let section = |header_word| {
            let start = word(bytes, 1) as usize + word(bytes, header_word) as usize;
            bytes.get(start..start + word(bytes, header_word + 1) as usize).context("it is cut short")
        };
        ensure!(word(bytes, 0) as u16 == 0xeb9f, "it does not start as BTF does");
        let mut btf = Self {
            header: bytes,
            types: section(2)?,
            strings: section(4)?,
            starts: Vec::new(),
            named: FxHashMap::default(),
        };
        let mut at = 0;
        while at < btf.types.len() / 4 {
            btf.starts.push(at);
            let (kind, items) = btf.kind_and_items(at);
            if matches!(kind, STRUCT | TYPEDEF) {
                let name = btf.name(at);
                btf.named.entry((kind, name)).or_insert(at);
            }
            at += 3 + match kind {
                1 | 14 | 17 => 1,
                3 => 3,
                STRUCT | UNION | 15 | 19 => 3 * items,
                6 | 13 => 2 * items,
                2 | 7..=12 | 16 | 18 => 0,
                _ => anyhow::bail!("it has a kind of type, {kind}, that this bprof does not know"),
            };
        }
        Ok(btf)
    }

    /// Of `struct.member.member...`. That of a structure alone is its end.
    pub fn bit_offset(&self, path: &str) -> Option<u32> {
        let mut names = path.split('.').map(str::as_bytes);
        let outer = *self.named.get(&(STRUCT, names.next()?))?;
        if !path.contains('.') {
            return Some(8 * word(self.types, outer + 2));
        }
        let descend = |(at, offset), name| self.member(at, name).map(|(inner, within)| (inner, offset + within));
        names.try_fold((outer, 0), descend).map(|(_, offset)| offset)
    }

    pub fn has_tracepoint(&self, name: &str) -> bool {
        self.has_typedef(&format!("btf_trace_{name}"))
    }

    pub fn has_typedef(&self, name: &str) -> bool {
        self.named.contains_key(&(TYPEDEF, name.as_bytes()))
    }

    pub fn tracepoint_arguments(&self, name: &str) -> Option<usize> {
        let typedef = *self.named.get(&(TYPEDEF, format!("btf_trace_{name}").as_bytes()))?;
        let pointer = self.resolve(word(self.types, typedef + 2))?;
        // The function's first parameter is not the tracepoint's.
        self.kind_and_items(self.resolve(word(self.types, pointer + 2))?).1.checked_sub(1)
    }

    /// BTF that has these typedefs and functions under their true ids, and blanks for the types before them. That is all
    /// that aya needs to attach a program, and is parsed in a fraction of the time.
    pub fn excerpt(&self, names: &[String]) -> Vec<u8> {
        const HEADER_BYTES: u32 = 24;
        let (mut types, mut strings) = (Vec::<[u32; 3]>::new(), vec![0]);
        for (index, &at) in self.starts.iter().enumerate() {
            let (kind, _) = self.kind_and_items(at);
            if matches!(kind, TYPEDEF | FUNCTION) && names.iter().any(|name| self.is_named(at, name)) {
                types.resize(index, [0, POINTER << 24, 0]);
                types.push([strings.len() as u32, kind << 24, 0]);
                strings.extend(self.name(at).iter().chain(&[0]));
            }
        }
        let type_bytes = size_of_val(&types[..]) as u32;
        let header = [word(self.header, 0), HEADER_BYTES, 0, type_bytes, type_bytes, strings.len() as u32];
        [bytemuck::cast_slice(&header), bytemuck::cast_slice(&types), &strings[..]].concat()
    }

    fn is_named(&self, at: usize, name: &str) -> bool {
        let from = self.strings.get(word(self.types, at) as usize..).unwrap_or_default();
        from.get(name.len()) == Some(&0) && from.starts_with(name.as_bytes())
    }

    /// Its type and its bit offset, also within anonymous members.
    fn member(&self, at: usize, wanted: &[u8]) -> Option<(usize, u32)> {
        let (kind, items) = self.kind_and_items(at);
        let has_bit_sizes = word(self.types, at + 1) >> 31 == 1;
        (1..=items).filter(|_| matches!(kind, STRUCT | UNION)).map(|item| at + 3 * item).find_map(|member| {
            let offset = word(self.types, member + 2) & if has_bit_sizes { 0xff_ffff } else { u32::MAX };
            let inner = || self.resolve(word(self.types, member + 1));
            match self.name(member) {
                b"" => self.member(inner()?, wanted).map(|(inner, within)| (inner, offset + within)),
                name if name == wanted => Some((inner()?, offset)),
                _ => None,
            }
        })
    }

    fn resolve(&self, id: u32) -> Option<usize> {
        let at = *self.starts.get((id as usize).checked_sub(1)?)?;
        if ALIASES.contains(&self.kind_and_items(at).0) { self.resolve(word(self.types, at + 2)) } else { Some(at) }
    }

    fn kind_and_items(&self, at: usize) -> (u32, usize) {
        let info = word(self.types, at + 1);
        (info >> 24 & 0x7f, info as usize & 0xff_ffff)
    }

    fn name(&self, at: usize) -> &'a [u8] {
        let from = self.strings.get(word(self.types, at) as usize..).unwrap_or_default();
        from.split(|byte| *byte == 0).next().unwrap_or_default()
    }
}

fn word(bytes: &[u8], index: usize) -> u32 {
    bytes.get(4 * index..).and_then(<[u8]>::first_chunk).map_or(0, |word| u32::from_ne_bytes(*word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_offsets_that_the_abi_fixes() {
        let bytes = of_kernel().unwrap();
        let btf = Btf::parse(&bytes).unwrap();
        assert_eq!(btf.bit_offset("rusage.ru_maxrss"), Some(32 * 8));
        assert_eq!(btf.bit_offset("perf_event_attr.sample_freq"), Some(16 * 8), "in an anonymous union");
        assert_eq!(btf.bit_offset("perf_event_attr.exclude_kernel"), Some(40 * 8 + 5), "a bit field");
        assert_eq!(btf.bit_offset("rusage.ru_stime.tv_usec"), Some(24 * 8), "in a member");
        assert_eq!(btf.bit_offset("rusage"), Some(144 * 8));
        assert_eq!(btf.bit_offset("rusage.nothing"), None);
        assert!(btf.has_tracepoint("sched_switch") && !btf.has_tracepoint("nothing"));
        assert_eq!(["sched_waking", "sys_exit"].map(|name| btf.tracepoint_arguments(name)), [Some(1), Some(2)]);
        assert!(Btf::parse(&bytes[..1000]).is_err());

        let whole = aya::Btf::parse(&bytes, Default::default()).unwrap();
        let excerpt = aya::Btf::parse(&btf.excerpt(&["btf_trace_sched_switch".into()]), Default::default()).unwrap();
        let id = |btf: &aya::Btf| btf.id_by_type_name_kind("btf_trace_sched_switch", TYPEDEF.try_into().unwrap());
        assert_eq!(id(&excerpt).unwrap(), id(&whole).unwrap());
    }
}
