// Ways of finding the pages of an area that have been written: none, soft-dirty, userfaultfd,
// vesper.
#ifndef METHODS_H
#define METHODS_H

#include <stddef.h>

enum { PAGE = 4096 };

// Every page of the area must be there.
void start_tracking(const char* method, char* area, size_t size);
// How many have been since the last call. Each is then tracked afresh.
size_t collect_written(void);

#endif
