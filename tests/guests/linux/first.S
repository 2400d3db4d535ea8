// A program with no loader, whose very first act is to run code on its stack. That code exits with
// 42. It is built as a 64-bit and as a 32-bit program.
#ifdef __x86_64__
#define SP %rsp
#define DI %rdi
#else
#define SP %esp
#define DI %edi
#endif

    .text
    .globl _start
_start:
    sub $64, SP
    mov $code, %esi
    mov SP, DI
    mov $end - code, %ecx
    rep movsb
    jmp *SP
code:
    mov $1, %eax // exit, by the 32-bit entry, which both kinds of program have
    mov $42, %ebx
    int $0x80
end:

    .section .note.GNU-stack, "x", @progbits
