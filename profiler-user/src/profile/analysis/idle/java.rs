//! What a wait in Java is for. In C they all look alike, a condition variable, so the JDK's own methods have to say.

use super::signs::{borrows, mark};
use crate::profile::analysis::Author;
use crate::profile::{CodeKind, Function, Profile, StackId};

/// The ends of methods' names, and what it means to wait directly under one of them. The first that fits decides.
const WAITS: [(&str, u16); 6] = [
    (
        "FutureTask.get CompletableFuture.get CompletableFuture.join ForkJoinTask.get ForkJoinTask.join \
         ForkJoinTask.invoke Queue.put Deque.putFirst Deque.putLast Queue.transfer",
        mark::FUTURE,
    ),
    ("Thread.join .awaitTermination", mark::JOIN | mark::CONDITION),
    ("Thread.sleep", mark::NAP),
    ("Queue.take Queue.poll Deque.take Deque.poll Deque.takeFirst Deque.pollFirst .await Object.wait", mark::CONDITION),
    (
        "Lock.lock Lock.lockInterruptibly Lock.tryLock Lock.readLock Lock.writeLock Semaphore.acquire Semaphore.tryAcquire",
        mark::LOCK,
    ),
    (".park .wait0 .waitForReferencePendingList .waitForProcessExit0", mark::CONDITION),
];
/// These run one task of a pool.
const RUNNERS: &str = "ThreadPoolExecutor.runWorker ForkJoinTask.doExec QueuedThreadPool.runJob";

/// The bits of `mark`. None if the stack is neither Java's nor its collector's.
pub fn marks(profile: &Profile, stack: StackId) -> Option<u16> {
    let locations = profile.stacks.innermost_first(stack).filter(|it| profile.kind_of(*it) == CodeKind::Java);
    let methods: Vec<&Function> =
        locations.flat_map(|it| profile[it].lines.iter().rev()).map(|it| &profile[it.function]).collect();
    let is_one_of = |method: &Function, ends: &str| ends.split(' ').any(|end| method.name.ends_with(end));
    let standard = || methods.iter().take_while(|method| Author::of(method, CodeKind::Java) == Author::Runtime);
    let wait = WAITS.iter().find(|(ends, _)| standard().any(|method| is_one_of(method, ends))).map(|(_, marks)| *marks);
    if methods.is_empty() {
        let mut functions = profile.stacks.innermost_first(stack).map(|it| &profile[profile[it].lines[0].function]);
        return functions.any(|it| it.name == "ConcurrentGCThread::run").then_some(mark::COLLECTOR);
    }
    let is_borrowing = || methods.get(standard().count()).is_some_and(|caller| borrows(without_package(&caller.name)));
    Some(match wait {
        Some(mark::NAP) if methods.iter().any(|method| is_one_of(method, RUNNERS)) => mark::NAP | mark::TASK,
        Some(mark::CONDITION) if is_borrowing() => mark::FUTURE,
        Some(marks) => marks,
        // A monitor has no method of its own.
        None if is_called_by_jvm(profile, stack) => mark::LOCK,
        None => 0,
    })
}

fn without_package(method: &str) -> &str {
    method.rmatch_indices('.').nth(1).map_or(method, |(dot, _)| &method[dot..])
}

/// Whether only the JVM's own code and the C library lie between the innermost method and the kernel.
fn is_called_by_jvm(profile: &Profile, stack: StackId) -> bool {
    let called = profile.stacks.innermost_first(stack).take_while(|it| profile.kind_of(*it) != CodeKind::Java);
    let native = called.filter(|it| profile.kind_of(*it) == CodeKind::Native).last();
    native.is_some_and(|it| profile[profile[profile[it].lines[0].function].module].file_name() == "libjvm.so")
}
