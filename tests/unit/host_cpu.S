// Runs one instruction on this machine's CPU.
//
// void run_on_cpu(struct {uint64_t gpr[16], rflags;}* state, const void* code), where the code ends
// with a RET. RSP is neither loaded nor saved.
.macro each_register operation
    .set place, 0
    .irp gpr, rax, rcx, rdx, rbx, none, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15
    .ifnc \gpr, none
    \operation \gpr
    .endif
    .set place, place + 8
    .endr
.endm

.macro load gpr
    mov copy + place(%rip), %\gpr
.endm

.macro save gpr
    mov %\gpr, copy + place(%rip)
.endm

    .text
    .globl run_on_cpu
run_on_cpu:
    .irp gpr, rbx, rbp, r12, r13, r14, r15, rdi, rsi
    push %\gpr
    .endr
    mov %rdi, %rsi
    lea copy(%rip), %rdi
    mov $17, %ecx
    rep movsq
    pushq copy + 128(%rip)
    popfq
    each_register load
    call *(%rsp)
    each_register save
    pushfq
    popq copy + 128(%rip)
    pop %rsi
    pop %rdi
    lea copy(%rip), %rsi
    mov $17, %ecx
    rep movsq
    .irp gpr, r15, r14, r13, r12, rbp, rbx
    pop %\gpr
    .endr
    ret

    .bss
copy:
    .skip 17 * 8

    .section .note.GNU-stack, "", @progbits
