//! Leaves a runtime's own functions out of the stacks that have the program's frames. They would outnumber those,
//! and take the weight that belongs to them.

use rustc_hash::FxHashMap;

use super::plumbing::starts_as;
use crate::profile::{CodeKind, Function, Location, LocationId, Profile, StackId, Trace};

/// Only a program that is CPython and nothing else has these.
const OWN_MAIN: [&str; 2] = ["Py_BytesMain", "Py_RunMain"];
/// How the built-in functions that a program calls begin, by their modules; the garbage collector; the entry.
const BUILT_IN: &str = "builtin_ os_ time_ sock_ select_ signal_ math_ zlib_ array_ list_sort sre_ _sre_ _io_ _ssl_ \
    _queue_ _pickle_ _hashlib_ marshal_ gc_collect _start";
/// Those that only run more Python.
const NOT_BUILT_IN: [&str; 4] = ["builtin_exec", "builtin___import__", "builtin___build_class__", "builtin_next"];

/// What only leads from one method to the next.
const JVMS_GLUE: &str = "call_stub JavaCalls:: I2C/C2I vtable MethodHandles";
const V8S_GLUE: &str = "v8::internal::(anonymous v8::internal::Invoke v8::internal::Execution:: v8::Function::Call";
const V8S_BUILT_IN: &str = "Array Object Json Math RegExp Reflect Number BigInt Date StringIndexOf StringSubstring";

/// By function: whether it is a native one that only serves the interpreter.
pub(super) fn find(profile: &Profile) -> Vec<bool> {
    // By path: whether all its code is the interpreter's. Otherwise that is linked into a program.
    let interpreted = profile.modules.iter().filter(|module| module.kind == CodeKind::Python);
    let mut interpreters: FxHashMap<&str, bool> =
        interpreted.map(|it| (&*it.path, it.file_name().contains("python"))).collect();
    for function in profile.functions.iter().filter(|function| OWN_MAIN.contains(&&*function.name)) {
        interpreters.entry(&profile[function.module].path).and_modify(|is_alone| *is_alone = true);
    }
    let host_of = |kind, path: &str| profile.modules.iter().any(|module| module.kind == kind && module.path == path);
    let hosts: Vec<[bool; 2]> = profile
        .modules
        .iter()
        .map(|it| [CodeKind::Java, CodeKind::JavaScript].map(|kind| host_of(kind, &it.path)))
        .collect();
    let has_java = hosts.iter().any(|[is_jvm, _]| *is_jvm);
    let is_machinery = |Function { name, named, module, .. }: &Function| match profile[*module].kind {
        CodeKind::Native if hosts[module.0 as usize][0] => starts_as(JVMS_GLUE, name),
        CodeKind::Native if hosts[module.0 as usize][1] => !named || is_v8s_glue(name),
        CodeKind::Jit if has_java && (name == "Interpreter" || starts_as(JVMS_GLUE, name)) => true,
        CodeKind::Native => match interpreters.get(&*profile[*module].path) {
            Some(true) => !named || !is_built_in(name),
            Some(false) => !named || name.trim_start_matches('_').starts_with("Py") || name.contains("vectorcall"),
            None => !interpreters.is_empty() && profile[*module].file_name().starts_with("_asyncio."),
        },
        // The stubs of `-X perf`.
        CodeKind::Jit => !interpreters.is_empty() && name.starts_with("py::"),
        _ => false,
    };
    profile.functions.iter().map(is_machinery).collect()
}

/// Of V8's built-in routines, only those that a program calls by name are not.
fn is_v8s_glue(name: &str) -> bool {
    let is_called = |routine: &str| routine.contains("Prototype") || starts_as(V8S_BUILT_IN, routine);
    name.strip_prefix("Builtins_").map_or_else(|| starts_as(V8S_GLUE, name), |routine| !is_called(routine))
}

fn is_built_in(name: &str) -> bool {
    starts_as(BUILT_IN, name) && !NOT_BUILT_IN.iter().any(|start| name.starts_with(start))
}

/// By stack: whether it has a frame of a language.
pub(super) fn language_stacks(profile: &Profile) -> Vec<bool> {
    profile.stacks.having(|location| profile.kind_of(location).is_language())
}

/// None if there is none. The samples keep their order.
pub fn without_machinery(profile: &Profile) -> Option<Profile> {
    let is_machinery = Some(find(profile)).filter(|all| all.contains(&true))?;
    let mut shown = profile.clone();
    let kept = |(id, location): (u32, &Location)| {
        let lines: Vec<_> =
            location.lines.iter().filter(|line| !is_machinery[line.function.0 as usize]).copied().collect();
        if lines.len() == location.lines.len() {
            return Some(LocationId(id));
        }
        (!lines.is_empty()).then(|| {
            shown.locations.push(Location { lines, ..*location });
            LocationId(shown.locations.len() as u32 - 1)
        })
    };
    let locations: Vec<Option<LocationId>> = (0..).zip(&profile.locations).map(kept).collect();
    let mut stacks = vec![StackId::EMPTY];
    for (caller, location) in profile.stacks.nodes() {
        stacks.push(shown.stacks.extend(stacks[caller.number()], locations[location.0 as usize]));
    }

    let is_interpreted = language_stacks(profile);
    let shorten = |trace: &mut Trace| {
        if is_interpreted[trace.stack.number()] {
            trace.stack = stacks[trace.stack.number()];
        }
    };
    for sample in &mut shown.samples {
        shorten(&mut sample.trace);
        sample.waker.iter_mut().for_each(|waker| shorten(&mut waker.trace));
        sample.cause.iter_mut().for_each(|cause| shorten(&mut cause.trace));
    }
    shown.syscalls.iter_mut().flat_map(|call| &mut call.slowest).for_each(|slowest| shorten(&mut slowest.trace));
    Some(shown)
}
