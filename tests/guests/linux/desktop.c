// What only the HVM guest has: video memory, and RAM above 4 GiB.
#include <fcntl.h>
#include <glob.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <x86intrin.h>

#include "standin.h"

enum { RW = PROT_READ | PROT_WRITE, WIDTH = 320, HEIGHT = 200, SCREEN = WIDTH * HEIGHT * 4 };

static int open_vga(const char* name, int mode) {
    glob_t found;
    MUST(glob("/sys/bus/pci/devices/*/boot_vga", 0, NULL, &found) == 0);
    const int file = openat(open(dirname(found.gl_pathv[0]), O_RDONLY), name, mode);
    MUST(file >= 0);
    globfree(&found);
    return file;
}

// By way of /dev/mem, since nothing in sysfs can be executed.
static uint8_t* video_memory(int protection) {
    char address[32] = "";
    MUST(read(open_vga("resource", O_RDONLY), address, sizeof address - 1) > 0);
    uint8_t* memory = mmap(NULL, SCREEN, protection, MAP_SHARED, open("/dev/mem", O_RDWR),
                           strtol(address, NULL, 0));
    MUST(memory != MAP_FAILED);
    return memory;
}

// The device model follows writes to video memory only in a graphics mode.
static void set_mode(void) {
    enum { REGISTERS = 0x500, X = 1, Y = 2, BITS = 3, ENABLE = 4, LINEAR_AND_ON = 0x41 };
    volatile uint16_t* registers =
        (uint16_t*)(map(PAGE, RW, MAP_SHARED, open_vga("resource2", O_RDWR)) + REGISTERS);
    registers[X] = WIDTH;
    registers[Y] = HEIGHT;
    registers[BITS] = 32;
    registers[ENABLE] = LINEAR_AND_ON;
}

// Fills the screen with a grey. Prints how many pages took an exit to write, as those do whose
// first write Xen is waiting to log.
static void paint(void) {
    enum { EXIT_TICKS = 500 };
    volatile uint8_t* screen = video_memory(RW);
    int logged = 0;
    for (size_t at = 0; at < SCREEN; at += PAGE) {
        const uint8_t old = screen[at];
        const uint64_t began = __rdtsc();
        screen[at] = old;
        logged += __rdtsc() - began > EXIT_TICKS;
    }
    memset((void*)screen, atoi(arguments[0]), SCREEN);
    printf("%d\n", logged);
}

// Sets the marker as the payload does, after many visits to the agent's view. An interrupt could
// end a single one before it has run anything there.
extern const uint8_t switch_view[], switch_view_end[];
__asm__(".pushsection .rodata\n"
        "switch_view: mov $20, %edx\n"
        "1: xor %eax, %eax; mov $2, %ecx; vmfunc\n"
        "  mov $1, %ecx; vmfunc\n"
        "  dec %edx; jnz 1b\n"
        "  movl $1, (%rdi); ret\n"
        "switch_view_end:\n"
        ".popsection");

static void plant(void) {
    uint8_t* screen = video_memory(RW);
    memcpy(screen, payload, PAYLOAD_SIZE);
    memcpy(screen + PAGE, switch_view, switch_view_end - switch_view);
}

static void run_planted(void) {
    run_payload(video_memory(PROT_READ | PROT_EXEC) + (long)PAGE * atoi(arguments[0]));
}

static uint64_t word_at(int file, uint64_t index) {
    uint64_t word = 0;
    MUST(pread(file, &word, sizeof word, (off_t)(index * sizeof word)) == sizeof word);
    return word;
}

// Prints the lowest frame of its own code and stack, and the number of page tables under 4 GiB.
static void frames(void) {
    enum { FOUR_GIB = 1 << 20, BATCH = 8192, PAGE_TABLE = 26, FRAME_BITS = 55 };
    const int pagemap = open("/proc/self/pagemap", O_RDONLY);
    const uintptr_t places[] = {(uintptr_t)frames, (uintptr_t)pread, (uintptr_t)&pagemap};
    uint64_t lowest = UINT64_MAX;
    for (size_t i = 0; i < COUNT(places); i++) {
        const uint64_t frame = word_at(pagemap, places[i] / PAGE) % (1UL << FRAME_BITS);
        lowest = frame < lowest ? frame : lowest;
    }
    const int flags = open("/proc/kpageflags", O_RDONLY);
    static uint64_t batch[BATCH];
    int tables = 0;
    for (int done = 0; done < FOUR_GIB; done += BATCH) {
        MUST(read(flags, batch, sizeof batch) == sizeof batch);
        for (int i = 0; i < BATCH; i++) {
            tables += (int)(batch[i] >> PAGE_TABLE & 1);
        }
    }
    printf("%lu\n%d\n", lowest, tables);
}

const struct route desktop_routes[] = {
    {"set-mode", set_mode},       {"paint", paint},   {"plant", plant},
    {"run-planted", run_planted}, {"frames", frames}, {0},
};
