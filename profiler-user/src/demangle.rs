//! Readable names: whole for hovering and pprof, short for pictures and tables.

use std::fmt::{self, Write};

use cpp_demangle::DemangleOptions;

use crate::elf::MAX_NAME;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Name {
    pub short: String,
    pub full: String,
}

impl Name {
    pub fn verbatim(name: impl Into<String>) -> Self {
        let full = name.into();
        Self { short: full.clone(), full }
    }

    pub fn of_symbol(symbol: &str) -> Self {
        let base = without_clone_suffix(symbol);
        match rust(base).or_else(|| cpp(base)) {
            Some((short, full)) => Self { full: full + &symbol[base.len()..], ..Self::with_generics(&short) },
            None if base.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.$".contains(&byte)) => {
                Self { short: base.into(), full: symbol.into() }
            }
            // It is no name of C, C++ or Rust, so no part of it is known to be needless.
            None => Self::verbatim(symbol),
        }
    }

    /// A name of C++ or Rust that is not mangled.
    pub fn with_generics(name: &str) -> Self {
        let short = Some(without_generics(name)).filter(|short| !short.is_empty());
        Self { short: short.unwrap_or_else(|| name.into()), full: name.into() }
    }

    /// It stays as it is unless it is mangled, or the tool took a name of Rust for one of C++ and only split its path.
    pub fn from_another_tool(name: &str) -> Self {
        let hash = name.rsplit_once("::h").map_or("", |(_, hash)| hash);
        let symbol = match hash.len() == 16 && hash.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            true => format!("_ZN{}E", name.split("::").map(|part| format!("{}{part}", part.len())).collect::<String>()),
            false => name.into(),
        };
        let base = without_clone_suffix(&symbol);
        if symbol.len() <= MAX_NAME && rust(base).or_else(|| cpp(base)).is_some() {
            Self::of_symbol(&symbol)
        } else {
            Self::verbatim(name)
        }
    }

    /// An entry of a perf map.
    pub fn of_jit_entry(entry: &str) -> Self {
        Self { short: crate::runtimes::short_name(entry).unwrap_or_else(|| entry.into()), full: entry.into() }
    }
}

/// Compilers split and specialise functions, and mark the pieces: `parse.constprop.0.cold` is still `parse`.
pub fn without_clone_suffix(symbol: &str) -> &str {
    const MARKS: [&str; 10] =
        ["cold", "warm", "org", "part", "isra", "constprop", "lto_priv", "llvm", "localalias", "__uniq"];
    let mut base = symbol;
    let mut rest = symbol;
    while let Some((head, tail)) = rest.rsplit_once('.').filter(|(head, _)| !head.is_empty()) {
        if MARKS.contains(&tail) {
            base = head;
        } else if !tail.bytes().all(|byte| byte.is_ascii_digit()) {
            break;
        }
        rest = head;
    }
    base
}

fn rust(symbol: &str) -> Option<(String, String)> {
    let demangled = rustc_demangle::try_demangle(symbol).ok().filter(|_| symbol.starts_with('_'))?;
    let mut name = Bounded::default();
    write!(name, "{demangled:#}").ok()?;
    Some((name.0.clone(), name.0))
}

fn cpp(symbol: &str) -> Option<(String, String)> {
    let parsed = cpp_demangle::Symbol::new(symbol.starts_with("_Z").then_some(symbol)?).ok()?;
    let print = |options| {
        let mut name = Bounded::default();
        parsed.structured_demangle(&mut name, &options).ok().map(|()| with_literal_operator_in_order(name.0))
    };
    let short = print(DemangleOptions::new().no_params().no_return_type())?;
    Some((short.clone(), print(DemangleOptions::new()).unwrap_or(short)))
}

/// cpp_demangle prints `operator"" _km` as `operator_km::operator ""`.
fn with_literal_operator_in_order(name: String) -> String {
    let parts =
        name.split_once("::operator \"\"").and_then(|(before, after)| Some((before.rsplit_once("operator")?, after)));
    parts.map(|((scope, suffix), after)| format!("{scope}operator\"\" {suffix}{after}")).unwrap_or(name)
}

/// A mangled name can refer back to its own parts, and so double in length with every few bytes.
#[derive(Default)]
struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        if self.0.len() > 4 * MAX_NAME { Err(fmt::Error) } else { Ok(()) }
    }
}

