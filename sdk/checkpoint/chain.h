// Reads a chain's folder. A function that fails has said why on standard error, naming the link.
#ifndef VESPER_CHECKPOINT_CHAIN_H
#define VESPER_CHECKPOINT_CHAIN_H

#include "link.h"

struct chain {
    const char* path;
    int folder;
    uint64_t* sequences; // Of the links that are there, in order. There is at least one.
    size_t count;
};

bool chain_open(struct chain* chain, const char* path);
void chain_close(struct chain* chain);

// Reports something about a link, and returns false.
bool chain_complain(const struct chain* chain, uint64_t sequence, const char* why);

// The caller closes `link->file`.
bool chain_open_link(const struct chain* chain, uint64_t sequence, struct link* link);

// Whether `header` was written as the successor of `previous`.
bool chain_follows(const struct chain* chain, const struct link_header* previous,
                   const struct link_header* header);

// Checks every link in full. `good` is the newest that can be rebuilt, or 0.
bool chain_verify(const struct chain* chain, uint64_t* good);

#endif
