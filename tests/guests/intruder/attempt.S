// Jumping somewhere with chosen registers, and getting back whatever happens there.
#define FAULT 64 // In struct request.
#define VALUE 72

.macro function name
    .globl \name
\name:
.endm

    .text
function attempt
    .irp gpr, rbx, rbp, r12, r13, r14, r15, rdx
    push %\gpr
    .endr
    pushfq
    mov %rsp, saved_stack(%rip)
    mov %rsi, target(%rip)
    cmpq $0, 32(%rdi)
    cmovne 32(%rdi), %rsp
    .set offset, 0
    .irp gpr, rax, rcx, rdx, rbx, rbp, rbp, rsi, r8, r8, r9, r10, r11, r12, r13, r14, r15
    mov offset(%rdi), %\gpr
    .set offset, offset + 8
    .endr
    mov 56(%rdi), %rdi
    jmp *target(%rip)

function completed
    xor %edi, %edi
function attempt_failed
    mov saved_stack(%rip), %rsp
    popfq
    pop %rdx
    mov %rdi, FAULT(%rdx)
    mov %rax, VALUE(%rdx)
    .irp gpr, r15, r14, r13, r12, rbp, rbx
    pop %\gpr
    .endr
    ret

function do_vmfunc
    vmfunc
    jmp completed

function do_read
    mov (%rdi), %rax
    jmp completed

function do_write
    mov %rax, (%rdi)
    jmp completed

function do_exception
    int $20
    jmp completed

// Gives RDX's choice of the hypercall's result or the appliance's answer.
function do_vmcall
    vmcall
    test %edx, %edx
    cmovnz %r8, %rax
    jmp completed

function do_load_idt
    lidt (%rdi)
    jmp completed

function do_load_root
    mov %rdi, %cr3
    jmp completed

// One for each exception vector.
    .balign 16
function catchers
    .set vector, 0
    .rept 20
    mov $vector, %edi
    jmp attempt_failed
    .balign 16
    .set vector, vector + 1
    .endr

// Each of these two runs at any address. The first is a handler.
function set_marker
    mov $1, %eax
    iretq
    .balign 16

function payload
    mov $1, %eax
    jmp *%rbx
    .balign 16

    .data
saved_stack:
    .quad 0
target:
    .quad 0

#ifdef __ELF__
    .section .note.GNU-stack, "", @progbits
#endif
