// Takes checkpoints, and beside each a plain copy of the heap at the same instant, in the layout
// that `vesper-checkpoint rebuild` makes. That goes in the chain's folder, as expected-NUMBER.
#ifndef TESTS_HEAP_ORACLE_H
#define TESTS_HEAP_ORACLE_H

#include "check.h"

#include <vesper/checkpoint.h>

struct oracle {
    struct vesper_chain* chain;
    uint64_t made, failures;
    void (*inspect)(void); // If set, it is called at the instant too.
};

// Returns 0 or an error number.
int oracle_checkpoint(struct oracle* oracle, bool whole, struct vesper_checkpoint* result);

// Only from `inspect`: where the copy has the byte that is at `address`.
const void* oracle_copied_from(const void* address);

#endif
