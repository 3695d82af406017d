/* Keeps the kernel's hooks switched on in a guest, with programs and events that do nothing. It goes into the background. */
#include "known.h"

#include <errno.h>
#include <linux/bpf.h>
#include <linux/perf_event.h>

static void attach_idle_program(const char *tracepoint) {
    struct bpf_insn code[] = {{.code = BPF_ALU64 | BPF_MOV | BPF_K}, {.code = BPF_JMP | BPF_EXIT}};
    union bpf_attr load, attach;
    memset(&load, 0, sizeof load);
    load.prog_type = BPF_PROG_TYPE_RAW_TRACEPOINT;
    load.insn_cnt = 2;
    load.insns = (unsigned long)code;
    load.license = (unsigned long)"Dual MIT/GPL";
    memset(&attach, 0, sizeof attach);
    attach.raw_tracepoint.name = (unsigned long)tracepoint;
    attach.raw_tracepoint.prog_fd = syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof load);
    if (syscall(SYS_bpf, BPF_RAW_TRACEPOINT_OPEN, &attach, sizeof attach) < 0 && errno != ENOENT) perror(tracepoint);
}

int main(void) {
    if (fork()) return sleep(1);
    const char *tracepoints[] = {"sched_switch", "sched_waking", "sched_exit_tp", "mmap_lock_released", "sys_enter", "sys_exit",
                                 "irq_work_entry", "ipi_entry"};
    for (int user = 0; user < 2; user++)
        for (size_t i = 0; i < sizeof tracepoints / sizeof *tracepoints; i++) attach_idle_program(tracepoints[i]);
    int events[] = {PERF_COUNT_SW_DUMMY, PERF_COUNT_SW_CONTEXT_SWITCHES, PERF_COUNT_SW_CPU_MIGRATIONS, PERF_COUNT_SW_PAGE_FAULTS};
    for (size_t i = 0; i < sizeof events / sizeof *events; i++) {
        struct perf_event_attr event = {.type = PERF_TYPE_SOFTWARE, .size = sizeof event, .config = events[i]};
        if (syscall(SYS_perf_event_open, &event, 0, -1, -1, 0) < 0) perror("perf_event_open");
    }
    pause();
}
