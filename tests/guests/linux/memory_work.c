// memory-work churn ROUNDS | cycle MIB ROUNDS | hold-huge COUNT | hot MIB HOT_MIB read|write|mixed:
// keeps the memory manager busy.
#include <err.h>
#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <x86intrin.h>

enum { PAGE = 4096, HUGE = 2 << 20, LIVE = 64 };

// Blocks of 16 bytes to 4 MiB, of which each page is touched. The C library takes the small ones
// from its heap, maps the large ones, and gives both back to the kernel as it sees fit.
static void churn(long rounds) {
    char* live[LIVE] = {0};
    uint32_t dice = 1;
    for (long round = 0; round < rounds; round++) {
        dice = dice * 1664525 + 1013904223;
        const size_t size = (size_t)16 << (dice >> 8) % 19;
        char** place = &live[(dice >> 24) % LIVE];
        free(*place);
        *place = malloc(size);
        for (size_t at = 0; at < size; at += PAGE) {
            ((volatile char*)*place)[at] = 1;
        }
    }
    for (int i = 0; i < LIVE; i++) {
        free(live[i]);
    }
}

static char* map(size_t size) {
    char* area = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (area == MAP_FAILED) {
        err(1, "mmap");
    }
    return area;
}

// In a control group that is smaller, each round sends all of it to swap.
static void cycle(size_t size, long rounds) {
    volatile uint64_t* words = (uint64_t*)map(size);
    uint64_t sum = 0;
    for (long round = 0; round < rounds; round++) {
        for (size_t at = 0; at < size / sizeof *words; at += PAGE / sizeof *words) {
            sum += words[at] += at + 1;
        }
    }
    printf("%lu\n", sum);
}

// Prints the physical address of each, and keeps them until its input ends.
static void hold_huge(size_t count) {
    char* area = map((count + 1) * HUGE);
    area += HUGE - (uintptr_t)area % HUGE;
    madvise(area, count * HUGE, MADV_HUGEPAGE);
    const int frames = open("/proc/self/pagemap", O_RDONLY);
    const int flags = open("/proc/kpageflags", O_RDONLY);
    for (char* page = area; page < area + count * HUGE; page += HUGE) {
        enum { TRANSPARENT_HUGE = 22, FRAME_BITS = 55 };
        uint64_t frame = 0;
        uint64_t kind = 0;
        *page = 1;
        (void)!pread(frames, &frame, sizeof frame, (off_t)((uintptr_t)page / PAGE * sizeof frame));
        frame %= UINT64_C(1) << FRAME_BITS;
        (void)!pread(flags, &kind, sizeof kind, (off_t)(frame * sizeof kind));
        if ((kind >> TRANSPARENT_HUGE & 1) != 0) {
            printf("%lu\n", frame * PAGE);
        }
    }
    fclose(stdout);
    getchar();
}

static volatile sig_atomic_t asked;

static void ask(int number) {
    asked = number;
}

// Prints the array's address, and then on SIGUSR1 its passes and the time.
static void loop_over_part(size_t size, size_t hot, const char* manner) {
    volatile char* area = map(size);
    const bool writes[2] = {strcmp(manner, "write") == 0, strcmp(manner, "read") != 0};
    for (size_t at = 0; at < size; at += PAGE) {
        area[at] = 1;
    }
    signal(SIGUSR1, ask);
    setlinebuf(stdout);
    printf("%lu\n", (uintptr_t)area);
    for (long passes = 0;; passes++) {
        for (size_t at = 0; at < hot; at += PAGE) {
            writes[at / PAGE % 2] ? (void)(area[at] = 1) : (void)area[at];
        }
        if (asked) {
            asked = 0;
            printf("%ld %llu\n", passes, __rdtsc());
        }
    }
}

int main(int argc, char** argv) {
    if (argc == 3 && strcmp(argv[1], "churn") == 0) {
        churn(atol(argv[2]));
    } else if (argc == 4 && strcmp(argv[1], "cycle") == 0) {
        cycle((size_t)atol(argv[2]) << 20, atol(argv[3]));
    } else if (argc == 3 && strcmp(argv[1], "hold-huge") == 0) {
        hold_huge(atol(argv[2]));
    } else if (argc == 5 && strcmp(argv[1], "hot") == 0) {
        loop_over_part((size_t)atol(argv[2]) << 20, (size_t)atol(argv[3]) << 20, argv[4]);
    } else {
        errx(2, "usage: memory-work churn|cycle|hold-huge|hot NUMBER...");
    }
}
