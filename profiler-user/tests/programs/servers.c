/* Small servers, each with one planted problem among the harmless waits that real servers have. */
#include "known.h"
#include <arpa/inet.h>
#include <poll.h>

static pthread_mutex_t queue_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t queue_filled = PTHREAD_COND_INITIALIZER;
static int queued;
static void (*handler)(void);

FRAME void next_task(void) {
    pthread_mutex_lock(&queue_lock);
    while (!queued) pthread_cond_wait(&queue_filled, &queue_lock);
    queued--;
    pthread_mutex_unlock(&queue_lock);
    KEEP_FRAME();
}
FRAME void *worker(void *unused) {
    for (NAME_THREAD("worker");; handler()) next_task();
    return unused;
}
FRAME void pace(void) { usleep(60000); KEEP_FRAME(); }
/* Sixteen workers get a few tasks every 60 ms, so they mostly wait for work, even where timers are late. */
FRAME void run_pool(void (*handle)(void), int burst) {
    handler = handle;
    for (int i = 0; i < 16; i++) spawn(worker);
    for (ready();; pace())
        for (int i = 0; i < burst; i++) {
            pthread_mutex_lock(&queue_lock);
            queued++;
            pthread_cond_signal(&queue_filled);
            pthread_mutex_unlock(&queue_lock);
        }
}

pthread_mutex_t inventory_lock = PTHREAD_MUTEX_INITIALIZER;
FRAME void parse_order(void) { for (volatile int i = 0; i < 100000; i++) {} }
FRAME void write_ledger(void) { usleep(3000); KEEP_FRAME(); }
FRAME void reserve_stock(void) {
    pthread_mutex_lock(&inventory_lock);
    write_ledger();
    pthread_mutex_unlock(&inventory_lock);
    KEEP_FRAME();
}
FRAME void handle_order(void) { parse_order(); reserve_stock(); KEEP_FRAME(); }

/* A request waits for a helper on a condition variable, just as an idle worker waits for a task. */
static pthread_mutex_t quote_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t asked = PTHREAD_COND_INITIALIZER, answered = PTHREAD_COND_INITIALIZER;
static long questions, answers;
FRAME void fetch_rate(void) { usleep(4000); KEEP_FRAME(); }
FRAME void *quoter(void *unused) {
    for (;;) {
        pthread_mutex_lock(&quote_lock);
        while (answers == questions) pthread_cond_wait(&asked, &quote_lock);
        pthread_mutex_unlock(&quote_lock);
        fetch_rate();
        pthread_mutex_lock(&quote_lock);
        answers++;
        pthread_cond_broadcast(&answered);
        pthread_mutex_unlock(&quote_lock);
    }
    return unused;
}
FRAME void price_of(void) {
    pthread_mutex_lock(&quote_lock);
    long mine = ++questions;
    pthread_cond_signal(&asked);
    while (answers < mine) pthread_cond_wait(&answered, &quote_lock);
    pthread_mutex_unlock(&quote_lock);
    KEEP_FRAME();
}
FRAME void handle_quote(void) { parse_order(); price_of(); KEEP_FRAME(); }

static struct sockaddr_in backend = {.sin_family = AF_INET};
/* Answers its first connection slowly, and its second never. */
FRAME void slow_backend(void) {
    socklen_t size = sizeof backend;
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, (void *)&backend, size) || listen(listener, 8) || getsockname(listener, (void *)&backend, &size)) abort();
    truth("port", ntohs(backend.sin_port));
    ready();
    char c;
    for (int peer = accept(listener, NULL, NULL); read(peer, &c, 1) == 1 && !usleep(50000) && write(peer, &c, 1) == 1;) {}
}
static int ask_backend(int peer) {
    if (!peer && connect(peer = socket(AF_INET, SOCK_STREAM, 0), (void *)&backend, sizeof backend)) abort();
    if (write(peer, "q", 1) != 1) abort();
    return peer;
}
FRAME void query_orders(int peer) {
    char c;
    if (poll(&(struct pollfd){peer, POLLIN, 0}, 1, -1) != 1 || read(peer, &c, 1) != 1) abort();
}
FRAME void *charge_card(void *unused) {
    char c;
    if (read(ask_backend(0), &c, 1) != 1) abort();
    return unused;
}
FRAME void client(void) {
    int peer = ask_backend(0);
    spawn(charge_card);
    for (ready();; ask_backend(peer)) query_orders(peer);
}

FRAME void save(int file) { if (write(file, "row\n", 4) != 4 || fsync(file)) abort(); }
FRAME void two_files(void) {
    int journal = creat("journal.log", 0644), index = creat("index.db", 0644);
    for (int i = 0; i < 300; i++) save(i % 10 ? journal : index);
}

FRAME void append_log(int n) { usleep(n == 1000 ? 150000 : 300); KEEP_FRAME(); }
FRAME void parse(int ms) { BURN_MS(ms); }
FRAME void emit(int ms) { BURN_MS(ms); }

FRAME void serve_request(void) { for (volatile int i = 0; i < 100000; i++) {} }

int main(int argc, char **argv) {
    backend.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    if (SCENARIO("pool")) run_pool(handle_order, 6);
    if (SCENARIO("future")) { spawn(quoter); run_pool(handle_quote, 5); }
    if (SCENARIO("backend")) slow_backend();
    if (SCENARIO("client")) { backend.sin_port = htons(atoi(argv[2])); client(); }
    if (SCENARIO("files")) two_files();
    if (SCENARIO("pinned")) for (pin(), ready();;) parse(1000);
    if (SCENARIO("rare")) for (int n = 0; n < 2000; n++) { TIMED("append_log", append_log(n)); serve_request(); }
    if (SCENARIO("job")) { TIMED("parse", parse(atoi(argv[2]))); TIMED("emit", emit(atoi(argv[3]))); }
    return 0;
}
