#include "rebuild.h"

#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

enum { NAME_SIZE = 48 };

struct image {
    const char* path;
    int folder;
    struct link last;
    struct vesper_region current; // The region that was last asked for.
    int file;                     // Its file, or -1 if it is gone by the last link.
};

static void name_region(char* name, const struct vesper_region* region) {
    snprintf(name, NAME_SIZE, "%012" PRIx64 "-%" PRIu64 ".bin", region->address, region->aliases);
}

static const char* cannot_write(const struct image* image) {
    warn("%s", image->path);
    return "it could not be applied";
}

static const char* close_region(struct image* image) {
    int file = image->file;
    image->file = -1;
    return file >= 0 && close(file) != 0 ? cannot_write(image) : NULL;
}

static const char* select_region(struct image* image, const struct vesper_region* region) {
    if (memcmp(&image->current, region, sizeof *region) == 0)
        return NULL;
    image->current = *region;
    const char* why = close_region(image);
    for (size_t i = 0; i < image->last.header.regions && !why; i++) {
        if (image->last.regions[i].id != region->id)
            continue;
        if (memcmp(&image->last.regions[i], region, sizeof *region) != 0)
            return "one of its regions is different in a later link";
        char name[NAME_SIZE];
        name_region(name, region);
        image->file = openat(image->folder, name, O_WRONLY | O_NOFOLLOW);
        return image->file < 0 ? cannot_write(image) : NULL;
    }
    return why;
}

static const char* apply(void* context, const struct vesper_region* region, uint64_t offset,
                         const void* bytes, uint64_t length) {
    static char zeros[1 << 16];
    struct image* image = context;
    const char* why = select_region(image, region);
    if (why || image->file < 0)
        return why;
    if (!bytes && fallocate(image->file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)offset,
                            (off_t)length) == 0)
        return NULL;
    for (uint64_t done = 0; done < length;) {
        ssize_t count = pwrite(image->file, bytes ? (const char*)bytes + done : zeros,
                               MIN(length - done, sizeof zeros), (off_t)(offset + done));
        if (count < 0)
            return cannot_write(image);
        done += (uint64_t)count;
    }
    return NULL;
}

static bool create_files(struct image* image) {
    for (size_t i = 0; i < image->last.header.regions; i++) {
        char name[NAME_SIZE];
        name_region(name, &image->last.regions[i]);
        image->file = openat(image->folder, name, O_WRONLY | O_CREAT | O_EXCL, 0600);
        if (image->file < 0 || ftruncate(image->file, (off_t)image->last.regions[i].size) != 0) {
            warn("%s/%s", image->path, name);
            return false;
        }
        if (close_region(image))
            return false;
    }
    return true;
}

static void remove_files(const struct image* image) {
    for (size_t i = 0; i < image->last.header.regions; i++) {
        char name[NAME_SIZE];
        name_region(name, &image->last.regions[i]);
        unlinkat(image->folder, name, 0);
    }
    rmdir(image->path);
}

// The newest whole link from `sequence` back, or 0.
static uint64_t find_start(const struct chain* chain, uint64_t sequence) {
    struct link link;
    for (; chain_open_link(chain, sequence, &link); sequence--) {
        close(link.file);
        if (link.header.flags & LINK_WHOLE)
            return sequence;
    }
    return 0;
}

static bool apply_links(const struct chain* chain, uint64_t start, struct image* image) {
    struct link link;
    struct link_header previous = {0};
    for (uint64_t sequence = start; previous.sequence != image->last.header.sequence; sequence++) {
        if (!chain_open_link(chain, sequence, &link))
            return false;
        bool follows = sequence == start || chain_follows(chain, &previous, &link.header);
        const char* why = follows ? link_walk(&link, apply, image) : NULL;
        close(link.file);
        if (!follows || (why && !chain_complain(chain, sequence, why)))
            return false;
        previous = link.header;
    }
    // A writer replaces a link that it could not make durable.
    return previous.header_checksum == image->last.header.header_checksum ||
           chain_complain(chain, previous.sequence, "it changed while it was being read");
}

bool rebuild(const struct chain* chain, uint64_t sequence, const char* path) {
    struct image image = {.path = path, .file = -1};
    uint64_t start = find_start(chain, sequence);
    if (!start || !chain_open_link(chain, sequence, &image.last))
        return false;
    close(image.last.file);
    if (mkdir(path, 0700) != 0 ||
        (image.folder = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW)) < 0) {
        warn("cannot make %s", path);
        return false;
    }
    bool done = create_files(&image) && apply_links(chain, start, &image);
    done &= !close_region(&image);
    if (!done)
        remove_files(&image);
    close(image.folder);
    return done;
}
