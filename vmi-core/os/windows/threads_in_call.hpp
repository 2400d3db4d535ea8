#pragma once

#include <map>
#include <set>

#include "os/windows/tasks.hpp"

namespace vesper::nt {

// The threads that may be inside a certain kind of system call. A function that is too busy to be
// hooked all the time is hooked just while there are some.
class ThreadsInCall {
public:
    ThreadsInCall(const Kernel& kernel, LimitName limit) : kernel_(kernel), limit_(limit) {}

    bool empty() const { return threads_.empty() && crowd_.empty(); }
    void enter(Va thread);
    bool contains(Va thread) const;
    void leave(Va thread) { threads_.erase(thread); }
    // Looks at a few, and lets go of those whose calls failed before they came to that function.
    void forget_some();
    void forget(SpaceId process);

private:
    struct Entry {
        uint32_t system_call;
        SpaceId process;
    };
    Entry entry_of(Va thread) const;

    const Kernel& kernel_;
    LimitName limit_;
    std::map<Va, Entry> threads_;
    Va last_checked_;
    std::set<std::pair<SpaceId, uint32_t>> crowd_; // Processes, with system calls.
};

} // namespace vesper::nt
