// Both builds assemble this one file: Meson with GCC, and Visual Studio with its Clang. MASM would
// need a second copy of it, and of the protocol's constants.
#include <vesper/hello.h>

    .text
    .globl read_cpuid
    .seh_proc read_cpuid
read_cpuid:
    push %rbx
    .seh_pushreg %rbx
    .seh_endprologue
    mov %rdx, %r8
    mov %ecx, %eax
    xor %ecx, %ecx
    cpuid
    mov %eax, (%r8)
    mov %ebx, 4(%r8)
    mov %ecx, 8(%r8)
    mov %edx, 12(%r8)
    pop %rbx
    ret
    .seh_endproc

    .globl call_appliance
    .seh_proc call_appliance
call_appliance:
    push %rdi
    .seh_pushreg %rdi
    push %rsi
    .seh_pushreg %rsi
    .seh_endprologue
    mov %rcx, %r9
    mov %rdx, %r10
    movabs $(VESPER_CALL_MAGIC), %r8
    mov $(VESPER_HYPERCALL), %eax
    mov $(VESPER_HYPERCALL_REQUEST), %edi
    xor %esi, %esi
    vmcall
    mov %r8, %rax
    pop %rsi
    pop %rdi
    ret
    .seh_endproc

// Part of the image, since HVCI allows no other executable memory. A section starts on a page
// boundary, so nothing of the driver's shares the page.
    .section .gate, "xr"
    .globl gate_page
gate_page:
    .rept 4096
    int3
    .endr
