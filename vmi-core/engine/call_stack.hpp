#pragma once

#include "engine/process.hpp"
#include "memory/decoder.hpp"

namespace vesper {

// What a thread's stack tells of how it came to be where it is. A program can forge all of it.
class CallStack {
public:
    CallStack(const Process& process, const UserContext& context)
        : process_(process), context_(context) {}

    struct Caller {
        Location place; // It has no module if it is generated code, or is not known.
        bool indirect = false;
        Va frames; // Where the stack goes on, past those of the wrappers.
    };
    // Who asked for the system call that the thread is in, past any wrappers.
    Caller caller() const;
    // Whether calls have been made on this stack, as they have on a coroutine's. A chain of returns
    // that an exploit has laid out has none, and a pivot to a blank buffer has only its last.
    bool has_frames() const;
    // The return addresses near the top, innermost first. Some may be left from earlier calls.
    std::vector<Location> return_addresses() const;

private:
    struct Slot {
        Va place;
        Va value;
    };
    size_t word() const { return context_.wide ? 8 : 4; }
    std::string bytes_at(Va address, size_t count) const;
    bool is_code(Va address) const;
    Call call_before(Va address) const;
    std::optional<Slot> return_slot(Va instruction, Va stack) const;
    // Each word that points to code, in `size` bytes from `start`, until `visit` returns false.
    void each_code_pointer(Va start, uint64_t size, const std::function<bool(Slot)>& visit) const;

    const Process& process_;
    UserContext context_;
};

// The same as CallStack::caller(), for the event's thread.
CallStack::Caller caller_in(const Process& process, const Event& event);

} // namespace vesper
