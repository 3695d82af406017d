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

#ifdef __aarch64__
__asm__(".text\n"
        ".type by_hand, @function\n"
        "by_hand: sub sp, sp, 48; str x29, [sp, 8]; str x30, [sp, 32]; mov x29, 0; bl by_hand_aligned\n"
        "  ldr x30, [sp, 32]; ldr x29, [sp, 8]; add sp, sp, 48; ret\n"
        ".size by_hand, . - by_hand\n"
        ".type by_hand_aligned, @function\n"
        "by_hand_aligned: stp x29, x30, [sp, -32]!; mov x29, sp; sub x9, sp, 100; and sp, x9, -64; bl leaf\n"
        "  mov sp, x29; ldp x29, x30, [sp], 32; ret\n"
        ".size by_hand_aligned, . - by_hand_aligned\n"
        ".type computed, @function\n"
        "computed: .cfi_startproc; str x30, [sp, -16]!; .cfi_def_cfa_offset 16; .cfi_offset x30, -16\n"
        "  mov x9, sp; .cfi_def_cfa_register x9; sub x10, sp, 64; and sp, x10, -64\n"
        "  str x9, [sp, 8]; .cfi_escape 0x0f, 5, 0x8f, 8, 0x06, 0x23, 16\n"
        "  bl leaf; ldr x9, [sp, 8]; mov sp, x9; .cfi_def_cfa sp, 16\n"
        "  ldr x30, [sp], 16; .cfi_def_cfa_offset 0; .cfi_restore x30; ret; .cfi_endproc\n"
        ".size computed, . - computed\n");

static const unsigned with[] = {0xa9bf7bfd, 0x910003fd, 0xd10083ff, 0xd63f0000, 0x910003bf, 0xa8c17bfd, 0xd65f03c0};
static const unsigned without[] = {0xf81f0ffe, 0xd63f0000, 0xf84107fe, 0xd65f03c0};
#else
__asm__(".text\n"
        ".type by_hand, @function\n"
        "by_hand: push %rbp; push %rbx; sub $40, %rsp; xor %ebp, %ebp; call by_hand_aligned\n"
        "  add $40, %rsp; pop %rbx; pop %rbp; ret\n"
        ".size by_hand, . - by_hand\n"
        ".type by_hand_aligned, @function\n"
        "by_hand_aligned: push %r12; mov %rsp, %r12; sub $100, %rsp; and $-64, %rsp; call leaf\n"
        "  mov %r12, %rsp; pop %r12; ret\n"
        ".size by_hand_aligned, . - by_hand_aligned\n");
__asm__(".type computed, @function\n"
        "computed: .cfi_startproc; push %rbx; .cfi_def_cfa_offset 16; .cfi_offset rbx, -16\n"
        "  mov %rsp, %rax; .cfi_def_cfa_register rax; mov $3, %ebx; sub $64, %rsp; and $-64, %rsp\n"
        "  mov %rax, 8(%rsp,%rbx,8); .cfi_escape 0x0f, 10, 0x77, 8, 0x73, 0, 0x38, 0x1e, 0x22, 0x06, 0x23, 16\n"
        "  call leaf; mov 8(%rsp,%rbx,8), %rsp; .cfi_def_cfa rsp, 16\n"
        "  pop %rbx; .cfi_def_cfa_offset 8; .cfi_restore rbx; ret; .cfi_endproc\n"
        ".size computed, . - computed\n");

static const char with[] = "\x55\x48\x89\xe5\x48\x83\xec\x20\xff\xd7\xc9\xc3";
static const char without[] = "\x48\x83\xec\x08\xff\xd7\x48\x83\xc4\x08\xc3";
#endif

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
