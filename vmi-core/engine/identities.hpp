#pragma once

#include "engine/enforcer.hpp"
#include "engine/policy_paths.hpp"

namespace vesper {

// Works out the names by which the policy may know each process, and so its app. Where it cannot
// tell, it raises an alert.
class Identities {
public:
    // `file` is where they are kept between workers. It may be empty.
    Identities(const GuestOs& os, Enforcer& enforcer, std::string file)
        : os_(os), enforcer_(enforcer), store_(std::move(file)) {}

    // The policy must outlive its use here.
    void set_policy(const Policy& policy);

    // Each completes a process's description, and returns its app or null. The first is for a
    // process that is starting now, and the second for one that we meet later in its life.
    const App* of_new(ProcessInfo& process);
    const App* of_running(ProcessInfo& process);
    // Null unless the policy has turned out to name a process that it did not when that started.
    const App* of_overlooked(ProcessInfo& process) const;
    // As of_running(), but from our records alone, with no alert.
    const App* look_up(ProcessInfo& process) const;

    // Call about once a second. Returns true if the running processes are to be gone through
    // again: a file has gained a name, or prune() is due.
    bool tick();
    // Forgets all other processes.
    void prune(const std::vector<ProcessInfo>& running);

private:
    void inherit(ProcessInfo& process) const;
    const App* conclude(ProcessInfo& process);
    void check_names(const ProcessInfo& process, const std::string& path, const FileNames& names,
                     bool has_app);
    // Once for each `subject`, which stands for a file or a process.
    void report_doubt(const ProcessInfo& process, uint64_t subject, std::string_view why);

    const GuestOs& os_;
    Enforcer& enforcer_;
    const Policy* policy_ = nullptr;
    IdentityStore store_;
    PolicyPaths paths_{os_, store_};
    std::unordered_set<uint64_t> reported_;
};

} // namespace vesper
