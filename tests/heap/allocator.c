// heap-allocator CASE: the malloc family's contract, and its limits.
#include "check.h"

#include <fcntl.h>
#include <malloc.h>
#include <sys/resource.h>
#include <vesper/heap.h>

#define MIB ((size_t)1 << 20)

// The compiler must not know what it is.
static volatile size_t too_much = SIZE_MAX;

static void* hidden(void* pointer) {
    void* volatile same = pointer;
    return same;
}

static size_t count_lines(const char* path) {
    FILE* file = fopen(path, "r");
    CHECK(file);
    size_t lines = 0;
    for (int next; (next = getc(file)) != EOF;)
        lines += next == '\n';
    fclose(file);
    return lines;
}

static size_t resident_bytes(void) {
    char text[128] = "";
    int file = open("/proc/self/statm", O_RDONLY);
    CHECK(read(file, text, sizeof text - 1) > 0);
    close(file);
    return number(strchr(text, ' ')) * PAGE;
}

static void sizes(void) {
    static unsigned char* objects[9000];
    for (size_t size = 0; size < COUNT(objects); size++) {
        objects[size] = malloc(size);
        CHECK(objects[size] && (uintptr_t)objects[size] % 16 == 0);
        CHECK(malloc_usable_size(objects[size]) >= size);
        memset(objects[size], (int)size, malloc_usable_size(objects[size]));
    }
    for (size_t size = 0; size < COUNT(objects); size++) {
        CHECK(all_are(objects[size], (int)size, malloc_usable_size(objects[size])));
        free(objects[size]);
    }
    for (size_t size = 1; size < COUNT(objects); size++)
        CHECK(all_are(calloc(size, 1), 0, size));
    CHECK(malloc_usable_size(NULL) == 0);
}

static void alignments(void) {
    for (size_t alignment = 8; alignment <= 4 * MIB; alignment *= 2)
        for (size_t size = 0; size < 20000; size = size * 3 + 1) {
            void* objects[3] = {memalign(alignment, size), aligned_alloc(alignment, size)};
            CHECK(posix_memalign(&objects[2], alignment, size) == 0);
            for (size_t i = 0; i < COUNT(objects); i++) {
                CHECK(objects[i] && (uintptr_t)hidden(objects[i]) % alignment == 0);
                CHECK(malloc_usable_size(objects[i]) >= size);
            }
            free(objects[1]);
        }
    CHECK((uintptr_t)hidden(valloc(1)) % PAGE == 0);
    CHECK(malloc_usable_size(pvalloc(PAGE + 1)) == 2 * PAGE);
}

static void resizing(void) {
    unsigned char* bytes = NULL;
    size_t had = 0, moves = 0;
    for (size_t size = 1; size < 64 * MIB; had = size, size += size / 64 + 1) {
        uintptr_t before = (uintptr_t)bytes;
        bytes = realloc(bytes, size);
        CHECK(bytes && (!had || (bytes[0] == 7 && bytes[had - 1] == 7)));
        memset(bytes + had, 7, size - had);
        moves += (uintptr_t)bytes != before;
    }
    CHECK(moves < 60);
    for (; had; had /= 3) {
        bytes = realloc(bytes, had);
        CHECK(bytes && all_are(bytes, 7, had) && malloc_usable_size(bytes) < 2 * had + PAGE);
    }
    CHECK(!realloc(bytes, 0));
}

static bool refused(const void* result, int error) {
    bool right = !result && errno == error;
    errno = 0;
    return right;
}

static void errors(void) {
    void* result = &result;
    char* kept = strdup("kept");
    CHECK(refused(malloc(too_much), ENOMEM));
    CHECK(refused(malloc(too_much >> 17), ENOMEM));
    CHECK(refused(pvalloc(too_much), ENOMEM));
    CHECK(refused(calloc(too_much / 2 + 2, 2), ENOMEM));
    CHECK(refused(realloc(hidden(kept), too_much), ENOMEM));
    CHECK(refused(realloc(malloc(PAGE), too_much), ENOMEM));
    CHECK(refused(reallocarray(hidden(kept), too_much / 2 + 2, 2), ENOMEM));
    CHECK(refused(aligned_alloc(too_much >> 60, 8), EINVAL));
    CHECK(refused(memalign(too_much, 8), EINVAL));
    CHECK(refused(memalign(too_much / 2 + 1, 8), ENOMEM));
    errno = EDOM;
    CHECK(posix_memalign(&result, 4, 8) == EINVAL && posix_memalign(&result, 24, 8) == EINVAL);
    CHECK(posix_memalign(&result, 64, too_much) == ENOMEM && result == &result);
    free(malloc(100 * MIB));
    CHECK(errno == EDOM && strcmp(kept, "kept") == 0);
}

