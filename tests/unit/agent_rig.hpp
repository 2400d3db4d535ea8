// The agent's real filter, run in this process on fake guest memory.
#pragma once

#include <cstring>

#include "fakes.hpp"
#include "filter.h"
#include "memory/decoder.hpp"

extern "C" uintptr_t vesper_test_physical_base;

namespace vesper {

class AgentRig {
public:
    static constexpr Va code{0xffffffff81000100};
    static constexpr Va stack{0xffffc90000004000};

    AgentRig();
    ~AgentRig() { current = nullptr; }
    AgentRig(const AgentRig&) = delete;
    AgentRig& operator=(const AgentRig&) = delete;

    void watch(Gfn table, unsigned level);
    uint64_t& mark(unsigned index) { return memory[address_of(marks_ + 1) + index * 8UL]; }
    // Puts an instruction at `code`, and gives the agent the appliance's record of it.
    bool place(std::span<const uint8_t> instruction);
    vesper_site& site() { return shared_->sites[vesper_site_index(code.value, 0)]; }
    uint8_t* code_bytes();

    // Each enters the filter as the gate does, and applies its edits to `frame`.
    int write_fault(Gpa physical, Va linear);
    int walker_fault(Gpa physical, Va linear);
    int enter();

    FakeMemory memory;
    Gfn root = memory.allocate();
    vesper_cpu cpu{};
    vesper_frame frame{};
    uint64_t stack_offset = 0x800;

    // What the appliance does with a forwarded write. By default it stores it.
    std::function<void(Gpa, uint64_t, uint64_t)> appliance;
    unsigned forwarded = 0;
    static inline AgentRig* current = nullptr;

private:
    int fault(uint64_t qualification, Gpa physical, Va linear);

    Gfn directory_ = memory.allocate();
    Gfn marks_ = memory.allocate();
    std::unique_ptr<vesper_shared> shared_ = std::make_unique<vesper_shared>();
};

} // namespace vesper
