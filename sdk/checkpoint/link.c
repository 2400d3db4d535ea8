#include "link.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#define ADDRESS_SPACE ((uint64_t)1 << 47)
enum { PAGE_BYTES = 4096, BATCH = 256 };

static const char* read_at(int file, void* bytes, size_t size, uint64_t offset) {
    for (size_t done = 0; done < size;) {
        ssize_t length = pread(file, (char*)bytes + done, size - done, (off_t)(offset + done));
        if (length <= 0)
            return length ? strerror(errno) : "it is cut short";
        done += (size_t)length;
    }
    return NULL;
}

static const char* check_header(const struct link_header* header, uint64_t size) {
    if (memcmp(header->magic, LINK_MAGIC, sizeof header->magic) != 0)
        return "it is not a checkpoint";
    if (header->version != LINK_VERSION)
        return "its format is not version 1; a newer vesper-checkpoint may read it";
    if (header->header_checksum != link_header_checksum(header))
        return "its header does not match its checksum";
    if ((header->flags & ~LINK_WHOLE) || header->regions > VESPER_HEAP_MOST_REGIONS ||
        header->extents > ADDRESS_SPACE || header->data_bytes > ADDRESS_SPACE)
        return "its header is impossible";
    uint64_t expected = link_data_offset(header) + header->data_bytes;
    if (size != expected)
        return size < expected ? "it is cut short" : "it is longer than its header says";
    return NULL;
}

static bool regions_are_possible(const struct link* link) {
    uint64_t end = 0;
    for (size_t i = 0; i < link->header.regions; i++) {
        const struct vesper_region* region = &link->regions[i];
        if (region->address < end || region->address > ADDRESS_SPACE || !region->size ||
            (region->address | region->size) % PAGE_BYTES ||
            (region->aliases != 1 && region->aliases != 2 && region->aliases != 4) ||
            region->size > (ADDRESS_SPACE - region->address) / region->aliases)
            return false;
        end = region->address + region->size * region->aliases;
        for (size_t other = 0; other < i; other++)
            if (link->regions[other].id == region->id)
                return false;
    }
    return true;
}

const char* link_read(struct link* link, int file) {
    struct stat status;
    if (fstat(file, &status) != 0)
        return strerror(errno);
    if (!S_ISREG(status.st_mode))
        return "it is not a regular file";
    link->file = file;
    link->size = (uint64_t)status.st_size;
    const char* why = read_at(file, &link->header, sizeof link->header, 0);
    if (!why)
        why = check_header(&link->header, link->size);
    if (!why)
        why = read_at(file, link->regions, link->header.regions * sizeof *link->regions,
                      sizeof link->header);
    if (!why && !regions_are_possible(link))
        why = "its regions are impossible";
    return why;
}

struct walk {
    const struct link* link;
    link_visitor* visit;
    void* context;
    uint32_t sum;
    uint64_t data_at;
    uint64_t region, end; // Of the last extent.
};

static const char* check_extent(struct walk* walk, const struct link_extent* extent) {
    const struct link* link = walk->link;
    if (extent->region >= link->header.regions || extent->zero > 1 || !extent->length ||
        extent->offset > link->regions[extent->region].size ||
        extent->length > link->regions[extent->region].size - extent->offset)
        return "an extent is outside its region";
    if (extent->region < walk->region ||
        (extent->region == walk->region && extent->offset < walk->end))
        return "its extents are out of order";
    if (!extent->zero && extent->length > link->size - walk->data_at)
        return "its extents do not add up to its data";
    walk->region = extent->region;
    walk->end = extent->offset + extent->length;
    return NULL;
}

static const char* walk_extent(struct walk* walk, const struct link_extent* extent) {
    const char* why = check_extent(walk, extent);
    if (why)
        return why;
    const struct vesper_region* region = &walk->link->regions[extent->region];
    if (extent->zero)
        return walk->visit
                   ? walk->visit(walk->context, region, extent->offset, NULL, extent->length)
                   : NULL;
    char bytes[1 << 16];
    for (uint64_t done = 0, length; done < extent->length && !why; done += length) {
        length = MIN(sizeof bytes, extent->length - done);
        if ((why = read_at(walk->link->file, bytes, length, walk->data_at)))
            break;
        walk->data_at += length;
        walk->sum = crc32c(walk->sum, bytes, length);
        if (walk->visit)
            why = walk->visit(walk->context, region, extent->offset + done, bytes, length);
    }
    return why;
}

static const char* sum_extent(struct walk* walk, const struct link_extent* extent) {
    walk->sum = crc32c(walk->sum, extent, sizeof *extent);
    return check_extent(walk, extent);
}

static const char* each_extent(struct walk* walk,
                               const char* (*step)(struct walk*, const struct link_extent*)) {
    const struct link_header* header = &walk->link->header;
    struct link_extent batch[BATCH] = {0};
    uint64_t table = link_data_offset(header) - header->extents * sizeof *batch;
    const char* why = NULL;
    walk->region = walk->end = 0;
    for (uint64_t i = 0; i < header->extents && !why; i++) {
        if (i % BATCH == 0)
            why = read_at(walk->link->file, batch, MIN(BATCH, header->extents - i) * sizeof *batch,
                          table + i * sizeof *batch);
        if (!why)
            why = step(walk, &batch[i % BATCH]);
    }
    return why;
}

const char* link_walk(const struct link* link, link_visitor* visit, void* context) {
    struct walk walk = {
        .link = link,
        .visit = visit,
        .context = context,
        .sum = crc32c(0, link->regions, link->header.regions * sizeof *link->regions),
        .data_at = link_data_offset(&link->header),
    };
    // The table is read twice, so that no amount of memory depends on the file.
    const char* why = each_extent(&walk, sum_extent);
    if (!why)
        why = each_extent(&walk, walk_extent);
    if (why)
        return why;
    if (walk.data_at != link->size)
        return "its extents do not add up to its data";
    return walk.sum == link->header.body_checksum ? NULL
                                                  : "its content does not match its checksum";
}
