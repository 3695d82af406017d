//! What Python's standard library says about a wait. Its locks, conditions and queues all sleep on one kind of
//! semaphore, so the native frames say nothing.

use super::signs::mark;
use crate::profile::analysis::Author;
use crate::profile::analysis::plumbing::is_runtime_module;
use crate::profile::{CodeKind, Function, Profile, StackId};

/// Each is a file, the last parts of its functions' names, and what it means to wait directly under one of them.
const WAITS: [(&str, &str, u16); 13] = [
    ("threading.py", "wait", mark::CONDITION),
    ("threading.py", "acquire", mark::LOCK),
    ("threading.py", "join _wait_for_tstate_lock _shutdown", mark::JOIN | mark::CONDITION),
    ("futures/thread.py", "_worker", mark::CONDITION),
    ("futures/_base.py", "result exception wait as_completed", mark::FUTURE),
    ("multiprocessing/pool.py", "get next", mark::FUTURE),
    ("queue.py", "put join", mark::FUTURE),
    ("multiprocessing/queues.py", "put join", mark::FUTURE),
    ("multiprocessing/queues.py", "get", mark::CONDITION),
    ("multiprocessing/synchronize.py", "wait", mark::CONDITION),
    ("multiprocessing/pool.py", "worker _handle_tasks", mark::CONDITION),
    // The child's own time does not say which line ran it.
    ("subprocess.py", "wait communicate", mark::TASK),
    ("multiprocessing/process.py", "_bootstrap", mark::POOL | mark::CONDITION),
];

/// The same for those that run one task: whatever that waits for, it is not work.
const RUNNERS: [(&str, &str); 4] = [
    ("futures/thread.py", "run"),
    ("asyncio/events.py", "_run"),
    ("socketserver.py", "finish_request"),
    ("multiprocessing/pool.py", "mapstar starmapstar"),
];
/// These both wait for tasks and run them.
const LOOPS: [(&str, &str); 2] = [("futures/process.py", "_process_worker"), ("multiprocessing/pool.py", "worker")];

/// The bits of `mark`. None if the stack has no Python.
pub fn marks(profile: &Profile, stack: StackId) -> Option<u16> {
    let functions = || profile.stacks.innermost_first(stack).map(|it| &profile[profile[it].lines[0].function]);
    let is_python = |function: &&Function| profile[function.module].kind == CodeKind::Python;
    let is_standard = |function: &&Function| Author::of(function, CodeKind::Python) == Author::Runtime;
    let interpreter = &profile[functions().find(is_python)?.module].path;
    let python = || functions().filter(is_python);

    let mut marks = 0;
    for function in python().take_while(is_standard) {
        marks =
            WAITS.iter().filter(|(file, names, _)| is_one_of(function, file, names)).fold(marks, |all, it| all | it.2);
    }
    // A forked child has its parent's frames too.
    let own = python().take_while(|it| !is_one_of(it, "multiprocessing/process.py", "_bootstrap"));
    let is_in = |list: &[(&str, &str)], function| list.iter().any(|(file, names)| is_one_of(function, file, names));
    if own.clone().any(|it| is_in(&RUNNERS, it)) || own.skip_while(is_standard).any(|it| is_in(&LOOPS, it)) {
        marks |= mark::TASK;
    }
    let mut called = functions().take_while(|function| !is_python(function));
    if called.clone().any(|it| it.name.starts_with("_queue_") || profile[it.module].file_name().starts_with("_queue."))
    {
        marks |= mark::CONDITION;
    }
    if called.clone().any(|function| function.name.trim_start_matches('_') == "select") {
        marks |= mark::SELECT;
    }
    // `Lock.acquire` is built in, and leaves no frame.
    let is_direct = called.all(|function| {
        let module = &profile[function.module];
        module.kind == CodeKind::Kernel
            || module.path == *interpreter
            || is_runtime_module(module.file_name())
            || module.file_name().starts_with("_multiprocessing.")
    });
    Some(if is_direct && marks & mark::CONDITION == 0 { marks | mark::LOCK } else { marks })
}

/// Before 3.11 a method's name lacks its class.
fn is_one_of(function: &Function, file: &str, names: &str) -> bool {
    let name = function.name.split(' ').next().and_then(|qualified| qualified.rsplit('.').next());
    function.file.strip_suffix(file).is_some_and(|folder| folder.ends_with('/'))
        && names.split(' ').any(|it| Some(it) == name)
}
