// The filter: finishes the page-table faults and kernel hooks that do not matter, inside the guest.
// It runs in the agent's view with guest memory mapped at its physical addresses.
#ifndef VESPER_FILTER_H
#define VESPER_FILTER_H

#include "vesper/abi.h"

#ifdef __cplusplus
extern "C" {
#endif

// Returns one of VESPER_EXIT_*.
__attribute__((nonnull)) int vesper_filter(struct vesper_cpu* cpu,
                                           const struct vesper_shared* shared);

// Asks vesperd to change an entry. It leaves its answer in the vCPU's page.
void vesper_forward(uint64_t address, uint64_t before, uint64_t after);

#ifdef __cplusplus
}
#endif

#endif
