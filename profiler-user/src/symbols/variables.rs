//! The names of a file's variables, for the locks that lie in them.

use std::ops::Range;

use object::{Object, ObjectSymbol, SymbolKind};

use crate::demangle::Name;
use crate::elf::{Elf, MAX_NAME};

/// By their addresses.
pub(super) struct Variables(Vec<(Range<u64>, String)>);

impl Variables {
    /// Only those in the addresses that `is_data` accepts.
    pub fn parse<'a>(files: impl Iterator<Item = Elf<'a>>, is_data: impl Fn(u64) -> bool) -> Self {
        let mut variables = Vec::new();
        for file in files {
            let symbols = file.symbols().chain(file.dynamic_symbols());
            let symbols = symbols.filter(|it| it.kind() == SymbolKind::Data && it.size() > 0 && is_data(it.address()));
            variables.extend(symbols.filter_map(|symbol| {
                let name = symbol.name().ok().filter(|name| (1..MAX_NAME / 16).contains(&name.len()))?;
                Some((symbol.address()..symbol.address().checked_add(symbol.size())?, name.to_owned()))
            }));
        }
        variables.sort_by_key(|(addresses, _)| addresses.start);
        Self(variables)
    }

    /// `variable`, or `variable+0x28` for a member.
    pub fn name_at(&self, address: u64) -> Option<Name> {
        let (addresses, symbol) = self.0[..self.0.partition_point(|(it, _)| it.start <= address)].last()?;
        let name = Name::of_symbol(symbol).short;
        let offset = address - addresses.start;
        addresses
            .contains(&address)
            .then(|| Name::verbatim(if offset == 0 { name } else { format!("{name}+{offset:#x}") }))
    }
}
