//! A function as the symbol tables know it. It may have several names, and may even be several functions: compilers and
//! linkers keep one copy of those whose code is identical.

use std::ops::Range;

use super::dwarf::Claim;
use crate::demangle::{Name, without_clone_suffix};

/// The whole name of merged functions lists this many.
const MAX_LISTED: usize = 8;

pub(super) struct Function {
    pub name: Name,
    /// Its DWARF then describes only one of them.
    pub is_merged: bool,
    addresses: Range<u64>,
    symbols: Vec<String>,
}

impl Function {
    /// `aliases` are all symbols at its start, each with whether it is meant as a second name. `symbol` is the best of them.
    pub fn new(symbol: &str, addresses: Range<u64>, aliases: Vec<(String, bool)>) -> Self {
        let is_mangled = |symbol: &str| symbol.starts_with("_Z") || symbol.starts_with("_R");
        // In C, a second name that is meant as one is marked so, or reserved.
        let is_first_name = aliases.iter().any(|(other, is_alias)| other == symbol && !is_alias);
        let is_own_function = |(other, is_alias): &&(String, bool)| {
            is_mangled(other) || is_first_name && !is_alias && !other.starts_with('_')
        };
        let others = aliases.iter().filter(is_own_function).map(|(other, _)| &**other).filter(|other| *other != symbol);
        // Demangling is slow, and most functions have one name.
        let first = others.clone().next().map(|_| symbol);
        let mut names = Vec::new();
        for other in first.into_iter().chain(others) {
            let other = Name::of_symbol(without_clone_suffix(other));
            if !names.iter().any(|name| is_same_function(name, &other)) {
                names.push(other);
            }
        }
        let symbols = aliases.into_iter().map(|(alias, _)| alias).chain([symbol.to_owned()]).collect();
        let is_merged = names.len() > 1;
        Self { is_merged, name: if is_merged { either_of(names) } else { Name::of_symbol(symbol) }, addresses, symbols }
    }

    /// Whether DWARF speaks of this function. Where it has no mangled name, it has only the last part of the name.
    pub fn is(&self, claim: &Claim) -> bool {
        let bare = claim.symbol.split('<').next().unwrap_or_default();
        let is_named = |symbol: &String| {
            let name = Name::of_symbol(symbol).short;
            name == Name::of_symbol(claim.symbol).short
                || name.strip_suffix(bare).is_some_and(|scope| scope.ends_with("::"))
        };
        claim.addresses.as_ref() == Some(&self.addresses)
            || claim.addresses.as_ref().is_none_or(|it| it.start <= self.addresses.start && it.start != 0)
                && !bare.is_empty()
                && self.symbols.iter().any(|symbol| symbol == claim.symbol || is_named(symbol))
    }
}

/// Also `fopen` and `fopen64`, or `malloc` and `je_malloc`.
fn is_same_function(one: &Name, other: &Name) -> bool {
    const ALLOCATORS: [&str; 3] = ["je_", "mi_", "tc_"];
    let extends = |long: &str, short: &str| {
        long.strip_suffix("64") == Some(short)
            || long.strip_suffix(short).is_some_and(|prefix| ALLOCATORS.contains(&prefix))
    };
    one.full == other.full || extends(&one.full, &other.full) || extends(&other.full, &one.full)
}

/// Nothing in a sample says which of them was called.
fn either_of(mut names: Vec<Name>) -> Name {
    names.sort_by(|one, other| (&one.short, &one.full).cmp(&(&other.short, &other.full)));
    let list = |mut names: Vec<&str>, most: usize| {
        names.dedup();
        match names.len().checked_sub(most) {
            Some(more @ 1..) => format!("{} or {} others", names[..most - 1].join(" or "), more + 1),
            _ => names.join(" or "),
        }
    };
    Name {
        short: list(names.iter().map(|name| &*name.short).collect(), 2),
        full: list(names.iter().map(|name| &*name.full).collect(), MAX_LISTED),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_names_of_one_function_are_told_from_other_functions() {
        let name = |symbols: &[&str]| {
            let aliases = symbols.iter().map(|symbol| (symbol.trim_end_matches('?').to_owned(), symbol.ends_with('?')));
            Function::new(symbols[0], 0..1, aliases.collect()).name.short
        };
        assert_eq!(name(&["fopen", "fopen64", "_IO_fopen", "old_open?", "fopen.localalias"]), "fopen");
        assert_eq!(name(&["_ZN3BoxC1Ev", "_ZN3BoxC2Ev"]), "Box::Box");
        assert_eq!(name(&["scan", "count"]), "count or scan");
        assert_eq!(name(&["scan", "table_scan"]), "scan or table_scan");
        let methods = ["a", "b"].map(|method| format!("_ZN30_$LT$$LP$$RP$$u20$as$u20$T$GT$1{method}E"));
        assert!(name(&[&methods[0], &methods[1]]).contains(" or "));
        assert_eq!(name(&["_ZN1A3getEv", "_ZN1B3getEv?", "_ZN1C3getEv?"]), "A::get or 2 others");
    }
}
