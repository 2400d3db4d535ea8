#include "guest/journal_file.hpp"

#include <cerrno>
#include <cstring>
#include <fcntl.h>
#include <fnmatch.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.hpp"
#include "guest/state_files.hpp"

namespace vesper {
namespace {

void check(bool done, const std::string& path) {
    if (!done) {
        throw Error("{}: cannot keep a journal there: {}", path, std::strerror(errno));
    }
}

Journal* map_journal(int file, const std::string& path) {
    struct stat status {};
    if (flock(file, LOCK_EX | LOCK_NB) != 0 || fstat(file, &status) != 0 || status.st_nlink == 0) {
        throw JournalFile::InUse{};
    }
    std::array<uint64_t, 2> head{};
    check(pread(file, head.data(), sizeof head, 0) >= 0, path);
    const bool blank = head[0] == 0; // Its maker died before it had touched the guest.
    if (!blank && (head[0] != Journal::magic_word || head[1] != Journal::current_version ||
                   status.st_size != sizeof(Journal))) {
        throw Error("{}: it is damaged, or a later release wrote it; run that release's `vesper "
                    "recover`, or restart the guest",
                    path);
    }
    // Without its blocks, a full disk would end us at some later write.
    errno = posix_fallocate(file, 0, sizeof(Journal));
    check(errno == 0, path);
    void* place = mmap(nullptr, sizeof(Journal), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    check(place != MAP_FAILED, path);
    auto* journal = static_cast<Journal*>(place);
    if (blank) {
        *journal = {.version = Journal::current_version};
        note(journal->magic, Journal::magic_word);
    }
    return journal;
}

} // namespace

// A guest keeps its UUID, and loses all our changes, when it gets a new domain.
std::string JournalFile::path_of(const std::string& folder, const std::string& uuid,
                                 uint32_t domain) {
    return fmt::format("{}/{}.{}.journal", folder, uuid, domain);
}

bool JournalFile::is_name(const std::string& name) {
    return fnmatch("*-*-*-*-*.[1-9]*.journal", name.c_str(), 0) == 0;
}

bool JournalFile::abandoned(const std::string& folder, const std::string& uuid, uint32_t domain) {
    const int file = open(path_of(folder, uuid, domain).c_str(), O_RDONLY | O_CLOEXEC);
    const bool free = file >= 0 && flock(file, LOCK_SH | LOCK_NB) == 0;
    close(file);
    return free;
}

JournalFile::JournalFile(const std::string& folder, const std::string& uuid, uint32_t domain)
    : folder_(folder), uuid_(uuid), path_(path_of(folder, uuid, domain)) {
    check(mkdir(folder.c_str(), S_IRWXU) == 0 || errno == EEXIST, folder);
    file_ = open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, S_IRUSR | S_IWUSR);
    check(file_ >= 0, path_);
    try {
        journal_ = map_journal(file_, path_);
    } catch (...) {
        close(file_);
        throw;
    }
}

JournalFile::~JournalFile() {
    if (journal_->clean()) {
        if (const std::chrono::nanoseconds since(journal_->protected_at); since.count() != 0) {
            save_gap(folder_, uuid_, {std::chrono::steady_clock::time_point(since)});
        }
        unlink(path_.c_str());
    }
    munmap(journal_, sizeof(Journal));
    close(file_);
}

} // namespace vesper
