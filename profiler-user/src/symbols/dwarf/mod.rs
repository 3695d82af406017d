//! From an address to its function, those inlined into it, and their lines. The rest of bprof has this one way in.
//!
//! blazesym reads the DWARF. addr2line steps in for two things that blazesym cannot do: following references into the
//! file that `dwz` makes of what several debug files share, and giving the entry of a function whose name says too little.

mod contain;
mod entries;
mod qualify;
mod removed;
mod resolver;
mod staged;

use std::ops::Range;
use std::rc::Rc;

use object::{Object, ObjectSection};

use self::contain::contained;
use self::entries::Entries;
use self::resolver::Resolver;
use self::staged::Staged;
use super::catalog::Frame;
use super::debug_files::{Search, supplement_link};
use crate::demangle::Name;
use crate::elf::{Elf, MAX_NAME};
use crate::process::Binary;

/// All that it takes to find functions and lines. The locations of variables, often the largest part, are not here.
const SECTIONS: [&str; 10] = [
    ".debug_abbrev",
    ".debug_addr",
    ".debug_aranges",
    ".debug_info",
    ".debug_line",
    ".debug_line_str",
    ".debug_ranges",
    ".debug_rnglists",
    ".debug_str",
    ".debug_str_offsets",
];

pub(super) struct Dwarf {
    files: Rc<Files>,
    /// Each is opened when it is first needed. The inner None is a failure.
    resolver: Option<Option<Resolver>>,
    entries: Option<Option<Entries>>,
    /// The address of the first code, while the entries of functions that the linker removed may still lie over it.
    overlaid_from: Option<u64>,
}

struct Files {
    main: Staged,
    supplement: Option<Staged>,
    package: Option<Staged>,
}

/// A function and those inlined into it, outermost first.
struct Chain {
    scopes: Vec<Scope>,
    /// None for a function in several parts.
    addresses: Option<Range<u64>>,
    language: Language,
}

#[derive(Clone, Copy, PartialEq)]
enum Language {
    Cpp,
    Rust,
    Other,
}

/// A function as DWARF states it.
struct Scope {
    /// Mangled, or bare, or empty.
    symbol: String,
    /// With the scopes that it was declared in, where `symbol` does not tell it from other functions.
    qualified: Option<String>,
    file: Option<String>,
    line: Option<u32>,
}

/// What DWARF takes for the real function at an address.
pub(super) struct Claim<'a> {
    pub symbol: &'a str,
    pub addresses: Option<Range<u64>>,
}

/// The real function, then those inlined into it that have a name.
pub(super) struct Inlining {
    pub frames: Vec<Frame>,
    /// The real function is a lambda or a closure, and its name here is the one that it has where it is inlined.
    pub names_real_function: bool,
}

impl Dwarf {
    /// `holder` is the binary itself, or its debug file.
    pub fn open(holder: &Binary, search: &mut Search) -> Option<Self> {
        contained(|| {
            // The files are looked for first, so that a stall in reading the holder is laid to the holder.
            let (supplement, package) = match supplement_link(&holder.elf().filter(has_dwarf)?) {
                Some(_) => (Some(search.supplement(holder)?), None),
                None => (None, search.package()),
            };
            let mut stage = |file: &Binary, staged: std::io::Result<Staged>| {
                staged.inspect_err(|error| search.refuse(file.path(), &format!("cannot be read ({error})"))).ok()
            };
            let supplement = match supplement {
                Some(file) => Some(stage(&file, Staged::of(&file))?),
                None => None,
            };
            let package = package.and_then(|file| stage(&file, Staged::of_package(&file)));
            let main = stage(holder, Staged::of(holder))?;
            let first_code = removed::first_code(&holder.elf()?);
            let overlaid_from = removed::hide_lines(&main, first_code).ok()?.then_some(first_code);
            Some(Self {
                files: Rc::new(Files { main, supplement, package }),
                resolver: None,
                entries: None,
                overlaid_from,
            })
        })
    }

    /// None unless `is_true` of the function that DWARF has at the address: a linker leaves the DWARF of what it
    /// removes, merges or moves where it was.
    pub fn inlining(&mut self, address: u64, is_true: impl Fn(Claim) -> bool) -> Option<Inlining> {
        let holds = |chain: &Chain| {
            let real = chain.scopes.first();
            real.is_some_and(|real| is_true(Claim { symbol: &real.symbol, addresses: chain.addresses.clone() }))
        };
        let Chain { scopes, language, .. } = contained(|| {
            let chain = self.chain(address)?;
            if holds(&chain) {
                return Some(chain);
            }
            // This reads every entry, so it waits until a sample lies under a removed function, which is rare.
            let overlaid_from = self.overlaid_from.take()?;
            (self.resolver, self.entries) = (None, None);
            removed::hide_functions(&self.files.main, overlaid_from).ok()?;
            self.chain(address).filter(holds)
        })?;
        let names_real_function = scopes[0].qualified.as_ref().is_some_and(|name| name.contains('{'));
        let scopes = scopes.into_iter().enumerate().filter(|(depth, scope)| *depth == 0 || !scope.symbol.is_empty());
        Some(Inlining { frames: scopes.map(|(_, scope)| scope.into_frame(language)).collect(), names_real_function })
    }

    fn chain(&mut self, address: u64) -> Option<Chain> {
        let files = &self.files;
        let mut by_entries =
            || self.entries.get_or_insert_with(|| Entries::open(files.clone())).as_ref()?.chain(address);
        if files.supplement.is_some() {
            return by_entries();
        }
        let chain = self.resolver.get_or_insert_with(|| Resolver::open(files).ok()).as_ref()?.chain(address)?;
        // Of a unit in a package, blazesym does not know the language.
        let languages = if files.package.is_some() { &[Language::Cpp, Language::Rust] } else { &[chain.language][..] };
        let mut scopes = chain.scopes.iter().enumerate();
        // The symbol table has a better name for the real function, unless that is a lambda.
        let needs_entries = scopes.any(|(depth, Scope { symbol, .. })| {
            let is_used = |language| depth > 0 || language == Language::Rust || symbol.starts_with("operator");
            languages.iter().any(|language| qualify::is_needed(symbol, *language) && is_used(*language))
        });
        needs_entries.then(by_entries).flatten().or(Some(chain))
    }
}

impl Scope {
    fn into_frame(self, language: Language) -> Frame {
        // glibc's name for its own calls of a public function.
        let symbol = self.symbol.strip_prefix("__GI_").unwrap_or(&self.symbol);
        let symbol = &symbol[..symbol.floor_char_boundary(MAX_NAME)];
        let name = match (self.qualified, language) {
            (Some(qualified), _) => Name::with_generics(&qualified),
            (None, Language::Cpp | Language::Rust) if !symbol.starts_with("_Z") && !symbol.starts_with("_R") => {
                Name::with_generics(symbol)
            }
            (None, _) => Name::of_symbol(symbol),
        };
        Frame { name, named: !symbol.is_empty(), file: self.file.unwrap_or_default(), line: self.line.unwrap_or(0) }
    }
}

pub(super) fn has_dwarf(elf: &Elf) -> bool {
    elf.section_by_name(".debug_info").and_then(|section| section.file_range()).is_some_and(|(_, size)| size > 0)
}
