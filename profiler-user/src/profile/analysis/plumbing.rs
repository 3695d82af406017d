//! Tells the functions that say *how* a thread waits from those that say *what for*. Only the latter make good labels.

use std::sync::OnceLock;

use super::{Author, Frame, FrameId, FrameKind, Frames};

const RUNTIME_MODULES: &str = "libc.so libc- libpthread ld- librt libstdc++ libc++ libgcc_s [vdso]";
const ENGINE_MODULES: &str = "libjvm.so libjli.so libjava.so libnio.so libnode.so";

const RUNTIME_PREFIXES: &str = "__ _IO_ _start std:: core:: alloc:: <std:: <core:: <alloc:: parking_lot mio:: \
    crossbeam absl:: runtime. syscall. internal/ sync. time.Sleep os.( net.( uv_cond uv_mutex \
    uv_sem PyThread_ Unsafe_Park Parker:: PlatformEvent:: PlatformMonitor:: ObjectMonitor:: Monitor:: os::Platform PosixSemaphore:: java.util.concurrent.";

const JAVAS_WAYS: &str =
    "misc.Unsafe. concurrent.locks. Object.wait Queue ForkJoinPool.managedBlock ForkJoinPool.unmanagedBlock";

/// Libraries that run the program's tasks. Where a thread has none, they say more than the C library does.
const SCHEDULER_PREFIXES: [&str; 4] = ["tokio::", "<tokio::", "rayon", "<rayon"];

/// A name made of nothing but these words names a primitive: `WaitLatch`, `pg_fdatasync`, `rw_lock_slow`.
const PRIMITIVE_WORDS: &str = "acquire and barrier block blocking cancel clock common cond condition condvar \
    contended do epoll event events ex exclusive ext extended fdatasync for fsync full futex helper impl inner \
    internal io join latch ll lll lock locked low lw monitor mutex nanosleep nocancel on once or os park pg poll \
    posix ppoll pread proc pselect pthread pwait pwrite raw rdlock read readv recv recvfrom recvmsg release retry rw rwlock \
    schedule select sem sema semaphore send sendmsg sendto set shared sleep slow spin sync sys syscall timed \
    timedlock timedwait timeout try unlock until usleep variable wait waitpid write writev wrlock yield";

/// The later, the more a function says about the program.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    Kernel,
    Runtime,
    Primitive,
    Unnamed,
    Telling,
}

impl Class {
    /// Whether it is the program's own, and no mere way of waiting.
    pub fn is_own(self) -> bool {
        self >= Self::Unnamed
    }
}

/// By frame. Each is worked out when it is first needed.
pub struct Classes(Vec<OnceLock<Class>>);

impl Classes {
    pub fn new(frames: &Frames) -> Self {
        Self(vec![OnceLock::new(); frames.all().len()])
    }

    pub fn of(&self, frames: &Frames, id: FrameId) -> Class {
        let frame = &frames[id];
        *self.0[id.0 as usize].get_or_init(|| match frame.kind {
            FrameKind::Kernel | FrameKind::Truncation => Class::Kernel,
            _ if is_runtime(frame) => Class::Runtime,
            _ if !frame.named => Class::Unnamed,
            _ if is_primitive(&frame.name) => Class::Primitive,
            _ => Class::Telling,
        })
    }
}

pub fn is_sleep(name: &str) -> bool {
    words(name).any(|word| word.eq_ignore_ascii_case("sleep"))
}

pub fn is_runtime(frame: &Frame) -> bool {
    if frame.author != Author::Unknown {
        return frame.author == Author::Runtime;
    }
    is_runtime_module(&frame.module) || has_runtime_prefix(&frame.name) || is_scheduler(frame)
}

pub fn is_runtime_module(file_name: &str) -> bool {
    is_engine_module(file_name) || starts_as(RUNTIME_MODULES, file_name)
}

/// The JVM's files, and Node's.
fn is_engine_module(file_name: &str) -> bool {
    matches!(file_name, "java" | "node") || starts_as(ENGINE_MODULES, file_name)
}

/// Whether it says what one of the JVM's or Node's own threads is for.
pub fn is_engines_purpose(frame: &Frame) -> bool {
    frame.named && is_engine_module(&frame.module) && !is_primitive(&frame.name) && !has_runtime_prefix(&frame.name)
}

/// Whether it is a function of Go's standard library that a goroutine may have been started for.
pub fn is_goroutines_purpose(frame: &Frame) -> bool {
    let is_gos = frame.author == Author::Runtime && frame.kind == FrameKind::User && !frame.name.contains("::");
    is_gos
        && frame.name.contains('.')
        && frame.named
        && !has_runtime_prefix(&frame.name)
        // Before Go 1.22, the wrapper of a `go` statement is named like a closure.
        && ![".gowrap", ".func"].iter().any(|part| frame.name.contains(part))
}

/// Whether it is one of the JDK's ways to wait.
pub fn is_javas_way(name: &str) -> bool {
    JAVAS_WAYS.split(' ').any(|part| name.contains(part))
}

fn has_runtime_prefix(name: &str) -> bool {
    starts_as(RUNTIME_PREFIXES, name)
}

/// `starts` is a list with single spaces between its items.
pub fn starts_as(starts: &str, name: &str) -> bool {
    starts.split(' ').any(|start| name.starts_with(start))
}

/// Rust's and C++'s libraries start a thread in a function into which the program's own is inlined.
pub fn wraps_threads_entry(name: &str) -> bool {
    name.ends_with("__rust_begin_short_backtrace") || name.ends_with("_State_impl::_M_run")
}

pub fn is_scheduler(frame: &Frame) -> bool {
    SCHEDULER_PREFIXES.iter().any(|prefix| frame.name.starts_with(prefix))
}

pub fn is_primitive(name: &str) -> bool {
    // A namespace says whose primitive it is; the type and the method say that it is one.
    let mut words = name.rsplit("::").take(2).flat_map(words);
    words.all(|word| PRIMITIVE_WORDS.split(' ').any(|primitive| primitive.eq_ignore_ascii_case(word)))
}

/// Splits `snake_case`, `CamelCase` and `ABCCase`.
pub fn words(name: &str) -> impl Iterator<Item = &str> {
    name.split(|c: char| !c.is_alphabetic()).flat_map(|mut rest| {
        std::iter::from_fn(move || {
            let bytes = rest.as_bytes();
            let starts_word = |at: &usize| {
                bytes[*at].is_ascii_uppercase()
                    && (bytes[at - 1].is_ascii_lowercase() || bytes.get(at + 1).is_some_and(u8::is_ascii_lowercase))
            };
            let word;
            (word, rest) = rest.split_at((1..bytes.len()).find(starts_word).unwrap_or(bytes.len()));
            (!word.is_empty()).then_some(word)
        })
    })
}

#[cfg(test)]
mod tests {
    use super::is_primitive;

    #[test]
    fn a_primitive_says_nothing_of_its_purpose() {
        for name in ["WaitEventSetWait", "LWLockAcquireOrWait", "PGSemaphoreLock", "pg_fdatasync", "db::Mutex::Lock"] {
            assert!(is_primitive(name), "{name}");
        }
        for name in ["XactLockTableWait", "LockTuple", "secure_read", "Journal::sync", "warte_auf_tür"] {
            assert!(!is_primitive(name), "{name}");
        }
    }
}
