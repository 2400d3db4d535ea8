// Large objects, as runs of ordinary private pages. The caller holds the heap's lock.
#ifndef VESPER_HEAP_RUNS_H
#define VESPER_HEAP_RUNS_H

#include "segment.h"

enum run_use { ANY_BYTES, ZEROED, GROWING };

// Null if there is no memory.
void* runs_allocate(size_t size, size_t alignment, enum run_use use);

// The usable size of the live object at `address`, or 0 if there is none.
size_t runs_size(const struct segment* segment, const void* address);

// Changes the size of a live object where it is, or returns false.
bool runs_resize(struct segment* segment, const void* address, size_t size);

// Returns false if there is no live object there.
bool runs_free(struct segment* segment, const void* address);

// Gives back the memory of all that is free, and the address space where it can.
void runs_release(void);

#endif
