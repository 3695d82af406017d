//! DWARF through addr2line, which gives each function's entry too.

use std::rc::Rc;

use addr2line::{LookupContinuation, LookupResult};
use gimli::{AttributeValue, DwarfPackage, UnitOffset, UnitRef, constants};

use super::qualify::{self, Qualifier};
use super::{Chain, Files, Language, Scope};
use crate::elf::Bytes;

self_cell::self_cell! {
    pub(super) struct Entries {
        owner: Rc<Files>,
        #[not_covariant]
        dependent: Parsed,
    }
}

struct Parsed<'a> {
    context: addr2line::Context<Bytes<'a>>,
    package: Option<DwarfPackage<Bytes<'a>>>,
    qualifier: Qualifier<'a>,
}

impl Entries {
    pub fn open(files: Rc<Files>) -> Option<Self> {
        let parsed = Self::try_new(files, |files| {
            let mut dwarf = files.main.dwarf();
            files.supplement.iter().for_each(|supplement| dwarf.set_sup(supplement.dwarf()));
            let package = files.package.as_ref().and_then(|package| {
                let section =
                    |id: gimli::SectionId| Ok::<_, gimli::Error>(package.section(id.dwo_name().unwrap_or_default()));
                DwarfPackage::load(section, package.section("")).ok()
            });
            addr2line::Context::from_dwarf(dwarf).map(|context| Parsed {
                context,
                package,
                qualifier: Qualifier::default(),
            })
        });
        parsed.ok()
    }

    pub fn chain(&self, address: u64) -> Option<Chain> {
        self.with_dependent(|_, parsed| parsed.chain(address))
    }
}

impl<'a> Parsed<'a> {
    fn chain(&self, address: u64) -> Option<Chain> {
        let unit = self.with_split_units(self.context.find_dwarf_and_unit(address))?;
        let mut found = self.with_split_units(self.context.find_frames(address)).ok()?;
        let mut chain = Chain { scopes: Vec::new(), addresses: None, language: language_of(unit) };
        while let Some(frame) = found.next().ok()? {
            let entry = frame.dw_die_offset?;
            let symbol = frame.function.map(|function| function.name.to_string_lossy()).unwrap_or_default();
            chain.addresses = addresses_of(unit, entry);
            let needs_scopes = qualify::is_needed(&symbol, chain.language);
            let qualified = needs_scopes.then(|| self.qualifier.name(unit, entry, &symbol)).flatten();
            let (file, line) = frame.location.map(|source| (source.file, source.line)).unwrap_or_default();
            chain.scopes.push(Scope { symbol: symbol.into(), qualified, file: file.map(String::from), line });
        }
        chain.scopes.reverse();
        Some(chain)
    }

    fn with_split_units<L: LookupContinuation<Buf = Bytes<'a>>>(&self, mut lookup: LookupResult<L>) -> L::Output {
        loop {
            match lookup {
                LookupResult::Output(output) => return output,
                LookupResult::Load { load, continuation } => {
                    let unit =
                        self.package.as_ref().and_then(|package| package.find_cu(load.dwo_id, &load.parent).ok()?);
                    lookup = continuation.resume(unit.map(Into::into));
                }
            }
        }
    }
}

fn language_of(unit: UnitRef<Bytes>) -> Language {
    let stated = unit
        .entry(UnitOffset(unit.header.header_size()))
        .ok()
        .and_then(|root| root.attr_value(constants::DW_AT_language));
    match if let Some(AttributeValue::Language(language)) = stated { Some(language) } else { None } {
        Some(constants::DW_LANG_Rust) => Language::Rust,
        Some(other) if other.static_string().is_some_and(|name| name.contains("C_plus_plus")) => Language::Cpp,
        _ => Language::Other,
    }
}

/// None unless the entry has just one range.
fn addresses_of(unit: UnitRef<Bytes>, entry: UnitOffset) -> Option<std::ops::Range<u64>> {
    let mut ranges = unit.die_ranges(&unit.entry(entry).ok()?).ok()?;
    let first = ranges.next().ok()??;
    ranges.next().ok()?.is_none().then_some(first.begin..first.end)
}
