/* Waits on each kind of object, in each way. Every thread's entry is named after what it waits for. */
#include "known.h"
#include <arpa/inet.h>
#include <linux/io_uring.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/un.h>

#define MUST(condition) do { if (!(condition)) { perror(#condition); abort(); } } while (0)
#define SECRET "s3cr3t-payload"

struct address { struct sockaddr_storage storage; socklen_t size; };
static struct address slow, silent, by_path, abstract, own;

static int listen_on(struct address *address) {
    int listener = socket(address->storage.ss_family, SOCK_STREAM, 0);
    MUST(!bind(listener, (void *)&address->storage, address->size) && !listen(listener, 64));
    MUST(!getsockname(listener, (void *)&address->storage, &address->size));
    return listener;
}
static int listen_on_port(const char *name, struct address *address) {
    struct sockaddr_in *in = (void *)&address->storage;
    *in = (struct sockaddr_in){AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    address->size = sizeof *in;
    int listener = listen_on(address);
    truth(name, ntohs(in->sin_port));
    return listener;
}
static int listen_on_name(const char *name, int length, struct address *address) {
    address->storage.ss_family = AF_UNIX;
    memcpy(((struct sockaddr_un *)&address->storage)->sun_path, name, length);
    address->size = sizeof(sa_family_t) + length;
    return listen_on(address);
}
static int dial(struct address *address) {
    int peer = socket(address->storage.ss_family, SOCK_STREAM, 0);
    MUST(!connect(peer, (void *)&address->storage, address->size));
    return peer;
}
static void ask(int peer) { MUST(write(peer, SECRET, sizeof SECRET) > 0); }
static void take(int peer) { MUST(read(peer, (char[64]){0}, 64) > 0); }

/* Answers each request after 20 ms, in a process that is no child. */
static void serve_slowly(int listener) {
    pid_t child = fork();
    if (child) return (void)waitpid(child, NULL, 0);
    if (fork()) _exit(0);
    for (int peer;; close(peer))
        if (peer = accept(listener, NULL, NULL), !fork())
            for (;; usleep(20000), ask(peer)) take(peer);
}

FRAME void *reply_in_read(void *unused) { for (int peer = dial(&slow);; take(peer)) ask(peer); return unused; }
FRAME void *reply_by_path(void *unused) { for (int peer = dial(&by_path);; take(peer)) ask(peer); return unused; }
FRAME void *reply_by_name(void *unused) { for (int peer = dial(&abstract);; take(peer)) ask(peer); return unused; }

/* Each of these also watches things that stay quiet: more than `poll` keeps on its stack. */
FRAME void *reply_in_poll(void *unused) {
    struct pollfd all[13];
    for (int i = 0; i < 13; i++) all[i] = (struct pollfd){i == 12 ? dial(&slow) : i ? eventfd(0, 0) : dial(&silent), POLLIN, 0};
    for (;; take(all[12].fd)) ask(all[12].fd), poll(all, 13, -1);
    return unused;
}
FRAME void *reply_in_select(void *unused) {
    for (int quiet = dial(&silent), peer = dial(&slow);; take(peer)) {
        fd_set set = {0};
        FD_SET(quiet, &set), FD_SET(peer, &set);
        ask(peer), select(FD_SETSIZE, &set, NULL, NULL, NULL);
    }
    return unused;
}
static int epoll_with(int peer, int listener) {
    int set = epoll_create1(0), all[] = {eventfd(0, 0), listener, peer, dial(&by_path)};
    for (int i = 0; i < 4; i++) MUST(!epoll_ctl(set, EPOLL_CTL_ADD, all[i], &(struct epoll_event){EPOLLIN | EPOLLET, {0}}));
    return set;
}
static int own_listener;
#define NEXT_EVENT(set, ms) epoll_wait(set, &(struct epoll_event){0}, 1, ms)
FRAME void *reply_in_epoll(void *unused) {
    for (int peer = dial(&slow), set = epoll_with(peer, own_listener);; take(peer)) ask(peer), NEXT_EVENT(set, -1);
    return unused;
}
FRAME void *hung_in_epoll(void *unused) {
    int peer = dial(&silent), set = epoll_with(peer, own_listener);
    for (ask(peer);;) NEXT_EVENT(set, 30);
    return unused;
}
/* Its connection has had its reply. */
FRAME void *requests_in_epoll(void *unused) {
    int peer = dial(&slow), set = epoll_with(peer, own_listener);
    for (ask(peer), take(peer);;) NEXT_EVENT(set, 30);
    return unused;
}
static int accepted, accepted_too;
FRAME void *requests_in_read(void *unused) { for (;;) take(accepted); return unused; }
static char much[1 << 20];
FRAME void *slow_reader(void *unused) { for (;;) MUST(write(accepted_too, much, sizeof much)); return unused; }

FRAME void *reply_in_ring(void *unused) {
    struct io_uring_params layout = {0};
    int ring = syscall(SYS_io_uring_setup, 1, &layout), peer = dial(&slow);
    MUST(ring >= 0);
    char *queues = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, ring, IORING_OFF_SQ_RING), reply[64];
    struct io_uring_sqe *request = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, ring, IORING_OFF_SQES);
    for (;; ++*(volatile unsigned *)(queues + layout.cq_off.head)) {
        *request = (struct io_uring_sqe){.opcode = IORING_OP_RECV, .fd = peer, .addr = (long)reply, .len = sizeof reply};
        ++*(volatile unsigned *)(queues + layout.sq_off.tail);
        ask(peer);
        MUST(syscall(SYS_io_uring_enter, ring, 1, 1, IORING_ENTER_GETEVENTS, NULL, 0) == 1);
    }
    return unused;
}

