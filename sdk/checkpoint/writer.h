// Writes one link. Nothing here allocates from the heap, or takes a lock. Each function returns 0
// or an error number.
#ifndef VESPER_CHECKPOINT_WRITER_H
#define VESPER_CHECKPOINT_WRITER_H

#include "format.h"

#include <limits.h>
#include <sys/uio.h>

struct writer {
    struct link_header header;
    struct vesper_region regions[VESPER_HEAP_MOST_REGIONS];
    struct link_extent* extents;
    size_t room; // For extents, in bytes.
    struct iovec pieces[IOV_MAX];
    char buffer[1 << 16];
};

// Copies the heap's changes to `file`. The header has its flags, and the heap is locked and paused.
int writer_capture(struct writer* writer, int file);

// Adds the checksums and the header, and waits for the disk. The program may be running again.
int writer_seal(struct writer* writer, int file);

void writer_free(struct writer* writer);

#endif
