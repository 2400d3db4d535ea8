// Preloaded, it spoils the step of writing checkpoints whose number is in FAULT_STEP: with ENOSPC,
// or with SIGKILL if FAULT_KILLS is set. Every writev is a short one, so that some steps are
// mid-file. Each step is named on standard error.
#include "check.h"

#include <signal.h>
#include <sys/syscall.h>
#include <sys/uio.h>

enum { MOST_BYTES = 100001 };

static bool spoiled(const char* name) {
    static size_t step;
    const char* chosen = getenv("FAULT_STEP");
    char line[32];
    CHECK(write(STDERR_FILENO, line, (size_t)snprintf(line, sizeof line, "%s\n", name)) > 0);
    if (!chosen || ++step != number(chosen))
        return false;
    if (getenv("FAULT_KILLS"))
        raise(SIGKILL);
    errno = ENOSPC;
    return true;
}

ssize_t writev(int file, const struct iovec* pieces, int count) {
    if (spoiled("writev"))
        return -1;
    size_t total = 0;
    for (int i = 0; i < count && total < MOST_BYTES; i++) {
        size_t room = MOST_BYTES - total;
        ssize_t length =
            write(file, pieces[i].iov_base, pieces[i].iov_len < room ? pieces[i].iov_len : room);
        CHECK(length >= 0);
        total += (size_t)length;
    }
    return (ssize_t)total;
}

ssize_t pwrite(int file, const void* bytes, size_t size, off_t offset) {
    return spoiled("pwrite") ? -1 : syscall(SYS_pwrite64, file, bytes, size, offset);
}

int fsync(int file) {
    char path[32], target[PAGE] = "";
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    CHECK(readlink(path, target, sizeof target - 1) > 0);
    return spoiled(strstr(target, ".tmp") ? "fsync-file" : "fsync-folder") ? -1 : 0;
}

int renameat(int from_folder, const char* from, int to_folder, const char* to) {
    return spoiled("rename") ? -1 : (int)syscall(SYS_renameat, from_folder, from, to_folder, to);
}
