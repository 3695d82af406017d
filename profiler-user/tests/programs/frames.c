/* Every kind of frame, each of which calls `leaf`. The first argument is how many turns `leaf` spins for;
   a second one adds the frames that are not on the main thread's stack. */
#define _GNU_SOURCE
#include <alloca.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

#define FRAME __attribute__((noipa))
/* Keeps a value in use, and the call before it from becoming a jump. */
#define USE(value) __asm__ volatile("" : : "r"(value) : "memory")

static long turns;

FRAME void leaf(void) {
    for (long turn = 0; turn < turns; turn++) USE(turn);
}

FRAME void large(void) {
    char buffer[200000];
    leaf();
    USE(buffer);
}

FRAME void variable(int size) {
    char *buffer = alloca(size);
    leaf();
    USE(buffer);
}

/* With both over-alignment and a variable size, gcc finds the caller through a saved pointer. */
FRAME void realigned(int size) {
    _Alignas(64) char aligned[64];
    char varying[size];
    leaf();
    USE(aligned);
    USE(varying);
}

/* Without unwind information: one that pushes, and one that keeps the stack pointer in a register. */
void by_hand(void), by_hand_aligned(void);
/* As OpenSSL's big numbers: the caller's stack pointer is saved in the frame, and the unwind information says where. */
void computed(void);

#include "arch/by_hand.h"

/* Generated code that calls its argument: with a frame pointer, or without one, as Python's trampolines do. */
FRAME void generated(int with_frame_pointer) {
    char *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(code, with_frame_pointer ? with : without, with_frame_pointer ? sizeof with : sizeof without);
    __builtin___clear_cache(code, code + sizeof with);
    ((void (*)(void (*)(void)))code)(leaf);
    USE(code);
}

FRAME int compare(const void *left, const void *right) {
    leaf();
    return *(const int *)left - *(const int *)right;
}

FRAME void through_libc(void) {
    int numbers[] = {2, 1};
    char text[32];
    struct timespec resolution;
    qsort(numbers, 2, sizeof *numbers, compare);
    snprintf(text, sizeof text, "%d %s %ld", numbers[0], "at", (long)time(NULL));
    clock_getres(CLOCK_MONOTONIC, &resolution);
    free(strdup(text));
}

FRAME void handler(int number) {
    leaf();
    USE(number);
}

FRAME void interrupted(void) {
#ifdef OWN_STACK
    static char stack[1 << 16];
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
#endif
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_ONSTACK}, NULL);
    USE(raise(SIGUSR1));
}

FRAME void forked(void) {
    if (vfork() == 0) _exit(0);
    USE(wait(NULL));
}

FRAME void *in_thread(void *unused) {
    leaf();
    return unused;
}

FRAME void in_context(void) {
    leaf();
    USE(0);
}

FRAME void on_other_stacks(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, in_thread, NULL);
    pthread_join(thread, NULL);
#ifdef __GLIBC__
    static char stack[1 << 16];
    ucontext_t here, there;
    getcontext(&there);
    there.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
    there.uc_link = &here;
    makecontext(&there, in_context, 0);
    swapcontext(&here, &there);
#endif
}

FRAME _Noreturn void never_returns(void) {
    leaf();
    exit(0);
}

/* Its return address is the first byte past its end. */
FRAME _Noreturn void ends_in_call(void) { never_returns(); }

int main(int argc, char **argv) {
    turns = atol(argv[1]);
    large();
    variable(100);
    realigned(100);
    by_hand();
    computed();
    generated(1);
    generated(0);
    through_libc();
    interrupted();
    forked();
    if (argc > 2) on_other_stacks();
    ends_in_call();
}
