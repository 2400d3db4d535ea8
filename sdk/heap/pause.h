// Stops the process's other threads, as a debugger would. A signal would not do: threads block
// them, and a handler cuts short every sleep and poll.
//
// The caller holds the heap's lock. During a pause it gets no signals and cannot be cancelled.
#ifndef VESPER_HEAP_PAUSE_H
#define VESPER_HEAP_PAUSE_H

#include <signal.h>
#include <stddef.h>
#include <sys/types.h>

struct pause {
    pid_t tracer;
    sigset_t signals;
    int cancel_state;
};

// How many of the process's threads have not ended, or 0 if /proc cannot say.
size_t live_threads(void);

// Returns 0, or an error number with nothing stopped.
int pause_begin(struct pause* pause);
void pause_end(const struct pause* pause);

#endif
