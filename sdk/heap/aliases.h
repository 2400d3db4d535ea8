// The mappings of a segment of frames.
//
// Its aliases are shared mappings of one memfd, which fork would not copy. No copy of our own could
// be of the same instant as the kernel's copy of the rest, while other threads run, and glibc
// writes to the heap in the child before any handler runs. So before a fork the aliases are
// *parted*: each is replaced by a private mapping of the same file. That is invisible, as every
// object is used through one alias, and the kernel then copies on write as it does for any heap.
// Nothing writes to that file again. Each process later *joins* its aliases, on a new file.
//
// The private mappings are made in advance, as spares, so that no descriptor is kept and a fork
// needs nothing that a limit could refuse.
#ifndef VESPER_HEAP_ALIASES_H
#define VESPER_HEAP_ALIASES_H

#include "segment.h"

// Other threads may be writing.
void aliases_part(struct segment* segment);

// Nothing else may be running. Even if they stay parted, the first alias then has every object.
void aliases_join(struct segment* segment);

#endif
