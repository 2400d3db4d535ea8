#include "oracle.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <sys/stat.h>
#include <vesper/heap.h>

static struct vesper_region regions[VESPER_HEAP_MOST_REGIONS];
static size_t region_count;
static char folder[PATH_MAX];

const void* oracle_copied_from(const void* address) {
    for (const struct vesper_region* region = regions; region < regions + region_count; region++) {
        uint64_t offset = (uintptr_t)address - region->address;
        if (offset < region->size * region->aliases)
            return (const void*)(region->address + offset % region->size);
    }
    failed(__FILE__, __LINE__, "an object is in no region");
}

static void copy_heap(void* context) {
    const struct oracle* oracle = context;
    region_count = vesper_heap_regions(regions, COUNT(regions));
    CHECK(mkdir(folder, 0700) == 0);
    for (const struct vesper_region* region = regions; region < regions + region_count; region++) {
        char path[PATH_MAX + 64];
        snprintf(path, sizeof path, "%s/%012" PRIx64 "-%" PRIu64 ".bin", folder, region->address,
                 region->aliases);
        int file = open(path, O_WRONLY | O_CREAT | O_EXCL, 0600);
        CHECK(write(file, (const void*)region->address, region->size) == (ssize_t)region->size);
        close(file);
    }
    if (oracle->inspect)
        oracle->inspect();
}

int oracle_checkpoint(struct oracle* oracle, bool whole, struct vesper_checkpoint* result) {
    const char* path = vesper_chain_path(oracle->chain);
    snprintf(folder, sizeof folder, "%s/expected-%" PRIu64, path, oracle->made + 1);
    struct vesper_checkpoint_options options = {whole, copy_heap, oracle};
    if (vesper_checkpoint(oracle->chain, &options, result) == 0) {
        CHECK(result->sequence == ++oracle->made);
        return 0;
    }
    int error = errno;
    char aside[PATH_MAX];
    snprintf(aside, sizeof aside, "%s/failed-%" PRIu64, path, ++oracle->failures);
    rename(folder, aside);
    return error;
}
