// Checkpoints: writing them, inside libvesper-heap, and reading them, in vesper-checkpoint.
//
// This is the file format. Users keep these files, so any change needs a new version. A chain is a
// folder of links, 00000001.vcp and so on. A link is a header, its regions, its extents, and the
// bytes of each extent that is not zero. Numbers are little-endian, and checksums are CRC-32C.
#ifndef VESPER_CHECKPOINT_FORMAT_H
#define VESPER_CHECKPOINT_FORMAT_H

#include <inttypes.h>
#include <stddef.h>
#include <vesper/heap.h>

#define LINK_MAGIC "VESPERCP"
#define LINK_NAME "%08" PRIu64 ".vcp"
enum { LINK_VERSION = 1, LINK_WHOLE = 1, LINK_NAME_SIZE = 32 };

struct link_header {
    char magic[8];
    uint32_t version;
    uint32_t flags;
    uint8_t chain[16]; // Random.
    uint64_t sequence;
    uint64_t time; // Nanoseconds since 1970.
    uint64_t extents;
    uint64_t data_bytes;
    uint32_t
        regions; // All that the heap has now. One that is new, or in a whole link, starts as zeros.
    uint32_t previous_checksum; // The header_checksum of the link before, or 0.
    uint32_t body_checksum;     // Of all that follows the header.
    uint32_t header_checksum;   // Of all that precedes this field.
};

// In order of region and offset, and apart.
struct link_extent {
    uint64_t offset;
    uint32_t length;
    uint16_t region; // An index into this link's regions.
    uint16_t zero;
};

_Static_assert(sizeof(struct link_header) == 80 && sizeof(struct vesper_region) == 32 &&
                   sizeof(struct link_extent) == 16,
               "the format has changed");

// Goes on from `sum`, which is 0 at the start.
uint32_t crc32c(uint32_t sum, const void* bytes, size_t size);

static inline uint32_t link_header_checksum(const struct link_header* header) {
    return crc32c(0, header, offsetof(struct link_header, header_checksum));
}

static inline uint64_t link_data_offset(const struct link_header* header) {
    return sizeof *header + header->regions * sizeof(struct vesper_region) +
           header->extents * sizeof(struct link_extent);
}

#endif
