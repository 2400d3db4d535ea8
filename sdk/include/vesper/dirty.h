// The one rule for which changes to a leaf go in a dirty log, for the agent and vesperd
// alike.
#ifndef VESPER_DIRTY_H
#define VESPER_DIRTY_H

#include "vesper/paging.h"
#include "vesper/track.h"

static inline bool vesper_links_table(uint64_t entry, unsigned level) {
    return (entry & VESPER_PRESENT) != 0 && !vesper_is_leaf(entry, level);
}

// The log's entry, or zero. A page may read differently once it is dirty, or has another frame or
// none. What is not present may stand for a page in swap, so any change to that counts.
static inline uint64_t vesper_log_entry(uint64_t address, unsigned level, uint64_t before,
                                        uint64_t after) {
    const uint64_t entry =
        address >> vesper_level_shift(level) << vesper_level_shift(level) | level;
    const uint64_t changed = before ^ after;
    if ((before & after & VESPER_PRESENT) != 0) {
        const bool dirtied = (changed & after & VESPER_DIRTY) != 0 && vesper_is_leaf(after, level);
        return dirtied || (changed & VESPER_FRAME) != 0 ? entry : 0;
    }
    if (before == 0 && (after & (VESPER_PRESENT | VESPER_DIRTY)) == VESPER_PRESENT) {
        return entry | VESPER_ENTRY_FRESH;
    }
    return changed != 0 ? entry : 0;
}

// Takes the next place in the ring, and returns its index among the log's words.
static inline uint64_t vesper_log_place(uint64_t* log, unsigned order) {
    return VESPER_LOG_RING + __atomic_fetch_add(&log[VESPER_LOG_HEAD], 1, __ATOMIC_SEQ_CST) %
                                 VESPER_LOG_CAPACITY(order);
}

#endif
