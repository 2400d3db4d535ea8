#pragma once

#include <list>

#include "xen/guest_memory.hpp"

namespace vesper {

// Frames of ours in the guest's physical address space, above its RAM. No view can touch them until
// it is given rights. They are taken away again when this is destroyed.
class ReservedFrames {
public:
    struct Block {
        Frames frames;
        Page* pages = nullptr;

        Gpa address() const { return address_of(frames.begin); }
    };

    ReservedFrames(const Domain& domain, GuestMemory& memory);
    ~ReservedFrames();
    ReservedFrames(const ReservedFrames&) = delete;
    ReservedFrames& operator=(const ReservedFrames&) = delete;

    // Takes back all that the domain's journal lists.
    static void undo(const Domain& domain);

    // Zeroed and contiguous. Xen allows this only while a Monitor exists.
    Block allocate(uint64_t pages);

    // All that is or could be allocated.
    Frames extent() const { return extent_; }

private:
    const Domain& domain_;
    GuestMemory& memory_;
    Frames extent_;
    std::list<Mapping> mappings_;
};

} // namespace vesper
