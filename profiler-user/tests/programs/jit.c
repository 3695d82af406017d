/* A runtime in miniature: it puts code at one address again and again, and lists it in a perf map or a jitdump. */
#include "known.h"
#include <stdint.h>
#include <sys/mman.h>

#define CODE ((unsigned char *)0x10000000)
static FILE *map, *dump;

#define PUT(type, ...) fwrite((type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__}), 1, dump)
static uint64_t now_ns(void) { return now_us() * 1000; }

static void open_dump(void) {
    char path[32];
    sprintf(path, "jit-%d.dump", getpid());
    dump = fopen(path, "w+");
    mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, fileno(dump), 0);
    PUT(uint32_t, 0x4a695444, 1, 40, 62, 0, getpid());
    PUT(uint64_t, now_ns(), 0);
}

static void open_map(void) {
    char path[32];
    sprintf(path, "/tmp/perf-%d.map", getpid());
    map = fopen(path, "a");
    setlinebuf(map);
}

/* A loop with a frame, and then bytes that differ from function to function. The dump is not flushed. */
static void compile(const char *name, int line) {
    static const unsigned char loop[] = {0x55, 0x48, 0x89, 0xe5, 0x48, 0xff, 0xcf, 0x75, 0xfb, 0x5d, 0xc3};
    memcpy(memset(CODE, line, 64), loop, sizeof loop);
    if (map && name) fprintf(map, "%lx 40 %s\n", (long)CODE, name);
    if (!dump) return;
    PUT(uint32_t, 2, 32 + 16 + sizeof "a.js");
    PUT(uint64_t, now_ns(), (long)CODE, 1, (long)CODE, line);
    fwrite("a.js", sizeof "a.js", 1, dump);
    PUT(uint32_t, 0, 56 + strlen(name) + 1 + 64);
    PUT(uint64_t, now_ns(), getpid(), (long)CODE, (long)CODE, 64, line);
    fwrite(name, strlen(name) + 1, 1, dump);
    fwrite(CODE, 64, 1, dump);
}

#define RUN(ms) for (long end = cpu_us() + (ms) * 1000L; cpu_us() < end;) ((void (*)(long))CODE)(1000000)
FRAME void run_early(void) { RUN(500); }
FRAME void run_late(void) { RUN(500); }

/* Two frames that keep no frame pointer and cannot be followed to their return, below one that keeps one. */
static void compile_frameless(void) {
    __asm__(".section .rodata; frameless: push %rbp; mov %rsp, %rbp; call 1f; leave; ret;"
            "1: sub $8, %rsp; call 2f; lea 4f(%rip), %rax; jmp *%rax;"
            "2: push $0; 3: dec %rdi; jnz 3b; lea 4f(%rip), %rax; jmp *%rax; 4: add $8, %rsp; ret; .previous");
    extern char frameless[];
    memcpy(CODE, frameless, 64);
}

/* jit SCENARIO [dump]: with the second word, `serve` lists its code in a jitdump, and the others have an empty one. */
int main(int argc, char **argv) {
    mmap(CODE, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    if (SCENARIO("frameless")) return compile_frameless(), run_early(), 0;
    if (argc > 2) SCENARIO("serve") ? open_dump() : (open_dump(), fflush(dump), dump = NULL);
    SCENARIO("dump") ? open_dump() : SCENARIO("unlisted") || dump ? (void)0 : open_map();
    compile(SCENARIO("half") ? NULL : "early", 10);
    if (SCENARIO("half")) fprintf(map, "20000000 40 elsewhere\n");
    if (dump && SCENARIO("serve")) fflush(dump);
    if (SCENARIO("fork") || SCENARIO("serve")) {
        if (fork() == 0) {
            ready();
            do run_early();
            while (SCENARIO("serve"));
            return 0;
        }
        if (dump) usleep(50000), compile("late", 20), fflush(dump);
        wait(NULL);
    } else {
        run_early();
    }
    compile("late", 20);
    run_late();
}
