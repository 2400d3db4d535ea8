// The record of one frame of small objects.
#ifndef VESPER_HEAP_FRAME_H
#define VESPER_HEAP_FRAME_H

#include "segment.h"

enum { MERGE_AFTER = 3 };

struct habits {
    // How many times in a row a part and the next have both changed.
    uint8_t together[QUARTERS - 1];
    uint8_t blind_intervals;
    uint32_t prints[QUARTERS];
};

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

// The first of the parts that are merged with this one. They all use its alias.
static inline unsigned adapt_leader(const struct habits* habits, unsigned part) {
    while (part && habits->together[part - 1] == MERGE_AFTER)
        part--;
    return part;
}

#endif
