#include "aliases.h"

#include "frames.h"
#include "views.h"

#include <string.h>
#include <sys/mman.h>

// The kernel holds the address space's lock over each move, so no thread finds a hole.
static void replace(struct segment* segment, char* views) {
    size_t size = segment->size;
    for (size_t at = 0; at < size * segment->aliases; at += size)
        if (mremap(views + at, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, segment->base + at) ==
            MAP_FAILED)
            die("cannot remap the heap for a fork; raise vm.max_map_count, or set "
                "VESPER_HEAP=pages");
    segment->remapped = true;
}

void aliases_part(struct segment* segment) {
    // mlockall gives the spares copies of their own, which are stale by now.
    munlock(segment->spare, segment->size * segment->aliases);
    madvise(segment->spare, segment->size * segment->aliases, MADV_DONTNEED);
    replace(segment, segment->spare);
    segment->spare = NULL;
}

void aliases_join(struct segment* segment) {
    struct views fresh = views_map(segment->size, segment->aliases);
    bool mapped = fresh.shared != NULL;
    char* target = mapped ? fresh.shared : segment->base;
    for (size_t page = 0; page < segment->extent; page++) {
        if (!segment->pages[page].used)
            continue;
        if (mapped)
            memcpy(target + page * PAGE, segment->base + page * PAGE, PAGE);
        frame_gather(frame_at(segment, page), target + page * PAGE);
    }
    segment->remapped = true;
    if (mapped) {
        replace(segment, fresh.shared);
        segment->spare = fresh.spare;
    }
}
