/* Loops that are slow now and then. Each slow moment reports when it began, since the Unix epoch, and its length. */
#include "known.h"

#include <poll.h>

#define DATED(name, statement)                      \
    do {                                            \
        truth(name, clock_us(CLOCK_REALTIME));      \
        TIMED(name, statement);                     \
    } while (0)

static pthread_mutex_t stock = PTHREAD_MUTEX_INITIALIZER;

FRAME void next_event(int timeout) { poll(NULL, 0, timeout); KEEP_FRAME(); }
FRAME void read_request(void) { for (volatile int i = 0; i < 20000; i++) {} }
FRAME void serve(void) { for (volatile int i = 0; i < 50000; i++) {} }
FRAME void rebuild_index(void) { BURN_MS(300); }
FRAME void recount(void) { BURN_MS(200); }
FRAME void reserve(void) { pthread_mutex_lock(&stock); pthread_mutex_unlock(&stock); KEEP_FRAME(); }

FRAME void *counter(void *unused) {
    NAME_THREAD("counter");
    usleep(1200000);
    pthread_mutex_lock(&stock);
    DATED("reserve", recount());
    pthread_mutex_unlock(&stock);
    return unused;
}

FRAME void *hoarder(void *unused) {
    usleep(50000);
    pthread_mutex_lock(&stock);
    usleep(50000);
    ready();
    while (access("let-go", F_OK)) usleep(10000);
    pthread_mutex_unlock(&stock);
    return unused;
}

/* With a time-out of 0 it never sleeps. `stall_ms` says when it rebuilds. */
FRAME void event_loop(int timeout, long stall_ms, long end_ms) {
    for (long start = now_us(); now_us() < start + end_ms * 1000;) {
        next_event(timeout);
        read_request();
        reserve();
        serve();
        if (stall_ms && now_us() > start + stall_ms * 1000) {
            DATED("rebuild_index", rebuild_index());
            stall_ms = 0;
        }
    }
}

FRAME void parse(int ms) { BURN_MS(ms); }
FRAME void emit(int ms) { BURN_MS(ms); }

int main(int argc, char **argv) {
    if (SCENARIO("stalls")) {
        spawn(counter);
        event_loop(atoi(argv[2]), 500, 1800);
    }
    if (SCENARIO("held")) {
        spawn(hoarder);
        event_loop(1, 0, 60000);
    }
    if (SCENARIO("once")) {
        ready();
        event_loop(1, atoi(argv[2]), 60000);
    }
    if (SCENARIO("phases")) {
        ready();
        DATED("parse", parse(atoi(argv[2])));
        DATED("emit", emit(atoi(argv[3])));
    }
    return 0;
}