FRAME void sockets(void) {
    char name[32];
    serve_slowly(listen_on_port("slow", &slow));
    serve_slowly(listen_on_name("slow.sock", 10, &by_path));
    serve_slowly(listen_on_name(name, sprintf(name, "%cslow-%d", 0, getpid()), &abstract));
    listen_on_port("silent", &silent);
    own_listener = listen_on_port("own", &own);
    dial(&own), accepted = accept(own_listener, NULL, NULL);
    dial(&own), accepted_too = accept(own_listener, NULL, NULL);
    void *(*threads[])(void *) = {reply_in_read, reply_by_path, reply_by_name, reply_in_poll, reply_in_select, reply_in_epoll,
                                  reply_in_ring, hung_in_epoll, requests_in_epoll, requests_in_read, slow_reader};
    for (unsigned i = 0; i < sizeof threads / sizeof *threads; i++) spawn(threads[i]);
    usleep(500000), ready(), pause();
}

/* The same two polls, answered thousands of times a second. */
FRAME void *echo(void *unused) { for (int peer = accept(own_listener, NULL, NULL);; usleep(50), ask(peer)) take(peer); return unused; }
FRAME void quick_replies(void) {
    own_listener = listen_on_port("quick", &slow);
    listen_on_name("slow.sock", 10, &by_path), listen_on_port("silent", &silent);
    spawn(echo), spawn(echo), spawn(reply_in_poll), spawn(reply_in_epoll);
    usleep(100000), ready(), pause();
}
struct { long before[5]; pthread_mutex_t lock; } accounts;
static pthread_mutex_t *on_heap;
static pthread_barrier_t both_locked;
static void cross(pthread_mutex_t *first, pthread_mutex_t *second, const char *name) {
    truth(name, gettid());
    pthread_mutex_lock(first), pthread_barrier_wait(&both_locked), pthread_mutex_lock(second);
}
FRAME void *deposit(void *unused) { cross(&accounts.lock, on_heap, "deposit"); return unused; }
FRAME void *withdraw(void *unused) { cross(on_heap, &accounts.lock, "withdraw"); return unused; }
FRAME void deadlock(void) {
    truth("on_heap", (long)(on_heap = calloc(1, sizeof *on_heap)));
    pthread_barrier_init(&both_locked, NULL, 2);
    spawn(deposit), spawn(withdraw);
    usleep(300000), ready(), pause();
}

/* Reads a request, and then waits for what never comes. */
FRAME void *hung_handler(void *client) { take((long)client), pause(); return client; }
FRAME void unanswered(void) {
    int listener = listen_on_port("own", &own);
    for (long i = 0; i < 3; i++) {
        int peer = dial(&own), client = accept(listener, NULL, NULL);
        ask(peer);
        /* The first has its reply. */
        if (i) pthread_create(&(pthread_t){0}, NULL, hung_handler, (void *)(long)client); else take(client), ask(client), take(peer);
    }
    usleep(300000), ready(), pause();
}

/* The holder has a descriptor of its own for each file, and the waiter the same number for all. */
static int held;
FRAME void *let_go(void *us) { usleep((long)us); close(held); return us; }
FRAME void await_file(const char *name, long us) {
    pthread_t holder;
    int file = open(name, O_RDWR | O_CREAT, 0600);
    MUST(!flock(held = open(name, O_RDWR), LOCK_EX));
    pthread_create(&holder, NULL, let_go, (void *)us);
    TIMED(name, MUST(!flock(file, LOCK_EX)));
    pthread_join(holder, NULL), close(file);
}
FRAME void files(void) {
    await_file("first", 200000);
    MUST(!mkdir("jail", 0700) && !mkdir("jail/data", 0700) && !setenv("TRUTH", "truth", 1) && !chroot("jail") && !chdir("/"));
    await_file("data/second", 100000);
}
FRAME void many_files(void) {
    char name[16];
    for (int i = 0; i < 700; i++) sprintf(name, "%d", i), await_file(name, 1000);
}

int main(int argc, char **argv) {
    if (SCENARIO("sockets")) sockets();
    if (SCENARIO("quick")) quick_replies();
    if (SCENARIO("deadlock")) deadlock();
    if (SCENARIO("unanswered")) unanswered();
    if (SCENARIO("files")) files();
    if (SCENARIO("many")) many_files();
    return 0;
}
