#pragma once

#include <string_view>

#include "base/descriptors.hpp"
#include "xen/machine.hpp"

namespace vesper {

// Notices when the way into the gate has changed. The guest's kernel owns its IDT and its page
// tables, so we cannot prevent that.
class VeVectorCheck {
public:
    explicit VeVectorCheck(PhysicalMemory& memory) : memory_(memory) {}

    // Call when the vector has been installed. Vector 20 must stay as it was the first time.
    void opened(const GateSite& site, Gfn gate);
    // What is wrong, or nothing.
    std::string_view damage(std::span<const CpuState> cpus) const;

private:
    std::optional<InterruptGate> vector_in(Va idt) const;

    PhysicalMemory& memory_;
    GateSite site_;
    Gfn frame_;
    std::optional<InterruptGate> vector_;
};

} // namespace vesper