/// Drops template and generic arguments, but keeps `operator<` and Rust's `<Type as Trait>`.
fn without_generics(name: &str) -> String {
    const OPERATORS: [&str; 11] = ["<=>", "<<=", ">>=", "->*", "<<", ">>", "<=", ">=", "->", "<", ">"];
    let mut short = String::with_capacity(name.len());
    let mut depth = 0;
    let mut rest = name;
    while let Some(next) = rest.chars().next() {
        let is_operator = name[..name.len() - rest.len()].ends_with("operator");
        let operator = OPERATORS.iter().find(|it| (is_operator || **it == "->") && rest.starts_with(**it));
        let token = &rest[..operator.map_or(next.len_utf8(), |operator| operator.len())];
        rest = &rest[token.len()..];
        match next {
            '<' if operator.is_none() && (depth > 0 || takes_arguments(&short, rest)) => {
                if depth == 0 {
                    short.truncate(short.trim_end_matches([':', ' ']).len());
                }
                depth += 1;
            }
            '>' if operator.is_none() && depth > 0 => depth -= 1,
            _ if depth == 0 => short.push_str(token),
            _ => {}
        }
    }
    if depth == 0 { short } else { name.into() }
}

/// Whether a `<` between these two opens a list of arguments.
fn takes_arguments(before: &str, after: &str) -> bool {
    let last_word = before.trim_end().rsplit([':', ' ']).next().unwrap_or_default();
    before.ends_with(|last: char| last.is_alphanumeric() || matches!(last, '_' | ']' | '}'))
        || last_word.starts_with("operator")
        || before.ends_with("::") && !after.starts_with("impl ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn symbols_are_short_and_whole() {
        let cases = [
            ("main", "main", "main"),
            ("parse.constprop.0.cold", "parse", "parse.constprop.0.cold"),
            ("worker._omp_fn.0", "worker._omp_fn.0", "worker._omp_fn.0"),
            ("_ZN4node5StartEiPPc", "node::Start", "node::Start(int, char**)"),
            ("_ZN3BoxIiE3getEv.isra.0", "Box::get", "Box<int>::get().isra.0"),
            ("_Z3maxIiET_S0_S0_", "max", "int max<int>(int, int)"),
            ("_ZN3BoxIiElsEi", "Box::operator<<", "Box<int>::operator<<(int)"),
            ("_ZN3BoxIiEptEv", "Box::operator->", "Box<int>::operator->()"),
            ("_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write", "core::fmt::write"),
            ("_RINvCs1234_4demo4sortmEB2_", "demo::sort", "demo::sort::<u32>"),
            ("_ZN5unitsli3_kmEe", "units::operator\"\" _km", "units::operator\"\" _km(long double)"),
            ("py::<module>:/srv/a.part", "py::<module>:/srv/a.part", "py::<module>:/srv/a.part"),
            ("List<T>.Add", "List<T>.Add", "List<T>.Add"),
            ("_Znot a name", "_Znot a name", "_Znot a name"),
        ];
        for (symbol, short, full) in cases {
            assert_eq!(Name::of_symbol(symbol), Name { short: short.into(), full: full.into() });
        }
    }

    #[test]
    fn only_arguments_are_dropped() {
        let cases = [
            ("<alloc::vec::Vec<T> as core::ops::Drop>::drop", "<alloc::vec::Vec as core::ops::Drop>::drop"),
            ("core::slice::<impl [T]>::sort", "core::slice::<impl [T]>::sort"),
            ("call<fn() -> u8>::run", "call::run"),
            ("std::operator< <char>", "std::operator<"),
            ("Less::operator()<int>", "Less::operator()"),
            ("broken<int", "broken<int"),
        ];
        for (name, short) in cases {
            assert_eq!(without_generics(name), short);
        }
    }

    #[test]
    fn jit_entries_lose_tier_and_signature() {
        let cases = [
            ("JS:*hot /app/a.js:1:13", "hot /app/a.js:1:13"),
            ("JS:*'hot /app/a.js:1:13", "hot /app/a.js:1:13"),
            ("JS:~ /app/a.js:1:1", "(anonymous) /app/a.js:1:1"),
            ("long Spin.leaf(int, java.lang.String)", "Spin.leaf"),
            ("class [a]L`1<!0> [app] Shop.Cart`1[System.Int32]::Sum(int32)[OptimizedTier1]", "Shop.Cart.Sum"),
            ("StubRoutines (1)", "StubRoutines (1)"),
            ("py::leaf:/app/a.py", "py::leaf:/app/a.py"),
        ];
        for (entry, short) in cases {
            assert_eq!(Name::of_jit_entry(entry), Name { short: short.into(), full: entry.into() });
        }
    }

    proptest::proptest! {
        #![proptest_config(proptest::test_runner::Config {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..Default::default()
        })]

        #[test]
        fn every_symbol_keeps_a_name(symbol in "(_Z|_ZN|_R|operator|JS:)?[<>:. ()éA-Z_0-9-]{1,40}") {
            proptest::prop_assert!(!Name::of_symbol(&symbol).short.is_empty());
            proptest::prop_assert!(!Name::of_jit_entry(&symbol).short.is_empty());
        }
    }
}
