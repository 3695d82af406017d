//! What a wait says by itself: by its reason, its object, its waker, and the names of the kernel's and the libraries'
//! functions, which a stripped program has too.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{java, python};
use crate::profile::analysis::plumbing::{is_runtime_module, words};
use crate::profile::{
    Awaits, CallKind, CodeKind, Function, FunctionId, Object, ObjectKind, Profile, Reason, Sample, StackId, State,
    Subject, Truncation, WakerKind,
};

/// The names of so many of the innermost user frames count.
const REACH: usize = 6;
/// In a profile that does not say which calls slept, those of this mean length did.
const SLEPT_NS: u64 = 100_000;

#[derive(Clone, Copy, PartialEq)]
pub enum Sign {
    /// It runs, or waits for something that is never work.
    Work,
    Lock,
    /// A parent's wait for a child or a thread that is itself profiled.
    Idle,
    /// The next request: on a `Client` or a `Listener`.
    Request(ObjectKind),
    /// Only its place in its thread's loop can tell.
    Open(Manner),
    /// Without its object, as in an old profile, it may be for a request or for a reply. So it hurts, and yet may be a home.
    Doubt,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Manner {
    /// Nothing but its timer is meant to end it.
    Nap,
    Condition,
    Other,
}

/// What the names of some functions say, as bits.
pub mod mark {
    pub const LOCK: u16 = 1;
    pub const CONDITION: u16 = 2;
    pub const JOIN: u16 = 4;
    pub const NAP: u16 = 8;
    pub const ACCEPT: u16 = 16;
    pub const OUTPUT: u16 = 32;
    pub const COMPLETIONS: u16 = 64;
    pub const EXIT: u16 = 128;
    pub const FUTURE: u16 = 256;
    /// A pool's worker process that is between tasks, and a thread that is in one.
    pub const POOL: u16 = 512;
    pub const TASK: u16 = 1024;
    /// Before Python 3.11, `time.sleep` is a `select` of no files.
    pub const SELECT: u16 = 2048;
    /// A thread of a JVM's collector. If it holds up the program, that shows as the program's pause.
    pub const COLLECTOR: u16 = 4096;

    pub const NAMES: [(u16, &str); 9] = [
        (
            LOCK,
            "mutex_lock mutex_timedlock mutex_clocklock lll_lock rwlock Mutex::lock Mutex::Lock RawMutex RwLock \
             LWLockAcquire ObjectMonitor::enter take_gil futex_lock_pi locks_lock_inode_wait fcntl_setlk",
        ),
        (
            CONDITION,
            "cond_wait cond_timedwait cond_clockwait Condvar sem_wait sem_timedwait sem_clockwait barrier_wait",
        ),
        (JOIN, "pthread_join pthread_clockjoin pthread_timedjoin"),
        (NAP, "nanosleep"),
        (ACCEPT, "sys_accept"),
        (OUTPUT, "pipe_write sendmsg sys_connect"),
        (COMPLETIONS, "io_getevents io_pgetevents"),
        (EXIT, "do_exit"),
        (FUTURE, "atomic_futex_unsigned __assoc_sub_state"),
    ];
}

pub struct Signs<'p> {
    profile: &'p Profile,
    by_function: Vec<Option<u16>>,
    by_stack: FxHashMap<StackId, u16>,
    putting: FxHashMap<StackId, bool>,
    /// The PIDs of the profiled processes of each name, and how many threads each has.
    processes: FxHashMap<&'p str, FxHashSet<u32>>,
    threads: FxHashMap<u32, FxHashSet<u32>>,
    says_which_calls_slept: bool,
}

impl<'p> Signs<'p> {
    pub fn new(profile: &'p Profile, samples: &[&Sample]) -> Self {
        let (mut processes, mut threads) =
            (FxHashMap::<_, FxHashSet<_>>::default(), FxHashMap::<_, FxHashSet<_>>::default());
        for identity in FxHashSet::from_iter(samples.iter().map(|it| it.identity)).into_iter().map(|it| &profile[it]) {
            processes.entry(&*identity.process_name).or_default().insert(identity.pid);
            threads.entry(identity.pid).or_default().insert(identity.thread);
        }
        Self {
            profile,
            by_function: vec![None; profile.functions.len()],
            by_stack: FxHashMap::default(),
            putting: FxHashMap::default(),
            processes,
            threads,
            says_which_calls_slept: !profile.lengths.is_empty() || samples.iter().any(|sample| sample.waker.is_some()),
        }
    }

