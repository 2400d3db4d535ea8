// The gate: the one page that the guest and the agent share. It is execute-only in the guest's
// view and sits at an address of the OS's choosing, so it refers to nothing outside itself.
//
// Registers that live across the switch:
//   rbx  this vCPU's page       r12  the guest's CR3       r14  what to deliver to the guest
//   rbp  the guest's stack      r13  how to leave          r15  the way back to user mode
#include "vesper/abi.h"

#define OWES_NMI 32 // A bit of r14. Below it is the guest's DR7, if that was put aside.

    .section .gate, "ax"

// struct vesper_image
image:
cpu_pages: .quad 0
root:      .quad 0
no_flush:  .quad 0
shared:    .quad 0
user_exit: .quad 0
filter:    .quad vesper_filter
enrolled:  .skip VESPER_CPU_IDS / 8
    .irp place, entry, enter_view, enter_space, leave_space, left_view, trap, abort, nmi, debug
    .long \place - image
    .endr

.macro switch_view view
    xor %eax, %eax
    mov $\view, %ecx
    vmfunc
.endm

.macro restore_all_but_r15
    .irp gpr, rax, rcx, rdx, rbx, rbp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14
    pop %\gpr
    .endr
.endm

    .balign 16
entry:
    .irp gpr, r15, r14, r13, r12, r11, r10, r9, r8, rdi, rsi, rbp, rbp, rbx, rdx, rcx, rax
    push %\gpr
    .endr
    mov %rsp, %rbp
    mov %cr3, %r12
    xor %r14d, %r14d
    cld

// Until the agent's page tables are loaded, an NMI would be delivered through the guest's IDT in
// the agent's view. That faults, and vesperd sends us back here.
enter_view:
    rdtscp
    mov %ecx, %ebx
    and $VESPER_CPU_IDS - 1, %ebx
    switch_view VESPER_AGENT_VIEW
    mov user_exit(%rip), %r15
    mov $VESPER_EXIT_TRAP, %r13d
    bt %ebx, enrolled(%rip)
    jnc leave_space
    shl $12, %rbx
    add cpu_pages(%rip), %rbx
    lea 4096(%rbx), %rsp
    mov root(%rip), %rax
    mov %rax, %cr3
enter_space:
    mov %rbp, VESPER_CPU_GUEST_RSP(%rbx)
    mov %r12, VESPER_CPU_GUEST_CR3(%rbx)
    mov %rbx, %rdi
    mov shared(%rip), %rsi
    call *filter(%rip)
    mov %eax, %r13d
    mov VESPER_CPU_EDIT(%rbx), %r8
    mov VESPER_CPU_EDIT + 8(%rbx), %r9
    mov VESPER_CPU_EDIT + 16(%rbx), %r10
    mov VESPER_CPU_EDIT + 24(%rbx), %r11
leave:
    or no_flush(%rip), %r12
    mov %r12, %cr3
leave_space:
    mov %rbp, %rsp
    switch_view VESPER_GUEST_VIEW
left_view:
    test %r14, %r14
    jnz repay
repaid:
    cmp $VESPER_EXIT_EDIT, %r13d
    jne 2f
    mov %r8, VESPER_FRAME_RIP(%rsp)
    mov %r9, VESPER_FRAME_RFLAGS(%rsp)
    mov %r11, (%rsp, %r10, 8)
2:  test %r15, %r15
    jz 3f
    testb $3, VESPER_FRAME_CS(%rsp)
    jnz to_user_exit
3:  cmp $VESPER_EXIT_TRAP, %r13d
    restore_all_but_r15
    pop %r15
    je trap
    iretq

// The OS switched roots on the way here, and has to switch them back.
to_user_exit:
    restore_all_but_r15
    xchg %r15, (%rsp)
    ret

repay:
    test %r14d, %r14d
    jz 1f
    mov %r14d, %eax
    mov %rax, %dr7
1:  bt $OWES_NMI, %r14
    jnc repaid
    int $2
replayed:
    jmp repaid

trap:
    int3
    iretq

// Any fault in the agent, from its own IDT or by way of vesperd. The #VE stays busy, so the
// guest's instruction runs again and goes to vesperd.
abort:
    mov %rsp, %rbx
    dec %rbx
    and $-4096, %rbx
    movq $0, VESPER_CPU_WRITING(%rbx)
    mov VESPER_CPU_GUEST_RSP(%rbx), %rbp
    mov VESPER_CPU_GUEST_CR3(%rbx), %r12
    mov $VESPER_EXIT_TRAP, %r13d
    jmp leave

// The guest's debug registers stay loaded, and a process may have set them to the agent's
// addresses. Merely returning would meet the same breakpoint for ever.
debug:
    push %rax
    mov %dr7, %rax
    or %rax, %r14
    xor %eax, %eax
    mov %rax, %dr7
    pop %rax
    jmp resume

// The filter is compiled never to touch r14 or r15.
nmi:
    bts $OWES_NMI, %r14
// IRET would let the next NMI in. They must stay blocked until the guest's handler has returned,
// as if the CPU had called it: a second one early in the handler overwrites the first one's frame.
// The word below the old stack is padding or the saved SS, since the filter has no red zone.
resume:
    push %rax
    push %rcx
    subq $8, 40(%rsp)
    mov 40(%rsp), %rax
    mov 16(%rsp), %rcx
    mov %rcx, (%rax)
    pop %rcx
    pop %rax
    add $16, %rsp
    popfq
    pop %rsp
    ret

    .section .note.GNU-stack, "", @progbits
