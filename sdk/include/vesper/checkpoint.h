// Incremental checkpoints of the heap that libvesper-heap manages, which is also the library to
// link. `vesper-checkpoint` lists, verifies and rebuilds them.
//
// A checkpoint is the heap's bytes at one instant, at which every other thread is stopped and none
// is inside the allocator. It has no stacks, globals or registers.
#ifndef VESPER_CHECKPOINT_H
#define VESPER_CHECKPOINT_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

struct vesper_chain;

struct vesper_checkpoint_options {
    int whole; // Depend on no earlier checkpoint, so that those can be deleted.
    // Called at the checkpoint's instant. It must not write to the heap, allocate, or take a lock
    // that a stopped thread could hold. It may call what is in heap.h.
    void (*while_stopped)(void* context);
    void* context;
};

struct vesper_checkpoint {
    uint64_t sequence;   // From 1.
    uint64_t file_bytes; // All that was written.
    uint64_t heap_bytes; // How much of that is the heap's content.
    uint64_t log_pages;  // How many virtual pages of the heap the log gave.
    int whole;
    int log_error; // Why the log could not be used, as in log.h, or 0.
};

// Starts a chain in a new folder inside `folder`, which is made if it is missing. The chain keeps
// descriptors open, which the program must leave alone.
//
// Returns null with errno on failure: EBUSY if the process has a chain already, or as mkdir does.
struct vesper_chain* vesper_chain_start(const char* folder);

// The chain's own folder.
const char* vesper_chain_path(const struct vesper_chain* chain);

// Adds a checkpoint, which is on disk when this returns. It holds what has changed since the last
// one, or everything if there is no log. `options` and `result` may be null. Any thread may call
// it, but not from a signal handler.
//
// Returns 0, or -1 with errno. The chain is then still good, and the next link has the changes.
//   ECHILD     the chain belongs to the process that this one was forked from
//   EPERM      the other threads cannot be stopped: ptrace is forbidden, or a debugger has them
//   ETIMEDOUT  one did not stop in ten seconds
//   ENOSPC, EFBIG, EIO and so on, from the file system
int vesper_checkpoint(struct vesper_chain* chain, const struct vesper_checkpoint_options* options,
                      struct vesper_checkpoint* result);

// Leaves the files. A forked child may stop its copy, and may start a chain of its own.
void vesper_chain_stop(struct vesper_chain* chain);

#ifdef __cplusplus
}
#endif

#endif
