#include "guest/working_set_sampler.hpp"

#include "base/error.hpp"
#include "memory/virtual_memory.hpp"

namespace vesper {

void WorkingSetSampler::tick() {
    if (sampling_ && std::chrono::steady_clock::now() > sampling_->until) {
        sampling_.reset();
    }
}

// We are about to write to these. A process that is ending may have a root that is no longer one,
// and that would not map the kernel.
std::vector<Gfn> WorkingSetSampler::live_roots(uint32_t pid) const {
    const unsigned slot =
        vesper_entry_index(domain_.cpus().at(0).syscall_entry.value, VESPER_ROOT_LEVEL);
    const auto kernel_in = [&](Gfn root) { return frame_in(table_at(guest_.memory, root)[slot]); };
    const Gfn kernel = kernel_in(guest_.os.kernel_root());
    std::vector<Gfn> live;
    bool found = false;
    for (const ProcessInfo& process : guest_.os.processes()) {
        if (pid == 0 || process.pid == pid) {
            found = true;
            const std::vector<Gfn> roots = guest_.os.roots(process.space);
            if (!roots.empty() && kernel_in(roots[0]) == kernel) {
                live.push_back(roots[0]);
            }
        }
    }
    if (!found) {
        throw Error("guest {}: it has no process {}; `vesper inspect` lists them", domain_.name(),
                    pid);
    }
    return live;
}

WorkingSetSample WorkingSetSampler::sample(const WorkingSetRequest& request) {
    const auto now = std::chrono::steady_clock::now();
    if (sampling_ && sampling_->token != request.token && now < sampling_->until) {
        throw Error("guest {}: another `vesper memory wss` is sampling it, and each would spoil "
                    "the other's count",
                    domain_.name());
    }
    if (request.patience == 0) {
        sampling_.reset();
        return {};
    }
    if (!sampling_ || sampling_->token != request.token) {
        const auto key = request.pid == 0 ? WorkingSet::Key::frame : WorkingSet::Key::address;
        sampling_.emplace(request.token, WorkingSet(guest_.memory, domain_.ram_pages(), key,
                                                    request.threshold, domain_.progress));
    }
    sampling_->until = now + std::chrono::seconds(request.patience);
    const Domain::Pause pause(domain_);
    WorkingSet& set = sampling_->set;
    const WorkingSet::Count count = set.sample(live_roots(request.pid));
    if (set.samples() == 1 && request.pid == 0) {
        sampling_->kernel = set.kernel_footprint(guest_.os.kernel_root());
    }
    // A CPU sets no bit for a page that is in its TLB. Setting any right flushes the view's.
    const FrameAccess same{guest_.os.kernel_root(),
                           guest_.permissions.allowed(guest_.os.kernel_root())};
    view_.set({&same, 1});
    return {.number = set.samples() - 1,
            .mapped = count.mapped,
            .touched = count.touched,
            .hot = count.hot,
            .hot_in_huge_pages = count.hot_in_huge_pages,
            .kernel = sampling_->kernel};
}

} // namespace vesper
