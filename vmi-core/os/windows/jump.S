// A jump to any address, that changes no register and reads nothing from its own page, which is
// execute-only. Each half of the address is the last four bytes of its instruction.
    .section .rodata
    .globl vesper_jump, vesper_jump_low_end, vesper_jump_high_end, vesper_jump_end
vesper_jump:
    pushq $0x7fffffff
vesper_jump_low_end:
    movl $0x7fffffff, 4(%rsp)
vesper_jump_high_end:
    ret
vesper_jump_end:

    .section .note.GNU-stack, "", @progbits
