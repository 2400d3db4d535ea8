// One process's dirty log, which the agent or vesperd writes. vesper/track.h has the
// protocol.
#ifndef LOG_H
#define LOG_H

#include "pins.h"
#include "rearm.h"

struct log {
    struct mm_struct* mm;
    struct pin_watch pins;
    u64* words;
    unsigned order;
    u64 tail;
    unsigned long missed_pins;
    struct rb_root blocks;
    struct batch batch;
};

// Each returns 0 or a negative errno. The caller must be a user of the mm for these two.
int log_open(struct log* log, struct mm_struct* mm, u64 entries);
// `everything` may be given as true, and is set if it has to be.
int log_collect(struct log* log, bool* everything, struct runs* runs);
void log_close(struct log* log);

#endif
