// Rebuilds the heap from a chain.
#ifndef VESPER_CHECKPOINT_REBUILD_H
#define VESPER_CHECKPOINT_REBUILD_H

#include "chain.h"

// Makes the folder `path`, with a sparse file for each region that the heap had at `sequence`,
// named ADDRESS-ALIASES.bin. On failure it says why, and leaves nothing.
bool rebuild(const struct chain* chain, uint64_t sequence, const char* path);

#endif
