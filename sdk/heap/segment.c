#include "segment.h"

#include "views.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/resource.h>

#define SMALLEST ((size_t)256 << 10)

struct segment* segments[VESPER_HEAP_MOST_REGIONS];
size_t segment_count;

static size_t totals[2];
static size_t alias_overhead;
static struct segment* last_found;

static size_t address_limit(void) {
    struct rlimit space = {RLIM_INFINITY, RLIM_INFINITY}, data = space;
    getrlimit(RLIMIT_AS, &space);
    getrlimit(RLIMIT_DATA, &data);
    return MIN(space.rlim_cur, data.rlim_cur);
}

static bool map_memory(struct segment* segment) {
    // A limit on address space was chosen for an ordinary heap, so aliases get an eighth of it.
    unsigned aliases = segment->kind == FRAMES ? heap_mode()->aliases : 1;
    size_t overhead = (2 * aliases - 1) * segment->size;
    struct views views = {0};
    if (aliases > 1 && alias_overhead + overhead <= address_limit() / 8)
        views = views_map(segment->size, aliases);
    if (views.shared) {
        segment->base = views.shared;
        segment->spare = views.spare;
        segment->aliases = aliases;
        alias_overhead += overhead;
        return true;
    }
    segment->aliases = 1;
    segment->base = map_pages(segment->size);
    // One write to a huge page would count as 512.
    if (segment->base)
        madvise(segment->base, segment->size, MADV_NOHUGEPAGE);
    return segment->base;
}

static struct segment* create_exactly(enum segment_kind kind, size_t size, size_t record_size) {
    size_t count = size / PAGE;
    size_t own_size = sizeof(struct segment) + count * (record_size + sizeof(struct page));
    struct segment* segment = map_pages(own_size);
    if (!segment)
        return NULL;
    char* records = (char*)(segment + 1);
    *segment = (struct segment){.kind = kind,
                                .size = size,
                                .own_size = own_size,
                                .records = records,
                                .pages = (struct page*)(records + count * record_size)};
    if (map_memory(segment))
        return segment;
    munmap(segment, own_size);
    return NULL;
}

struct segment* segment_create(enum segment_kind kind, size_t least, size_t wanted,
                               size_t record_size) {
    static uint64_t last_id;
    if (segment_count == VESPER_HEAP_MOST_REGIONS)
        return NULL;
    int saved = errno;
    size_t step = MIN(MAX(totals[kind] / 2, wanted), address_limit() / 32);
    size_t size = MAX(least, round_up(MAX(step, SMALLEST), SMALLEST));
    struct segment* segment;
    while (!(segment = create_exactly(kind, size, record_size)) && size > least)
        size = MAX(least, round_up(size / 2, PAGE));
    errno = saved;
    if (!segment)
        return NULL;

    segment->id = ++last_id;
    totals[kind] += size;
    size_t place = segment_count++;
    for (; place && segments[place - 1]->base > segment->base; place--)
        segments[place] = segments[place - 1];
    segments[place] = segment;
    return segment;
}

void segment_destroy(struct segment* segment) {
    size_t kept = 0;
    for (size_t i = 0; i < segment_count; i++)
        if (segments[i] != segment)
            segments[kept++] = segments[i];
    segment_count = kept;
    last_found = NULL;
    totals[segment->kind] -= segment->size;
    int saved = errno;
    munmap(segment->base, segment->size);
    munmap(segment, segment->own_size);
    errno = saved;
}

static bool contains(const struct segment* segment, const void* address) {
    return (uintptr_t)address - (uintptr_t)segment->base < segment->size * segment->aliases;
}

struct segment* segment_find(const void* address) {
    if (last_found && contains(last_found, address))
        return last_found;
    for (size_t low = 0, high = segment_count; low < high;) {
        size_t middle = (low + high) / 2;
        if (contains(segments[middle], address))
            return last_found = segments[middle];
        if ((uintptr_t)address < (uintptr_t)segments[middle]->base)
            high = middle;
        else
            low = middle + 1;
    }
    return NULL;
}

void segment_release(struct segment* segment, size_t first, size_t count) {
    // Parted aliases would fall back to the file's old bytes, which another process may be using.
    if (segment_parted(segment))
        return;
    int saved = errno;
    int advice = segment->aliases > 1 ? MADV_REMOVE : MADV_DONTNEED;
    bool zeroed = madvise(segment->base + first * PAGE, count * PAGE, advice) == 0;
    errno = saved;
    // It fails at the first locked page, and has by then zeroed those before.
    for (struct page* page = segment->pages + first; count--; page++)
        if (page->used) {
            page->used = !zeroed;
            page->unsaved = ALL_QUARTERS;
        }
}
