// touch METHOD MIB PAGES ROUNDS: writes to so many of an area's pages, and collects, in each round.
// Prints the ticks of all the rounds, those of their collections, and the pages collected.
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <x86intrin.h>

#include "methods.h"

int main(int argc, char** argv) {
    if (argc != 5) {
        errx(2, "usage: touch METHOD MIB PAGES ROUNDS");
    }
    const size_t size = strtoul(argv[2], NULL, 10) << 20;
    const size_t stride = size / strtoul(argv[3], NULL, 10);
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE;
    char* area = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (area == MAP_FAILED) {
        err(1, "mmap");
    }
    start_tracking(argv[1], area, size);
    size_t pages = 0;
    unsigned long long collecting = 0;
    const unsigned long long start = __rdtsc();
    for (long rounds = strtol(argv[4], NULL, 10); rounds > 0; rounds--) {
        for (size_t at = 0; at < size; at += stride) {
            ((volatile char*)area)[at] = 1;
        }
        collecting -= __rdtsc();
        pages += collect_written();
        collecting += __rdtsc();
    }
    printf("%llu %llu %zu\n", __rdtsc() - start, collecting, pages);
}
