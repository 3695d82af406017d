//! Where V8 keeps things: from the `v8dbg_` constants that it exports for debuggers, and by its version where those have gaps.

use object::{Object, ObjectSymbol};
use rustc_hash::FxHashMap;

use crate::elf::{Elf, exported, u32_at};
use crate::process::Binary;

pub const KNOWN_VERSIONS: &str = "Node 18 to 24";
/// V8's major and minor version in each of those.
const VERSIONS: [([u32; 2], u32); 8] = [
    ([10, 1], 18),
    ([10, 2], 18),
    ([10, 8], 19),
    ([11, 3], 20),
    ([11, 8], 21),
    ([12, 4], 22),
    ([12, 9], 23),
    ([13, 6], 24),
];

/// Offsets, unless they are of a kind that says otherwise.
#[derive(Clone, Copy)]
pub struct Layout {
    pub node: u32,
    pub types: Types,
    pub function_shared: u64,
    pub function_context: u64,
    pub shared_name: u64,
    pub shared_script: u64,
    /// An index among the words of a `ScopeInfo`, after its map.
    pub scope_names: u64,
    pub code: CodeLayout,
}

/// What a map says of its objects.
#[derive(Clone, Copy)]
pub struct Types {
    pub shared: u16,
    pub scope: u16,
    pub script: u16,
    pub bytecode: u16,
    pub interpreter_data: u16,
    pub code: u16,
    /// Of the object that holds the instructions. Before Node 20, that is the `Code` itself.
    pub instructions: u16,
}

#[derive(Clone, Copy)]
pub struct CodeLayout {
    /// From the object that holds the instructions to the first of them.
    pub header_bytes: u64,
    pub data: u64,
    pub positions: u64,
    pub flags: u64,
    pub size: u64,
    /// The kind of code that Sparkplug makes. The next is Maglev's, and then come Turbofan's.
    pub baseline: u32,
    /// Indexes in the data of optimised code.
    pub literals: u64,
    pub serial: u64,
    pub shared: u64,
    pub inlinings: u64,
}

/// V8's major and minor version. None if the file has no V8.
pub fn version(binary: &Binary, elf: &Elf) -> Option<[u32; 2]> {
    exported(elf, "v8dbg_SmiTag")?;
    let part =
        |name| exported(elf, &format!("_ZN2v88internal7Version6{name}_E")).map_or(0, |it| value(binary, it.start));
    Some(["major", "minor"].map(part))
}

/// A 0 lies in no part of the file.
fn value(binary: &Binary, address: u64) -> u32 {
    u32_at(binary.bytes_at(address), 0).unwrap_or(0)
}

impl Layout {
    pub fn read(binary: &Binary, elf: &Elf, version: [u32; 2]) -> Option<Self> {
        let (_, node) = VERSIONS.into_iter().find(|(known, _)| *known == version)?;
        // A name ends in a type, which changes from version to version.
        let constants = elf.dynamic_symbols().filter_map(|symbol| {
            let name = symbol.name().ok()?.strip_prefix("v8dbg_")?;
            Some((name.rsplit_once("__").map_or(name, |(name, _)| name), u64::from(value(binary, symbol.address()))))
        });
        let constants: FxHashMap<&str, u64> = constants.collect();
        let get = |names: &str| names.split(' ').find_map(|name| constants.get(name)).copied();
        let type_of = |names| get(names).map(|number| number as u16);
        // Electron, for one, compresses its pointers.
        get("TaggedSize").filter(|bytes| *bytes == 8)?;

        let data = get("class_Code__deoptimization_data").unwrap_or(if node <= 19 { 16 } else { 8 });
        let index = |name, in_18| get(name).or((node <= 19).then_some(in_18));
        let code = CodeLayout {
            header_bytes: get("class_InstructionStream__instruction_start class_Code__instruction_start")?,
            data,
            positions: data + 8,
            flags: get("class_Code__flags").unwrap_or(48),
            size: get("class_Code__instruction_size").unwrap_or(56),
            baseline: get("CodeKindBaseline")? as u32,
            literals: index("DeoptimizationDataLiteralArrayIndex", 2)?,
            serial: index("DeoptimizationDataOptimizationIdIndex", 5)?,
            shared: index(
                "DeoptimizationDataSharedFunctionInfoIndex DeoptimizationDataWrappedSharedFunctionInfoIndex \
                 DeoptimizationDataSharedFunctionInfoWrapperIndex",
                6,
            )?,
            inlinings: index("DeoptimizationDataInliningPositionsIndex", 7)?,
        };
        let types = Types {
            shared: type_of("type_SharedFunctionInfo")?,
            scope: type_of("type_ScopeInfo")?,
            script: type_of("type_Script")?,
            bytecode: type_of("type_BytecodeArray")?,
            interpreter_data: type_of("type_InterpreterData")?,
            code: type_of("type_Code")?,
            instructions: type_of("type_InstructionStream type_Code")?,
        };
        Some(Self {
            node,
            types,
            function_shared: get("class_JSFunction__shared")?,
            function_context: get("class_JSFunction__context")?,
            shared_name: get("class_SharedFunctionInfo__name_or_scope_info")?,
            shared_script: get("class_SharedFunctionInfo__script class_SharedFunctionInfo__script_or_debug_info")?,
            scope_names: get("scopeinfo_idx_first_vars")?,
            code,
        })
    }
}
