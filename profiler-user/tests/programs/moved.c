/* Native code that is not mapped from its file in the usual way. */
#include "known.h"
#include <elf.h>
#include <sys/mman.h>

extern char _init[], etext[];
#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS)

FRAME void spin(void) { BURN_MS(400); }

/* Maps the code of the library that begins at `offset` in the file, and calls its entry. */
FRAME void run_embedded(const char *path, long offset) {
    int file = open(path, O_RDONLY);
    Elf64_Ehdr *header = mmap(NULL, 1 << 20, PROT_READ, MAP_PRIVATE, file, offset);
    Elf64_Phdr *code = (Elf64_Phdr *)((char *)header + header->e_phoff);
    while (!(code->p_flags & PF_X)) code++;
    mmap((char *)header + code->p_vaddr, code->p_memsz, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_FIXED, file, offset + code->p_offset);
    for (long end = cpu_us() + 300000; cpu_us() < end;) ((void (*)(void))((char *)header + header->e_entry))();
}

int main(int argc, char **argv) {
    if (SCENARIO("embedded")) return run_embedded(argv[2], atol(argv[3])), 0;
    char *text = (char *)((long)_init & -4096);
    size_t size = (etext - text + 4095) & -4096;
    char *copy = mmap(NULL, size, PROT_READ | PROT_WRITE, ANONYMOUS, -1, 0);
    memcpy(copy, text, size);
    mprotect(copy, size, PROT_READ | PROT_EXEC);
    mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, text);
    /* Only this tells a profiler that is already watching. */
    mprotect(text, size, PROT_READ | PROT_WRITE | PROT_EXEC);
    ready();
    do spin();
    while (SCENARIO("serve"));
}
