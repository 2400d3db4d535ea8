// The heap's one lock, and what has to be done with it around a fork.
#ifndef VESPER_HEAP_LOCK_H
#define VESPER_HEAP_LOCK_H

#include <stdbool.h>
#include <stddef.h>

void heap_lock(void);
void heap_unlock(void);
bool heap_locked_by_caller(void);

// Counts an allocation. Enough of them after a fork pay for joining the aliases again.
void heap_note_allocation(void);

// Threads of this library, which wait on nothing in the heap.
extern size_t heap_own_threads;

#endif
