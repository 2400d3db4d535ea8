// vesper-checkpoint: lists, verifies and rebuilds a chain.
#include "rebuild.h"

#include <ctype.h>
#include <err.h>
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static const char usage[] =
    "usage: vesper-checkpoint list CHAIN\n"
    "       vesper-checkpoint verify CHAIN\n"
    "       vesper-checkpoint rebuild CHAIN FOLDER [NUMBER]\n"
    "\n"
    "CHAIN is a folder of .vcp files. rebuild makes FOLDER, and puts there the heap as it was at\n"
    "checkpoint NUMBER, or the last: a file ADDRESS-ALIASES.bin for each region. The byte at an\n"
    "address is at its distance from ADDRESS, modulo the file's size.\n";

static bool list(const struct chain* chain) {
    bool all_read = true;
    struct link link;
    printf("%8s  %-20s  %-7s  %12s  %12s\n", "NUMBER", "TIME", "KIND", "HEAP BYTES", "FILE BYTES");
    for (size_t i = 0; i < chain->count; i++) {
        if (!chain_open_link(chain, chain->sequences[i], &link)) {
            all_read = false;
            continue;
        }
        close(link.file);
        char when[32];
        struct tm parts;
        time_t seconds = (time_t)(link.header.time / 1000000000);
        strftime(when, sizeof when, "%FT%TZ", gmtime_r(&seconds, &parts));
        printf("%8" PRIu64 "  %-20s  %-7s  %12" PRIu64 "  %12" PRIu64 "\n", link.header.sequence,
               when, link.header.flags & LINK_WHOLE ? "whole" : "changes", link.header.data_bytes,
               link.size);
    }
    return all_read;
}

static bool verify(const struct chain* chain) {
    uint64_t good;
    bool sound = chain_verify(chain, &good);
    if (good)
        printf("%s; the newest that can be rebuilt is %" PRIu64 "\n", sound ? "sound" : "damaged",
               good);
    else
        puts("damaged; nothing can be rebuilt");
    return sound;
}

static uint64_t parse_number(const char* text) {
    char* end;
    errno = 0;
    uint64_t number = strtoull(text, &end, 10);
    if (!isdigit((unsigned char)*text) || *end || errno || !number)
        errx(2, "\"%s\" is not a checkpoint's number; `vesper-checkpoint list` shows them", text);
    return number;
}

int main(int count, char** words) {
    const char* command = count > 1 ? words[1] : "";
    if (strcmp(command, "--help") == 0 || strcmp(command, "-h") == 0)
        return fputs(usage, stdout) < 0;
    bool listing = strcmp(command, "list") == 0 && count == 3;
    bool verifying = strcmp(command, "verify") == 0 && count == 3;
    bool rebuilding = strcmp(command, "rebuild") == 0 && (count == 4 || count == 5);
    if (!listing && !verifying && !rebuilding) {
        fputs(usage, stderr);
        return 2;
    }
    uint64_t number = count == 5 ? parse_number(words[4]) : 0;
    signal(SIGXFSZ, SIG_IGN); // So that a rebuild which is too big is cleared away.

    struct chain chain;
    if (!chain_open(&chain, words[2]))
        return 1;
    bool done = listing ? list(&chain)
                : verifying
                    ? verify(&chain)
                    : rebuild(&chain, number ? number : chain.sequences[chain.count - 1], words[3]);
    chain_close(&chain);
    if (fflush(stdout) != 0)
        err(1, "standard output");
    return !done;
}
