#include "aliases.h"

#include "frames.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

static char* map_views(int file, size_t size, unsigned count, int sharing) {
    char* views = mmap(NULL, size * count, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (views == MAP_FAILED)
        return NULL;
    for (unsigned i = 0; i < count; i++)
        if (mmap(views + i * size, size, PROT_READ | PROT_WRITE,
                 sharing | MAP_FIXED | MAP_NORESERVE, file, 0) == MAP_FAILED) {
            munmap(views, size * count);
            return NULL;
        }
    madvise(views, size * count, MADV_NOHUGEPAGE);
    return views;
}

bool aliases_map(struct segment* segment, unsigned aliases) {
    // To grow a file past the limit would raise SIGXFSZ.
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || segment->size > limit.rlim_cur)
        return false;
    int file = memfd_create("vesper-heap", MFD_CLOEXEC);
    if (file < 0)
        return false;
    char *shared = NULL, *spare = NULL;
    if (ftruncate(file, (off_t)segment->size) == 0)
        shared = map_views(file, segment->size, aliases, MAP_SHARED);
    if (shared && !(spare = map_views(file, segment->size, aliases, MAP_PRIVATE)))
        munmap(shared, segment->size * aliases);
    close_quietly(file);
    if (!spare)
        return false;
    segment->base = shared;
    segment->spare = spare;
    segment->aliases = aliases;
    return true;
}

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
    struct segment fresh = {.size = segment->size};
    bool mapped = aliases_map(&fresh, segment->aliases);
    char* target = mapped ? fresh.base : segment->base;
    for (size_t page = 0; page < segment->extent; page++) {
        if (!segment->pages[page].used)
            continue;
        if (mapped)
            memcpy(target + page * PAGE, segment->base + page * PAGE, PAGE);
        frame_gather(frame_at(segment, page), target + page * PAGE);
    }
    segment->remapped = true;
    if (mapped) {
        replace(segment, fresh.base);
        segment->spare = fresh.spare;
    }
}
