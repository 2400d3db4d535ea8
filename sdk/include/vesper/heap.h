// libvesper-heap: a malloc that spreads small objects over virtual aliases of each frame, so that a
// log of written pages tells which part of a frame changed. Preload it, or link with -lvesper-heap.
//
// VESPER_HEAP is `pages`, `2`, `4` or `adaptive`, which is the default.
#ifndef VESPER_HEAP_H
#define VESPER_HEAP_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// `size` bytes, which appear `aliases` times in a row from `address`. An object is in one alias.
// From a fork until the next checkpoint, the other aliases may show stale bytes in its place.
struct vesper_region {
    uint64_t id; // Never used again in this process, though the address may be.
    uint64_t address;
    uint64_t size;
    uint64_t aliases;
};

enum { VESPER_HEAP_MOST_REGIONS = 1024 };

// Gives the first `room` regions, in order of address, and returns how many there are.
size_t vesper_heap_regions(struct vesper_region* regions, size_t room);

struct vesper_heap_counters {
    uint64_t merges; // Of two neighbouring parts of a frame, in adaptive mode.
    uint64_t splits;
    uint64_t parted_regions; // Whose aliases have not shared frames since a fork.
};

void vesper_heap_count(struct vesper_heap_counters* counters);

#ifdef __cplusplus
}
#endif

#endif
