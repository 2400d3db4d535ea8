// The heap's address space. Each segment is half as big as all before it, so there are few
// mappings. The caller holds the heap's lock.
#ifndef VESPER_HEAP_SEGMENT_H
#define VESPER_HEAP_SEGMENT_H

#include "base.h"

#include <vesper/heap.h>

enum segment_kind { FRAMES, RUNS };

struct page {
    uint8_t used;    // Otherwise it is known to be zero, and has no memory behind it.
    uint8_t unsaved; // The quarters that have changed since the last checkpoint began.
    uint8_t saving;  // Those in a checkpoint that is not known to be on disk.
};

struct segment {
    uint64_t id;
    enum segment_kind kind;
    char* base;
    size_t size; // Of one alias.
    unsigned aliases;
    char* spare;   // See aliases.h. Null if the aliases are parted, or there is only one.
    bool remapped; // Since the last checkpoint.
    size_t extent; // No page from this one on has ever been handed out.
    size_t own_size;
    struct page* pages;
    void* records; // One for each page, of the kind's own type.
};

// In order of address.
extern struct segment* segments[VESPER_HEAP_MOST_REGIONS];
extern size_t segment_count;

// One of at least `least` bytes, and if possible `wanted`. Null if there is no memory.
struct segment* segment_create(enum segment_kind kind, size_t least, size_t wanted,
                               size_t record_size);
void segment_destroy(struct segment* segment);

// The one that has `address` in any of its aliases, or null.
struct segment* segment_find(const void* address);

// Gives the memory behind some free pages back to the kernel, if it will take it.
void segment_release(struct segment* segment, size_t first, size_t count);

static inline bool segment_parted(const struct segment* segment) {
    return segment->aliases > 1 && !segment->spare;
}

static inline struct vesper_region segment_region(const struct segment* segment) {
    return (struct vesper_region){segment->id, (uintptr_t)segment->base, segment->size,
                                  segment->aliases};
}

#endif
