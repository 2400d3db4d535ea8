// Preloaded into vesperd, this kills a worker at a chosen call to Xen, which no timer could hit.
//
// /tmp/fuse holds pairs of words: a moment, and how many halves of a call to let pass in it. Each
// pair ends one worker, and is then skipped.
#include <csignal>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/journal.hpp"

namespace {

using vesper::Journal;

enum Moment : uint64_t { spent, any, store_half_done, has_pending_replies, paused, ring_changing };
struct Fuse {
    Moment moment;
    uint64_t passes;
};
using Fuses = std::array<Fuse, 4>;

const Journal* journal;
Fuses* fuses;

bool is_now(Moment moment) {
    switch (moment) {
    case store_half_done:
        return journal->store.event > journal->answered &&
               journal->store.state == Journal::Store::State::made;
    case has_pending_replies:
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

void burn() {
    if (journal == nullptr) {
        return;
    }
    auto* fuse =
        std::ranges::find_if(*fuses, [](const Fuse& next) { return next.moment != spent; });
    if (fuse != fuses->end() && is_now(fuse->moment) && fuse->passes-- == 0) {
        fuse->moment = spent;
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
        const int settings = open("/tmp/fuse", O_RDWR);
        fuses = static_cast<Fuses*>(map(nullptr, sizeof *fuses, protection, flags, settings, 0));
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
    burn();
    const int result = int(syscall(SYS_ioctl, file, request, argument));
    burn();
    return result;
}
}

__asm__(
    ".globl mmap, mmap64, munmap, ioctl\n"
    "mmap = watched_mmap; mmap64 = watched_mmap; munmap = watched_munmap; ioctl = watched_ioctl");
