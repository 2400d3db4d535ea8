// Small objects. A frame holds one size, in up to four parts that no object straddles. The caller
// holds the heap's lock.
#ifndef VESPER_HEAP_FRAMES_H
#define VESPER_HEAP_FRAMES_H

#include "adapt.h"
#include "segment.h"

#define LARGEST_SMALL ((size_t)2048)

struct frame {
    struct node node;
    struct segment* segment;
    uint64_t live[QUARTERS];     // For each part, a bit for each slot.
    uint64_t owner[QUARTERS][2]; // Likewise, the two bits of the alias that the slot was given in.
    uint16_t count;
    uint8_t size_class;
    uint8_t parts;
    // For each alias, the quarters that a write through it may have changed: those in which it has
    // had an object since the last checkpoint. It outlasts the objects, and a change of size.
    uint8_t reach[QUARTERS];
    bool reach_stale;
    uint8_t written; // The aliases that the log has just given.
    struct habits habits;
};

static inline struct frame* frame_at(const struct segment* segment, size_t page) {
    return (struct frame*)segment->records + page;
}

static inline size_t frame_page(const struct frame* frame) {
    return (size_t)(frame - frame_at(frame->segment, 0));
}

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
