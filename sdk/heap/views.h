// Several mappings of one new memfd, side by side.
#ifndef VESPER_HEAP_VIEWS_H
#define VESPER_HEAP_VIEWS_H

#include "base.h"

struct views {
    char* shared; // Null if they could not be made.
    char* spare;  // As many private mappings of the same file.
};

struct views views_map(size_t size, unsigned count);

#endif
