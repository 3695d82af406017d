//! The names of one binary's code, from all that describes it: its symbols, its debug files, Go's table, its PLT.

use std::cell::{OnceCell, RefCell};
use std::io::Read;
use std::rc::Rc;
use std::sync::Arc;

use object::read::elf::ElfFile32;
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol, ObjectSymbolTable};
use rustc_hash::FxHashMap;

use super::catalog::Frame;
use super::debug_files::Search;
use super::dwarf::{Claim, Dwarf, Inlining, has_dwarf};
use super::function::Function;
use super::plt::{Callee, Plt};
use super::variables::Variables;
use super::{Options, file_name};
use crate::arch::code;
use crate::demangle::Name;
use crate::elf::{Elf, GoLine, Symbol, SymbolTable};
use crate::process::{Binary, VDSO};
use crate::unwind::UnwindInfo;

const MAX_MINI_DEBUG_INFO: u64 = 256 << 20;

pub(super) struct FileNames {
    binary: Arc<Binary>,
    /// It tells where functions without a symbol begin.
    info: UnwindInfo,
    own_symbols: Arc<SymbolTable>,
    /// The debug file or the MiniDebugInfo, with its symbols.
    more_symbols: Option<(Binary, SymbolTable)>,
    dwarf: Option<RefCell<Dwarf>>,
    plt: Plt,
    variables: OnceCell<Variables>,
    /// By the symbol's start. A hot function has hundreds of sampled addresses.
    functions: RefCell<FxHashMap<u64, Rc<Function>>>,
    trouble: Option<Trouble>,
    /// Why debug information that was found is not used.
    refusal: Option<String>,
}

enum Trouble {
    Overwritten,
    Damaged,
}

impl FileNames {
    pub fn open(binary: &Arc<Binary>, options: &Options) -> Self {
        let mut names = Self {
            binary: binary.clone(),
            info: UnwindInfo::new(binary.clone()),
            own_symbols: Arc::default(),
            more_symbols: None,
            dwarf: None,
            plt: Plt::default(),
            variables: OnceCell::new(),
            functions: RefCell::default(),
            trouble: None,
            refusal: None,
        };
        match binary.elf() {
            _ if !binary.is_unchanged() => names.trouble = Some(Trouble::Overwritten),
            // Of a 32-bit file only the symbols are read.
            None => match ElfFile32::<LittleEndian>::parse(binary.bytes()) {
                Ok(elf) => names.own_symbols = SymbolTable::parse(&elf).into(),
                Err(_) => names.trouble = Some(Trouble::Damaged),
            },
            Some(elf) => names.load(binary, &elf, options),
        }
        names
    }

    fn load(&mut self, binary: &Binary, elf: &Elf, options: &Options) {
        self.own_symbols = binary.parsed_symbols().unwrap_or_else(|| SymbolTable::parse(elf).into());
        self.plt = Plt::parse(elf);
        let mut search = Search::new(binary, options);
        let debug_file = if has_dwarf(elf) { None } else { search.debug_file(elf) };
        let holder = debug_file.as_ref().unwrap_or(binary);
        if has_moved_without_its_dwarf(elf) && holder.elf().as_ref().is_some_and(has_dwarf) {
            search.refuse(
                holder.path(),
                "has DWARF from before BOLT moved its code: run BOLT with --update-debug-sections",
            );
        } else {
            self.dwarf = Dwarf::open(holder, &mut search).map(RefCell::new);
        }
        self.refusal = search.refusal;
        let with_symbols = |file: Binary| {
            let symbols = SymbolTable::parse(&file.elf()?);
            symbols.is_full.then_some((file, symbols))
        };
        self.more_symbols = debug_file.and_then(with_symbols).or_else(|| with_symbols(mini_debug_info(elf)?));
    }

