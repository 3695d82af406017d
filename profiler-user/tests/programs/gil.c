// Just enough of CPython 3.11's runtime for its GIL, to be built with musl, for which Debian has no Python.
#include "known.h"

struct state { char before[8]; struct state *next; char between[136]; pthread_t id; };
struct interpreter { struct interpreter *next; char between[8]; struct state *threads; };
struct gil { long interval; struct state *holder; int locked; long switches; pthread_cond_t cond; pthread_mutex_t mutex; };

struct { char before[40]; struct interpreter *interpreters; char between[312]; struct gil gil; char rest[88]; } _PyRuntime;
const unsigned long Py_Version = 0x030b02f0;

static struct gil *const gil = &_PyRuntime.gil;
static struct state holding, waiting = {.next = &holding};

static void take(struct state *state) {
    state->id = pthread_self();
    pthread_mutex_lock(&gil->mutex);
    while (gil->locked) {
        struct timespec until;
        clock_gettime(CLOCK_REALTIME, &until);
        until.tv_sec += (until.tv_nsec + 5000000) / 1000000000;
        until.tv_nsec = (until.tv_nsec + 5000000) % 1000000000;
        pthread_cond_timedwait(&gil->cond, &gil->mutex, &until);
    }
    gil->switches += gil->holder != state;
    gil->locked = 1, gil->holder = state;
    pthread_mutex_unlock(&gil->mutex);
}

static void drop(void) {
    pthread_mutex_lock(&gil->mutex);
    gil->locked = 0;
    pthread_cond_signal(&gil->cond);
    pthread_mutex_unlock(&gil->mutex);
}

FRAME static void *hold(void *unused) {
    for (;;) take(&holding), usleep(200000), drop(), usleep(2000);
}

int main(void) {
    static struct interpreter interpreter = {.threads = &waiting};
    _PyRuntime.interpreters = &interpreter;
    pthread_t thread;
    pthread_create(&thread, NULL, hold, NULL);
    puts("ready"), fflush(stdout);
    for (;;) take(&waiting), drop(), usleep(10000);
}