    pub fn of(&mut self, sample: &Sample) -> Sign {
        let object = sample.object.map(|object| &self.profile[object]);
        let Some((reason, mut marks)) = self.reason(sample, object) else { return Sign::Work };
        marks |= self.marks(sample.trace.stack);
        marks |= if marks & mark::SELECT != 0 && object.is_none() { mark::NAP } else { 0 };
        let (kind, waker) = (object.map(|object| object.kind), sample.waker.map(|waker| waker.kind));
        let has = |mark: u16| marks & mark != 0;
        let is_ended_from_outside = matches!(waker, Some(WakerKind::NotProfiled | WakerKind::Interrupt));
        match (reason, kind) {
            _ if has(mark::COLLECTOR) => Sign::Idle,
            (Reason::Gil | Reason::Pause, _) => Sign::Work,
            (_, Some(ObjectKind::Mutex)) if object.is_some_and(|object| object.name == Object::GIL) => Sign::Lock,
            (Reason::Lock, _) if has(mark::FUTURE) => Sign::Work,
            (Reason::Lock, _) if has(mark::LOCK) || kind == Some(ObjectKind::Mutex) && !has(mark::CONDITION) => {
                Sign::Lock
            }
            (Reason::PageFault | Reason::Stopped, _) | (_, Some(ObjectKind::Peer)) => Sign::Work,
            // The kernel's own files are read for their news.
            (_, Some(ObjectKind::File)) if reason != Reason::Poll && !object.is_some_and(is_kernels) => Sign::Work,
            (Reason::Disk, _) if !has(mark::COMPLETIONS) || is_ended_from_outside => Sign::Work,
            _ if has(mark::OUTPUT) || object.is_some_and(|object| object.is_output) => Sign::Work,
            (_, Some(kind @ (ObjectKind::Client | ObjectKind::Listener))) => Sign::Request(kind),
            _ if has(mark::ACCEPT) => Sign::Request(ObjectKind::Listener),
            _ if has(mark::TASK) => Sign::Work,
            _ if self.awaits_profiled(sample, object, reason == Reason::Child || has(mark::JOIN)) => Sign::Idle,
            (Reason::Child, _) => Sign::Work,
            _ if sample.trace.truncation == Some(Truncation::Lost) => Sign::Work,
            _ if has(mark::POOL) => {
                if has(mark::NAP) {
                    Sign::Work
                } else {
                    Sign::Idle
                }
            }
            (Reason::Network, None) => Sign::Doubt,
            // A disk that io_uring waits for is in no set of files.
            (Reason::Poll, None) if waker == Some(WakerKind::Interrupt) => Sign::Doubt,
            (Reason::Poll, None) if is_ended_from_outside && self.profile.objects.is_empty() => Sign::Doubt,
            (Reason::Lock, _) if self.is_putting(sample.trace.stack, object) => Sign::Work,
            _ if has(mark::NAP) => Sign::Open(Manner::Nap),
            (Reason::Lock, _) => Sign::Open(Manner::Condition),
            _ => Sign::Open(Manner::Other),
        }
    }

    /// With the marks that its call's name gives. None if it did not sleep, or can never be for work.
    fn reason(&self, sample: &Sample, object: Option<&Object>) -> Option<(Reason, u16)> {
        match sample.state {
            State::Running | State::Runnable => None,
            State::Blocked { reason: Reason::Lock, uninterruptible: true } => Some((Reason::Lock, mark::LOCK)),
            State::Blocked { reason, uninterruptible } => {
                (!uninterruptible || reason == Reason::Child).then_some((reason, 0))
            }
            State::InCall(call) => {
                let (name, kind) = (&self.profile[call].name, CallKind::of(&self.profile[call].name));
                let has_slept = match self.says_which_calls_slept {
                    true => sample.waker.is_some(),
                    false => sample.weight >= SLEPT_NS.saturating_mul(sample.count),
                };
                let reason = match kind.awaits {
                    Awaits::Always(reason) => reason,
                    // An old profile does not say what was read.
                    Awaits::File if object.is_none() => Reason::Network,
                    _ => Reason::Other,
                };
                let is_file_lock = kind.subject == Subject::FileLock;
                let marks = marks_of(&format!("sys_{name}")) | if is_file_lock { mark::LOCK } else { 0 };
                (has_slept && (kind.may_idle || is_file_lock)).then_some((reason, marks))
            }
        }
    }

