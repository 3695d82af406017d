//! Places in code, and their names.

use super::table_id;

table_id!(ModuleId, Module, modules);
table_id!(FunctionId, Function, functions);
table_id!(LocationId, Location, locations);

/// A program, a library, the kernel, one of its modules, or a process's JIT code.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Module {
    /// As the target saw it; or `[kernel]`, `[ext4]`, `[vdso]`, `[jit]`, `[unknown]`.
    pub path: String,
    /// In hexadecimal; empty if there is none.
    pub build_id: String,
    pub kind: CodeKind,
    /// Why some of its functions have no name, and the remedy: "postgres is stripped: install its debug symbols".
    pub unnamed_hint: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CodeKind {
    Native,
    Kernel,
    Jit,
    /// These are the functions that the runtime at the module's path runs, in whichever tier.
    Python,
    Java,
    JavaScript,
}

impl CodeKind {
    /// Whether its functions are known by their lines, and not by addresses.
    pub fn is_language(self) -> bool {
        matches!(self, Self::Python | Self::Java | Self::JavaScript)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Function {
    /// Short, for pictures and tables: without parameters or template arguments. `file+0xSTART` if not `named`.
    pub name: String,
    /// The whole demangled name.
    pub full_name: String,
    /// The source file of the lines that refer to this entry; empty if unknown.
    pub file: String,
    pub module: ModuleId,
    pub named: bool,
}

/// One machine frame, or one of an interpreter.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Location {
    /// An address inside the instruction, as the module's ELF file numbers it. 0 for all but native code,
    /// unless it is `HIDES_INLINED`.
    pub address: u64,
    /// Never empty. The real function comes first, then those inlined into it, outermost first.
    pub lines: Vec<Line>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Line {
    pub function: FunctionId,
    /// 0 if unknown.
    pub number: u32,
}

impl Location {
    /// The address of a frame in compiled Java or JavaScript where the runtime does not say what is inlined.
    pub const HIDES_INLINED: u64 = 1;
}

impl Function {
    /// The name of the frame that stands for frames that are missing in the middle of a stack.
    pub const GAP: &str = "[incomplete]";

    /// By either of its names. A language's function may also go without its class, and with any end of its path or none.
    pub fn is_called(&self, name: &str, kind: CodeKind) -> bool {
        let ends_in = |whole: &str, end: &str, separator| {
            whole.strip_suffix(end).is_some_and(|rest| rest.is_empty() || rest.ends_with(separator))
        };
        let (function, file) = name.split_once(' ').unwrap_or((name, &self.file));
        // JavaScript's names end in the function's first line.
        let line = self.name.rfind(':').map(|colon| &self.name[colon..]).filter(|_| kind == CodeKind::JavaScript);
        let file = line.and_then(|line| file.strip_suffix(line)).unwrap_or(file);
        let qualified = self.name.split(' ').next().filter(|_| kind.is_language());
        self.name == name
            || self.full_name == name
            || qualified.is_some_and(|qualified| ends_in(qualified, function, '.') && ends_in(&self.file, file, '/'))
    }

    pub fn is_gap(&self) -> bool {
        self.name == Self::GAP
    }
}

impl Module {
    pub fn file_name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }
}
