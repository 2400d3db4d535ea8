// The kernel writes to a process through its own addresses for ptrace, direct I/O and the like,
// which leaves no trace in the process's tables. While there is any log, probes add such pages to
// it.
#ifndef PINS_H
#define PINS_H

#include <linux/mm_types.h>

struct pin_watch {
    struct list_head link;
    struct mm_struct* mm;
    // Called in any context.
    void (*pinned)(struct pin_watch* watch, unsigned long start, unsigned long count);
};

int watch_pins(struct pin_watch* watch);
void unwatch_pins(struct pin_watch* watch);

// Goes up when a probe has had no room to run.
unsigned long missed_pins(void);

#endif
