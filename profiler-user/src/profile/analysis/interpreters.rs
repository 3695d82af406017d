//! Interpreters, by the functions that run a program's code. Time there has the interpreter's frames, and not the program's.

use crate::profile::{CodeKind, Function, FunctionId, Profile};

/// The language, what gives its functions' names, and the functions. Some of these survive stripping.
const INTERPRETERS: &[(&str, &str, &[&str])] = &[
    (
        "Python",
        " here: that takes BPF, and so root, and CPython 3.9 to 3.15. Otherwise, start 3.12 or later with -X perf",
        &["_PyEval_EvalFrameDefault", "PyEval_EvalFrameEx"],
    ),
    (
        "JavaScript",
        " here: it reads Node 18 to 24. Otherwise, start node with --perf-basic-prof --interpreted-frames-native-stack",
        &["Builtins_InterpreterEntryTrampoline", "Builtin:InterpreterEntryTrampoline"],
    ),
    ("JavaScript", "", &["JS_CallInternal", "llint_entry"]),
    ("the JVM", "", &["Interpreter"]),
    ("Ruby", "", &["rb_vm_exec", "vm_exec", "vm_exec_core"]),
    ("PHP", "", &["execute_ex", "zend_execute"]),
    ("Perl", "", &["Perl_runops_standard", "Perl_runops_debug"]),
    ("Lua", "", &["luaV_execute", "lua_pcallk", "lua_callk", "lua_pcall", "lua_resume"]),
    ("Erlang", "", &["process_main"]),
    ("R", "", &["Rf_eval", "bcEval"]),
    ("Tcl", "", &["TclNRRunCallbacks"]),
];

/// What a frame says about whether the program's own function is known, from the innermost outwards.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sign {
    None,
    /// With an index for `advice`.
    Interpreter(usize),
    Compiled {
        is_named: bool,
    },
}

impl Sign {
    pub fn of(profile: &Profile, function: &Function) -> Self {
        let module = &profile[function.module];
        let is_its_module = |language| match language {
            "the JVM" => module.kind == CodeKind::Jit,
            "Erlang" => module.file_name().starts_with("beam"),
            _ => true,
        };
        let interpreter = INTERPRETERS
            .iter()
            .position(|(language, _, names)| names.contains(&&*function.name) && is_its_module(language));
        match interpreter {
            Some(index) => Self::Interpreter(index),
            None if module.kind == CodeKind::Jit || module.kind.is_language() => {
                Self::Compiled { is_named: function.named }
            }
            None => Self::None,
        }
    }
}

/// What stands in the place of the program's innermost function.
pub(super) enum Hidden {
    /// With an index for `advice`.
    ByInterpreter(usize),
    InUnnamedStub(FunctionId),
}

/// `frames` are innermost first.
pub(super) fn hidden(mut frames: impl Iterator<Item = (FunctionId, Sign)>) -> Option<Hidden> {
    let (_, Sign::Interpreter(index)) = frames.find(|(_, sign)| *sign != Sign::None)? else { return None };
    // With `-X perf`, Python calls its interpreter through a stub that bears the function's name.
    match frames.next().filter(|_| INTERPRETERS[index].0 == "Python") {
        Some((stub, Sign::Compiled { is_named })) => (!is_named).then_some(Hidden::InUnnamedStub(stub)),
        _ => Some(Hidden::ByInterpreter(index)),
    }
}

pub(super) fn advice(index: usize) -> String {
    let (language, remedy, _) = INTERPRETERS[index];
    format!("bprof cannot read the frames of {language}'s interpreter{remedy}")
}
