//! Names that tell functions apart, from the scopes that DWARF declares them in.
//!
//! g++ gives no mangled name to a function that other files cannot call, so every lambda is just `operator()`. And
//! Rust's older mangling calls all closures of a function `{{closure}}`.

use std::cell::RefCell;
use std::collections::hash_map::Entry;
use std::rc::Rc;

use gimli::constants::*;
use gimli::{AttributeValue, DebugInfoOffset, Dwarf, Unit, UnitHeader, UnitOffset, UnitRef};
use rustc_hash::FxHashMap;

use super::Language;
use crate::demangle::Name;
use crate::elf::{Bytes, MAX_NAME};

/// Bounds the references and the scopes that are followed for one name.
const MAX_STEPS: usize = 64;
const MANGLED_CLOSURE: &str = "$u7b$$u7b$closure$u7d$$u7d$";
const CLOSURE: &str = "{{closure}}";

pub(super) fn is_needed(symbol: &str, language: Language) -> bool {
    match language {
        Language::Cpp => !symbol.is_empty() && !symbol.starts_with("_Z"),
        Language::Rust => symbol.contains(MANGLED_CLOSURE),
        _ => false,
    }
}

/// The address of a unit's bytes in memory, which tells the units of all files apart.
type UnitKey = usize;

#[derive(Default)]
pub(super) struct Qualifier<'a> {
    /// For each function, type and namespace, the nearest of these that holds it.
    parents: RefCell<FxHashMap<UnitKey, FxHashMap<UnitOffset, UnitOffset>>>,
    /// The units that references have led to, and all headers of their files, by the address of `.debug_info`.
    units: RefCell<FxHashMap<UnitKey, Rc<Unit<Bytes<'a>>>>>,
    headers: RefCell<FxHashMap<usize, Vec<UnitHeader<Bytes<'a>>>>>,
}

impl<'a> Qualifier<'a> {
    pub fn name(&self, unit: UnitRef<Bytes<'a>>, entry: UnitOffset, symbol: &str) -> Option<String> {
        let is_rust = symbol.contains(MANGLED_CLOSURE);
        let mut path = Vec::new();
        self.add_scopes(unit, entry, is_rust, MAX_STEPS, &mut path)?;
        let name = if is_rust { with_numbered_closures(symbol, &path)? } else { with_lambdas_as_functions(&path) };
        (name.len() <= MAX_NAME).then_some(name)
    }

    /// Appends the entry's name, after those of the scopes around its declaration.
    fn add_scopes(
        &self,
        unit: UnitRef<Bytes<'a>>,
        offset: UnitOffset,
        is_rust: bool,
        steps: usize,
        path: &mut Vec<String>,
    ) -> Option<()> {
        let (entry, steps) = (unit.entry(offset).ok()?, steps.checked_sub(1)?);
        let text = |name| {
            let text = unit.attr_string(entry.attr_value(name)?).ok()?.slice();
            Some(String::from_utf8_lossy(&text[..text.len().min(MAX_NAME)]).into_owned())
        };
        if let Some(symbol) =
            text(DW_AT_linkage_name).filter(|it| !is_rust && entry.tag() == DW_TAG_subprogram && it.starts_with("_Z"))
        {
            path.push(Name::of_symbol(&symbol).short);
            return Some(());
        }
        match entry.attr_value(DW_AT_abstract_origin).or_else(|| entry.attr_value(DW_AT_specification)) {
            Some(AttributeValue::UnitRef(origin)) => return self.add_scopes(unit, origin, is_rust, steps, path),
            Some(reference) => {
                let (dwarf, origin) = match reference {
                    AttributeValue::DebugInfoRef(origin) => (unit.dwarf, origin),
                    AttributeValue::DebugInfoRefSup(origin) => (unit.dwarf.sup()?, origin),
                    _ => return None,
                };
                let other = self.unit_at(dwarf, origin)?;
                return self.add_scopes(
                    other.unit_ref(dwarf),
                    origin.to_unit_offset(&other.header)?,
                    is_rust,
                    steps,
                    path,
                );
            }
            None => {}
        }
        if let Some(parent) = self.parent(unit, offset) {
            self.add_scopes(unit, parent, is_rust, steps, path)?;
        }
        let number = |name| entry.attr_value(name).and_then(|value| value.udata_value()).unwrap_or(0);
        path.push(match text(DW_AT_name).filter(|name| !name.starts_with(['<', '.'])) {
            Some(name) => name,
            None if entry.tag() == DW_TAG_namespace => "(anonymous namespace)".into(),
            None => format!("{{unnamed {}:{}}}", number(DW_AT_decl_line), number(DW_AT_decl_column)),
        });
        Some(())
    }

