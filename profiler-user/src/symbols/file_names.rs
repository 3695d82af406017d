//! The names of one binary's code, from all that describes it: its symbols, its debug files, Go's table, its PLT.

use std::cell::RefCell;
use std::io::Read;
use std::path::PathBuf;
use std::sync::Arc;

use object::read::elf::ElfFile32;
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol, ObjectSymbolTable};
use rustc_hash::FxHashMap;

use super::catalog::Frame;
use super::debug_files::Search;
use super::demangle::Name;
use super::dwarf::{Dwarf, has_dwarf};
use super::plt::{Callee, Plt};
use super::{Options, file_name};
use crate::arch::code;
use crate::elf::{Elf, Symbol, SymbolTable};
use crate::process::Binary;
use crate::unwind::UnwindInfo;

const VDSO: &str = "[vdso]";
const MAX_MINI_DEBUG_INFO: u64 = 256 << 20;

pub(super) struct FileNames {
    binary: Arc<Binary>,
    /// It tells where functions without a symbol begin.
    info: UnwindInfo,
    own_symbols: SymbolTable,
    /// The debug file or the MiniDebugInfo, with its symbols.
    more_symbols: Option<(Binary, SymbolTable)>,
    dwarf: Option<Dwarf>,
    plt: Plt,
    /// By the symbol's start. A hot function has hundreds of sampled addresses.
    demangled: RefCell<FxHashMap<u64, Name>>,
    trouble: Option<Trouble>,
}

enum Trouble {
    Overwritten,
    Damaged,
    StaleDebugFile(PathBuf),
}

impl FileNames {
    pub fn open(binary: &Arc<Binary>, options: &Options) -> Self {
        let mut names = Self {
            binary: binary.clone(),
            info: UnwindInfo::new(binary.clone()),
            own_symbols: SymbolTable::default(),
            more_symbols: None,
            dwarf: None,
            plt: Plt::default(),
            demangled: RefCell::default(),
            trouble: None,
        };
        match binary.elf() {
            _ if !binary.is_unchanged() => names.trouble = Some(Trouble::Overwritten),
            // Of a 32-bit file only the symbols are read.
            None => match ElfFile32::<LittleEndian>::parse(binary.bytes()) {
                Ok(elf) => names.own_symbols = SymbolTable::parse(&elf),
                Err(_) => names.trouble = Some(Trouble::Damaged),
            },
            Some(elf) => names.load(binary, &elf, options),
        }
        names
    }

    fn load(&mut self, binary: &Binary, elf: &Elf, options: &Options) {
        self.own_symbols = SymbolTable::parse(elf);
        self.plt = Plt::parse(elf);
        let mut search = Search::new(binary, options);
        let debug_file = if has_dwarf(elf) { None } else { search.debug_file(elf) };
        if debug_file.is_none() {
            self.trouble = search.stale.take().map(Trouble::StaleDebugFile);
        }
        self.dwarf = Dwarf::open(debug_file.as_ref().unwrap_or(binary), &mut search);
        let with_symbols = |file: Binary| {
            let symbols = SymbolTable::parse(&file.elf()?);
            symbols.is_full.then_some((file, symbols))
        };
        self.more_symbols = debug_file.and_then(with_symbols).or_else(|| with_symbols(mini_debug_info(elf)?));
    }

    /// The real function, then those inlined into it. Never empty.
    pub fn frames(&self, address: u64) -> Vec<Frame> {
        let unnamed = |start| vec![Frame::unnamed_in(self.binary.path(), start)];
        if matches!(self.trouble, Some(Trouble::Overwritten)) {
            return unnamed(address);
        }
        if let Some(stub) = self.plt.stub(address) {
            return self.stub_name(&stub).map_or_else(|| unnamed(stub.start), |name| vec![Frame::named(name)]);
        }
        let mut frames = self.dwarf.as_ref().and_then(|dwarf| dwarf.frames(address)).unwrap_or_default();
        let real = self
            .go_frame(address)
            .or_else(|| self.symbol_name(address).or_else(|| self.vdso_name(address)).map(Frame::named));
        // glibc's `write` is `__libc_write` in DWARF, with a part of itself inlined into it.
        if let ([outer, inner, ..], Some(real)) = (&frames[..], &real)
            && outer.name == inner.name
            && outer.name.short != real.name.short
        {
            frames.remove(0);
        }
        match (frames.first_mut(), real) {
            (Some(first), Some(real)) => (first.name, first.named) = (real.name, true),
            (None, Some(real)) => frames.push(real),
            (Some(first), None) if first.named => {}
            (_, None) => return unnamed(self.info.function_start(address).unwrap_or(address)),
        }
        frames
    }

