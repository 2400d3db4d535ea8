#pragma once

#include <map>
#include <unordered_map>
#include <unordered_set>

#include "base/handle.hpp"
#include "os/guest_os.hpp"

namespace vesper {

// What we learned of each process when it started, and of where the policy's paths led. A file may
// be moved, and a stack swapped out, so neither can be read again later. It is kept in a file for
// the guest's next worker.
class IdentityStore {
public:
    // With no path, it is kept only in memory.
    explicit IdentityStore(std::string path);
    ~IdentityStore() { flush(); }
    IdentityStore(const IdentityStore&) = delete;
    IdentityStore& operator=(const IdentityStore&) = delete;

    // A fork has the record of the process that it was copied from.
    const ProcessInfo* find(const ProcessInfo& process) const;
    // Of the program that last started under this pid.
    const ProcessInfo* latest(uint32_t pid) const;
    // `urgent` is for a protected process, whose record must outlast a crash from now on. Others
    // are written by flush().
    void add(const ProcessInfo& process, bool urgent);

    // By the path that was looked up.
    const std::map<std::string, PathLookup>& lookups() const { return lookups_; }
    void set_lookup(const std::string& path, const PathLookup& lookup);

    void flush();
    // We are not told when an unprotected process ends, so records pile up until prune().
    bool wants_pruning() const;
    void prune(const std::vector<ProcessInfo>& running,
               const std::unordered_set<std::string>& paths);
    // Why the file could not be written, once for each time that it starts to fail.
    std::string take_failure() { return std::exchange(failure_, {}); }

private:
    using Key = std::pair<uint64_t, uint32_t>; // The image and the pid.

    void load();
    void fail(std::string why);

    std::string path_;
    Handle file_;
    std::map<Key, ProcessInfo> processes_;
    std::unordered_map<uint32_t, uint64_t> latest_; // From a pid to its image.
    std::map<std::string, PathLookup> lookups_;
    std::string unwritten_;
    size_t size_ = 0;        // Of all the records, as they are written.
    size_t pruned_size_ = 0; // The same, when they were last pruned.
    bool failing_ = false;
    std::string failure_;
};

} // namespace vesper
