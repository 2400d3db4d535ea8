// libvesper: which pages of a process have been written. For programs in a Linux guest that Vesper
// protects. It needs the guest's vesper module, and `track: true` on the process's app.
//
// It never calls malloc, so an allocator may use it. One thread may use a log at a time.
#ifndef VESPER_LOG_H
#define VESPER_LOG_H

#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#ifdef __cplusplus
extern "C" {
#endif

struct vesper_log;

// Whole pages, by virtual address.
struct vesper_run {
    uint64_t start;
    uint64_t length;
};

struct vesper_written {
    const struct vesper_run* runs; // In order, and apart. They last until the next call.
    size_t count;
    // The log was full, or Vesper was away for a time. The runs are then all of the process's
    // mappings.
    int everything;
};

// Starts logging a process, or with 0 the caller. `entries` is how many changes the log is to hold
// between collections, or 0 for 131,000. It may hold fewer if the guest is short of memory.
//
// Returns null and sets errno on failure:
//   ENOENT  the module is not loaded       EACCES  the caller may not debug that process
//   ENODEV  Vesper is not attached         EPERM   the policy does not grant it
//   ESRCH   there is no such process       EBUSY   it has a log already, or the guest has too many
//   EINVAL  more than 524,000 entries      E2BIG   it has too much memory
struct vesper_log* vesper_log_start(pid_t pid, size_t entries);

// Gives the pages that have been written, or discarded, since the start or the last collection.
// What is written after it returns is in the next. A page may be given though it has not changed.
//
// A write counts at the address that it went through. So one through another mapping of shared
// memory, or to a mapped file, does not count here, and nor does what a new mapping starts with.
//
// Returns 0, or -1 with errno: ESRCH once the process has ended or run another program, and EPERM
// if the policy has changed. After any other failure the next collection has everything.
int vesper_log_collect(struct vesper_log* log, struct vesper_written* written);

// A child of the caller shares the log, which stays the same process's. It should stop its copy.
void vesper_log_stop(struct vesper_log* log);

#ifdef __cplusplus
}
#endif

#endif
