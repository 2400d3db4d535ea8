// vesper_forward(address, before, after), as Xen's HVMOP_guest_request_vm_event.
// Xen's own arguments are in rax, rdi and rsi, so ours travel in r8, r9 and r10.
#include "vesper/hello.h"

    .text
    .globl vesper_forward
    .hidden vesper_forward
vesper_forward:
    mov %rdi, %r8
    mov %rsi, %r9
    mov %rdx, %r10
    mov $VESPER_HYPERCALL, %eax
    mov $VESPER_HYPERCALL_REQUEST, %edi
    xor %esi, %esi
    vmcall
    ret

    .section .note.GNU-stack, "", @progbits