    /// The cause and the remedy.
    pub fn why_unnamed(&self) -> String {
        let file = file_name(self.binary.path());
        match &self.trouble {
            Some(Trouble::Overwritten) => format!("{file} was overwritten during the recording: record again"),
            Some(Trouble::Damaged) => format!("{file} is damaged"),
            Some(Trouble::StaleDebugFile(path)) => {
                format!("{} is for another build of {file}: install the matching debug symbols", path.display())
            }
            None if file == VDSO => "the vDSO names only its entry points: install the kernel's debug symbols".into(),
            None if self.has_all_symbols() => format!("some code in {file} has no symbol"),
            None => format!("{file} is stripped: install its debug symbols"),
        }
    }

    fn has_all_symbols(&self) -> bool {
        self.own_symbols.is_full || self.more_symbols.is_some()
    }

    fn go_frame(&self, address: u64) -> Option<Frame> {
        let function = self.binary.go_function(address).filter(|function| !function.name().is_empty())?;
        let (file, line) = function.line(address).unwrap_or_default();
        let name = Name::verbatim(String::from_utf8_lossy(function.name()));
        Some(Frame { file: String::from_utf8_lossy(file).into_owned(), line, ..Frame::named(name) })
    }

    fn symbol_name(&self, address: u64) -> Option<Name> {
        let more = self.more_symbols.as_ref().and_then(|(file, symbols)| symbols.find(file.bytes(), address));
        let own = self.own_symbols.find(self.binary.bytes(), address);
        let symbol = more.into_iter().chain(own).max_by_key(|symbol| (symbol.sized, symbol.addresses.start))?;
        let demangle = || Name::of_symbol(&String::from_utf8_lossy(symbol.name));
        let name = || self.demangled.borrow_mut().entry(symbol.addresses.start).or_insert_with(demangle).clone();
        (symbol.sized || self.reaches(&symbol, address)).then(name)
    }

    /// Many kernels export a function of the vDSO as a lone jump to its body, which has no symbol.
    fn vdso_name(&self, address: u64) -> Option<Name> {
        let elf = Some(&self.binary).filter(|binary| binary.path() == VDSO)?.elf()?;
        let body = self.info.function_start(address)?;
        let mut exports = elf.dynamic_symbols().map(|symbol| symbol.address());
        let export = exports.find(|&start| code::lone_jump(self.binary.bytes_at(start), start) == Some(body))?;
        self.symbol_name(export)
    }

    /// Whether `address` is known to belong to a symbol that states no size, and not to a neighbour without one.
    fn reaches(&self, symbol: &Symbol, address: u64) -> bool {
        let start = symbol.addresses.start;
        match self.info.described_before(address) {
            // The unwind information of a signal trampoline begins one byte early.
            Some(function) if function.contains(&address) => matches!(start.checked_sub(function.start), Some(0 | 1)),
            Some(function) if function.end > start => false,
            _ => self.has_all_symbols() || address == start,
        }
    }

    fn stub_name(&self, stub: &std::ops::Range<u64>) -> Option<Name> {
        let callee = match self.plt.callee(&self.binary, stub)? {
            Callee::Resolver(address) => self.symbol_name(address)?,
            Callee::Import(index) => {
                let elf = self.binary.elf()?;
                Name::of_symbol(elf.dynamic_symbol_table()?.symbol_by_index(index).ok()?.name().ok()?)
            }
        };
        Some(Name { short: callee.short + "@plt", full: callee.full + "@plt" })
    }
}

/// The symbols that Fedora and Red Hat leave in a stripped file: a small ELF file, compressed with xz.
fn mini_debug_info(elf: &Elf) -> Option<Binary> {
    let compressed = elf.section_by_name(".gnu_debugdata")?.data().ok()?;
    let mut bytes = Vec::new();
    lzma_rust2::XzReader::new(compressed, false).take(MAX_MINI_DEBUG_INFO).read_to_end(&mut bytes).ok()?;
    Binary::from_bytes(".gnu_debugdata", &bytes).ok()
}
