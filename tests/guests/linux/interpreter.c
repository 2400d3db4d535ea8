// Stands for any program or interpreter, in 32 or 64 bits, and ignores its arguments. It waits for
// a byte or the end of its input, and then runs an instruction from anonymous memory.
//
// First, the byte "x" has it start itself again, "f" has it fork, and "c" has it change its folder.
#include <asm/unistd.h>
#include <linux/mman.h>

static long call(long number, long a, long b, long c) {
#ifdef __x86_64__
    __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c) : "rcx", "r11", "memory");
#else
    __asm__ volatile("int $0x80" : "+a"(number) : "b"(a), "c"(b), "d"(c) : "memory");
#endif
    return number;
}

static _Alignas(4096) unsigned char page[4096];

void start(void) {
    static const char* const self[] = {"/proc/self/exe", 0};
    static char byte;
    while (call(__NR_read, 0, (long)&byte, 1) == 1 && byte != '\n') {
        if (byte == 'x') {
            call(__NR_execve, (long)self[0], (long)self, 0);
        } else if (byte == 'c') {
            call(__NR_chdir, (long)"/", 0, 0);
        } else if (byte == 'f' && call(__NR_fork, 0, 0, 0) != 0) {
            call(__NR_exit, 0, 0, 0);
        }
    }
    page[0] = 0xc3; // ret
    call(__NR_mprotect, (long)page, sizeof page, PROT_READ | PROT_EXEC);
    ((void (*)(void))page)();
    call(__NR_write, 1, (long)"effect\n", sizeof "effect\n" - 1);
    call(__NR_exit, 0, 0, 0);
}
