#pragma once

#include <cstring>
#include <span>
#include <string>

#include "vesper/paging.h"
#include "xen/machine.hpp"

namespace vesper {

// Throws GuestFault if the frame is not RAM.
Page& page_at(PhysicalMemory& memory, Gfn frame);
// The same, as the entries of a page table. Other vCPUs may be changing them.
uint64_t* table_at(PhysicalMemory& memory, Gfn frame);

inline uint64_t load_entry(const uint64_t& entry) {
    return __atomic_load_n(&entry, __ATOMIC_ACQUIRE);
}

// The bytes that one entry covers.
inline uint64_t entry_span(unsigned level) {
    return uint64_t{1} << vesper_level_shift(level);
}

constexpr Gfn frame_in(uint64_t entry) {
    return frame_of(Gpa{entry & VESPER_FRAME});
}

// Guest memory as one root table maps it. Nothing is cached, since the guest remaps at will.
// Whatever does not return an optional throws GuestFault on an unmapped address.
class VirtualMemory {
public:
    VirtualMemory(PhysicalMemory& memory, Gfn root) : memory_(&memory), root_(root) {}

    Gfn root() const { return root_; }

    struct Leaf {
        Gfn table;
        unsigned level;
        uint64_t entry;
    };
    std::optional<Leaf> leaf(Va address) const;
    std::optional<Gpa> find(Va address) const;
    Gpa translate(Va address) const;

    void read(Va address, std::span<uint8_t> bytes) const;
    // As many as are mapped.
    size_t read_some(Va address, std::span<uint8_t> bytes) const;
    // Up to the first NUL or `limit` bytes.
    std::string read_string(Va address, size_t limit) const;

    template <class T>
    T read(Va address) const {
        T value{};
        if (const uint8_t* bytes = within_page(address, sizeof value)) {
            std::memcpy(static_cast<void*>(&value), bytes, sizeof value);
            return value;
        }
        read(address, {reinterpret_cast<uint8_t*>(&value), sizeof value});
        return value;
    }

    // An aligned word in place, to change.
    uint64_t& word(Va address) const;

private:
    // Null if they are not mapped, or cross a page.
    const uint8_t* within_page(Va address, size_t size) const;

    PhysicalMemory* memory_;
    Gfn root_;
};

} // namespace vesper
