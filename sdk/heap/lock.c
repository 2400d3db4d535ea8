#include "lock.h"

#include "aliases.h"
#include "pause.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

// glibc exports these, and no longer declares them.
void _IO_list_lock(void);
void _IO_list_unlock(void);
void _IO_list_resetlock(void);

typedef void handler(void);
typedef int registrar(handler* prepare, handler* parent, handler* child, void* library);
EXPORT registrar __register_atfork;

enum { ALLOCATIONS_PER_FRAME = 64, LEAST_ALLOCATIONS = 10000 };

size_t heap_own_threads;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static PER_THREAD volatile bool holding; // Or about to, as a signal handler may find.
static volatile bool* greeted; // The kernel clears it in a child, and our handler sets it again.
static pid_t process;
static size_t allocations_until_join;
static registrar* register_with_glibc;

static bool any_shared(void) {
    for (size_t i = 0; i < segment_count; i++)
        if (segments[i]->spare)
            return true;
    return false;
}

void heap_lock(void) {
    if (holding)
        die("the allocator was entered again, from a signal handler or a checkpoint's callback");
    if (greeted && !*greeted) {
        if (any_shared())
            die("this process was made by clone or _Fork, and shares small objects with its "
                "parent; set VESPER_HEAP=pages");
        *greeted = true;
    }
    holding = true;
    pthread_mutex_lock(&mutex);
}

void heap_unlock(void) {
    pthread_mutex_unlock(&mutex);
    holding = false;
}

bool heap_locked_by_caller(void) {
    return holding;
}

void heap_note_allocation(void) {
    if (!allocations_until_join || --allocations_until_join)
        return;
    // Other threads are not disturbed for this: they wait for a checkpoint. The child of a vfork is
    // alone in its own process, but not in this memory.
    int saved = errno;
    struct pause pause;
    if (getpid() == process && live_threads() == 1 && pause_begin(&pause) == 0) {
        for (size_t i = 0; i < segment_count; i++)
            if (segment_parted(segments[i]))
                aliases_join(segments[i]);
        pause_end(&pause);
    }
    errno = saved;
}

static void before_fork(void) {
    // fork takes this lock next. Its holder may be waiting for a stream whose holder is in malloc.
    _IO_list_lock();
    heap_lock();
    int saved = errno;
    bool parted_now = any_shared();
    allocations_until_join = LEAST_ALLOCATIONS;
    for (size_t i = 0; i < segment_count; i++) {
        if (segments[i]->spare)
            aliases_part(segments[i]);
        if (segments[i]->aliases > 1)
            allocations_until_join += segments[i]->extent * ALLOCATIONS_PER_FRAME;
    }
    // A thread asleep on a process-shared or robust lock is queued under the file's name for it,
    // and would never be woken under the new one. Being stopped makes it queue again.
    struct pause pause;
    if (parted_now && live_threads() > 1 + heap_own_threads && pause_begin(&pause) == 0)
        pause_end(&pause);
    errno = saved;
}

static void in_parent(void) {
    heap_unlock();
    _IO_list_unlock();
}

static void in_child(void) {
    if (greeted)
        *greeted = true;
    process = getpid();
    heap_own_threads = 0;
    heap_unlock();
    _IO_list_resetlock();
}

static void register_handlers(void) {
    int saved = errno;
    register_with_glibc = (registrar*)dlsym(RTLD_NEXT, "__register_atfork");
    if (!register_with_glibc || register_with_glibc(before_fork, in_parent, in_child, NULL) != 0)
        die("cannot register fork handlers");
    process = getpid();
    bool* page = map_pages(PAGE);
    if (page) {
        *page = true;
        madvise(page, PAGE, MADV_WIPEONFORK);
        greeted = page;
    }
    errno = saved;
}

__attribute__((constructor)) static void watch_forks(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, register_handlers);
}

// What pthread_atfork calls. Other handlers may allocate, so ours must be the innermost, which
// means the first registered, even if another library's constructor runs before ours.
int __register_atfork(handler* prepare, handler* parent, handler* child, void* library) {
    watch_forks();
    return register_with_glibc(prepare, parent, child, library);
}
