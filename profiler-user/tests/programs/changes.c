/* Processes whose code, threads or identity change while they are profiled. */
#include "known.h"
#include <dlfcn.h>
#include <linux/sched.h>
#include <sys/mman.h>
#include <sys/sendfile.h>

static char **arguments;

FRAME void in_parent(void) { BURN_MS(200); }
FRAME void in_child(void) { BURN_MS(200); }
FRAME void brief(void) { BURN_MS(2); }
FRAME void make_call(void) { syscall(SYS_getppid); KEEP_FRAME(); }
FRAME void *survivor(void *unused) { usleep(50000); ready(); for (;;) in_child(); return unused; }
FRAME void *execute(void *unused) { execv(arguments[2], arguments + 2); abort(); return unused; }

FRAME void run_plugin(const char *path, const char *function, long ms) {
    void *library = dlopen(path, RTLD_NOW);
    ((void (*)(long))dlsym(library, function))(ms);
    dlclose(library);
}
FRAME void run_first(long ms) { run_plugin("./first.so", "first", ms); KEEP_FRAME(); }
FRAME void run_other(long ms) { run_plugin("./other.so", "other", ms); KEEP_FRAME(); }

/* The two libraries are laid out alike, so the second one's code can be mapped straight over the first one's. */
FRAME void map_over(void) {
    void (*entry)(long) = (void (*)(long))dlsym(dlopen("./first.so", RTLD_NOW), "first");
    Dl_info library;
    dladdr((void *)entry, &library);
    entry(300);
    char *page = (char *)((long)entry & ~4095L);
    mmap(page, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_FIXED, open("other.so", O_RDONLY), page - (char *)library.dli_fbase);
    entry(300);
    KEEP_FRAME();
}

static void run_with_pid(pid_t pid, char **command) {
    struct clone_args how = {.exit_signal = SIGCHLD, .set_tid = (long)&pid, .set_tid_size = 1};
    long child = syscall(SYS_clone3, &how, sizeof how);
    if (!child) execv(command[0], command);
    if (child != pid || waitpid(pid, NULL, 0) != pid) abort();
}

int main(int argc, char **argv) {
    arguments = argv;
    if (SCENARIO("fork")) {
        fork() ? in_parent() : in_child();
        wait(NULL);
    } else if (SCENARIO("forks")) {
        for (int i = 0; i < 500; i++) {
            if (!fork()) { brief(); _exit(0); }
            wait(NULL);
        }
    } else if (SCENARIO("call")) {
        make_call();
    } else if (SCENARIO("exec")) {
        in_parent();
        pthread_join(spawn(execute), NULL);
    } else if (SCENARIO("leaderless")) {
        spawn(survivor);
        pthread_exit(NULL);
    } else if (SCENARIO("memory")) {
        int image = memfd_create("image", 0);
        sendfile(image, open(argv[2], O_RDONLY), NULL, 1 << 30);
        fexecve(image, argv + 2, environ);
        abort();
    } else if (SCENARIO("plugins")) {
        for (int i = 0; i < 50; i++) { run_first(5); run_other(5); }
    } else if (SCENARIO("fleeting-library")) {
        /* Well after the exec, so that only the library's own mapping can bring the profiler in time. */
        usleep(10000);
        void (*doze)(long) = dlsym(dlopen(argv[2], RTLD_NOW), "doze");
        unlink(argv[2]);
        doze(15);
        _exit(0);
    } else if (SCENARIO("map-over")) {
        map_over();
    } else if (SCENARIO("same-pid")) {
        run_with_pid(300, (char *[]){"./cpu", "callback", NULL});
        run_with_pid(300, (char *[]){argv[0], "fork", NULL});
    } else if (SCENARIO("chroot")) {
        if (chroot(argv[2])) abort();
        execv(argv[3], argv + 3);
        abort();
    } else return 64;
    return 0;
}
