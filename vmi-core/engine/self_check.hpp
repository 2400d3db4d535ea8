#pragma once

#include <string>

#include "memory/page_restrictions.hpp"
#include "memory/page_table_monitor.hpp"

namespace vesper {

// Walks a paused guest's tables afresh, works out from them what each frame's rights should be, and
// lists where the page-table monitor, the restrictions or Xen say otherwise.
class SelfCheck {
public:
    using PageTest = std::function<bool(Va, Gfn)>;

    // What we believe of one process.
    struct Subject {
        std::string name;
        std::vector<Gfn> roots; // As its kernel has them now.
        const PageTableMonitor::Space& space;
        const PageRestrictions* denied; // Against execution. Null if no monitor denies any.
        const PageRestrictions& copies;
        PageTest may_run;     // The policy lets this run although it is not guarded code.
        PageTest needs_guard; // For a marked page that is not executable.

        bool denies(Va page, Gfn frame) const {
            return denied != nullptr && denied->frame_at(page) == frame;
        }
    };

    // `held` gives the rights that modules and hooks have taken from a frame.
    SelfCheck(PhysicalMemory& memory, std::function<Access(Gfn)> held)
        : memory_(memory), held_(std::move(held)) {}

    void check_process(const Subject& process);

    // Each comes after every process has been checked. `actual` is what Xen says.
    void check_guest_frame(Gfn frame, Access actual);
    void check_agent_frame(Gfn frame, Access actual);

    std::vector<std::string> findings() const;

private:
    struct Walk;
    void walk(Walk& state, PageTableMonitor::Location table);
    void check_unwatched(Walk& state, uint64_t entry, unsigned level, Va base);
    void check_leaf(Walk& state, Va page, Gfn frame, uint64_t entry);
    void find(std::string finding);

    PhysicalMemory& memory_;
    std::function<Access(Gfn)> held_;
    std::unordered_map<Gfn, Access> taken_;
    std::set<Gfn> tables_;
    std::vector<std::string> findings_;
    size_t left_out_ = 0;
};

} // namespace vesper
