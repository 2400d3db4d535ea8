// Has the kernel make page-table writes that do not matter, and prints the median ticks for each.
#include <err.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>
#include <x86intrin.h>

enum { PAGE = 4096, ROUNDS = 5 };

static volatile char* memory;
static size_t pages;
static int references;

// One BTR for each page.
static void clear_accessed(void) {
    if (write(references, "2", 1) != 1) {
        err(1, "clear_refs");
    }
}

// One fault in the page walker for each page.
static void touch(void) {
    for (size_t page = 0; page < pages; page++) {
        (void)memory[page * PAGE];
    }
}

// An XCHG and a MOV for each page.
static void write_protect(void) {
    mprotect((void*)memory, pages * PAGE, PROT_READ);
}

static void allow_writes(void) {
    mprotect((void*)memory, pages * PAGE, PROT_READ | PROT_WRITE);
}

static int ascending(const void* a, const void* b) {
    return (*(const double*)a > *(const double*)b) - (*(const double*)a < *(const double*)b);
}

static void measure(const char* name, void (*prepare)(void), void (*work)(void), size_t writes) {
    double ticks[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        prepare();
        const uint64_t start = __rdtsc();
        work();
        ticks[round] = (double)(__rdtsc() - start) / (double)writes;
    }
    qsort(ticks, ROUNDS, sizeof ticks[0], ascending);
    printf("%s %.1f\n", name, ticks[ROUNDS / 2]);
}

int main(int argc, char** argv) {
    pages = argc == 2 ? strtoul(argv[1], NULL, 10) : 0;
    // Tables are watched only where memory has been executable.
    memory = mmap(NULL, pages * PAGE, PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) {
        errx(2, "usage: table-writes PAGES");
    }
    allow_writes();
    madvise((void*)memory, pages * PAGE, MADV_POPULATE_WRITE);
    references = open("/proc/self/clear_refs", O_WRONLY);
    measure("clear_accessed", touch, clear_accessed, pages);
    measure("walker", clear_accessed, touch, pages);
    measure("mprotect", allow_writes, write_protect, 2 * pages);
}
