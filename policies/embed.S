// The shipped policies, built in, so that `include` means the same wherever Vesper runs.
    .section .rodata
    .globl vesper_shipped_policies
vesper_shipped_policies:
    .irp name, NAMES
    .asciz "\name"
    .incbin "\name\().yaml"
    .byte 0
    .endr
    .byte 0

    .section .note.GNU-stack, "", @progbits
