#include "methods.h"

#include <err.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "vesper/log.h"

#define MUST(condition) ((condition) ? (void)0 : err(1, "%s", #condition))

static uintptr_t base;
static size_t length;
static size_t (*collect)(void);

static int pagemap;
static int clear_refs;

static size_t collect_soft_dirty(void) {
    enum { SOFT_DIRTY = 55, CHUNK = 4096 };
    static uint64_t entries[CHUNK];
    size_t count = 0;
    for (size_t at = 0; at < length / PAGE; at += CHUNK) {
        const size_t part = length / PAGE - at < CHUNK ? length / PAGE - at : CHUNK;
        MUST(pread(pagemap, entries, part * 8, (off_t)((base / PAGE + at) * 8)) > 0);
        for (size_t i = 0; i < part; i++) {
            count += entries[i] >> SOFT_DIRTY & 1;
        }
    }
    MUST(write(clear_refs, "4", 1) == 1);
    return count;
}

static int faults;
static size_t faulted;

static void write_protect(uintptr_t start, size_t size, bool on) {
    struct uffdio_writeprotect change = {{start, size}, on ? UFFDIO_WRITEPROTECT_MODE_WP : 0};
    MUST(ioctl(faults, UFFDIO_WRITEPROTECT, &change) == 0);
}

static void* serve_faults(void* unused) {
    for (struct uffd_msg message; read(faults, &message, sizeof message) > 0;) {
        __atomic_fetch_add(&faulted, 1, __ATOMIC_RELAXED);
        write_protect(message.arg.pagefault.address / PAGE * PAGE, PAGE, false);
    }
    return unused;
}

static size_t collect_faults(void) {
    write_protect(base, length, true);
    return __atomic_exchange_n(&faulted, 0, __ATOMIC_RELAXED);
}

static void start_userfaultfd(void) {
    struct uffdio_api version = {.api = UFFD_API, .features = UFFD_FEATURE_PAGEFAULT_FLAG_WP};
    struct uffdio_register range = {{base, length}, UFFDIO_REGISTER_MODE_WP, 0};
    pthread_t server;
    faults = (int)syscall(SYS_userfaultfd, O_CLOEXEC);
    MUST(ioctl(faults, UFFDIO_API, &version) == 0 && ioctl(faults, UFFDIO_REGISTER, &range) == 0);
    MUST(pthread_create(&server, NULL, serve_faults, NULL) == 0);
}

static struct vesper_log* dirty;

static size_t collect_log(void) {
    struct vesper_written written;
    size_t bytes = 0;
    MUST(vesper_log_collect(dirty, &written) == 0 && !written.everything);
    for (const struct vesper_run* run = written.runs; run < written.runs + written.count; run++) {
        const uintptr_t begin = run->start > base ? run->start : base;
        const uintptr_t end = run->start + run->length;
        const uintptr_t last = end < base + length ? end : base + length;
        bytes += last > begin ? last - begin : 0;
    }
    return bytes / PAGE;
}

void start_tracking(const char* method, char* area, size_t size) {
    base = (uintptr_t)area;
    length = size;
    if (strcmp(method, "soft-dirty") == 0) {
        pagemap = open("/proc/self/pagemap", O_RDONLY);
        clear_refs = open("/proc/self/clear_refs", O_WRONLY);
        collect = collect_soft_dirty;
    } else if (strcmp(method, "userfaultfd") == 0) {
        start_userfaultfd();
        collect = collect_faults;
    } else if (strcmp(method, "vesper") == 0) {
        MUST((dirty = vesper_log_start(0, 0)) != NULL);
        collect = collect_log;
    } else {
        MUST(strcmp(method, "none") == 0);
    }
    collect_written();
}

size_t collect_written(void) {
    return collect ? collect() : 0;
}
