/* Many threads, many stacks, and much of one kind of work. */
#include "known.h"
#include "account.h"

static pthread_barrier_t all_there;
static int there[2], back[2];

/* Thousands of timers expire one after another, so a sleep takes longer than was asked. */
static _Atomic long dozed;
FRAME void doze(void) { long start = now_us(); usleep(200000); dozed += now_us() - start; }
FRAME void *member(void *unused) { pthread_barrier_wait(&all_there); doze(); account_end(); return unused; }
FRAME void *parked(void *unused) { pthread_barrier_wait(&all_there); pause(); return unused; }

static pthread_t *gather(int count, void *(*body)(void *)) {
    pthread_t *threads = calloc(count, sizeof *threads);
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 1 << 16);
    pthread_barrier_init(&all_there, NULL, count + 1);
    for (int i = 0; i < count; i++)
        if (account_birth(), pthread_create(&threads[i], &small, body, NULL)) abort();
    pthread_barrier_wait(&all_there);
    return threads;
}

FRAME void trade(int out, int in) { char c = 0; if (write(out, &c, 1) < 0 || read(in, &c, 1) < 0) abort(); }
FRAME void *echo(void *unused) { char c; while (read(there[0], &c, 1) > 0 && write(back[1], &c, 1) > 0) {} return unused; }

/* Each number is another path of left and right turns. */
static void (*leaf)(void);
FRAME void turn(long path);
FRAME void left(long path) { turn(path); KEEP_FRAME(); }
FRAME void right(long path) { turn(path); KEEP_FRAME(); }
FRAME void turn(long path) { path == 1 ? leaf() : path & 1 ? left(path >> 1) : right(path >> 1); KEEP_FRAME(); }
FRAME void wait_briefly(void) { trade(there[1], back[0]); KEEP_FRAME(); }
/* Faults in a fresh page each time: with `-e page-faults -c 1`, each path is one sample. */
FRAME void fault(void) {
    static volatile char page[4096] __attribute__((aligned(4096)));
    syscall(SYS_madvise, page, 4096, 4 /* MADV_DONTNEED */);
    page[0] = 1;
}

/* A strict rhythm of waits, in which one site takes three times as long as the other. */
FRAME void *worker(void *unused) {
    for (char rounds; read(there[0], &rounds, 1) > 0;) {
        for (long end = now_us() + rounds; now_us() < end;) {}
        if (write(back[1], &rounds, 1) < 0) abort();
    }
    return unused;
}
INLINE long ask(char microseconds) {
    long start = now_us();
    if (write(there[1], &microseconds, 1) < 0 || read(back[0], &microseconds, 1) < 0) abort();
    return now_us() - start;
}
FRAME long ask_little(void) { return ask(10); }
FRAME long ask_much(void) { return ask(40); }

int main(int argc, char **argv) {
    if (pipe(there) || pipe(back)) abort();
    long count = argc > 2 ? atol(argv[2]) : 0;
    if (SCENARIO("threads")) {
        pthread_t *threads = gather(count, member);
        while (count--) pthread_join(threads[count], NULL);
        if (getenv("TRUTH")) truth("doze", dozed);
    } else if (SCENARIO("parked")) {
        gather(count, parked);
        usleep(200000);
        ready();
        pause();
    } else if (SCENARIO("waiting-paths") || SCENARIO("faulting-paths")) {
        pin();
        spawn(echo);
        leaf = SCENARIO("waiting-paths") ? wait_briefly : fault;
        for (long path = 0; path < count; path++) turn(1 << 20 | path);
    } else if (SCENARIO("rhythm")) {
        pin();
        spawn(worker);
        long little = 0, much = 0;
        while (count--) { little += ask_little(); much += ask_much(); }
        truth("ask_little", little);
        truth("ask_much", much);
    } else return 64;
    return 0;
}
