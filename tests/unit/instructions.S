// Instructions for tests to decode: a length, then the instruction.
.macro sample name, instruction:vararg
    .globl \name
\name:
    .byte 2f - 1f
1:  \instruction
2:
.endm

    .section .rodata
    sample mov_rsi_to_rdi, mov %rsi, (%rdi)
    sample xchg_rsi_with_rdi, xchg %rsi, (%rdi)
    sample five_byte_nop, {disp8} nopl 0(%rax, %rax, 1)
    sample rep_stosb, rep stosb
    sample push_rbp, push %rbp

    .globl unsupported_stores
unsupported_stores:
    sample .Lstring, rep stosq
    sample .Lvector, movups %xmm0, (%rdi)
    sample .Ladd, add %rsi, (%rdi)
    sample .Lsegment, mov %rsi, %gs:(%rdi)
    sample .Lrelative, mov %rsi, 8(%rip)
    sample .Lstack, mov %rsi, 8(%rsp)
    sample .Lfrom_rsp, mov %rsp, (%rdi)
    sample .Lnarrow_address, mov %rsi, (%edi)
    sample .Lfrom_segment, mov %ds, (%rdi)
    sample .Lfar_absolute, movabs %rax, 0x123456789a
    sample .Lload, mov (%rdi), %rsi
    sample .Lwide, cmpxchg16b (%rdi)
    .byte 0

    .section .note.GNU-stack, "", @progbits
