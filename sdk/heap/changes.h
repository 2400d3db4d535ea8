// Turns the log's virtual pages into the parts of the heap that a checkpoint must hold, and
// remembers them until one is on disk. The caller holds the heap's lock and, but for
// `changes_saved`, a pause.
#ifndef VESPER_HEAP_CHANGES_H
#define VESPER_HEAP_CHANGES_H

#include "segment.h"

#include <vesper/log.h>

// Makes each segment's first alias show every object. It comes before the log is collected, so that
// the remapping does not count against the next interval too.
void changes_prepare(void);

// Takes in a collection, or with null counts everything as changed. Returns how many of its pages
// are the heap's.
size_t changes_note(const struct vesper_written* written);

// Some bytes of `segments[index]`. Returns 0, or an error number to stop with.
typedef int change_visitor(void* context, size_t index, size_t offset, size_t length, bool zero);

// Visits, in order, all that is not known to be on disk.
int changes_take(change_visitor* visit, void* context);

// What was last taken is on disk.
void changes_saved(void);

#endif
