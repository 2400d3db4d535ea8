#pragma once

#include "base/address.hpp"

namespace vesper {

// Is told of every change to an address space's tables that vesperd makes. The agent tells it
// of the rest, through the log that has its number. Nothing here throws.
class PageTableObserver {
public:
    virtual ~PageTableObserver() = default;
    virtual unsigned number() const = 0;
    // An entry is about to change. `address` is any that it covers.
    virtual void changing(Va address, unsigned level, uint64_t before, uint64_t after) = 0;
    // Any entry may change now, with no word of it.
    virtual void miss() = 0;
    // Some table cannot be watched, so that will go on.
    virtual void give_up() = 0;
};

} // namespace vesper
