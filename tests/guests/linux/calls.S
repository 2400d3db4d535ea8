// System calls that are made from odd places.
#include <sys/syscall.h>

// long (long, long, long, long number). It is data, to be copied.
    .section .rodata
    .globl system_call, system_call_end
system_call:
    mov %rcx, %rax
    syscall
    ret
system_call_end:

    .text
// Each is int (void* page, size_t size, int protection, void* stack), and calls mprotect with that
// stack: the first by a call, and the second by a return, as a chain of gadgets does.
    .globl pivot_and_call, pivot_and_return
pivot_and_call:
    push %rbx
    mov %rsp, %rbx
    mov %rcx, %rsp
    call mprotect@PLT
    jmp 1f

pivot_and_return:
    push %rbx
    mov %rsp, %rbx
    mov %rcx, %rsp
    lea 1f(%rip), %rax
    push %rax
    push %rax
    push mprotect@GOTPCREL(%rip)
    ret
    .fill 8, 1, 0xcc
1:  mov %rbx, %rsp
    pop %rbx
    ret

    .section .note.GNU-stack, "", @progbits
