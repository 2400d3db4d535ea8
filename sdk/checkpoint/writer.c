#include "writer.h"

#include "../heap/changes.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <unistd.h>

enum { LONGEST_EXTENT = 1 << 30 };

static int make_room(struct writer* writer) {
    if (writer->header.extents * sizeof *writer->extents < writer->room)
        return 0;
    size_t room = MAX(2 * writer->room, 16 * PAGE);
    void* extents = writer->room ? mremap(writer->extents, writer->room, room, MREMAP_MAYMOVE)
                                 : map_pages(room);
    if (!extents || extents == MAP_FAILED)
        return ENOMEM;
    writer->extents = extents;
    writer->room = room;
    return 0;
}

static int add_extent(void* context, size_t region, size_t offset, size_t length, bool zero) {
    struct writer* writer = context;
    struct link_header* header = &writer->header;
    if (zero && (header->flags & LINK_WHOLE))
        return 0;
    header->data_bytes += zero ? 0 : length;
    struct link_extent* last = header->extents ? &writer->extents[header->extents - 1] : NULL;
    if (last && last->region == region && last->zero == zero &&
        last->offset + last->length == offset && last->length < LONGEST_EXTENT) {
        last->length += length;
        return 0;
    }
    int error = make_room(writer);
    if (!error)
        writer->extents[header->extents++] =
            (struct link_extent){offset, (uint32_t)length, (uint16_t)region, zero};
    return error;
}

// The program has made a page of an object unreadable, as a guard. The kernel can still read it.
static ssize_t write_protected(struct writer* writer, int file, const struct iovec* piece) {
    int memory = open("/proc/thread-self/mem", O_RDONLY | O_CLOEXEC);
    if (memory < 0)
        return -1;
    ssize_t length =
        pread(memory, writer->buffer, MIN(piece->iov_len, PAGE), (off_t)(uintptr_t)piece->iov_base);
    close(memory);
    errno = EFAULT;
    return length > 0 ? write(file, writer->buffer, (size_t)length) : -1;
}

static int write_pieces(struct writer* writer, int file, size_t count) {
    for (struct iovec *piece = writer->pieces, *end = piece + count; piece < end;) {
        ssize_t length = writev(file, piece, (int)(end - piece));
        if (length < 0 && errno == EFAULT)
            length = write_protected(writer, file, piece);
        if (length < 0 && errno != EINTR)
            return errno;
        size_t done = (size_t)MAX(length, 0);
        for (; piece < end && piece->iov_len <= done; piece++)
            done -= piece->iov_len;
        if (piece < end)
            *piece = (struct iovec){(char*)piece->iov_base + done, piece->iov_len - done};
    }
    return 0;
}

int writer_capture(struct writer* writer, int file) {
    struct link_header* header = &writer->header;
    header->regions = (uint32_t)segment_count;
    for (size_t i = 0; i < segment_count; i++)
        writer->regions[i] = segment_region(segments[i]);
    int error = changes_take(add_extent, writer);
    if (error)
        return error;
    // To write past the limit would raise SIGXFSZ.
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 &&
        link_data_offset(header) + header->data_bytes > limit.rlim_cur)
        return EFBIG;

    size_t count = 0;
    struct iovec* pieces = writer->pieces;
    pieces[count++] = (struct iovec){header, sizeof *header};
    pieces[count++] = (struct iovec){writer->regions, header->regions * sizeof *writer->regions};
    pieces[count++] = (struct iovec){writer->extents, header->extents * sizeof *writer->extents};
    for (size_t i = 0; i < header->extents; i++) {
        const struct link_extent* extent = &writer->extents[i];
        if (extent->zero)
            continue;
        pieces[count++] =
            (struct iovec){segments[extent->region]->base + extent->offset, extent->length};
        if (count == IOV_MAX) {
            error = write_pieces(writer, file, count);
            if (error)
                return error;
            count = 0;
        }
    }
    return write_pieces(writer, file, count);
}

int writer_seal(struct writer* writer, int file) {
    // Reading it back keeps the checksum out of the pause.
    struct link_header* header = &writer->header;
    uint64_t size = link_data_offset(header) + header->data_bytes;
    for (uint64_t at = sizeof *header; at < size;) {
        ssize_t length = TEMP_FAILURE_RETRY(
            pread(file, writer->buffer, MIN(sizeof writer->buffer, size - at), (off_t)at));
        if (length <= 0)
            return length ? errno : EIO;
        header->body_checksum = crc32c(header->body_checksum, writer->buffer, (size_t)length);
        at += (uint64_t)length;
    }
    header->header_checksum = link_header_checksum(header);
    ssize_t length = TEMP_FAILURE_RETRY(pwrite(file, header, sizeof *header, 0));
    if (length != sizeof *header)
        return length < 0 ? errno : EIO;
    return fsync(file) == 0 ? 0 : errno;
}

void writer_free(struct writer* writer) {
    if (writer->room)
        munmap(writer->extents, writer->room);
}
