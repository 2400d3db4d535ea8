// The kernel writes to a process through its own addresses for ptrace, direct I/O and the like,
// which leaves no trace in the process's tables. While there is any log, probes add such pages to
// it.
#ifndef PINS_H
#define PINS_H

#include "log.h"

int watch_pins(struct log* log);
void unwatch_pins(struct log* log);

// Goes up when a probe has had no room to run.
unsigned long missed_pins(void);

#endif