static void* fill(size_t size, size_t count) {
    void** last = NULL;
    while (count--) {
        void** next = malloc(size);
        CHECK(next);
        *next = last;
        last = next;
    }
    return last;
}

static void drain(void** last) {
    for (void** next; last; last = next) {
        next = *last;
        free(last);
    }
}

static void few_mappings(void) {
    size_t before = count_lines("/proc/self/maps");
    fill(1024, 65536);
    static void* large[100000];
    for (size_t i = 0; i < COUNT(large); i++)
        CHECK((large[i] = malloc(5000)));
    for (size_t i = 0; i < COUNT(large); i += 2)
        free(large[i]);
    CHECK(count_lines("/proc/self/maps") - before < 200);
}

static void gives_back(void) {
    for (size_t size = 1024; size <= PAGE; size *= 4) {
        size_t before = resident_bytes();
        void* all = fill(size, 64 * MIB / size);
        size_t peak = resident_bytes() - before;
        drain(all);
        CHECK(peak >= 48 * MIB && resident_bytes() < before + peak / 3);
    }
}

static void limit(int resource, size_t value) {
    CHECK(setrlimit(resource, &(struct rlimit){value, value}) == 0);
}

static void fork_and_compare(void** object) {
    void* before = *object;
    pid_t child = fork();
    if (!child) {
        *object = NULL;
        _exit(0);
    }
    CHECK(status_of(child) == 0 && *object == before);
}

static void address_limit(void) {
    limit(RLIMIT_AS, 128 * MIB);
    void **last = NULL, **next;
    size_t total = 0;
    for (; (next = malloc(1024)); total += 1024, last = next)
        *next = last;
    CHECK(errno == ENOMEM && total > 96 * MIB);
    fork_and_compare(last);
}

static void file_size_limit(void) {
    limit(RLIMIT_FSIZE, 0);
    fork_and_compare(fill(1024, 8192));
}

static void no_descriptors(void) {
    void* first = fill(64, 2);
    CHECK(close_range(3, ~0U, 0) == 0);
    limit(RLIMIT_NOFILE, 3);
    fork_and_compare(fill(1024, 8192));
    fork_and_compare(first);
}

static void double_free(void) {
    void *object = malloc(40), *again = hidden(object);
    free(object);
    free(again);
}

static void double_free_large(void) {
    void *before = malloc(PAGE), *object = malloc(PAGE), *again = hidden(object);
    free(before);
    free(object);
    free(again);
}

static void free_inside(void) {
    char* object = malloc(64);
    free(hidden(object + 16));
}

static void free_inside_large(void) {
    char* object = malloc(3 * PAGE);
    free(hidden(object + PAGE));
}

static void free_stack(void) {
    char local = 0;
    free(hidden(&local));
}

static void free_other_alias(void) {
    char* object = malloc(64);
    struct vesper_region region;
    CHECK(vesper_heap_regions(&region, 1) == 1 && region.aliases > 1);
    free(hidden(object + region.size));
}

static void realloc_freed(void) {
    void *object = malloc(40), *again = hidden(object);
    free(object);
    CHECK(realloc(again, 41));
}

int main(int count, char** words) {
    static const struct test_case cases[] = {
        {"sizes", sizes},
        {"alignments", alignments},
        {"resizing", resizing},
        {"errors", errors},
        {"few-mappings", few_mappings},
        {"gives-back", gives_back},
        {"address-limit", address_limit},
        {"file-size-limit", file_size_limit},
        {"no-descriptors", no_descriptors},
        {"double-free", double_free},
        {"double-free-large", double_free_large},
        {"free-inside", free_inside},
        {"free-inside-large", free_inside_large},
        {"free-stack", free_stack},
        {"free-other-alias", free_other_alias},
        {"realloc-freed", realloc_freed},
    };
    return run_case(cases, COUNT(cases), words[count - 1]);
}
