//! Names for JIT code, from the `/tmp/perf-PID.map` that runtimes write: lines of `START SIZE NAME`, in hexadecimal.

use std::collections::BTreeSet;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::RuntimeProcess;
use super::demangle::Name;
use crate::elf::MAX_NAME;
use crate::process::Binary;

const MAX_SIZE: usize = 1 << 30;

pub(super) struct PerfMap {
    pub names: FxHashMap<u64, Name>,
    /// The cause and the remedy, for addresses that have no name.
    pub why_unnamed: String,
}

impl PerfMap {
    pub fn read(process: &RuntimeProcess, addresses: BTreeSet<u64>) -> Self {
        let path = format!("/tmp/perf-{}.map", process.own_pid);
        let without_names = |why_unnamed| Self { names: FxHashMap::default(), why_unnamed };
        let map = |file| Binary::new(file, path.clone().into(), None).ok();
        let Some(map) = process.root.as_ref().and_then(|root| root.read_with(path.as_ref(), map)) else {
            return without_names(format!("JIT code has no names: {}", remedy(process)));
        };
        // Anyone can create a file of that name in `/tmp`.
        if ![0, process.uid].contains(&map.owner()) {
            return without_names(format!("{path} belongs to another user than the process: remove it"));
        }
        if map.bytes().len() > MAX_SIZE {
            return without_names(format!("{path} is larger than 1 GiB: restart the process"));
        }
        let why_unnamed = format!("{path} does not list all JIT code: {}", remedy(process));
        Self { names: look_up(map.bytes(), addresses), why_unnamed }
    }
}

/// Runtimes reuse memory and only ever append, so the last entry for an address is the one that counts.
fn look_up(map: &[u8], mut addresses: BTreeSet<u64>) -> FxHashMap<u64, Name> {
    let mut names = FxHashMap::default();
    // What follows the last newline is still being written.
    for (range, name) in map.rsplit(|byte| *byte == b'\n').skip(1).filter_map(parse_line) {
        for address in addresses.extract_if(range, |_| true) {
            names.insert(address, Name::of_jit_entry(&String::from_utf8_lossy(name)));
        }
        if addresses.is_empty() {
            break;
        }
    }
    names
}

fn parse_line(line: &[u8]) -> Option<(Range<u64>, &[u8])> {
    let mut rest = &line[..line.len().min(MAX_NAME)];
    let mut number = || {
        rest = rest.trim_ascii_start();
        let digits = str::from_utf8(rest.split_off(..rest.iter().position(u8::is_ascii_whitespace)?)?).ok()?;
        u64::from_str_radix(digits.strip_prefix("0x").unwrap_or(digits), 16).ok()
    };
    let (start, size) = (number()?, number()?);
    Some((start..start.checked_add(size)?, rest.trim_ascii())).filter(|(_, name)| !name.is_empty())
}

fn remedy(process: &RuntimeProcess) -> String {
    match process.runtime {
        Some(runtime) => runtime.perf_map_remedy(process.pid),
        None => format!("have the runtime write /tmp/perf-{}.map", process.own_pid),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bad_lines_are_skipped_and_the_later_entry_wins() {
        let map =
            b"1000 100 old\nnonsense\n\n0x1080  0x10 new one\r\nffffffffffffffff 9 wraps\n2000 10\n3000 10 half writ";
        let names = look_up(map, [0xfff, 0x1000, 0x1080, 0x1090, 0x1100, 0x2000, 0x3000].into());
        let mut found: Vec<_> = names.iter().map(|(address, name)| (*address, name.full.as_str())).collect();
        found.sort_unstable();
        assert_eq!(found, [(0x1000, "old"), (0x1080, "new one"), (0x1090, "old")]);
    }
}
