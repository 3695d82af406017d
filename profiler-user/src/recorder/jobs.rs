//! All that the recorder needs of a target's files and of `/proc`. It only asks, and a worker answers: so a read that
//! never returns costs one answer, and a test can give the answers itself.

use std::sync::Arc;

use profiler_common::arch::{Registers, Rule};
use profiler_common::python::Lesson;
use profiler_common::unwind_table::RANGE_BITS;

use super::files::Files;
use super::mapping::{Backing, Mapping, Mappings};
use super::moved_text::Original;
use super::readers::Readers;
use crate::events::{self, Thread};
use crate::process::{Region, Root, RootId, Roots, proc};
use crate::runtimes::python::{Interpreter, Lines};
use crate::runtimes::{Engine, go};
use crate::symbols::{RawFrame, RuntimeProcess, SourceFunction};
use crate::units::{Nanos, Pid, VirtualAddress};
use crate::unwind::{AddressSpace, Code, Method, StackCopy, UnwindInfo, Unwinder, Unwound};

/// Each has the `Answer` of the same name.
pub enum Job {
    /// The executable memory of a running process.
    Regions(Pid),
    /// With the file's code that was last mapped there.
    Mapping(Box<Region>, Origin, Option<Original>),
    Credentials(Pid),
    /// A stack, checked, and finished from its copy if it has one.
    Frames(Arc<Unfinished>, Snapshot),
    /// What a runtime calls these threads, each of which comes with its thread pointer.
    ThreadNames(Vec<(Thread, u64)>, Snapshot),
    /// Has a runtime's reader meet the code in which its threads sleep.
    Sleepers(Snapshot),
    /// What the code is called, and its lines.
    Function(Box<events::Code>, Arc<Interpreter>),
    /// The unwind rules of the 64 KiB of a binary that has this number.
    Rules(Arc<UnwindInfo>, u64),
    /// Which of these processes have no thread left. With `true`, unused files are let go too.
    Ended(Vec<(Pid, Option<Arc<RuntimeProcess>>)>, bool),
}

pub enum Answer {
    Regions(Vec<Region>),
    Mapping(Mapping, Origin),
    Credentials(Credentials),
    /// Stacks that repeat each other share it.
    Frames(Arc<Finished>),
    ThreadNames(Vec<(Thread, Arc<str>)>),
    Sleepers,
    /// None for code that is not shown.
    Function(Option<(SourceFunction, Lines)>),
    Rules(Vec<(u64, Rule)>),
    Ended(Vec<Pid>),
    /// The job got stuck, or needs what has stalled.
    Stalled,
}

/// Where a process's files are.
#[derive(Clone, Default)]
pub struct Origin {
    pub root: Option<(RootId, Arc<Root>)>,
    pub is_root_current: bool,
    /// Read once it has JIT code.
    pub credentials: Option<Credentials>,
    pub jitdump: Option<Arc<Region>>,
    pub interpreter: Option<MappedInterpreter>,
    /// With what the process adds to its file's addresses.
    pub engine: Option<(Arc<dyn Engine>, u64)>,
    pub go: Option<go::Program>,
}

#[derive(Clone)]
pub struct MappedInterpreter {
    pub file: Arc<Interpreter>,
    /// What the process adds to the file's addresses.
    pub bias: u64,
}

impl Origin {
    /// What a child has of it.
    pub fn inherited(&self) -> Self {
        Self {
            root: self.root.clone(),
            interpreter: self.interpreter.clone(),
            engine: self.engine.clone(),
            ..Self::default()
        }
    }

    pub fn lesson(&self) -> Option<Lesson> {
        self.interpreter.as_ref().and_then(|it| it.file.lesson(it.bias))
    }
}

#[derive(Clone, Copy)]
pub struct Credentials {
    /// Its PID in its own namespace.
    pub own_pid: u32,
    pub uid: u32,
}

impl Credentials {
    /// For a process that can no longer be asked.
    pub fn like_bprofs(pid: Pid) -> Self {
        Self { own_pid: pid.0, uid: rustix::process::geteuid().as_raw() }
    }
}

/// A stack as far as a source has unwound it.
pub struct Unfinished {
    pub found: Unwound,
    pub method: Method,
    /// The next frame's registers, and the stack from there on.
    pub rest: Option<(Box<Registers>, StackCopy)>,
    /// Whether later samples may refer to it, without a time of their own.
    pub recurs: bool,
}

impl Unfinished {
    /// Whether the walk goes on from a call, and not from an instruction that was interrupted.
    pub fn is_in_call(&self) -> bool {
        self.rest.as_ref().is_some_and(|(registers, _)| registers.after_call != 0)
    }

    /// The low half of the stack pointer from which the walk goes on.
    pub fn foot_of_copy(&self) -> u32 {
        self.rest.as_ref().map_or(0, |(registers, _)| registers.sp() as u32)
    }
}

#[derive(Default)]
pub struct Finished {
    /// Without its registers, of which `heights` has how far each stack pointer is above the foot of the copy.
    pub unwound: Unwound,
    pub heights: Vec<u32>,
    /// The frames that no file names, each with its index, ascending.
    pub of_runtime: Vec<(usize, RawFrame)>,
    /// Whether a runtime's code had to be read. That can be done only while the code is there.
    pub has_learned: bool,
    /// A sentence on why it cannot be.
    pub note: Option<String>,
}

/// A process's code at the time of a stack.
pub struct Snapshot {
    /// Changes on exec.
    pub id: u64,
    /// None in an old recording, whose PIDs mean nothing now.
    pub live_pid: Option<Pid>,
    pub time: Nanos,
    pub mappings: Mappings,
    /// If it has JIT code.
    pub runtime: Option<Arc<RuntimeProcess>>,
    pub engine: Option<(Arc<dyn Engine>, u64)>,
}

