// A library that makes memory executable, for a policy to trust or not.
#include <stddef.h>
#include <sys/mman.h>

// Each has more to do after its call, which keeps that from being a jump.

void* map_for_code(void* place, size_t size, int protection) {
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | (place ? MAP_FIXED : 0);
    void* memory = mmap(place, size, protection, flags, -1, 0);
    return memory != MAP_FAILED ? memory : NULL;
}

void* make_executable(void* place, size_t size) {
    return mprotect(place, size, PROT_READ | PROT_EXEC) == 0 ? place : NULL;
}
