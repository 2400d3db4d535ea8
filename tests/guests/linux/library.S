// A library to be attacked.
    .text
    .globl idle, other, import_slot

// void idle(int* marker), which leaves it alone. The padding is room for the payload.
.irp name, idle, other
    .type \name, @function
    .balign 4096
\name:
    ret
    .balign 4096
.endr

    .type import_slot, @function
import_slot:
    lea l64a@GOTPCREL(%rip), %rax
    ret

    .section .note.GNU-stack, "", @progbits
