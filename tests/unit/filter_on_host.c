// The filter's own source, with guest memory wherever the tests have put it.
#include <stdint.h>

extern uintptr_t vesper_test_physical_base;
#define VESPER_PHYSICAL_BASE vesper_test_physical_base

#include "filter.c" // NOLINT(bugprone-suspicious-include)
