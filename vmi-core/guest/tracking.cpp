// The module's calls for dirty logs, and samples of the working set.
#include <spdlog/spdlog.h>

#include "base/error.hpp"
#include "guest/session.hpp"
#include "memory/virtual_memory.hpp"
#include "vesper/hello.h"
#include "vesper/track.h"

namespace vesper {

// Any user can cause these, so a refusal is no alert.
uint64_t Session::on_track_call(uint64_t call, uint64_t block, Gfn root) {
    Process* process = processes_.with_root(root);
    const auto* present = process != nullptr ? process->dirty_log() : nullptr;
    if (call == VESPER_CALL_UNTRACK) {
        if (present != nullptr && present->block() == block) {
            process->keep_dirty_log(nullptr);
        }
        return VESPER_CALL_DONE;
    }
    if (process == nullptr || !process->app().track) {
        return VESPER_CALL_REFUSED;
    }
    std::unique_ptr<DirtyLog> log;
    try {
        log = present == nullptr ? dirty_logs_.open(block) : nullptr;
    } catch (const GuestFault& fault) {
        enforcer_.gap(Cause::kernel,
                      fmt::format("the guest's kernel was refused a dirty log: {}", fault.what()));
        return VESPER_CALL_REFUSED;
    }
    if (!log) {
        return VESPER_CALL_BUSY;
    }
    process->keep_dirty_log(std::move(log));
    mirror_.commit();
    if (!process->dirty_log()->kept()) {
        process->keep_dirty_log(nullptr);
        return VESPER_CALL_TOO_BIG;
    }
    spdlog::debug("keeping a dirty log of pid {}", process->info().pid);
    return VESPER_CALL_DONE;
}

// We are about to write to these. A process that is ending may have a root that is no longer one,
// and that would not map the kernel.
std::vector<Gfn> Session::live_roots(uint32_t pid) const {
    const unsigned slot =
        vesper_entry_index(domain_.cpus().at(0).syscall_entry.value, VESPER_ROOT_LEVEL);
    const auto kernel_in = [&](Gfn root) { return frame_in(table_at(memory_, root)[slot]); };
    const Gfn kernel = kernel_in(system_->kernel_root());
    std::vector<Gfn> live;
    bool found = false;
    for (const ProcessInfo& process : system_->processes()) {
        if (pid == 0 || process.pid == pid) {
            found = true;
            const std::vector<Gfn> roots = system_->roots(process.space);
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

WorkingSetSample Session::sample_working_set(const WorkingSetRequest& request) {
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
        sampling_.emplace(request.token, WorkingSet(memory_, domain_.ram_pages(), key,
                                                    request.threshold, domain_.progress));
    }
    sampling_->until = now + std::chrono::seconds(request.patience);
    const Domain::Pause pause(domain_);
    WorkingSet& set = sampling_->set;
    const WorkingSet::Count count = set.sample(live_roots(request.pid));
    if (set.samples() == 1 && request.pid == 0) {
        sampling_->kernel = set.kernel_footprint(system_->kernel_root());
    }
    // A CPU sets no bit for a page that is in its TLB. Setting any right flushes the view's.
    const FrameAccess same{system_->kernel_root(), rights_.allowed(system_->kernel_root())};
    altp2m_.guest_view().set({&same, 1});
    return {.number = set.samples() - 1,
            .mapped = count.mapped,
            .touched = count.touched,
            .hot = count.hot,
            .hot_in_huge_pages = count.hot_in_huge_pages,
            .kernel = sampling_->kernel};
}

} // namespace vesper
