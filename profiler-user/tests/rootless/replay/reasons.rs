//! Reasons and wakers, also with the stacks and states of kernels that the other tests cannot boot.

use rustix::fs::FileType;

use super::*;

const UNINTERRUPTIBLE: u32 = 2;

fn wait_in(functions: &str, sleep: Sleep, wakers: Option<&str>) -> String {
    let mut replay = Replay::new();
    let (app, other) = (replay.thread("app"), replay.thread_since("other", None));
    let waker = wakers.map(|functions| replay.at(other, functions));
    let mut wait = interval(replay.at(app, functions), Doing::Blocked(sleep), 0..1);
    wait.observation.waker = waker;
    replay.push(Event::Interval(wait));
    replay.finish(Mode::OffCpu, 1).concat().replace("app ", "").replace(": 1 ms", "")
}

fn waker_in(functions: &str) -> String {
    wait_in("", Sleep::default(), Some(functions)).replace("[other] by ", "")
}

#[test]
fn the_call_counts_before_iowait() {
    let in_call = |name, state, file_type| {
        wait_in(
            "",
            Sleep { call: Call::named(name).next(), state, file_type, in_iowait: true, ..Sleep::default() },
            None,
        )
    };
    assert_eq!(in_call("io_uring_enter", 1, None), "[poll]");
    assert_eq!(in_call("read", 1, Some(FileType::Socket)), "[network]");
    assert_eq!(in_call("read", UNINTERRUPTIBLE, Some(FileType::RegularFile)), "[disk]");
}

#[test]
fn a_spinlock_that_sleeps_on_preempt_rt_is_a_lock() {
    let sleep =
        Sleep { state: 0x1000, call: Call::named("read").next(), file_type: Some(FileType::Fifo), ..Sleep::default() };
    assert_eq!(wait_in("rt_spin_lock schedule_rtlock __schedule", sleep, None), "rt_spin_lock [lock]");
}

#[test]
fn page_faults_and_interrupts_are_known_with_and_without_fred() {
    let sleep = Sleep { state: UNINTERRUPTIBLE, in_iowait: true, ..Sleep::default() };
    for entry in ["asm_exc_page_fault exc_page_fault", "asm_fred_entrypoint_user exc_page_fault"] {
        assert_eq!(wait_in(entry, sleep, None), format!("{entry} [page fault]"));
    }
    for (stub, entry) in [
        ("", "asm_sysvec_apic_timer_interrupt sysvec_apic_timer_interrupt"),
        ("asm_fred_entrypoint_kernel", "fred_extint __sysvec_apic_timer_interrupt"),
        ("asm_fred_entrypoint_user", "fred_sysvec_apic_timer_interrupt"),
    ] {
        assert_eq!(
            waker_in(&format!("vfs_read {stub} {entry} hrtimer_wakeup")),
            format!("Timer {entry} hrtimer_wakeup")
        );
    }
    assert_eq!(waker_in("asm_fred_entrypoint_user common_interrupt nvme_irq"), "Interrupt common_interrupt nvme_irq");
    assert_eq!(waker_in("asm_fred_entrypoint_user do_syscall_64 futex_wake"), "other");
}

#[test]
fn a_timer_that_interrupts_a_hook_is_still_a_timer() {
    let stack = "syscall_exit bpf_trace_run2 bpf_prog_on_resume asm_sysvec_apic_timer_interrupt hrtimer_wakeup \
                 bpf_trace_run1 bpf_prog_on_wake";
    assert_eq!(waker_in(stack), "Timer asm_sysvec_apic_timer_interrupt hrtimer_wakeup");
}

#[test]
fn a_soft_interrupt_belongs_to_the_task_only_if_it_delivers_its_data() {
    assert_eq!(waker_in("tcp_sendmsg handle_softirqs process_backlog sock_def_readable"), "other");
    assert_eq!(waker_in("tcp_sendmsg handle_softirqs blk_done_softirq"), "Interrupt handle_softirqs blk_done_softirq");
}