impl AddressSpace for Snapshot {
    fn id(&self) -> u64 {
        self.id
    }

    fn time(&self) -> Nanos {
        self.time
    }

    fn code_at(&self, pc: VirtualAddress) -> Code<'_> {
        self.mappings.code_at(pc)
    }

    fn may_omit_frame_pointers(&self) -> bool {
        !self.runtime.as_ref().and_then(|process| process.runtime).is_some_and(|runtime| runtime.keeps_frame_pointers())
    }

    fn read_code(&self, address: VirtualAddress, into: &mut [u8]) -> usize {
        self.live_pid.map_or(0, |pid| proc::read_memory(pid, address, into))
    }
}

/// Does the jobs. All that it holds are caches, so a new one can take over from one that is stuck.
pub struct JobRunner {
    is_live: bool,
    files: Files,
    roots: Roots,
    unwinder: Unwinder,
    readers: Readers,
}

impl JobRunner {
    /// Without `is_live`, no process is ever asked, and files are looked for in bprof's own root.
    pub fn new(is_live: bool) -> Self {
        Self {
            is_live,
            files: Files::default(),
            roots: Roots::default(),
            unwinder: Unwinder::default(),
            readers: Readers::default(),
        }
    }

    pub fn run(&mut self, job: Job) -> Answer {
        match job {
            Job::Regions(pid) => Answer::Regions(proc::regions(pid).unwrap_or_default()),
            Job::Mapping(region, origin, original) => self.open(&region, origin, original),
            Job::Credentials(pid) => {
                Answer::Credentials(self.credentials(pid.leader()).unwrap_or_else(|| Credentials::like_bprofs(pid)))
            }
            Job::Frames(stack, space) => Answer::Frames(self.readers.finish(&stack, &space, &mut self.unwinder)),
            Job::ThreadNames(threads, space) => {
                let name = |(thread, pointer)| Some((thread, self.readers.thread_name(&space, pointer)?.into()));
                // The next thread takes over the thread pointer of one that has ended.
                let names = threads.into_iter().filter_map(name);
                Answer::ThreadNames(names.filter(|(thread, _): &(Thread, _)| proc::exists(thread.tid)).collect())
            }
            Job::Sleepers(space) => {
                self.readers.look_at_sleepers(&space);
                Answer::Sleepers
            }
            Job::Function(code, interpreter) => {
                Answer::Function(interpreter.function(&code, &|address, length| {
                    let mut bytes = code.memory.read(address, length);
                    // The kernel cannot read a page that is swapped out, or that the process has never touched.
                    if bytes.len() < length && self.is_live {
                        bytes.resize(length, 0);
                        let read = proc::read_memory(code.pid, address, &mut bytes);
                        bytes.truncate(read);
                    }
                    bytes
                }))
            }
            Job::Rules(info, _) if info.binary().is_stalled() => Answer::Stalled,
            Job::Rules(info, range) => {
                let start = range << RANGE_BITS;
                Answer::Rules(self.unwinder.trusted_rules(&info, start..start.saturating_add(1 << RANGE_BITS)))
            }
            Job::Ended(mut processes, releases) => {
                if releases {
                    self.files.release_unused();
                    self.roots.release_unused();
                    self.readers.release_unused();
                }
                processes.retain(|(pid, _)| !proc::is_alive(*pid));
                // Some runtimes list their code as they exit, and the next owner of the PID may overwrite that.
                for process in processes.iter().flat_map(|(_, process)| process) {
                    process.look();
                    process.close();
                }
                Answer::Ended(processes.into_iter().map(|(pid, _)| pid).collect())
            }
        }
    }

    fn open(&mut self, region: &Region, mut origin: Origin, original: Option<Original>) -> Answer {
        if !std::mem::replace(&mut origin.is_root_current, true) {
            origin.root = self.roots.of(if self.is_live { region.tid } else { Pid::own().leader() }).or(origin.root);
        }
        if region.is_jitdump() {
            origin.jitdump = Some(Arc::new(region.clone()));
        }
        let mut mapping = self.files.mapping(region, origin.root.as_ref());
        if !matches!(mapping.backing, Backing::Elf(_)) {
            // Another file that could not be opened is far more likely than a copy that cannot be compared.
            let is_jit = matches!(mapping.backing, Backing::Jit);
            let original = original.map(|original| Original { is_program: original.is_program && is_jit, ..original });
            let mut originals = original.into_iter().chain(self.files.beside(region, origin.root.as_ref()));
            mapping = originals.find_map(|original| original.moved_to(region, self.is_live)).unwrap_or(mapping);
        }
        if let Backing::Elf(info) = &mapping.backing
            && self.is_live
        {
            let (found, bias) = (self.files.runtimes(info), mapping.start.0.wrapping_sub(mapping.position));
            origin.interpreter = found.interpreter.map(|file| MappedInterpreter { file, bias }).or(origin.interpreter);
            origin.engine = origin.engine.or(found.engine.map(|engine| (engine, bias)));
            origin.go =
                origin.go.or_else(|| info.binary().go().map(|_| go::Program { binary: info.binary().clone(), bias }));
        }
        if (matches!(mapping.backing, Backing::Jit) || origin.engine.is_some()) && origin.credentials.is_none() {
            origin.credentials = self.credentials(region.tid);
        }
        Answer::Mapping(mapping, origin)
    }

    fn credentials(&self, tid: crate::units::Tid) -> Option<Credentials> {
        let status = self.is_live.then(|| proc::status(tid))??;
        Some(Credentials { own_pid: status.own_pid, uid: status.uid })
    }
}
