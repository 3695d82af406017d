/* The machine code of `frames.c`: its functions in assembly, and code to generate `with` and `without` a frame pointer. */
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
