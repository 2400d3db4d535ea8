#pragma once

#include "engine/monitor.hpp"
#include "track/working_set.hpp"
#include "xen/domain.hpp"

namespace vesper {

// Takes the samples of `vesper memory wss`, for one such command at a time.
class WorkingSetSampler {
public:
    WorkingSetSampler(const Domain& domain, View& guest_view, const GuestContext& guest)
        : domain_(domain), view_(guest_view), guest_(guest) {}

    // Pauses the guest while it reads every page table, or one process's.
    WorkingSetSample sample(const WorkingSetRequest& request);
    // Call about once a second. It forgets a command that has stopped asking.
    void tick();

private:
    struct Sampling {
        Sampling(uint32_t token, WorkingSet set) : token(token), set(std::move(set)) {}

        uint32_t token;
        WorkingSet set;
        uint64_t kernel = 0;
        std::chrono::steady_clock::time_point until;
    };

    std::vector<Gfn> live_roots(uint32_t pid) const;

    const Domain& domain_;
    View& view_;
    const GuestContext& guest_;
    std::optional<Sampling> sampling_;
};

} // namespace vesper
