// Ways to clear the execute-disable bit, which is in an entry's last byte, of some of four entries.
// Two of them end one page and two begin the next.
//
// RDI points to the third entry, and RSI to the same place in a copy that has the bits clear.
.macro kind name, first, second, third, fourth, fifth, sixth
    .section .rodata.names, "a"
1:  .asciz "\name"
    .data
    .quad 1b, 2f
    .text
2:  \first
    \second
    \third
    \fourth
    \fifth
    \sixth
    jmp done
.endm

// A string instruction, with RDI and RSI moved by an offset.
.macro string name, direction, offset, count, instruction
    kind \name, "mov (%rsi), %rax", "add $\offset, %rdi", "add $\offset, %rsi", \
        "mov $\count, %ecx", \direction, "rep \instruction"
.endm

    .data
    .globl store_kinds
store_kinds:
// Within one entry, which the decoder knows.
kind whole, "mov (%rsi), %rax", "mov %rax, (%rdi)"
kind byte, "mov 7(%rsi), %ah", "mov %ah, 7(%rdi)"
kind unaligned-word, "mov -2(%rsi), %ax", "xchg %ax, -2(%rdi)"
kind unaligned-bit, "mov $31, %eax", "lock btr %eax, 12(%rdi)"
kind distant-bit, "mov $-65, %rax", "lock btc %rax, (%rdi)"
// Across two entries.
kind split, "mov 4(%rsi), %rax", "mov %rax, 4(%rdi)"
kind split-exchange, "mov -9(%rsi), %ax", "xchg %ax, -9(%rdi)"
kind split-compare, "mov 5(%rdi), %rax", "mov 5(%rsi), %rdx", "lock cmpxchg %rdx, 5(%rdi)"
// Across two tables.
kind page-split, "mov -4(%rsi), %rax", "mov %rax, -4(%rdi)"
kind page-split-and, "mov -1(%rsi), %eax", "and %eax, -1(%rdi)"
// Repeated.
string movsb, cld, -16, 32, movsb
string movsq, cld, -16, 4, movsq
string movsq-unaligned, cld, -13, 3, movsq
string movsb-backwards, std, 15, 32, movsb
string movsq-backwards, std, 8, 4, movsq
string stosq, cld, -16, 4, stosq
string stosq-backwards, std, 8, 4, stosq
kind stosb, "mov 7(%rsi), %al", "add $7, %rdi", "mov $1, %ecx", "rep stosb"
kind stosl-unaligned, "mov -2(%rsi), %eax", "sub $2, %rdi", "mov $1, %ecx", "rep stosl"
// Unknown to the decoder.
kind xadd, "mov (%rsi), %rax", "sub (%rdi), %rax", "lock xadd %rax, (%rdi)"
kind subtract, "subb $0x80, -1(%rdi)"
kind single-movs, movsq
kind sse, "movdqu (%rsi), %xmm0", "movdqa %xmm0, (%rdi)"
kind sse-streaming, "movdqu -16(%rsi), %xmm0", "movntdq %xmm0, -16(%rdi)"
kind sse-page-split, "movdqu -8(%rsi), %xmm0", "movdqu %xmm0, -8(%rdi)"
kind avx-page-split, "vmovdqu -16(%rsi), %ymm0", "vmovdqu %ymm0, -16(%rdi)"
kind cmpxchg8b, "mov (%rdi), %eax", "mov 4(%rdi), %edx", "mov (%rsi), %ebx", "mov 4(%rsi), %ecx", \
    "lock cmpxchg8b (%rdi)"
kind cmpxchg16b, "mov (%rdi), %rax", "mov 8(%rdi), %rdx", "mov (%rsi), %rbx", "mov 8(%rsi), %rcx", \
    "lock cmpxchg16b (%rdi)"
kind pop, "pushq (%rsi)", "popq (%rdi)"
    .data
    .quad 0, 0

// run_store(entries, wanted, kind, registers)
    .text
    .globl run_store
run_store:
    push %rbx
    mov %rdx, %r8
    mov %rcx, %r9
    mov $-1, %rax
    mov %rax, %rbx
    mov %rax, %rcx
    mov %rax, %rdx
    cmp %rax, %rax
    jmp *%r8
done:
    .set offset, 0
    .irp gpr, rax, rbx, rcx, rdx, rsi, rdi
    mov %\gpr, offset(%r9)
    .set offset, offset + 8
    .endr
    pushfq
    popq offset(%r9)
    cld
    pop %rbx
    ret

    .section .note.GNU-stack, "", @progbits
