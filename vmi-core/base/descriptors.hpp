#pragma once

#include <array>
#include <optional>
#include <span>

#include "base/address.hpp"

namespace vesper {

// Where the OS will map the agent's gate, and the segment in which its exceptions run.
struct GateSite {
    Va page;
    uint16_t code_selector = 0;
    // If the page is the guest's own, its frame. Otherwise the OS maps a frame of ours there.
    std::optional<Gfn> lent_frame;
    // If set, the gate returns to user mode by jumping here, with the interrupt frame on the stack.
    Va user_exit;
    // The kernel's own root table and IDT.
    Gfn root;
    Va idt;
};

// What the OS is to put there.
struct GateCode {
    Gfn frame;
    std::span<const uint8_t> bytes;
    Va entry;
};

// An entry of a 64-bit IDT.
using InterruptGate = std::array<uint64_t, 2>;

// Runs with interrupts off, on the current stack, and is closed to user mode's INT.
constexpr InterruptGate interrupt_gate(Va handler, uint16_t code_selector) {
    constexpr uint64_t present_interrupt_gate = 0x8e;
    return {(handler.value & 0xffff) | uint64_t{code_selector} << 16 |
                present_interrupt_gate << 40 | (handler.value >> 16 & 0xffff) << 48,
            handler.value >> 32};
}

constexpr uint16_t selector_of(const InterruptGate& gate) {
    return uint16_t(gate[0] >> 16);
}

// Flat ring-0 segments, already marked accessed.
constexpr uint64_t code_descriptor = 0x00af9b000000ffff;
constexpr uint64_t data_descriptor = 0x00cf93000000ffff;

} // namespace vesper
