/* Adds up how long a program's threads lived, by its own clock, and what the scheduler says they did. */
#include <dirent.h>

static _Atomic long lived, ran, queued, alive, ended_count;
static pid_t ended[1 << 15];

/* Just before a thread is created. */
static void account_birth(void) { lived -= now_us(); alive++; }
__attribute__((constructor)) static void account_main(void) { account_birth(); }

static void add_schedstat(pid_t tid) {
    char path[64];
    long on_cpu, in_queue;
    sprintf(path, "/proc/self/task/%d/schedstat", tid);
    FILE *stats = fopen(path, "r");
    if (!stats) return;
    int fields = fscanf(stats, "%ld %ld", &on_cpu, &in_queue);
    fclose(stats);
    /* The thread may have ended meanwhile. */
    if (fields != 2) return;
    ran += on_cpu / 1000;
    queued += in_queue / 1000;
}

/* Ends the thread at once: the C library's way out can wait for a lock, and that would not be counted. */
static void account_end(void) {
    if (!getenv("TRUTH")) return;
    add_schedstat(ended[ended_count++] = gettid());
    lived += now_us();
    alive--;
    syscall(SYS_exit, 0);
}

__attribute__((destructor)) static void account_rest(void) {
    if (!getenv("TRUTH")) return;
    DIR *tasks = opendir("/proc/self/task");
    for (struct dirent *task; (task = readdir(tasks));) {
        pid_t tid = atoi(task->d_name);
        for (long i = 0; i < ended_count; i++) if (ended[i] == tid) tid = 0;
        if (tid) add_schedstat(tid);
    }
    truth("all_lived", lived + alive * now_us());
    truth("all_ran", ran);
    truth("all_queued", queued);
}
#define spawn(body) (account_birth(), spawn(body))
