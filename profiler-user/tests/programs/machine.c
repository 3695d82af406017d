/* Work that only shows in a recording of a whole machine, or that a slow machine can bear. */
#include "known.h"
#include <linux/io_uring.h>
#include <sys/mman.h>

static int there[2], back[2];

FRAME void pass(int to, int from) {
    char byte = 0;
    if (write(to, &byte, 1) < 0 || read(from, &byte, 1) < 0) abort();
}
FRAME void *partner(void *unused) { for (;;) pass(back[1], there[0]); return unused; }
FRAME void rare_wait(void) { usleep(200000); KEEP_FRAME(); }

/* The kernel frees deleted files after a grace period, in a soft interrupt: by then this CPU is idle. */
FRAME void litter(void) {
    for (int i = 0; i < 40; i++) {
        close(creat("litter", 0600));
        unlink("litter");
    }
    usleep(50000);
}

FRAME void *on_cpu_1(void *unused) {
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(1, &set);
    while (sched_setaffinity(0, sizeof set, &set)) usleep(10000);
    return unused;
}
FRAME void before_unplug(void) { BURN_MS(500); }
FRAME void while_unplugged(void) { BURN_MS(500); }
FRAME void after_return(void) { BURN_MS(500); }
FRAME void nap_after_return(void) { for (int i = 0; i < 10; i++) usleep(50000); KEEP_FRAME(); }
static void plug(const char *state) {
    int fd = open("/sys/devices/system/cpu/cpu1/online", O_WRONLY);
    if (write(fd, state, 1) != 1) abort();
    close(fd);
}

FRAME void first_owner(void) { BURN_MS(400); }
FRAME void second_owner(void) { BURN_MS(400); }
/* Runs `work` in a new process with this PID and name. */
FRAME void run_as(pid_t pid, const char *name, void (*work)(void)) {
    /* Another process may take the PID first. */
    for (pid_t child = 0; child != pid;) {
        FILE *last = fopen("/proc/sys/kernel/ns_last_pid", "w");
        fprintf(last, "%d", pid - 1);
        fclose(last);
        if (!(child = fork())) {
            if (getpid() != pid) _exit(0);
            prctl(PR_SET_NAME, name);
            work();
            _exit(0);
        }
        if (waitpid(child, NULL, 0) < 0) abort();
    }
}
static void await_line(void) { ready(); getchar(); }
static void other_program(void) { execlp("cpu", "cpu", "signal", NULL); }

FRAME void *write_late(void *unused) {
    usleep(500000);
    if (write(there[1], "x", 1) < 0) abort();
    return unused;
}
FRAME void read_through_ring(void) {
    struct io_uring_params layout = {0};
    int ring = syscall(SYS_io_uring_setup, 1, &layout), access = PROT_READ | PROT_WRITE;
    if (ring < 0) abort();
    unsigned *queue = mmap(NULL, 4096, access, MAP_SHARED, ring, IORING_OFF_SQ_RING), into;
    struct io_uring_sqe *request = mmap(NULL, 4096, access, MAP_SHARED, ring, IORING_OFF_SQES);
    *request = (struct io_uring_sqe){.opcode = IORING_OP_READ, .fd = there[0], .addr = (long)&into, .len = 1};
    queue[layout.sq_off.tail / sizeof *queue] = 1;
    TIMED("read_through_ring", syscall(SYS_io_uring_enter, ring, 1, 1, IORING_ENTER_GETEVENTS, NULL, 0));
}

int main(int argc, char **argv) {
    if (SCENARIO("storm")) {
        if (pipe(there) || pipe(back)) abort();
        pin();
        spawn(partner);
        for (int round = 0; round < 3; round++) {
            for (long end = now_us() + 500000; now_us() < end;) pass(there[1], back[0]);
            TIMED("rare_wait", rare_wait());
        }
    } else if (SCENARIO("ring")) {
        if (pipe(there)) abort();
        spawn(write_late);
        read_through_ring();
    } else if (SCENARIO("litter")) {
        ready();
        for (;;) litter();
    } else if (SCENARIO("unplug")) {
        on_cpu_1(NULL);
        before_unplug();
        plug("0");
        while_unplugged();
        plug("1");
        on_cpu_1(NULL);
        usleep(500000);
        after_return();
    } else if (SCENARIO("replug")) {
        /* bprof, its parent, sees nothing of it, as in a suspension. */
        kill(getppid(), SIGSTOP);
        plug("0");
        plug("1");
        kill(getppid(), SIGCONT);
        on_cpu_1(NULL);
        for (int i = 0; i < 20; i++) usleep(50000);
        TIMED("nap", nap_after_return());
    } else if (SCENARIO("reuse")) {
        run_as(20000, "first", first_owner);
        run_as(20000, "second", other_program);
        run_as(20000, "third", second_owner);
    } else if (SCENARIO("successor")) {
        /* The first process is the target. The one that gets its PID is not. */
        run_as(21000, "target", await_line);
        run_as(21000, "stranger", second_owner);
        ready();
    } else return 64;
    return 0;
}
