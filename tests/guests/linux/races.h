// Threads that use one address space against each other. `standin races ROUTE ROUNDS`.
#ifndef RACES_H
#define RACES_H

#include <stdatomic.h>

#include "standin.h"

enum { HUGE_PAGE = 512 * PAGE };

// Shared with forked children.
struct results {
    atomic_int ran;    // Times that the payload ran from memory that is not a module's code.
    atomic_int errors; // Times that memory did not hold what was written, or a child failed.
};
extern struct results* results;
extern int rounds;

void expect(bool right, const char* what);
void* aligned_huge_page(void);

// races_code.c. Returns whether the payload ran, and survives its being refused.
bool try_payload(const void* code);
void catch_faults(void);
void* map_code_under_jumpers(void* unused);
void* run_aliased_code(void* unused);
void borrow_code(void);

#endif
