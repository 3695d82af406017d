//! A function's instructions and the source lines that they come from, read from the very build that was profiled.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::file_names::FileNames;
use super::{Options, hex};
use crate::arch::disassembly::{Disassembled, disassemble};
use crate::process::Binary;
use crate::profile::Module;
use crate::unwind::UnwindInfo;

const LONGEST_FUNCTION: u64 = 4 << 20;

pub struct Instruction {
    pub address: u64,
    pub length: u64,
    pub text: String,
    /// The real function, then those inlined into it: each one's name, source file and line.
    pub origins: Vec<(String, String, u32)>,
}

/// The instructions of the functions that hold `addresses`, ascending. `stand_in` is where the module's file is now.
pub fn listing(
    module: &Module,
    stand_in: Option<&Path>,
    addresses: &[u64],
    options: &Options,
) -> Result<Vec<Instruction>> {
    let binary = Arc::new(open(module, stand_in)?);
    let (info, names) = (UnwindInfo::new(binary.clone()), FileNames::open(&binary, options));
    // The compiler may have split the function, or copied it.
    let mut parts = BTreeMap::new();
    for &address in addresses {
        let symbol = || binary.symbol(address).filter(|symbol| symbol.sized);
        let described = info.described_at(address);
        let guessed = || Some(info.function_start(address)?..address.saturating_add(1));
        if let Some(part) = described.or_else(|| symbol().map(|symbol| symbol.addresses)).or_else(guessed) {
            let end = parts.entry(part.start).or_insert(0);
            *end = part.end.min(part.start.saturating_add(LONGEST_FUNCTION)).max(*end);
        }
    }

    let mut instructions: Vec<Instruction> = Vec::new();
    for (start, end) in parts {
        let done = instructions.last().map_or(0, |last| last.address + last.length);
        let part = disassemble(binary.segments().machine, binary.bytes_at(start), start);
        let part =
            part.with_context(|| format!("{} is for a processor whose instructions bprof cannot read", module.path))?;
        let part = part.take_while(|it| (start..end).contains(&it.address));
        for Disassembled { address, length, mut text, target } in part.filter(|it| it.address >= done) {
            if let Some(target) = target.filter(|target| !(start..end).contains(target)) {
                text += &format!(" <{}>", names.frames(target)[0].name.short);
            }
            let origins = names.frames(address).into_iter().map(|frame| (frame.name.short, frame.file, frame.line));
            instructions.push(Instruction { address, length, text, origins: origins.collect() });
        }
    }
    ensure!(!instructions.is_empty(), "{} does not say where the function begins", module.path);
    Ok(instructions)
}

fn open(module: &Module, stand_in: Option<&Path>) -> Result<Binary> {
    const REMEDY: &str = "give `bprof annotate` the profiled build with --binary";
    let path = stand_in.unwrap_or(Path::new(&module.path));
    let binary = Binary::at(path).with_context(|| format!("cannot open {} ({REMEDY})", path.display()))?;
    binary.elf().with_context(|| format!("{} is not a 64-bit ELF file: {REMEDY}", path.display()))?;
    let found = hex(binary.build_id().unwrap_or_default());
    ensure!(
        found == module.build_id,
        "{} is not the file that was profiled: its build ID is `{found}`, not `{}`. Record again, or {REMEDY}",
        path.display(),
        module.build_id
    );
    ensure!(
        stand_in.is_some() || !found.is_empty(),
        "{} has no build ID to show that it is still the file that was profiled. Link it with --build-id, or {REMEDY}",
        path.display()
    );
    Ok(binary)
}
