//! Enters names into a profile's tables of modules and functions, each once.

use rustc_hash::FxHashMap;

use super::SourceFunction;
use crate::demangle::Name;
use crate::profile::{CodeKind, Function, FunctionId, Line, Location, Module, ModuleId};
use crate::table::Table;

/// A function, real or inlined, and the line that it had reached.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Frame {
    pub name: Name,
    pub named: bool,
    pub file: String,
    pub line: u32,
}

impl Frame {
    pub fn named(name: Name) -> Self {
        Self { name, named: true, file: String::new(), line: 0 }
    }

    pub fn unnamed(stand_in: impl Into<String>) -> Self {
        Self { named: false, ..Self::named(Name::verbatim(stand_in)) }
    }

    /// `Cache.refresh app.py`, `com.shop.Inventory.reserve` or `rebuildIndex server.js:4`.
    pub fn in_source(SourceFunction { name, file, first_line, kind, .. }: &SourceFunction, line: u32) -> Self {
        let mut parts = file.rsplit('/');
        // Every package has one of these, so they keep their folder.
        let short_file = match (parts.next().unwrap_or_default(), parts.next()) {
            _ if file.starts_with("node:") => file.clone(),
            (own @ ("__init__.py" | "__main__.py" | "index.js"), Some(package)) => format!("{package}/{own}"),
            (own, _) => own.into(),
        };
        let (named, name) = (!name.is_empty(), if name.is_empty() { "[unknown]" } else { name });
        let [short, full] = [&short_file, file].map(|file| match first_line {
            _ if *kind == CodeKind::Java || file.is_empty() => name.into(),
            0 => format!("{name} {file}"),
            _ => format!("{name} {file}:{first_line}"),
        });
        Self { name: Name { short, full }, named, file: file.clone(), line }
    }

    /// `file+0xADDRESS`.
    pub fn unnamed_in(path: &std::path::Path, address: u64) -> Self {
        Self::unnamed(format!("{}+{address:#x}", super::file_name(path)))
    }
}

#[derive(Default)]
pub(super) struct Catalog {
    pub modules: Vec<Module>,
    pub functions: Vec<Function>,
    module_ids: FxHashMap<(String, String, CodeKind), ModuleId>,
    function_ids: FxHashMap<Function, FunctionId>,
    jit_modules: FxHashMap<String, ModuleId>,
}

impl Catalog {
    /// Continues tables that exist already.
    pub fn of(modules: Vec<Module>, functions: Vec<Function>) -> Self {
        let key = |module: &Module| (module.path.clone(), module.build_id.clone(), module.kind);
        Self {
            module_ids: modules.iter().map(key).zip((0..).map(ModuleId)).collect(),
            function_ids: functions.iter().cloned().zip((0..).map(FunctionId)).collect(),
            jit_modules: FxHashMap::default(),
            modules,
            functions,
        }
    }

    /// The modules and functions that these use. They then refer to those.
    pub fn excerpt(&self, locations: &mut [Location]) -> (Vec<Module>, Vec<Function>) {
        let (mut modules, mut functions) = (Table::default(), Table::default());
        for line in locations.iter_mut().flat_map(|location| &mut location.lines) {
            line.function = FunctionId(functions.number(line.function) as u32);
        }
        let functions = functions.values.iter().map(|id| &self.functions[id.0 as usize]);
        let renumbered = |it: &Function| Function { module: ModuleId(modules.number(it.module) as u32), ..it.clone() };
        let functions = functions.map(renumbered).collect();
        (modules.values.iter().map(|id| self.modules[id.0 as usize].clone()).collect(), functions)
    }

    pub fn module(&mut self, path: String, build_id: String, kind: CodeKind) -> ModuleId {
        *self.module_ids.entry((path, build_id, kind)).or_insert_with_key(|(path, build_id, _)| {
            self.modules.push(Module { path: path.clone(), build_id: build_id.clone(), kind, unnamed_hint: None });
            ModuleId(self.modules.len() as u32 - 1)
        })
    }

    /// One for each reason to have no name, so that no runtime gets another's remedy.
    pub fn jit_module(&mut self, why_unnamed: &str) -> ModuleId {
        *self.jit_modules.entry(why_unnamed.into()).or_insert_with(|| {
            self.modules.push(Module {
                path: "[jit]".into(),
                build_id: String::new(),
                kind: CodeKind::Jit,
                unnamed_hint: None,
            });
            ModuleId(self.modules.len() as u32 - 1)
        })
    }

    /// `why_unnamed` is asked only if a frame has no name, and the module does not say why yet.
    pub fn location(
        &mut self,
        module: ModuleId,
        address: u64,
        frames: Vec<Frame>,
        why_unnamed: impl FnOnce() -> String,
    ) -> Location {
        if frames.iter().any(|frame| !frame.named) {
            self.modules[module.0 as usize].unnamed_hint.get_or_insert_with(why_unnamed);
        }
        let lines = frames.into_iter().map(|Frame { name, named, file, line }| {
            let function = Function { name: name.short, full_name: name.full, file, module, named };
            let function = *self.function_ids.entry(function).or_insert_with_key(|function| {
                self.functions.push(function.clone());
                FunctionId(self.functions.len() as u32 - 1)
            });
            Line { function, number: line }
        });
        Location { address, lines: lines.collect() }
    }
}
