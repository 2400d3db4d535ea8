// One stub for each system call, 32 bytes apart as in Windows.
#include "../common/services.h"
    .intel_syntax noprefix

.macro stub name
    .text
    .balign 32, 0xcc
    .globl \name
\name:
    mov r10, rcx
    mov eax, offset number
    syscall
    ret
    .set number, number + 1
    .section .drectve
    .ascii " -export:\name"
.endm

    .set number, 0
#define STUB(name, count) stub name;
SERVICES(STUB)
    .text
    .balign 32, 0xcc
