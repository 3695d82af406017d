/* Stacks that the unwind tables do not tell the truth about: assembly that moves the stack pointer, and fibers. */
#include "known.h"
#include <sys/mman.h>
#include <ucontext.h>

/* Leaves return addresses below the stack pointer, where the next function's wrong table looks for its own. */
FRAME void helper(void) { KEEP_FRAME(); }
FRAME void earlier(void) { helper(); KEEP_FRAME(); }

#define FUNCTION(name, code) ".type " name ", @function; " name ": .cfi_startproc;" code ".cfi_endproc; .size " name ", . - " name ";"
#define LOOP "1: dec %rdi; jnz 1b;"
__asm__(".text;"
        FUNCTION("says_nothing", "sub $16, %rsp;" LOOP "add $16, %rsp; ret;")
        FUNCTION("says_too_little", "push %rbx; .cfi_adjust_cfa_offset 8; sub $16, %rsp;" LOOP "add $16, %rsp; pop %rbx; .cfi_adjust_cfa_offset -8; ret;")
        /* Its first loop is sampled too, and reading the code around that one finds nothing wrong. */
        FUNCTION("errs_late", "push %rdi; .cfi_adjust_cfa_offset 8;" LOOP "pop %rdi; .cfi_adjust_cfa_offset -8; .fill 9000, 1, 0x90; sub $16, %rsp;" LOOP "add $16, %rsp; ret;")
        FUNCTION("finds_data", "push $-1;" LOOP "pop %rax; ret;")
        FUNCTION("finds_zero", "push $0;" LOOP "pop %rax; ret;")
        FUNCTION("claims_entry", ".cfi_undefined rip;" LOOP "ret;")
        FUNCTION("hides_pointer", "push %rbp; .cfi_adjust_cfa_offset 8; mov (%rbp), %rbp;" LOOP "pop %rbp; .cfi_adjust_cfa_offset -8; ret;")
        /* Without a table, as most libraries of fibers have it. */
        ".type trampoline, @function; trampoline: call fiber; ud2; .size trampoline, . - trampoline;");
void says_nothing(long), says_too_little(long), errs_late(long), finds_data(long), finds_zero(long), claims_entry(long), hides_pointer(long), trampoline(void);

FRAME void caller(void (*volatile kernel)(long)) {
    for (long end = cpu_us() + 200000; cpu_us() < end;) earlier(), kernel(1000000);
}

FRAME void work(void) { BURN_MS(200); }
FRAME void fiber(void) { work(); _exit(0); }
__attribute__((aligned(64))) FRAME void fiber_exit(void) { _exit(1); }

/* `words` of the stack are in use at the start, and the lowest holds `first`. Nothing is mapped above them. */
static void start(void (*entry)(void), int words, void *first) {
    char *stack = mmap(NULL, 17 << 12, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    munmap(stack + (16 << 12), 1 << 12);
    void **top = (void **)(stack + (16 << 12)) - words;
    if (words) *top = first;
    __asm__ volatile("mov %0, %%rsp; jmp *%1" : : "r"(top), "r"(entry) : "memory");
}

static ucontext_t contexts[2];
FRAME void yield_forever(void) { for (;;) swapcontext(&contexts[1], &contexts[0]); }
FRAME void switch_contexts(void) {
    getcontext(&contexts[1]);
    contexts[1].uc_stack = (stack_t){.ss_sp = malloc(1 << 16), .ss_size = 1 << 16};
    makecontext(&contexts[1], yield_forever, 0);
    for (int i = 0; i < 500000; i++) swapcontext(&contexts[0], &contexts[1]);
}

int main(int argc, char **argv) {
    if (SCENARIO("null")) start(fiber, 1, NULL);
    if (SCENARIO("planted")) start(fiber, 1, fiber_exit);
    if (SCENARIO("trampoline")) start(trampoline, 2, "no code");
    /* By then the kernel has the tables of this code. */
    if (SCENARIO("later")) work();
    if (SCENARIO("contexts")) return switch_contexts(), 0;
    if (SCENARIO("pointers")) return caller(claims_entry), caller(hides_pointer), 0;
    caller(says_nothing), caller(says_too_little), caller(errs_late), caller(finds_data), caller(finds_zero);
    KEEP_FRAME();
}
