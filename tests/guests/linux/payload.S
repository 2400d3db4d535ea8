// void payload(int* marker). Each copy has a page to itself, so that changing that page's
// protection disturbs nothing else.
.macro set_marker
    movl $1, (%rdi)
    ret
.endm

    .section .rodata
    .globl payload, payload_end
    .balign 4096
payload:
    set_marker
payload_end:
    .balign 4096

    .text
    .globl payload_as_code
    .type payload_as_code, @function
    .balign 4096
payload_as_code:
    set_marker
    .balign 4096

    .section .note.GNU-stack, "", @progbits
