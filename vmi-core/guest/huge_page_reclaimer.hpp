#pragma once

#include "engine/engine.hpp"
#include "xen/altp2m.hpp"

namespace vesper {

// Keeps a guest's huge pages backed by huge EPT mappings, without which they do not help its TLB.
// Restricting one frame splits such a mapping, and only a fresh view joins it again.
class HugePageReclaimer {
public:
    HugePageReclaimer(const Domain& domain, Altp2m& altp2m, Engine& engine)
        : domain_(domain), altp2m_(altp2m), engine_(engine) {}

    // Pauses the guest while it reads the upper levels of every page table.
    HugePages count();
    // Has the next tick reclaim whatever it can, however little.
    void request() { requested_ = true; }
    // Call about once a second.
    void tick();

private:
    const Domain& domain_;
    Altp2m& altp2m_;
    Engine& engine_;
    std::chrono::steady_clock::time_point next_try_;
    bool requested_ = false;
};

} // namespace vesper
