// Which neighbouring parts of a frame are merged.
//
// Each alias that is written costs a log event in every interval, which buys nothing if the parts
// always change together. Live objects cannot move, so a merge or a split decides only which alias
// *new* objects get. What is saved follows from where objects really are, never from this guess.
#ifndef VESPER_HEAP_ADAPT_H
#define VESPER_HEAP_ADAPT_H

#include "base.h"

enum { MERGE_AFTER = 3 };

struct habits {
    uint8_t
        together[QUARTERS - 1]; // How many times in a row a part and the next have both changed.
    uint8_t blind_intervals;
    uint32_t prints[QUARTERS];
};

struct frame;

extern uint64_t adapt_merges, adapt_splits;

// The first of the parts that are merged with this one. They all use its alias.
static inline unsigned adapt_leader(const struct habits* habits, unsigned part) {
    while (part && habits->together[part - 1] == MERGE_AFTER)
        part--;
    return part;
}

// Learns from an interval in which the frame was written. Nothing else may be running.
void adapt_learn(struct frame* frame);

#endif
