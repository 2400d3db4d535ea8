#include "chain.h"

#include <dirent.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// 0 for any other file, such as what a killed writer left.
static uint64_t sequence_of(const char* name) {
    uint64_t sequence = strtoull(name, NULL, 10);
    char proper[LINK_NAME_SIZE];
    snprintf(proper, sizeof proper, LINK_NAME, sequence);
    return strcmp(name, proper) == 0 ? sequence : 0;
}

static int is_link(const struct dirent* entry) {
    return sequence_of(entry->d_name) != 0;
}

static int by_sequence(const struct dirent** left, const struct dirent** right) {
    uint64_t first = sequence_of((*left)->d_name), second = sequence_of((*right)->d_name);
    return (first > second) - (first < second);
}

bool chain_open(struct chain* chain, const char* path) {
    *chain = (struct chain){.path = path, .folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC)};
    struct dirent** entries = NULL;
    int count =
        chain->folder < 0 ? -1 : scandirat(chain->folder, ".", &entries, is_link, by_sequence);
    if (count > 0)
        chain->sequences = calloc((size_t)count, sizeof *chain->sequences);
    if (count == 0)
        warnx("%s: there are no checkpoints here; a chain is a folder of .vcp files", path);
    else if (!chain->sequences)
        warn("%s", path);
    for (int i = 0; i < count; i++) {
        if (chain->sequences)
            chain->sequences[chain->count++] = sequence_of(entries[i]->d_name);
        free(entries[i]);
    }
    free(entries);
    if (chain->count)
        return true;
    chain_close(chain);
    return false;
}

void chain_close(struct chain* chain) {
    free(chain->sequences);
    if (chain->folder >= 0)
        close(chain->folder);
}

bool chain_complain(const struct chain* chain, uint64_t sequence, const char* why) {
    warnx("%s/" LINK_NAME ": %s", chain->path, sequence, why);
    return false;
}

bool chain_open_link(const struct chain* chain, uint64_t sequence, struct link* link) {
    char name[LINK_NAME_SIZE];
    snprintf(name, sizeof name, LINK_NAME, sequence);
    // A pipe must not hold us up, nor a symbolic link lead us to open a device.
    int file = openat(chain->folder, name, O_RDONLY | O_NONBLOCK | O_NOFOLLOW | O_NOCTTY);
    if (file < 0) {
        chain_complain(chain, sequence,
                       errno == ENOENT  ? "it is missing"
                       : errno == ELOOP ? "it is not a regular file"
                                        : strerror(errno));
        return false;
    }
    const char* why = link_read(link, file);
    if (!why && link->header.sequence != sequence)
        why = "it was written under another number";
    if (!why && sequence == 1 && !(link->header.flags & LINK_WHOLE))
        why = "it is the first, but is not whole";
    if (why) {
        close(file);
        chain_complain(chain, sequence, why);
    }
    return !why;
}

bool chain_follows(const struct chain* chain, const struct link_header* previous,
                   const struct link_header* header) {
    if (memcmp(previous->chain, header->chain, sizeof header->chain) != 0)
        return chain_complain(chain, header->sequence, "it and the link before are of two chains");
    if (header->previous_checksum != previous->header_checksum)
        return chain_complain(chain, header->sequence, "it was not written after the link before");
    return true;
}

bool chain_verify(const struct chain* chain, uint64_t* good) {
    struct link link;
    struct link_header previous = {0};
    bool all_sound = true;
    *good = 0;
    for (size_t i = 0; i < chain->count; i++) {
        uint64_t sequence = chain->sequences[i];
        if (!chain_open_link(chain, sequence, &link)) {
            all_sound = false;
            continue;
        }
        const char* why = link_walk(&link, NULL, NULL);
        close(link.file);
        bool sound = !why || chain_complain(chain, sequence, why);
        // What came before a whole link may have been deleted.
        bool whole = link.header.flags & LINK_WHOLE, follows = true;
        if (previous.sequence && previous.sequence == sequence - 1)
            follows = chain_follows(chain, &previous, &link.header);
        else if (!whole && (i == 0 || chain->sequences[i - 1] != sequence - 1))
            follows = chain_complain(chain, sequence - 1, "it is missing");
        if (sound && (whole || (follows && *good == sequence - 1)))
            *good = sequence;
        all_sound &= sound && follows;
        previous = link.header;
    }
    return all_sound;
}
