// The processor: its tables, the ways into the kernel, and the clock.
#pragma once

#define KERNEL_CS 0x10
#define KERNEL_SS 0x18
#define USER_SS 0x2b
#define USER_CS 0x33
#define VECTOR_CLOCK 0xd1
#define VECTOR_UNEXPECTED 0xff
#define VECTOR_SYSTEM_CALL 0x100
// Room for the part of _KTRAP_FRAME that lies below what the CPU pushes.
#define TRAP_FRAME_ROOM 0x208

#ifndef __ASSEMBLER__
#include "kernel.h"

#define TICK_MS 10
#define FLAG_INTERRUPTS 0x200
#define MSR_KERNEL_GS_BASE 0xc0000102

// What entry.S leaves on the stack. It ends where a _KTRAP_FRAME ends.
typedef struct {
    u64 registers[REGISTERS]; // The slot for RSP is unused.
    u8 room[TRAP_FRAME_ROOM];
    u64 vector, error, rip, cs, flags, rsp, ss;
} Trap;

static inline void* nt_trap_frame(Trap* trap) {
    return (u8*)(trap + 1) - SIZE("_KTRAP_FRAME");
}

#define READ_CR(number)                                                                            \
    ({                                                                                             \
        u64 value;                                                                                 \
        __asm__ volatile("mov %%cr" #number ", %0" : "=r"(value));                                 \
        value;                                                                                     \
    })
#define WRITE_CR(number, value)                                                                    \
    __asm__ volatile("mov %0, %%cr" #number : : "r"((u64)(value)) : "memory")

static inline void write_msr(u32 number, u64 value) {
    __asm__ volatile("wrmsr" : : "c"(number), "a"((u32)value), "d"((u32)(value >> 32)) : "memory");
}

extern u8* pcr;
extern volatile u64 ticks;

void cpu_init(void);
// Says which stack and roots the next entry from user mode, and the next return to it, will use.
void cpu_set_stack(u64 top);
void cpu_set_roots(u64 kernel, u64 user);
void clock_interrupt(void);

// entry.S
void switch_stack(u64* save, u64 load);
_Noreturn void leave_trap(Trap* trap);
// Returns false if a fault could not be resolved.
bool copy_guarded(void* to, const void* from, size_t size);
extern const u8 copy_guarded_access[], copy_guarded_failure[];
#endif
