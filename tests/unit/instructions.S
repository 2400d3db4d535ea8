// Instructions for tests to decode: a length, then the instruction.
.macro listed instruction:vararg
    .byte 2f - 1f
1:  \instruction
2:
.endm

.macro sample name, instruction:vararg
    .globl \name
\name:
    listed \instruction
.endm

    .section .rodata
    sample mov_rsi_to_rdi, mov %rsi, (%rdi)
    sample xchg_rsi_with_rdi, xchg %rsi, (%rdi)
    sample five_byte_nop, {disp8} nopl 0(%rax, %rax, 1)
    sample rep_stosb, rep stosb
    sample push_rbp, push %rbp

    .globl other_stores
other_stores:
    listed lock cmpxchg %rsi, (%rdi)
    listed lock andb $0xfd, 1(%rdi)
    listed or %ah, (%rbx, %rcx, 8)
    listed xorl $0x1234, -8(%r12)
    listed lock bts %esi, (%rdi)
    listed btrq $5, (%rdi)
    listed btcw %si, (%rdi)
    listed movnti %rax, (%rdi)
    .byte 0

    .globl unsupported_stores
unsupported_stores:
    listed rep stosq
    listed movups %xmm0, (%rdi)
    listed add %rsi, (%rdi)
    listed mov %rsi, %gs:(%rdi)
    listed mov %rsi, 8(%rip)
    listed mov %rsi, 8(%rsp)
    listed mov %rsp, (%rdi)
    listed mov %rsi, (%edi)
    listed mov %ds, (%rdi)
    listed movabs %rax, 0x123456789a
    listed mov (%rdi), %rsi
    listed cmpxchg16b (%rdi)
    .byte 0

    .section .note.GNU-stack, "", @progbits