    /// The real function, then those inlined into it; or in data, the variable. Never empty.
    pub fn frames(&self, address: u64) -> Vec<Frame> {
        let unnamed = |start| vec![Frame::unnamed_in(self.binary.path(), start)];
        if matches!(self.trouble, Some(Trouble::Overwritten)) {
            return unnamed(address);
        }
        if self.binary.segments().is_data(address) && !self.binary.segments().is_code(address) {
            return self.variables().name_at(address).map_or_else(|| unnamed(address), |name| vec![Frame::named(name)]);
        }
        if let Some(stub) = self.plt.stub(address) {
            return self.stub_name(&stub).map_or_else(|| unnamed(stub.start), |name| vec![Frame::named(name)]);
        }
        let (go_frames, function) = (self.go_frames(address), self.function(address));
        let go_frame = go_frames.first().cloned();
        let is_true = |claim: Claim| match (&go_frame, &function) {
            (Some(frame), _) => frame.name.full == claim.symbol || function.as_ref().is_some_and(|it| it.is(&claim)),
            (None, Some(function)) => function.is(&claim),
            (None, None) => claim.addresses.is_some_and(|it| it.start != 0 && self.binary.segments().is_code(it.start)),
        };
        let mut dwarf =
            self.dwarf.as_ref().filter(|_| !function.as_ref().is_some_and(|it| it.is_merged)).map(RefCell::borrow_mut);
        let mut frames = match dwarf.as_mut().and_then(|dwarf| dwarf.inlining(address, is_true)) {
            Some(Inlining { frames, names_real_function: true }) => return frames,
            inlining => inlining.map(|inlining| inlining.frames).unwrap_or_default(),
        };
        if go_frame.is_some() && frames.is_empty() {
            return go_frames;
        } else if go_frame.is_some() {
            frames.iter_mut().for_each(|frame| frame.name.short.clone_from(&frame.name.full));
        }
        let real = go_frame
            .or_else(|| function.map(|it| it.name.clone()).or_else(|| self.vdso_name(address)).map(Frame::named));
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
            None if let Some(refusal) = self.refusal.as_ref().filter(|_| !self.has_all_symbols()) => refusal.clone(),
            None if file == VDSO => "the vDSO names only its entry points: install the kernel's debug symbols".into(),
            None if self.has_all_symbols() => format!("some code in {file} has no symbol"),
            None => format!("{file} is stripped: install its debug symbols"),
        }
    }

    /// A sentence on debug information that was refused.
    pub fn note(&self) -> Option<String> {
        Some(format!("Some debug information is not used: {}.", self.refusal.as_ref()?))
    }

    fn variables(&self) -> &Variables {
        self.variables.get_or_init(|| {
            let files = self.more_symbols.iter().map(|(file, _)| file).chain([&*self.binary]);
            Variables::parse(files.filter_map(Binary::elf), |address| self.binary.segments().is_data(address))
        })
    }

    fn has_all_symbols(&self) -> bool {
        self.own_symbols.is_full || self.more_symbols.is_some()
    }

    /// As `frames`, by Go's own table.
    fn go_frames(&self, address: u64) -> Vec<Frame> {
        let function = self.binary.go_function(address).filter(|function| !function.name().is_empty());
        let frame = |GoLine { function, file, line }| {
            let name = Name::verbatim(String::from_utf8_lossy(function));
            Frame { file: String::from_utf8_lossy(file).into_owned(), line, ..Frame::named(name) }
        };
        function.map(|function| function.lines(address)).unwrap_or_default().into_iter().map(frame).collect()
    }

    fn function(&self, address: u64) -> Option<Rc<Function>> {
        let more = self.more_symbols.as_ref().map(|(file, symbols)| (file, symbols));
        let tables = || more.into_iter().chain([(&*self.binary, &*self.own_symbols)]);
        let found = tables().filter_map(|(file, symbols)| symbols.find(file.bytes(), address));
        let symbol = found.max_by_key(|symbol| (symbol.sized, symbol.addresses.start))?;
        let (start, text) = (symbol.addresses.start, |name| String::from_utf8_lossy(name).into_owned());
        let describe = || {
            let aliases = tables().flat_map(|(file, symbols)| symbols.aliases(file.bytes(), start));
            let aliases = aliases.map(|(name, is_weak)| (text(name), is_weak)).collect();
            Rc::new(Function::new(&text(symbol.name), symbol.addresses.clone(), aliases))
        };
        let known = || self.functions.borrow_mut().entry(start).or_insert_with(describe).clone();
        (symbol.sized || self.reaches(&symbol, address)).then(known)
    }

    fn symbol_name(&self, address: u64) -> Option<Name> {
        self.function(address).map(|function| function.name.clone())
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

/// BOLT notes its own command line in the file.
fn has_moved_without_its_dwarf(elf: &Elf) -> bool {
    let note = elf.section_by_name(".note.bolt_info").and_then(|section| section.data().ok());
    note.is_some_and(|note| memchr::memmem::find(note, b"-update-debug-sections").is_none())
}

/// The symbols that Fedora and Red Hat leave in a stripped file: a small ELF file, compressed with xz.
fn mini_debug_info(elf: &Elf) -> Option<Binary> {
    let compressed = elf.section_by_name(".gnu_debugdata")?.data().ok()?;
    let mut bytes = Vec::new();
    lzma_rust2::XzReader::new(compressed, false).take(MAX_MINI_DEBUG_INFO).read_to_end(&mut bytes).ok()?;
    Binary::from_bytes(".gnu_debugdata", &bytes).ok()
}
