#include "cpu.h"

typedef struct {
    u16 low, selector;
    u8 stack, type;
    u16 middle;
    u64 high;
} Gate;

typedef struct __attribute__((packed)) {
    u32 reserved;
    u64 rsp0, unused[3], stacks[7], reserved_too;
    u16 reserved_last, io_map;
} Tss;

typedef struct __attribute__((packed)) {
    u16 limit;
    void* base;
} TablePointer;

enum { TSS_SELECTOR = 0x40, NMI_STACK = 1, DOUBLE_FAULT_STACK = 2 };
enum {
    APIC_BASE = 0x1b,
    APIC_EOI = 0x80b,
    APIC_SPURIOUS = 0x80f,
    APIC_TIMER = 0x832,
    APIC_COUNT = 0x838,
    APIC_DIVIDE = 0x83e
};
#define MSR_STAR 0xc0000081
#define MSR_LSTAR 0xc0000082
#define MSR_SYSCALL_MASK 0xc0000084
#define MSR_GS_BASE 0xc0000101
#define MSR_TSC_AUX 0xc0000103
#define APIC_COUNTS_PER_MS 100000 // Xen's APIC bus runs at 100 MHz.

#define TRANSITION(alignment) __attribute__((section(".transition"), aligned(alignment)))
Gate idt[256] TRANSITION(PAGE);
static u64 gdt[10] TRANSITION(16) = {
    [KERNEL_CS / 8] = 0x00209b0000000000,
    [KERNEL_SS / 8] = 0x00cf93000000ffff,
    [USER_SS / 8] = 0x00cff3000000ffff,
    [USER_CS / 8] = 0x0020fb0000000000,
};
static Tss tss TRANSITION(16);
static u8 interrupt_stacks[2][PAGE] TRANSITION(16);

extern u64 kernel_root, user_root, kernel_stack;
extern u8 transition_stack_top[], clock_entry[], clock_entry_shadow[], KiKvaShadow;
extern void* KiProcessorBlock[];
extern u32 KeNumberProcessors;

u8* pcr;
volatile u64 ticks;

#define ENTRY(name)                                                                                \
    ({                                                                                             \
        extern u8 name[], name##Shadow[];                                                          \
        boot.kva_shadow ? name##Shadow : name;                                                     \
    })

static void set_gate(unsigned vector, void* entry, u8 stack) {
    u64 address = (u64)entry;
    u8 type = vector == 3 ? 0xee : 0x8e; // User mode may use INT3.
    idt[vector] = (Gate){address, KERNEL_CS, stack, type, address >> 16, address >> 32};
}

static void load_tables(void) {
    u64 base = (u64)&tss;
    tss.io_map = sizeof tss;
    tss.rsp0 = (u64)transition_stack_top;
    for (unsigned i = 0; i < COUNT(interrupt_stacks); i++)
        tss.stacks[i] = (u64)interrupt_stacks[i] + PAGE;
    gdt[TSS_SELECTOR / 8] =
        (sizeof tss - 1) | (base & 0xffffff) << 16 | 0x89ull << 40 | (base >> 24 & 0xff) << 56;
    gdt[TSS_SELECTOR / 8 + 1] = base >> 32;

    for (unsigned vector = 0; vector < COUNT(idt); vector++)
        set_gate(vector, ENTRY(KiIsrThunk), 0);
    set_gate(0, ENTRY(KiDivideErrorFault), 0);
    set_gate(1, ENTRY(KiDebugTrapOrFault), 0);
    set_gate(2, ENTRY(KiNmiInterrupt), NMI_STACK);
    set_gate(3, ENTRY(KiBreakpointTrap), 0);
    set_gate(6, ENTRY(KiInvalidOpcodeFault), 0);
    set_gate(8, ENTRY(KiDoubleFaultAbort), DOUBLE_FAULT_STACK);
    set_gate(12, ENTRY(KiStackFault), 0);
    set_gate(13, ENTRY(KiGeneralProtectionFault), 0);
    set_gate(14, ENTRY(KiPageFault), 0);
    set_gate(20, ENTRY(KiVirtualizationException), 0);
    set_gate(VECTOR_CLOCK, boot.kva_shadow ? clock_entry_shadow : clock_entry, 0);

    TablePointer gdtr = {sizeof gdt - 1, gdt}, idtr = {sizeof idt - 1, idt};
    __asm__ volatile("lgdt %0; lidt %1; ltr %w2; mov %3, %%ds; mov %3, %%es"
                     :
                     : "m"(gdtr), "m"(idtr), "r"(TSS_SELECTOR), "r"(USER_SS)
                     : "memory");
}

static void make_pcr(void) {
    pcr = (u8*)ROUND_UP((u64)pool_allocate(SIZE("_KPCR") + PAGE, "Pcr "), PAGE);
    SET(pcr, "_KPCR.Self", pcr);
    SET(pcr, "_KPCR.CurrentPrcb", AT(pcr, "_KPCR.Prcb"));
    SET(pcr, "_KPCR.GdtBase", gdt);
    SET(pcr, "_KPCR.TssBase", &tss);
    SET(pcr, "_KPCR.IdtBase", idt);
    KiProcessorBlock[0] = AT(pcr, "_KPCR.Prcb");
    KeNumberProcessors = 1;
    write_msr(MSR_GS_BASE, (u64)pcr);
    write_msr(MSR_TSC_AUX, 0);
}

// One shot at a time, so that ticks do not pile up while an introspector holds the vCPU.
static void arm_clock(void) {
    write_msr(APIC_COUNT, (u64)TICK_MS * APIC_COUNTS_PER_MS);
}

void cpu_init(void) {
    u32 frame_size = SIZE("_KTRAP_FRAME");
    if (frame_size > TRAP_FRAME_ROOM || FIELD("_KTRAP_FRAME.Rip")->offset != frame_size - 40 ||
        FIELD("_KTRAP_FRAME.Rsp")->offset != frame_size - 16)
        panic("the profile's _KTRAP_FRAME does not end with what the CPU pushes");
    KiKvaShadow = boot.kva_shadow;
    kernel_root = READ_CR(3);
    load_tables();
    make_pcr();
    write_msr(MSR_STAR, 0x23ull << 48 | (u64)KERNEL_CS << 32);
    write_msr(MSR_LSTAR, (u64)ENTRY(KiSystemCall64));
    write_msr(MSR_SYSCALL_MASK, 0x4700);

    write_msr(APIC_BASE, 0xfee00d00); // x2APIC, which needs no mapping.
    write_msr(APIC_SPURIOUS, 0x100 | VECTOR_UNEXPECTED);
    write_msr(APIC_DIVIDE, 0xb); // By one.
    write_msr(APIC_TIMER, VECTOR_CLOCK);
    arm_clock();
}

void cpu_set_stack(u64 top) {
    kernel_stack = top;
    if (!boot.kva_shadow)
        tss.rsp0 = top;
}

void cpu_set_roots(u64 kernel, u64 user) {
    kernel_root = kernel;
    user_root = user;
    if (READ_CR(3) != kernel)
        WRITE_CR(3, kernel);
}

void clock_interrupt(void) {
    ticks++;
    write_msr(APIC_EOI, 0);
    arm_clock();
}
