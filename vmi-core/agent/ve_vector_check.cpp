#include "agent/ve_vector_check.hpp"

#include "memory/virtual_memory.hpp"
#include "vesper/abi.h"
#include "vesper/paging.h"

namespace vesper {

std::optional<InterruptGate> VeVectorCheck::vector_in(Va idt) const {
    InterruptGate gate{};
    const std::span bytes(reinterpret_cast<uint8_t*>(gate.data()), sizeof gate);
    const VirtualMemory kernel(memory_, site_.root);
    const size_t size = kernel.read_some(idt + VESPER_VE_VECTOR * sizeof gate, bytes);
    return size == sizeof gate ? std::optional(gate) : std::nullopt;
}

void VeVectorCheck::opened(const GateSite& site, Gfn gate) {
    site_ = site;
    frame_ = site.lent_frame.value_or(gate);
    if (!vector_) {
        vector_ = vector_in(site.idt);
    }
}

std::string_view VeVectorCheck::damage(std::span<const CpuState> cpus) const {
    // A CPU that is starting has an IDT of its own, but interrupts off.
    const auto redirected = [&](const CpuState& cpu) {
        return cpu.long_mode && (cpu.rflags & VESPER_IF) != 0 && vector_in(cpu.idt) != vector_;
    };
    if (!vector_ || vector_in(site_.idt) != vector_ || std::ranges::any_of(cpus, redirected)) {
        return "vector 20 no longer leads to the agent";
    }
    const auto leaf = VirtualMemory(memory_, site_.root).leaf(site_.page);
    if (!leaf || (leaf->entry & (VESPER_USER | VESPER_NO_EXECUTE)) != 0 ||
        frame_of(Gpa{vesper_leaf_address(leaf->entry, leaf->level, site_.page.value)}) != frame_) {
        return "the agent's gate has been remapped";
    }
    return {};
}

} // namespace vesper
