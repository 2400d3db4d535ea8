// Preloaded into vesperd, this kills a worker at a chosen call to Xen, which no timer could hit.
//
// /tmp/crash-points holds pairs of words: a moment, and how many halves of a call to let pass in
// it. Each pair ends one worker, and is then skipped.
#include <csignal>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/journal.hpp"

namespace {

using vesper::Journal;

enum Moment : uint64_t { spent, any, store_half_done, reply_pending, paused, ring_changing };
struct CrashPoint {
    Moment moment;
    uint64_t passes;
};
using CrashPoints = std::array<CrashPoint, 4>;

const Journal* journal;
CrashPoints* points;

bool is_now(Moment moment) {
    switch (moment) {
    case store_half_done:
        return journal->store.event > journal->answered &&
               journal->store.state == Journal::Store::State::made;
    case reply_pending:
        return std::ranges::any_of(
            journal->pending_replies, [](const vesper::PendingReply& pending) {
                return pending.rip && pending.closed == 0 && pending.opened <= journal->answered;
            });
    case paused:
        return journal->pause != Journal::Pause::none;
    case ring_changing:
        return journal->ring == Journal::Ring::changing;
    default:
        return true;
    }
}

void crash_if_due() {
    if (journal == nullptr) {
        return;
    }
    auto* point =
        std::ranges::find_if(*points, [](const CrashPoint& next) { return next.moment != spent; });
    if (point != points->end() && is_now(point->moment) && point->passes-- == 0) {
        point->moment = spent;
        raise(SIGKILL);
    }
}

void* map(void* address, size_t size, int protection, int flags, int file, off_t offset) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return reinterpret_cast<void*>(
        syscall(SYS_mmap, address, size, protection, flags, file, offset));
}

} // namespace

extern "C" {

void* watched_mmap(void* address, size_t size, int protection, int flags, int file, off_t offset) {
    void* place = map(address, size, protection, flags, file, offset);
    if (size == sizeof(Journal)) {
        const int settings = open("/tmp/crash-points", O_RDWR);
        points =
            static_cast<CrashPoints*>(map(nullptr, sizeof *points, protection, flags, settings, 0));
        close(settings);
        journal = static_cast<const Journal*>(place);
    }
    return place;
}

int watched_munmap(void* address, size_t size) {
    journal = address == journal ? nullptr : journal;
    return int(syscall(SYS_munmap, address, size));
}

int watched_ioctl(int file, unsigned long request, void* argument) {
    crash_if_due();
    const int result = int(syscall(SYS_ioctl, file, request, argument));
    crash_if_due();
    return result;
}
}

__asm__(
    ".globl mmap, mmap64, munmap, ioctl\n"
    "mmap = watched_mmap; mmap64 = watched_mmap; munmap = watched_munmap; ioctl = watched_ioctl");
