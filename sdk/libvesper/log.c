#include "vesper/log.h"

#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "vesper/device.h"

enum { USUAL_ENTRIES = 131000, FIRST_ROOM = 4096 };

struct vesper_log {
    int device;
    bool owes_everything; // The module has given up runs that the caller never got.
    struct vesper_run* runs;
    size_t room;
};

static void* allocate(size_t size) {
    void* memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return memory == MAP_FAILED ? NULL : memory;
}

static bool start(struct vesper_log* log, pid_t pid, size_t entries) {
    log->device = open("/dev/vesper", O_RDWR | O_CLOEXEC);
    if (log->device < 0) {
        return false;
    }
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/mem", pid);
    const struct vesper_start request = {pid, open(path, O_RDONLY | O_CLOEXEC), entries};
    if (request.memory < 0) {
        errno = errno == ENOENT ? ESRCH : errno == EPERM ? EACCES : errno;
        return false;
    }
    const bool started = ioctl(log->device, VESPER_START, &request) == 0;
    close(request.memory);
    return started;
}

struct vesper_log* vesper_log_start(pid_t pid, size_t entries) {
    struct vesper_log* log = allocate(sizeof *log);
    if (log && !start(log, pid != 0 ? pid : getpid(), entries != 0 ? entries : USUAL_ENTRIES)) {
        const int cause = errno;
        vesper_log_stop(log);
        errno = cause;
        return NULL;
    }
    return log;
}

static bool make_room(struct vesper_log* log, size_t count) {
    if (count <= log->room) {
        return true;
    }
    const size_t room = count < FIRST_ROOM ? FIRST_ROOM : 2 * count;
    struct vesper_run* runs = allocate(room * sizeof *runs);
    if (!runs) {
        return false;
    }
    if (log->runs) {
        munmap(log->runs, log->room * sizeof *runs);
    }
    log->runs = runs;
    log->room = room;
    return true;
}

int vesper_log_collect(struct vesper_log* log, struct vesper_written* written) {
    struct vesper_collect request = {.everything = log->owes_everything};
    log->owes_everything = ioctl(log->device, VESPER_COLLECT, &request) != 0 ||
                           !make_room(log, request.count) ||
                           ioctl(log->device, VESPER_FETCH, log->runs) != 0;
    if (log->owes_everything) {
        return -1;
    }
    *written = (struct vesper_written){log->runs, request.count, request.everything != 0};
    return 0;
}

void vesper_log_stop(struct vesper_log* log) {
    if (!log) {
        return;
    }
    if (log->device >= 0) {
        close(log->device);
    }
    if (log->runs) {
        munmap(log->runs, log->room * sizeof *log->runs);
    }
    munmap(log, sizeof *log);
}
