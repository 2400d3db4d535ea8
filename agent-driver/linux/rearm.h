// Making pages clean in their tables again, so that the next write to each is logged.
#ifndef REARM_H
#define REARM_H

#include "pages.h"

// Does so for the pages in `blocks`, and leaves as `written` those that are to be reported, and as
// `pinned` those that will be again. The mmap lock must be held. Returns 0 or -ENOMEM.
int rearm_blocks(struct mm_struct* mm, struct xarray* blocks);

// The same for every page. `runs` gets each mapping that could have been written.
int rearm_everything(struct mm_struct* mm, struct xarray* blocks, struct runs* runs);

#endif
