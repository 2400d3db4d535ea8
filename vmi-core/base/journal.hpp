// What we have changed in a guest, kept in a mapped file so that another process can undo it.
//
// We may die between any two instructions. So a change is noted before it is made and struck out
// after it is undone, and undoing one that was never made is harmless. This layout is a stored
// format: a change to it needs a new version, and a reader for the old one.
#pragma once

#include <array>
#include <atomic>
#include <type_traits>

#include "base/address.hpp"

namespace vesper {

// Sets one word of a journal, after all that the code does before and before all that follows.
template <class T>
void note(T& word, std::type_identity_t<T> value) {
    static_assert(sizeof word == sizeof(uint64_t));
    std::atomic_signal_fence(std::memory_order_seq_cst);
    word = value;
    std::atomic_signal_fence(std::memory_order_seq_cst);
}

// The agent's gate as placed: all that it takes to get a vCPU out of it.
struct PlacedGate {
    Va page;           // Zero if there is none.
    uint64_t root = 0; // The agent's CR3.
    Frames code;
    Frames stacks;
    // Places in the page, as in struct vesper_image.
    uint64_t enter_view = 0;
    uint64_t enter_space = 0;
    uint64_t left_view = 0;
    uint64_t trap = 0;
    uint64_t abort = 0;
};

// Registers that a kernel thread must be given when it reaches `rip` with its stack at `rsp`.
struct PendingReply {
    static constexpr uint64_t no_gpr = 0xff;

    Va rip; // Zero in a free slot.
    uint64_t rsp = 0;
    Va next_rip;
    uint64_t next_rsp = 0;
    uint64_t gpr = no_gpr;
    uint64_t value = 0;
    uint64_t rflags = 0; // Zero to leave them.
    // The events that recorded it and completed it. Each counts only once it has been answered.
    uint64_t opened = 0;
    uint64_t closed = 0;
};

struct Journal {
    static constexpr uint64_t magic_word = 0x0a4a524550534556; // "VESPERJ\n"
    static constexpr uint64_t current_version = 1;

    uint64_t magic = 0;
    uint64_t version = 0;
    uint64_t protected_at = 0; // When protection last held, in nanoseconds of the steady clock.

    // Xen counts pauses and will not say how many there are.
    enum class Pause : uint64_t { none, ours, ours_and_anothers };
    Pause pause = Pause::none;

    struct MemoryLimit {  // In pages.
        uint64_t own = 0; // The guest's. Zero if we have not touched it.
        uint64_t previous = 0;
        uint64_t latest = 0;
    } limit;

    enum class Ring : uint64_t { closed, changing, open };
    Ring ring = Ring::closed;
    Frames reserved;
    uint64_t pool_bytes = 0; // Not zero while the views may exist.

    // Events are numbered, and handled one at a time.
    uint64_t begun = 0;
    uint64_t answered = 0;
    // By vCPU: the last event whose answer set its registers, and a digest of those that it had.
    struct Answer {
        uint64_t event = 0;
        uint64_t digest = 0;
    };
    std::array<Answer, 128> answers{};

    // The latest store that we made in a vCPU's place. Running it twice could lose an entry.
    struct Store {
        enum class State : uint64_t { not_made, trying, made };
        State state = State::not_made;
        uint64_t event = 0;
        Gpa entry;
        uint64_t before = 0;
        uint64_t after = 0;
        PendingReply completion; // If the vCPU faulted.
        Gpa answer;              // If the agent asked.
    } store;
    std::array<PendingReply, 256> pending_replies{};

    struct Patch {
        Gpa address; // Zero in a free slot.
        uint64_t original = 0;
        uint64_t patched = 0;
    };
    std::array<Patch, 8> patches{};

    PlacedGate gate;
    // Kernel hooks that enter the gate.
    struct GateHook {
        Va after_entry; // Zero in a free slot.
        Gfn frame;
    };
    std::array<GateHook, 32> gate_hooks{};

    // Whether the guest is as we found it.
    bool clean() const {
        return pause == Pause::none && limit.own == 0 && ring == Ring::closed && reserved.empty() &&
               pool_bytes == 0;
    }
};

static_assert(std::has_unique_object_representations_v<Journal>);

} // namespace vesper
