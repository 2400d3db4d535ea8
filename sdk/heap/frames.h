// Small objects. A frame holds one size, in up to four parts that no object straddles. The caller
// holds the heap's lock.
#ifndef VESPER_HEAP_FRAMES_H
#define VESPER_HEAP_FRAMES_H

#include "frame.h"

#define LARGEST_SMALL ((size_t)2048)

// A power of two is aligned to its size, and anything else to 16. Null if there is no memory.
void* frames_allocate(size_t size);

// The usable size of the live object at `address`, or 0 if there is none.
size_t frames_size(const struct segment* segment, const void* address);

// Returns false if there is no live object there.
bool frames_free(const struct segment* segment, const void* address);

// Copies the objects of every alias but the first to their places in the page at `target`.
void frame_gather(const struct frame* frame, char* target);

// Forgets the objects that have gone. All writes until now must have been accounted for.
void frame_narrow_reach(struct frame* frame);

#endif
