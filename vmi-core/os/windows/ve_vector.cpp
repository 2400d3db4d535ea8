#include "os/windows/ve_vector.hpp"

#include <cstring>

#include <spdlog/spdlog.h>

#include "base/error.hpp"
#include "vesper/paging.h"

extern "C" const uint8_t vesper_jump[], vesper_jump_low_end[], vesper_jump_high_end[],
    vesper_jump_end[];

namespace vesper::nt {
namespace {

constexpr uint64_t nmi_vector = 2;

std::vector<uint8_t> jump_to(Va target) {
    std::vector<uint8_t> code(vesper_jump, vesper_jump_end);
    const auto low = uint32_t(target.value);
    const auto high = uint32_t(target.value >> 32);
    std::memcpy(&code.at(vesper_jump_low_end - vesper_jump - sizeof low), &low, sizeof low);
    std::memcpy(&code.at(vesper_jump_high_end - vesper_jump - sizeof high), &high, sizeof high);
    return code;
}

} // namespace

GateSite gate_site(const Kernel& kernel, Va offered) {
    const auto leaf = kernel.memory.leaf(offered);
    if (offered != page_of(offered) || !leaf ||
        (leaf->entry & (VESPER_USER | VESPER_NO_EXECUTE)) != 0) {
        throw GuestFault("what its driver offers is not a page of kernel code");
    }
    const Gfn frame = frame_of(kernel.memory.translate(offered));
    page_at(kernel.physical, frame); // It must be RAM.
    const auto nmi =
        kernel.memory.read<InterruptGate>(kernel.idt + nmi_vector * sizeof(InterruptGate));
    return {.page = offered,
            .code_selector = selector_of(nmi),
            .lent_frame = frame,
            .user_exit = kernel.shadows_roots ? kernel.symbol(kernel.layout.kernel_exit) : Va{},
            .root = kernel.memory.root(),
            .idt = kernel.idt};
}

VeVector::VeVector(const Kernel& kernel, Breakpoints& breakpoints, const GateSite& site,
                   const GateCode& gate)
    : breakpoints_(breakpoints),
      handler_(kernel.memory.translate(kernel.symbol(kernel.layout.ve_handler))),
      page_(address_of(site.lent_frame.value())) {
    breakpoints.overlay(page_, gate.bytes);
    try {
        breakpoints.overlay(handler_, jump_to(gate.entry));
    } catch (...) {
        breakpoints.remove_overlay(page_);
        throw;
    }
}

VeVector::~VeVector() {
    try {
        breakpoints_.remove_overlay(handler_);
        breakpoints_.remove_overlay(page_);
    } catch (const Error& error) {
        spdlog::debug("{}", error.what()); // The guest has gone.
    }
}

} // namespace vesper::nt
