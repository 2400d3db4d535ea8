#pragma once

#include <string>

#include "base/journal.hpp"

namespace vesper {

constexpr const char* default_state = "/run/vesper";

// Where vesperd listens, unless it is told otherwise.
inline std::string socket_in(const std::string& state) {
    return state + "/vesperd.sock";
}

// One guest's journal, locked by this process. The file stays only if the guest is not yet clean.
// When it goes, the time at which protection last held is saved as the start of a gap.
class JournalFile {
public:
    // Throws InUse if another process has it.
    JournalFile(const std::string& folder, const std::string& uuid, uint32_t domain);
    ~JournalFile();
    JournalFile(const JournalFile&) = delete;
    JournalFile& operator=(const JournalFile&) = delete;

    struct InUse {};

    Journal& journal() { return *journal_; }

    static std::string path_of(const std::string& folder, const std::string& uuid, uint32_t domain);
    static bool is_name(const std::string& name);
    // Whether there is one that no process has.
    static bool abandoned(const std::string& folder, const std::string& uuid, uint32_t domain);

private:
    std::string folder_;
    std::string uuid_;
    std::string path_;
    int file_ = -1;
    Journal* journal_ = nullptr;
};

} // namespace vesper
