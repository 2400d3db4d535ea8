// Takes checkpoints, and beside each a plain copy of the heap at the same instant, in the layout
// that `vesper-checkpoint rebuild` makes. That goes in the chain's folder, as expected-NUMBER.
#ifndef TESTS_HEAP_WITNESS_H
#define TESTS_HEAP_WITNESS_H

#include "check.h"

#include <vesper/checkpoint.h>

struct witness {
    struct vesper_chain* chain;
    uint64_t made, failures;
    void (*inspect)(void); // If set, it is called at the instant too.
};

// Returns 0 or an error number.
int witness_checkpoint(struct witness* witness, bool whole, struct vesper_checkpoint* result);

// Only from `inspect`: where the copy has the byte that is at `address`.
const void* witness_copied_from(const void* address);

#endif
