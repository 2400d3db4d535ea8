#pragma once

#include "base/journal.hpp"
#include "xen/machine.hpp"

namespace vesper {

// Words of the guest's memory that we have changed, and put back when this is destroyed. The guest
// must be paused for both.
class Patches {
public:
    Patches(PhysicalMemory& memory, Journal& journal) : memory_(memory), journal_(journal) {}
    ~Patches() { undo(memory_, journal_); }
    Patches(const Patches&) = delete;
    Patches& operator=(const Patches&) = delete;

    void add(Gpa address, uint64_t value);

    // Puts back all that a journal lists.
    static void undo(PhysicalMemory& memory, Journal& journal);

private:
    PhysicalMemory& memory_;
    Journal& journal_;
};

} // namespace vesper
