#include "adapt.h"

#include <string.h>

// To look at a frame costs about as much as the events that merging it saves, so it is done seldom.
enum { LOOK_EVERY = 8 };

uint64_t adapt_merges, adapt_splits;

static unsigned parts_in(const struct frame* frame, unsigned quarters) {
    if (frame->parts == QUARTERS)
        return quarters;
    return (quarters & 0x3 ? 1 : 0) | (quarters & 0xc ? 2 : 0);
}

static uint32_t fingerprint(const char* bytes, size_t size) {
    uint64_t sum = 0;
#pragma GCC unroll 8
    for (size_t at = 0; at < size; at += sizeof sum) {
        uint64_t word;
        memcpy(&word, bytes + at, sizeof word);
        sum = ((sum << 29 | sum >> 35) ^ word) * 0x9e3779b97f4a7c15;
    }
    return (uint32_t)(sum >> 32);
}

// The log cannot tell apart the parts behind one alias, so compare their bytes over one interval.
// Returns those that changed, or none if this is not the time to know.
static unsigned look(struct frame* frame) {
    unsigned step = frame->habits.blind_intervals++ % LOOK_EVERY, changed = 0;
    if (step > 1)
        return 0;
    const char* bytes = frame->segment->base + frame_page(frame) * PAGE;
    size_t size = PAGE / frame->parts;
    for (unsigned part = 0; part < frame->parts; part++) {
        uint32_t print = fingerprint(bytes + part * size, size);
        changed |= (unsigned)(print != frame->habits.prints[part]) << part;
        frame->habits.prints[part] = print;
    }
    return step ? changed : 0;
}

void adapt_learn(struct frame* frame) {
    if (frame->parts < 2)
        return;
    unsigned occupied = 0, changed = 0;
    bool blind = false;
    for (unsigned alias = 0; alias < QUARTERS; alias++) {
        unsigned parts = parts_in(frame, frame->reach[alias]);
        occupied |= parts;
        blind |= (parts & (parts - 1)) != 0;
        if (frame->written >> alias & 1)
            changed |= parts;
    }
    if (blind)
        changed = look(frame);
    else
        frame->habits.blind_intervals = 0;

    for (unsigned part = 0; part + 1 < frame->parts; part++) {
        uint8_t* together = &frame->habits.together[part];
        unsigned pair = changed >> part & 3;
        if (!pair || (occupied >> part & 3) != 3)
            continue;
        if (pair != 3) {
            adapt_splits += *together == MERGE_AFTER;
            *together = 0;
        } else if (*together < MERGE_AFTER) {
            adapt_merges += ++*together == MERGE_AFTER;
        }
    }
}
