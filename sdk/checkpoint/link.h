// Reads one link, trusting nothing in it. Each function returns null, or why it failed.
#ifndef VESPER_CHECKPOINT_LINK_H
#define VESPER_CHECKPOINT_LINK_H

#include "format.h"

#include <stdbool.h>

struct link {
    int file;
    uint64_t size;
    struct link_header header;
    struct vesper_region regions[VESPER_HEAP_MOST_REGIONS];
};

// Reads and checks the header and the regions. The file stays the caller's.
const char* link_read(struct link* link, int file);

// Some bytes of a region, or with `bytes` null as many zeros.
typedef const char* link_visitor(void* context, const struct vesper_region* region, uint64_t offset,
                                 const void* bytes, uint64_t length);

// Checks the rest, and gives it to `visit` if there is one. All that is given is within its region,
// but only at the end is it known to match the checksum.
const char* link_walk(const struct link* link, link_visitor* visit, void* context);

#endif
