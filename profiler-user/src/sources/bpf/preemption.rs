//! A kernel that preempts its own code can take a CPU from a thread at a moment when that CPU skips some hooks.
//! Whatever runs in its place then goes unseen.

use std::sync::LazyLock;

use crate::sources::kernel_version::KernelVersion;

/// From Linux 7.0 a raw hook can be preempted, unless its caller forbids that. Until it goes on, the kernel skips that
/// hook for every other thread of the CPU.
pub fn reaches_raw_hooks() -> bool {
    KernelVersion::running().0.can_preempt_raw_hooks() && is_on()
}

/// There, to allocate task storage inside the scheduler can hang the machine.
pub fn is_real_time() -> bool {
    is_built_with("PREEMPT_RT")
}

fn is_built_with(option: &str) -> bool {
    rustix::system::uname().version().to_string_lossy().contains(option)
}

fn is_on() -> bool {
    static IS_ON: LazyLock<bool> = LazyLock::new(|| is_built_with("PREEMPT") && !says_preemption_is_off(&kernel_log()));
    *IS_ON
}

/// During a system call on a map, the CPU skips the programs of perf events: see `bpf_disable_instrumentation`. So this
/// makes the call at the lowest real-time priority, if the thread may take that and has none.
pub fn held_off<T>(call: impl FnOnce() -> T) -> T {
    // SAFETY: it only reads the calling thread's policy.
    let policy = is_on().then(|| unsafe { libc::sched_getscheduler(0) });
    let is_ordinary = |policy: &i32| {
        matches!(policy & !libc::SCHED_RESET_ON_FORK, libc::SCHED_OTHER | libc::SCHED_BATCH | libc::SCHED_IDLE)
    };
    // SAFETY: it only reads the parameter.
    let set =
        |policy, sched_priority| unsafe { libc::sched_setscheduler(0, policy, &libc::sched_param { sched_priority }) };
    let earlier = policy.filter(is_ordinary).filter(|it| set(libc::SCHED_RR | it & libc::SCHED_RESET_ON_FORK, 1) == 0);
    let outcome = call();
    if let Some(policy) = earlier {
        set(policy, 0);
    }
    outcome
}

/// The command line cannot tell: a kernel may ignore its `preempt=`, and the mode can be changed later.
fn says_preemption_is_off(log: &str) -> bool {
    let mode = log.lines().rev().find_map(|line| line.split_once("] ")?.1.strip_prefix("Dynamic Preempt: "));
    matches!(mode, Some("none" | "voluntary"))
}

/// Empty if it may not be read.
fn kernel_log() -> String {
    const READ_ALL: libc::c_int = 3;
    let mut log = vec![0u8; 1 << 20];
    // SAFETY: the kernel writes at most the length that it is given.
    let length = unsafe { libc::klogctl(READ_ALL, log.as_mut_ptr().cast(), log.len() as libc::c_int) };
    String::from_utf8_lossy(&log[..length.max(0) as usize]).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_kernel_s_last_word_on_preemption_counts() {
        let said = |mode: &str| format!("<6>[    0.1] Dynamic Preempt: {mode}\n");
        assert!(says_preemption_is_off(&said("none")) && says_preemption_is_off(&(said("full") + &said("voluntary"))));
        let file_name = "<6>[    9.1] a[7]: segfault in x] Dynamic Preempt: none\n";
        for log in [String::new(), said("none") + &said("lazy"), said("lazy") + file_name] {
            assert!(!says_preemption_is_off(&log), "{log}");
        }
    }
}
