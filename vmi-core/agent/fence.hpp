#pragma once

#include <set>
#include <unordered_set>

#include "xen/machine.hpp"

namespace vesper {

// Which tables the agent's view may write. It also keeps a write that the agent has judged by old
// rules from landing under new ones, and does so without waiting, since the guest decides how long
// a vCPU stalls and its kernel can forge the announcement.
class WriteFence {
public:
    // Each of `cpus` is a struct vesper_cpu.
    WriteFence(View& view, std::span<const Page> cpus) : view_(view), cpus_(cpus) {}

    // These take effect at commit().
    void allow(Gfn table);
    void forbid(Gfn table);
    void commit();

    // Call after changing a table's rules. A write under way has then landed, or will fault.
    void cut_off(Gfn table);

private:
    bool announced(Gfn table) const;

    View& view_;
    std::span<const Page> cpus_;
    std::unordered_set<Gfn> allowed_;
    std::unordered_set<Gfn> writable_; // In the view.
    std::set<Gfn> unsent_;
    std::set<Gfn> cut_off_;
};

} // namespace vesper
