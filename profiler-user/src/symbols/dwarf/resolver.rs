//! DWARF through blazesym.

use std::io;
use std::os::unix::fs::symlink;

use blazesym::helper::ElfResolver;
use blazesym::symbolize::{CodeInfo, FindSymOpts, SrcLang, Symbolize};

use super::{Chain, Files, Language, Scope};

pub(super) struct Resolver(ElfResolver);

impl Resolver {
    pub fn open(files: &Files) -> io::Result<Self> {
        let open = |path| ElfResolver::open(path).map(Self).map_err(io::Error::other);
        let Some(package) = &files.package else { return open(files.main.path()) };

        // blazesym looks for the package only beside the file, under its name.
        let folder = tempfile::tempdir()?;
        symlink(files.main.path(), folder.path().join("main"))?;
        symlink(package.path(), folder.path().join("main.dwp"))?;
        open(folder.path().join("main")).or_else(|_| open(files.main.path()))
    }

    pub fn chain(&self, address: u64) -> Option<Chain> {
        let symbol = self.0.find_sym(address, &FindSymOpts::CodeInfoAndInlined).ok()?.ok()?;
        let scope = |name: &str, source: Option<&CodeInfo>| Scope {
            symbol: name.into(),
            qualified: None,
            file: source.map(|source| source.to_path().to_string_lossy().into_owned()),
            line: source.and_then(|source| source.line),
        };
        let inlined = symbol.inlined.iter().map(|inlined| scope(&inlined.name, inlined.code_info.as_ref()));
        Some(Chain {
            scopes: [scope(symbol.name, symbol.code_info.as_deref())].into_iter().chain(inlined).collect(),
            addresses: symbol.size.map(|size| symbol.addr..symbol.addr.saturating_add(size as u64)),
            language: match symbol.lang {
                SrcLang::Cpp => Language::Cpp,
                SrcLang::Rust => Language::Rust,
                _ => Language::Other,
            },
        })
    }
}