    fn parent(&self, unit: UnitRef<Bytes<'a>>, entry: UnitOffset) -> Option<UnitOffset> {
        let mut parents = self.parents.borrow_mut();
        parents
            .entry(key_of(&unit.header)?)
            .or_insert_with(|| parents_in(unit).unwrap_or_default())
            .get(&entry)
            .copied()
    }

    fn unit_at(&self, dwarf: &Dwarf<Bytes<'a>>, entry: DebugInfoOffset) -> Option<Rc<Unit<Bytes<'a>>>> {
        let mut headers = self.headers.borrow_mut();
        let headers = headers.entry(gimli::Section::reader(&dwarf.debug_info).as_ptr().addr()).or_insert_with(|| {
            let mut all = dwarf.units();
            std::iter::from_fn(|| all.next().ok()?).collect()
        });
        let header = *headers[..headers.partition_point(|it| it.debug_info_offset() <= Some(entry))].last()?;
        match self.units.borrow_mut().entry(key_of(&header)?) {
            Entry::Occupied(known) => Some(known.get().clone()),
            Entry::Vacant(new) => Some(new.insert(Rc::new(dwarf.unit(header).ok()?)).clone()),
        }
    }
}

fn key_of(header: &UnitHeader<Bytes>) -> Option<UnitKey> {
    Some(header.range_from(UnitOffset(header.header_size())..).ok()?.as_ptr().addr())
}

fn parents_in(unit: UnitRef<Bytes>) -> gimli::Result<FxHashMap<UnitOffset, UnitOffset>> {
    const SCOPES: [DwTag; 5] =
        [DW_TAG_subprogram, DW_TAG_namespace, DW_TAG_class_type, DW_TAG_structure_type, DW_TAG_union_type];
    let (mut parents, mut open) = (FxHashMap::default(), Vec::<(isize, UnitOffset)>::new());
    let mut entries = unit.entries_raw(None)?;
    while !entries.is_empty() {
        let (depth, offset) = (entries.next_depth(), entries.next_offset());
        let Some(abbreviation) = entries.read_abbreviation()? else { continue };
        entries.skip_attributes(abbreviation.attributes())?;
        while open.pop_if(|(open_depth, _)| *open_depth >= depth).is_some() {}
        if SCOPES.contains(&abbreviation.tag()) {
            parents.extend(open.last().map(|(_, parent)| (offset, *parent)));
            open.push((depth, offset));
        }
    }
    Ok(parents)
}

/// The call operator of a class without a name is a lambda, and is known by where it is written.
fn with_lambdas_as_functions(path: &[String]) -> String {
    let mut names: Vec<String> = Vec::new();
    for name in path {
        match names.last_mut().filter(|class| class.starts_with("{unnamed ") && name.starts_with("operator()")) {
            Some(class) => *class = class.replace("unnamed", "lambda"),
            None => names.push(name.clone()),
        }
    }
    names.join("::")
}

/// DWARF has `{closure#1}` or `{async_fn#0}` for each `{{closure}}`, but only `{impl#3}` for a method's type.
fn with_numbered_closures(symbol: &str, path: &[String]) -> Option<String> {
    let numbered = path.iter().filter(|name| name.starts_with('{') && !name.starts_with("{impl#"));
    let mut numbered = numbered.filter_map(|name| name.split_inclusive('}').next()).rev();
    let (full, mut name) = (Name::of_symbol(symbol).full, String::new());
    let mut rest = full.as_str();
    // Those among generic arguments are other functions' closures, and come before its own.
    while let Some((before, after)) = rest.rsplit_once(CLOSURE).filter(|(_, after)| !after.contains('>')) {
        name = format!("{}{after}{name}", numbered.next()?);
        rest = before;
    }
    Some(format!("{rest}{name}"))
}