    /// Whether it waits for the end of a child or a thread whose own time is in the profile.
    fn awaits_profiled(&mut self, sample: &Sample, object: Option<&Object>, awaits_an_end: bool) -> bool {
        let pid = self.profile[sample.identity].pid;
        match (sample.waker, object) {
            (Some(waker), _) if waker.kind == WakerKind::Profiled => {
                awaits_an_end || self.marks(waker.trace.stack) & mark::EXIT != 0
            }
            (Some(waker), _) if waker.kind == WakerKind::NotProfiled => false,
            (_, Some(Object { kind: ObjectKind::Child, name, .. })) => {
                self.processes.get(&**name).is_some_and(|pids| pids.iter().any(|other| *other != pid))
            }
            (_, Some(_)) => awaits_an_end && self.threads[&pid].len() > 1,
            // It has several children, or an old profile does not say which.
            (_, None) => awaits_an_end && self.threads.len() + self.threads[&pid].len() > 2,
        }
    }

    /// A full queue looks just like an empty one, so here the program's own names are all there is.
    fn is_putting(&mut self, stack: StackId, object: Option<&Object>) -> bool {
        const WORDS: [&str; 6] = ["put", "push", "send", "enqueue", "offer", "submit"];
        let functions = self.profile.stacks.innermost_first(stack).map(|location| &self.profile[location].lines[0]);
        let functions = functions.map(|line| &self.profile[line.function]);
        let is_in_program = |function: &&Function| {
            self.profile[function.module].kind == CodeKind::Native
                && !is_runtime_module(self.profile[function.module].file_name())
        };
        let puts = |function: &Function| {
            words(&function.name).last().is_some_and(|last| WORDS.iter().any(|it| it.eq_ignore_ascii_case(last)))
        };
        object.is_some_and(|object| words(&object.name).any(|word| word.eq_ignore_ascii_case("full")))
            || *self.putting.entry(stack).or_insert_with(|| functions.filter(is_in_program).take(2).any(puts))
    }

    fn marks(&mut self, stack: StackId) -> u16 {
        let (profile, by_function) = (self.profile, &mut self.by_function);
        *self.by_stack.entry(stack).or_insert_with(|| {
            let is_kernel = |function: FunctionId| profile[profile[function].module].kind == CodeKind::Kernel;
            let mut user_frames = 0;
            let locations = profile.stacks.innermost_first(stack).map(|location| &profile[location].lines);
            let near = locations.take_while(|lines| {
                user_frames += usize::from(!is_kernel(lines[0].function));
                user_frames <= REACH
            });
            let of = |function: FunctionId| {
                *by_function[function.0 as usize].get_or_insert_with(|| marks_of(&profile[function].name))
            };
            let native =
                near.flatten().map(|line| line.function).filter(|it| !profile[profile[*it].module].kind.is_language());
            let of_language = python::marks(profile, stack).or_else(|| java::marks(profile, stack));
            let of_language = of_language.or_else(|| blocks_event_loop(profile, stack).then_some(mark::TASK));
            native.map(of).fold(of_language.unwrap_or(0), |all, marks| all | marks)
        })
    }
}

/// JavaScript waits for work by returning to its loop. Only a worker may also do so in `Atomics.wait`.
fn blocks_event_loop(profile: &Profile, stack: StackId) -> bool {
    let locations = || profile.stacks.innermost_first(stack);
    locations().any(|location| profile.kind_of(location) == CodeKind::JavaScript)
        && !locations()
            .any(|location| profile[profile[location].lines[0].function].name.contains("FutexEmulation::Wait"))
}

/// An exhausted pool looks just like an empty queue, but for the name of the function that takes from it.
pub fn borrows(function: &str) -> bool {
    let words: Vec<String> = words(function).map(str::to_ascii_lowercase).collect();
    let has = |any: &[&str]| words.iter().any(|word| any.contains(&&**word));
    has(&["borrow", "acquire", "lease"])
        || has(&["get"]) && has(&["pool", "conn", "connection"]) && !has(&["task", "job", "work", "worker"])
}

fn is_kernels(file: &Object) -> bool {
    ["/proc/", "/sys/"].iter().any(|folder| file.name.starts_with(folder))
}

fn marks_of(name: &str) -> u16 {
    let found = mark::NAMES.iter().filter(|(_, parts)| parts.split(' ').any(|part| name.contains(part)));
    found.fold(0, |all, (mark, _)| all | mark)
}
