#pragma once

#include "engine/identity_store.hpp"
#include "policy/policy.hpp"

namespace vesper {

// Where the policy's paths lead in one guest. A path may be a link, and its file must be known by
// that name however it is started. The guest forgets names that it does not use, so we remember.
class PolicyPaths {
public:
    PolicyPaths(const GuestOs& os, IdentityStore& store) : os_(os), store_(store) {}

    void reset(const Policy& policy);
    // The part of each of the policy's Linux paths that has no wildcard.
    std::unordered_set<std::string> all() const;
    bool empty() const { return entries_.empty(); }

    // Looks the next few up again, in turn.
    void refresh(size_t count);
    // Whether some file may have gained a name since this was last called.
    bool take_news() { return std::exchange(news_, false); }
    // Learns from an exec where a link leads, if the file system does not let us read it.
    void learn(const ProcessInfo& process);

    // Adds the policy's own names for the program and the script, as aliases.
    void add_aliases(ProcessInfo& process) const;
    // One of the policy's paths that we cannot follow, and that may well lead to this file.
    std::optional<std::string> may_name(const std::string& path, const FileNames& names) const;

private:
    struct Entry {
        std::string path;
        bool is_folder; // The rest of the pattern has wildcards.
    };

    void record(const std::string& path, const PathLookup& lookup);
    void index();
    void add_aliases(const std::string& path, FileNames& names) const;

    const GuestOs& os_;
    IdentityStore& store_;
    std::vector<Entry> entries_;
    size_t next_ = 0;
    bool news_ = false;
    // To the policy's paths: from where those with a link lead, and from files with hard links.
    std::multimap<std::string, std::string, std::less<>> by_target_;
    std::multimap<uint64_t, std::string> by_file_;
};

} // namespace vesper
