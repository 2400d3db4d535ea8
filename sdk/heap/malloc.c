// What the library exports of the allocator: glibc's malloc family, and heap.h.
#include "adapt.h"
#include "frames.h"
#include "lock.h"
#include "runs.h"

#include <errno.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

enum { ALIGNMENT = 16 };

static size_t power_of_two_from(size_t value) {
    return value <= 1 ? 1 : (size_t)2 << (63 - __builtin_clzll(value - 1));
}

static void* allocate(size_t size, size_t alignment, enum run_use use) {
    bool small = size <= LARGEST_SMALL && alignment <= LARGEST_SMALL;
    if (small && alignment > ALIGNMENT)
        size = power_of_two_from(MAX(size, alignment));
    heap_lock();
    heap_note_allocation();
    void* object = small ? frames_allocate(size) : runs_allocate(size, alignment, use);
    if (!object && small) {
        runs_release();
        object = frames_allocate(size);
    }
    heap_unlock();
    if (!object)
        errno = ENOMEM;
    else if (small && use == ZEROED)
        memset(object, 0, size);
    return object;
}

// It unlocks first, as a handler of SIGABRT may well allocate.
static _Noreturn void refuse(const char* function, const void* object) {
    heap_unlock();
    say(STDERR_FILENO, "%s(%p): freed already, or never allocated", function, object);
    abort();
}

static size_t size_of(const struct segment* segment, const void* object, const char* function) {
    size_t size = 0;
    if (segment)
        size = segment->kind == FRAMES ? frames_size(segment, object) : runs_size(segment, object);
    if (!size)
        refuse(function, object);
    return size;
}

static void discard(void* object, const char* function) {
    heap_lock();
    struct segment* segment = segment_find(object);
    if (!segment ||
        !(segment->kind == FRAMES ? frames_free(segment, object) : runs_free(segment, object)))
        refuse(function, object);
    heap_unlock();
}

static void* resize(void* object, size_t size) {
    if (!object)
        return allocate(size, ALIGNMENT, ANY_BYTES);
    if (!size) {
        discard(object, "realloc");
        return NULL;
    }
    heap_lock();
    struct segment* segment = segment_find(object);
    size_t had = size_of(segment, object, "realloc");
    bool stays = segment->kind == FRAMES
                     ? size <= had && size + ALIGNMENT > had / 2
                     : size > LARGEST_SMALL && runs_resize(segment, object, size);
    heap_unlock();
    if (stays)
        return object;
    void* moved = allocate(size, ALIGNMENT, GROWING);
    if (!moved)
        return size <= had ? object : NULL;
    memcpy(moved, object, MIN(size, had));
    discard(object, "realloc");
    return moved;
}

// What overflows becomes a size that is always refused.
static size_t product(size_t count, size_t size) {
    size_t total;
    return __builtin_mul_overflow(count, size, &total) ? SIZE_MAX : total;
}

EXPORT void* malloc(size_t size) {
    return allocate(size, ALIGNMENT, ANY_BYTES);
}

EXPORT void free(void* object) {
    if (object)
        discard(object, "free");
}

EXPORT void* calloc(size_t count, size_t size) {
    return allocate(product(count, size), ALIGNMENT, ZEROED);
}

EXPORT void* realloc(void* object, size_t size) {
    return resize(object, size);
}

EXPORT void* reallocarray(void* object, size_t count, size_t size) {
    return resize(object, product(count, size));
}

EXPORT void* memalign(size_t alignment, size_t size) {
    if (alignment > SIZE_MAX / 2 + 1) {
        errno = EINVAL;
        return NULL;
    }
    return allocate(size, power_of_two_from(alignment), ANY_BYTES);
}

EXPORT void* aligned_alloc(size_t alignment, size_t size) {
    if (!alignment || !powerof2(alignment)) {
        errno = EINVAL;
        return NULL;
    }
    return allocate(size, alignment, ANY_BYTES);
}

EXPORT int posix_memalign(void** result, size_t alignment, size_t size) {
    if (alignment < sizeof(void*) || !powerof2(alignment))
        return EINVAL;
    int saved = errno;
    void* object = allocate(size, alignment, ANY_BYTES);
    errno = saved;
    if (!object)
        return ENOMEM;
    *result = object;
    return 0;
}

EXPORT void* valloc(size_t size) {
    return allocate(size, PAGE, ANY_BYTES);
}

EXPORT void* pvalloc(size_t size) {
    return allocate(size, PAGE, ANY_BYTES);
}

EXPORT size_t malloc_usable_size(void* object) {
    if (!object)
        return 0;
    heap_lock();
    size_t size = size_of(segment_find(object), object, "malloc_usable_size");
    heap_unlock();
    return size;
}

EXPORT size_t vesper_heap_regions(struct vesper_region* regions, size_t room) {
    bool nested = heap_locked_by_caller();
    if (!nested)
        heap_lock();
    size_t count = segment_count;
    for (size_t i = 0; i < MIN(count, room); i++)
        regions[i] = segment_region(segments[i]);
    if (!nested)
        heap_unlock();
    return count;
}

EXPORT void vesper_heap_count(struct vesper_heap_counters* counters) {
    bool nested = heap_locked_by_caller();
    if (!nested)
        heap_lock();
    *counters = (struct vesper_heap_counters){.merges = adapt_merges, .splits = adapt_splits};
    for (size_t i = 0; i < segment_count; i++)
        counters->parted_regions += segment_parted(segments[i]);
    if (!nested)
        heap_unlock();
}

// So that a bad setting is reported at the start, and the program cannot change it.
__attribute__((constructor)) static void read_mode(void) {
    heap_mode();
}
