#include "views.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

static char* map_views(int file, size_t size, unsigned count, int sharing) {
    char* views = mmap(NULL, size * count, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (views == MAP_FAILED)
        return NULL;
    for (unsigned i = 0; i < count; i++)
        if (mmap(views + i * size, size, PROT_READ | PROT_WRITE,
                 sharing | MAP_FIXED | MAP_NORESERVE, file, 0) == MAP_FAILED) {
            munmap(views, size * count);
            return NULL;
        }
    madvise(views, size * count, MADV_NOHUGEPAGE);
    return views;
}

struct views views_map(size_t size, unsigned count) {
    // To grow a file past the limit would raise SIGXFSZ.
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || size > limit.rlim_cur)
        return (struct views){0};
    int file = memfd_create("vesper-heap", MFD_CLOEXEC);
    if (file < 0)
        return (struct views){0};
    char *shared = NULL, *spare = NULL;
    if (ftruncate(file, (off_t)size) == 0)
        shared = map_views(file, size, count, MAP_SHARED);
    if (shared && !(spare = map_views(file, size, count, MAP_PRIVATE)))
        munmap(shared, size * count);
    close_quietly(file);
    if (!spare)
        return (struct views){0};
    return (struct views){shared, spare};
}
